"""Several re-rankers trained on one split, with the same features and budget, side by side."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from planogram.bundle.reranker import Reranker
from planogram.contenders import deal_settings, method_names
from planogram.errors import InputError
from planogram.evaluation.ranking import ScoredShard, judge_rankings
from planogram.evaluation.ranking_pages import LoggedPages
from planogram.evaluation.ranking_scores import Convention
from planogram.features.pages import Pages
from planogram.logs.log import Log
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward
from planogram.progress import note
from planogram.rerank.dataset import build_dataset
from planogram.rerank.methods import METHODS
from planogram.rerank.standings import HEADLINE, LOGGED, METRICS, Entry, Marks, Standing, tabulate
from planogram.rerank.task import Settings
from planogram.rerank.train import fit_reranker, read_for_training, starting_point
from planogram.results import Result
from planogram.settings import choose
from planogram.training.run import Run

TEST_SHARE = 0.2
MAX_TEST_ROWS = 1_000_000
_CURVE_ROWS = 500_000  # of the training pages, which help to measure the position curve
ABLATIONS: dict[str, dict[str, Any]] = {
    "pisdr -SLPE": {"pretrain": False},
    "pisdr -GPSD": {"page_transformer": False},
    "pisdr -STDM": {"page_transformer": False, "item_transformer": False},
    "pisdr -critic": {"critic_weight": 0},
}


class RerankerComparison(Result, kw_only=True):
    reward: dict[str, float]
    convention: Convention
    initial_ranker: str
    seeds: int
    training_pages: int
    test_pages: int  # those that count for NDCG under the convention
    test_owners: int  # users, or sessions without one: the intervals' clusters
    feature_seconds: float  # spent once, for all methods
    results: list[Standing]  # best first by NDCG@5, the logged order among them
    caveats: list[str]


class Contender(NamedTuple):
    method: str
    settings: Settings


def compare_rerankers(
    log: LogSource,
    *,
    methods: str | Sequence[str] | None = None,
    reward: Reward = None,
    seeds: int = 3,
    test: LogSource | None = None,
    settings: Mapping[str, Any] | None = None,
    ablations: bool = False,
    paper: bool = False,
) -> RerankerComparison:
    """Train `methods`, by default all, `seeds` times each, and score them on the same pages.

    Those are `test`, or else a fifth of `log`'s sessions. Each of `settings` goes to the methods
    that have it. `ablations` adds PISDR without each of its parts. `paper` follows the PISDR paper:
    LambdaMART makes the initial lists, and metrics follow LibRerank's convention.
    """
    if seeds < 1:
        raise InputError(f"Ask for 1 seed or more, not {seeds}.")
    common = {**(settings or {}), **({"initial_ranker": "lambdamart"} if paper else {})}
    chosen = contenders(methods, common, ablations)
    read, weights = read_for_training(log, reward)
    if test is None:
        train, held = read.split(TEST_SHARE)
    else:
        tested = as_log(test, read.options, outcomes=weights, **read.side_tables)
        train, (held, _) = read, read_for_training(tested, weights)
    convention: Convention = "librerank" if paper else "trec"
    judge = _Judge(train, held.sample(MAX_TEST_ROWS), weights, convention)

    began, shared = time.perf_counter(), next(iter(chosen.values())).settings
    data = build_dataset(train, weights)
    start = starting_point(data, shared, Run())
    feature_seconds = time.perf_counter() - began
    entries = {name: Entry() for name in chosen}
    for name, (method, own) in chosen.items():
        for seed in range(seeds):
            note(f"Training {name}, seed {seed + 1} of {seeds}.")
            began = time.perf_counter()
            model = fit_reranker(train, data, method, own, Run(seed), start)
            entries[name].seconds.append(time.perf_counter() - began)
            judge.score(model, entries[name])

    results = tabulate({LOGGED: judge.logged, **entries})
    counted = judge.logged.marks[0].pages[:, METRICS.index(HEADLINE)]
    return RerankerComparison(
        reward=weights,
        convention=convention,
        initial_ranker=shared.initial_ranker,
        seeds=seeds,
        training_pages=train.n_pages,
        test_pages=int(counted.sum(dtype="f8")),
        test_owners=int((counted > 0).sum()),
        feature_seconds=feature_seconds,
        results=results,
        caveats=list(judge.caveats(held.n_rows, seeds)),
    )


def contenders(
    methods: str | Sequence[str] | None, settings: Mapping[str, Any], ablations: bool = False
) -> dict[str, Contender]:
    """Each row's name, with its method and checked settings."""
    names = [*method_names(methods, METHODS), *["pisdr"] * ablations]
    dealt = deal_settings(
        names, lambda name: choose("re-rank method", name, METHODS).settings, settings
    )
    chosen = {name: Contender(name, own) for name, own in dealt.items()}
    for name, changes in ABLATIONS.items() if ablations else ():
        chosen[name] = Contender("pisdr", replace(dealt["pisdr"], **changes))
    return chosen


class _Judge:
    """Scores models on the test pages, leaving out any that they trained on."""

    def __init__(
        self, train: Log, test: Log, weights: Mapping[str, float], convention: Convention
    ) -> None:
        self._test, self._weights, self._convention = test, weights, convention
        self._curve_shards = list(train.sample(_CURVE_ROWS).shards())
        self.logged = Entry()

    def score(self, model: Reranker, entry: Entry) -> None:
        shards = [
            ScoredShard(shard, predicted, model.trained_on(Pages.from_shard(shard, model.columns)))
            for shard, predicted in model.predict_shards(model.read(self._test))
        ]
        own, logged = [], []
        for shard, predicted, trained_on in shards:
            pages = LoggedPages(shard, self._weights)
            scores = predicted["predicted_score"].to_numpy()[pages.rows]
            own.append(Marks.of(pages, scores, self._convention, trained_on))
            logged.append(Marks.of(pages, -pages.column("position"), self._convention, trained_on))
        self.logged.marks = [Marks.joined(logged)]
        if not self.logged.marks[0].totals.any():
            raise InputError(
                "Every test page was either trained on or earned nothing, so the methods cannot "
                "be compared. Give a longer log, or test on other pages."
            )
        self._latest = judge_rankings(shards, self._weights, curve_shards=self._curve_shards)
        entry.marks.append(Marks.joined(own))
        entry.lifts.append(self._latest.lift)

    def caveats(self, test_rows: int, seeds: int) -> Iterator[str]:
        judged = self._latest
        if judged.randomized_pages < judged.pages:
            yield (
                "MAP, NDCG and AUC favour orders like the logged one, since its top slots drew "
                "clicks by being on top. The lift corrects for that."
            )
        if self._convention == "librerank":
            yield f"{judged.pages_without_click:,} test pages with no click score 0 for all."
        else:
            yield f"{judged.pages_without_click:,} test pages with no click are left out."
        if judged.pages_trained_on:
            yield f"{judged.pages_trained_on:,} test pages were trained on, and are left out."
        if test_rows > MAX_TEST_ROWS:
            yield f"The test is a sample of about {MAX_TEST_ROWS:,} of its {test_rows:,} rows."
        if seeds == 1:
            yield "With one seed, the intervals leave out how much training itself varies."
        yield "The best of many methods looks a little better on these pages than it is."
