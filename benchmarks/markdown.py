"""Tables as the docs hold them."""

from itertools import chain


def print_table(header, rows) -> None:
    for cells in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print()
