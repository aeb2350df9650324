"""`planogram serve`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from planogram.cli.commands.abtest import parse_shares
from planogram.cli.options import JsonOption, parse_pairs
from planogram.errors import InputError

if TYPE_CHECKING:
    from planogram.serving.releases import Release


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL [MODEL]", help="A re-ranker, a layout policy, or one of each."
        ),
    ],
    port: Annotated[int, typer.Option(metavar="N", help="0 picks a free one.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="IP", help="Beyond loopback, needs a token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(envvar="PLANOGRAM_TOKEN", help="The secret that callers must send."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="By default one for each core, up to 8.")
    ] = None,
    log_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where decisions and feedback go; a valid LOG.")
    ] = Path("decisions"),
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="redis://HOST:PORT, or a folder. By default in the log's."
        ),
    ] = None,
    state_limit: Annotated[
        float, typer.Option(metavar="MB", help="Past this, the oldest state is dropped.")
    ] = 1024,
    state_days: Annotated[float, typer.Option(metavar="N", help="When state expires.")] = 30,
    explore: Annotated[
        float,
        typer.Option(
            metavar="P", help="The share of pages with a random layout, and a random order."
        ),
    ] = 0.02,
    control: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Users who keep the caller's order and layout, as 0.5."),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODEL", help="A model of another variant. Repeatable."),
    ] = None,
    share: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SHARE", help="A variant's users; MODEL is `main`. Repeatable."),
    ] = None,
    experiment: Annotated[
        str, typer.Option(metavar="NAME", help="A new name deals the users afresh.")
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """Decide pages over HTTP, and write the log that the next model trains on."""
    from planogram.cli.output import show
    from planogram.serving import server
    from planogram.serving.releases import Plan
    from planogram.serving.store import Limits

    plan = Plan(models=models, shares=parse_shares(share), experiment=experiment)
    for pair in variant or ():
        for name, model in parse_pairs("--variant", [pair]).items():
            plan.variants.setdefault(name, []).append(model)
    if control is not None:
        if "control" in plan.variants:
            raise InputError("Give either --control or a variant named control, not both.")
        plan.variants["control"], plan.shares["control"] = [], control

    def announce(url: str, release: "Release") -> None:
        facts = {"url": url, "log_dir": str(log_dir), "explore": explore, "shares": release.shares}
        lines = [f"Serving on {url}, exploring on {explore:.1%} of pages, logging to {log_dir}."]
        if len(release.shares) > 1:
            split = ", ".join(f"{name} {part:.1%}" for name, part in release.shares.items())
            lines.append(f"Users are split: {split}.")
        show(facts, as_json, "\n".join(lines))
        sys.stdout.flush()

    server.serve(
        plan,
        host=host,
        port=port,
        workers=workers,
        log_dir=log_dir,
        store=store,
        limits=Limits(state_limit, state_days),
        explore=explore,
        token=token,
        announce=announce,
    )
