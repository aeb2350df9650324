"""`planogram compare rerank` and `planogram compare layout`."""

from typing import TYPE_CHECKING, Annotated

import typer

from planogram.cli import options, output
from planogram.cli.reporting import ReportOption, report_to
from planogram.errors import InputError

if TYPE_CHECKING:
    from planogram.layout.compare import LayoutComparison
    from planogram.layout.paper_table import PaperTable
    from planogram.rerank.compare import RerankerComparison

MethodsOption = Annotated[
    str | None, typer.Option(metavar="A,B", help="The methods to train. [default: all]")
]
SeedsOption = Annotated[int, typer.Option(min=1, help="How many times to train each method.")]
TestOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The log to test on. [default: a fifth of LOG's sessions]"),
]


def register(app: typer.Typer) -> None:
    compare = typer.Typer(help="Train methods on one split, and tabulate.", no_args_is_help=True)
    compare.command()(rerank)
    compare.command()(layout)
    app.add_typer(compare, name="compare")


@options.reads_log
def rerank(
    log: options.LogArgument,
    reading: options.Reading,
    methods: MethodsOption = None,
    reward: options.RewardOption = None,
    seeds: SeedsOption = 3,
    test: TestOption = None,
    settings: options.SetOption = None,
    ablations: Annotated[
        bool, typer.Option("--ablations", help="Add PISDR without each of its parts.")
    ] = False,
    paper: Annotated[
        bool,
        typer.Option("--paper", help="Start from LambdaMART's lists; use LibRerank's metrics."),
    ] = False,
    report: ReportOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Compare re-rankers by MAP, NDCG, AUC, estimated lift and training time."""
    from planogram.rerank.compare import compare_rerankers

    weights = options.parse_reward(reward)
    result = compare_rerankers(
        reading.read(log, outcomes=weights),
        methods=methods,
        reward=weights,
        seeds=seeds,
        test=None if test is None else reading.read(test, outcomes=weights),
        settings=options.parse_pairs("--set", settings),
        ablations=ablations,
        paper=paper,
    )
    report_to(report, result)
    output.show(result, as_json, *_describe_rerankers(result))


@options.reads_log
def layout(
    reading: options.Reading,
    log: Annotated[
        str | None, typer.Argument(metavar="LOG", help="A file, folder or glob; none with --paper.")
    ] = None,
    methods: MethodsOption = None,
    reward: options.RewardOption = None,
    seeds: SeedsOption = 1,
    test: TestOption = None,
    settings: options.SetOption = None,
    paper: Annotated[
        bool,
        typer.Option(
            "--paper", help="The layout paper's table for one method, on a simulated shop."
        ),
    ] = False,
    sessions: Annotated[int, typer.Option(min=1, help="With --paper: for each logger.")] = 50_000,
    report: ReportOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Compare layout policies by estimated lift, verdict and training time."""
    from planogram.layout.compare import compare_layouts
    from planogram.layout.paper_table import paper_table

    weights, changes = options.parse_reward(reward), options.parse_pairs("--set", settings)
    if paper:
        if log or test or weights or seeds > 1:
            raise InputError(
                "--paper simulates its own logs: give no LOG, --test, --reward or --seeds."
            )
        table = paper_table(sessions, method=methods or "dqn", settings=changes)
        report_to(report, table)
        output.show(table, as_json, *_describe_paper_table(table))
        return
    if log is None:
        raise InputError("Give a LOG to compare on, or --paper to use the simulated shop.")
    result = compare_layouts(
        reading.read(log, outcomes=weights),
        methods=methods,
        reward=weights,
        seeds=seeds,
        test=None if test is None else reading.read(test, outcomes=weights),
        settings=changes,
    )
    report_to(report, result)
    output.show(result, as_json, *_describe_layouts(result))


def _describe_rerankers(result: "RerankerComparison") -> list[output.Block]:
    def metrics(*prefixes: str) -> output.Block:
        names = [name for name in result.results[0].metrics if name.startswith(prefixes)]
        rows = [(r.method, *(r.metrics[name].estimate for name in names)) for r in result.results]
        return output.table(["Method", *map(str.upper, names)], rows)

    gaps = [
        (
            row.method,
            row.against_best.get("ndcg@5"),
            output.percent(row.lift),
            None if row.seconds is None else f"{row.seconds:,.1f}",
        )
        for row in result.results
    ]
    return [
        f"Trained on {result.training_pages:,} pages and tested on {result.test_pages:,}. Seeds: "
        f"{result.seeds}. Initial lists: {result.initial_ranker}. Metrics: {result.convention}. "
        "Intervals are 95%.",
        metrics("ndcg"),
        metrics("map", "auc"),
        output.table(["Method", "NDCG@5 against the best", "Lift over the log", "Seconds"], gaps),
        _caveats(result.caveats),
    ]


def _describe_layouts(result: "LayoutComparison") -> list[output.Block]:
    rows = [
        (row.method, row.verdict, output.percent(row.lift), f"{row.seconds:,.1f}")
        for row in result.results
    ]
    doubts = [f"{row.method}: {row.reason}" for row in result.results if row.verdict == "unclear"]
    return [
        f"Trained on {result.training_pages:,} pages and tested on {result.test_pages:,}. "
        f"Seeds: {result.seeds}.",
        output.table(["Method", "Verdict", "Lift per session (95% interval)", "Seconds"], rows),
        _caveats([*doubts, *result.caveats]),
    ]


def _describe_paper_table(result: "PaperTable") -> list[output.Block]:
    def change(share: float | None) -> str | None:
        return None if share is None else f"{share:+.1%}"

    by_request = [
        (
            c.platform,
            c.logger,
            c.logged,
            c.replayed,
            *map(change, (c.replay_improvement, c.true_improvement)),
        )
        for c in result.cells
    ]
    by_session = [
        (c.platform, c.logger, output.percent(c.lift), change(c.true_lift)) for c in result.cells
    ]
    return [
        f"{result.method}, on {result.sessions:,} simulated sessions from each logger. "
        "Reward per request, by the paper's replay:",
        output.table(
            ["Platform", "Logger", "Logged", "Replayed", "Improvement", "Truth"], by_request
        ),
        "Reward per session, as `evaluate` estimates it:",
        output.table(["Platform", "Logger", "Lift (95% interval)", "Truth"], by_session),
    ]


def _caveats(lines: list[str]) -> str:
    return "\n".join(["Keep in mind:", *(f"- {line}" for line in lines)])
