"""The whole job on simulated shoppers, with each estimate beside the simulator's truth."""

from pathlib import Path

import msgspec
import pyarrow as pa

from planogram.bundle.archive import check_target
from planogram.bundle.model import Model
from planogram.errors import InputError
from planogram.evaluation.judge import evaluate
from planogram.evaluation.result import Evaluation, Interval, Verdict
from planogram.evaluation.usual_segments import usual_segments
from planogram.files import replacing
from planogram.layout.train import train_layout
from planogram.logs.log import Log
from planogram.logs.reading import read_log
from planogram.logs.writing import write_table
from planogram.progress import note
from planogram.reports.document import chapter_of, write_chapters
from planogram.reports.outline import Chapter, Note, Section
from planogram.reports.row_charts import Estimate, intervals
from planogram.reports.wording import COUNT, LIFT
from planogram.rerank.train import train_reranker
from planogram.results import Result
from planogram.simulation.layout_shop import LayoutShop, played_by
from planogram.simulation.shop import Shop

_TEST_SHARE = 0.25
_LAYOUT_SESSIONS = 6  # for each session of items: a layout's effect on revenue is fainter
_ROLLOUTS = 4_000  # sessions played to find a policy's true value
_MARKER = ".planogram-demo"  # says that the names below, in its folder, are the demo's to replace
_MODELS = ("reranker", "policy")
_FILES = (
    "report.html",
    *(f"{log}-{part}.parquet" for log in ("items", "layouts") for part in ("train", "test")),
)
NEXT_STEPS = (
    "planogram inspect LOG",
    "planogram train rerank LOG -o reranker --report reranker.html",
    "planogram train layout LOG -o policy --report policy.html",
    "planogram serve reranker policy",
)


class Trial(msgspec.Struct, frozen=True):
    """One model's verdict from the log alone, and what only a simulator knows."""

    decision: str
    measure: str
    verdict: Verdict
    lift: Interval | None
    true_lift: float
    best_possible_lift: float

    @property
    def holds_truth(self) -> bool:
        return self.lift is not None and self.lift.low <= self.true_lift <= self.lift.high


class Demo(Result, kw_only=True):
    folder: str
    report: str
    rerank: Trial
    layout: Trial
    next_steps: tuple[str, ...] = NEXT_STEPS


def run_demo(folder: Path, sessions: int, seed: int = 0) -> Demo:
    """Simulate, train both default models, judge them, and leave it all in `folder`."""
    _claim(folder)
    rerank, rerank_chapter = _try_reranker(folder, sessions, seed)
    layout, layout_chapter = _try_layouts(folder, sessions * _LAYOUT_SESSIONS, seed)
    report = folder / "report.html"
    write_chapters([_overview([rerank, layout], sessions), rerank_chapter, layout_chapter], report)
    return Demo(folder=str(folder), report=str(report), rerank=rerank, layout=layout)


def _claim(folder: Path) -> None:
    if not (folder / _MARKER).exists():
        for name in (*_FILES, *_MODELS):
            if (folder / name).exists():
                raise InputError(
                    f"The demo would replace {folder / name}, which it did not write. "
                    "Choose another folder with -o."
                )
    for name in _MODELS:
        check_target(folder / name)
    with replacing(folder / _MARKER) as draft:
        draft.touch()


def _try_reranker(folder: Path, sessions: int, seed: int) -> tuple[Trial, Chapter]:
    note(f"1/4 Simulating {sessions:,} sessions of item lists, and training a re-ranker.")
    earlier, later = Shop(seed=seed).play(sessions, seed=seed).split(_TEST_SHARE)
    train, test = _write_logs(folder, "items", earlier.log, later.log)
    model = train_reranker(train, seed=seed)
    model.save(folder / "reranker")

    note(f"2/4 Judging it on the last {test.n_sessions:,} sessions.")
    result = evaluate(model, test, by=usual_segments(model, test), curve_log=train)
    truths = later.lift(model.predict(test)), later.lift(later.oracle_scores())
    return _trial("Order of items", "clicks per page", result, model, *truths)


def _try_layouts(folder: Path, sessions: int, seed: int) -> tuple[Trial, Chapter]:
    note(f"3/4 Simulating {sessions:,} sessions of layouts, and training a layout policy.")
    shop, held = LayoutShop(seed=seed), round(sessions * _TEST_SHARE)
    logs = shop.log(sessions - held, seed=0), shop.log(held, seed=1)
    train, test = _write_logs(folder, "layouts", *logs)
    model = train_layout(train, seed=seed)
    model.save(folder / "policy")

    note(f"4/4 Judging it on {held:,} other sessions.")
    result = evaluate(model, test, by=usual_segments(model, test))
    logged, played = (
        shop.value(p, min(sessions, _ROLLOUTS)) for p in ("uniform", played_by(model))
    )
    truths = played / logged - 1, shop.optimum / logged - 1
    return _trial("Page layouts", "revenue per session", result, model, *truths)


def _write_logs(folder: Path, name: str, train: pa.Table, test: pa.Table) -> list[Log]:
    tables = {folder / f"{name}-train.parquet": train, folder / f"{name}-test.parquet": test}
    for path, table in tables.items():
        write_table(table, path)
    return [read_log(path) for path in tables]


def _trial(
    decision: str, measure: str, result: Evaluation, model: Model, truth: float, best: float
) -> tuple[Trial, Chapter]:
    trial = Trial(decision, measure, result.verdict, result.lift, truth, best)
    return trial, chapter_of(result, model)


def _overview(trials: list[Trial], sessions: int) -> Chapter:
    better = sum(trial.verdict == "better" for trial in trials)
    held = sum(trial.holds_truth for trial in trials)
    verdicts = ("Neither model is shown to beat", "One model beats", "Both models beat")[better]
    truths = ("neither interval holds", "one interval holds", "both intervals hold")[held]
    rows = [Estimate(t.measure.capitalize(), t.lift, t.verdict, t.true_lift) for t in trials]
    ceilings = [
        Note(
            f"{t.decision}: the true lift in {t.measure} is {LIFT(t.true_lift)}. Knowing the "
            f"shop's rules would give {LIFT(t.best_possible_lift)}."
        )
        for t in trials
    ]
    return Chapter(
        subject="Planogram's demo",
        tone="plain",
        badge="Simulated",
        headline=f"{verdicts} the log, and {truths} the truth.",
        reason="Each model learned from a simulated log and was judged on sessions that it had not "
        "seen, from the log alone. Only then was the simulator asked what it would really earn.",
        facts={
            **{trial.decision: LIFT(trial.lift.estimate) for trial in trials if trial.lift},
            "Sessions simulated": COUNT(sessions * (1 + _LAYOUT_SESSIONS)),
        },
        sections=[
            Section(
                "Can the estimates be trusted?",
                "An honest 95% interval holds the truth 19 times in 20. The two reports below are "
                "what your own log would give.",
                [intervals("Lift over the log", rows, LIFT)],
                notes=ceilings,
            )
        ],
    )
