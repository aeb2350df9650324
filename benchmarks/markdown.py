"""Tables as the docs hold them."""


def print_table(header, rows) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print()
