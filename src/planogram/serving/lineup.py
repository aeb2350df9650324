"""The models that are live: one set of them, or several in an experiment."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import msgspec
import numpy as np
import xxhash

from planogram.bundle.layout_policy import LayoutPolicy
from planogram.bundle.loading import load
from planogram.bundle.reranker import Reranker
from planogram.errors import InputError
from planogram.features.counters import Counters
from planogram.logs.events import FORMAT_VERSION, DecisionEvent
from planogram.serving.checking import Checker
from planogram.serving.exploration import assign
from planogram.serving.messages import MAX_NAME_LETTERS
from planogram.serving.page_reader import PageReader
from planogram.settings import choose

ModelSource: TypeAlias = Reranker | LayoutPolicy | str | os.PathLike[str]
MAIN = "main"  # the variant of the models that are given no name
MAX_VARIANTS = 20


class Variant:
    """At most one model of each kind. With none, it keeps the caller's order and layout."""

    def __init__(self, name: str, sources: Sequence[ModelSource]) -> None:
        self.name = name
        self.models = [
            source if isinstance(source, Reranker | LayoutPolicy) else load(os.fspath(source))
            for source in sources
        ]
        rerankers = [model for model in self.models if isinstance(model, Reranker)]
        policies = [model for model in self.models if isinstance(model, LayoutPolicy)]
        if len(rerankers) > 1 or len(policies) > 1:
            raise InputError(
                f"Two {'re-rankers' if len(rerankers) > 1 else 'layout policies'} cannot decide "
                "one page. Give one of each kind, or compare them with --variant NAME=MODEL."
            )
        self.reranker = next(iter(rerankers), None)
        self.policy = next(iter(policies), None)
        self.readers: dict[str, PageReader] = {
            model.manifest.task: PageReader(model) for model in self.models
        }

    def rehearse(self) -> None:
        """Decide a made-up page: it warms the models up, and refuses one that cannot run."""
        now, items = time.time_ns() // 1000, [{"item_id": "a"}, {"item_id": "b"}]
        event = DecisionEvent(
            version=FORMAT_VERSION, time=now, session_id="", page_id="", items=items
        )
        try:
            if self.policy:
                self.policy.choose_last(self.readers["layout"].page(event, ""))
            if self.reranker:
                live = Counters.empty(len(self.reranker.columns.outcomes))
                scores = self.reranker.score_last(self.readers["rerank"].page(event, ""), live)
                if not np.isfinite(scores).all():
                    raise ValueError("its scores are not numbers")
        except Exception as error:
            raise InputError(
                f"A model of variant {self.name!r} cannot decide a page: {error}. Train it again."
            ) from error


class Lineup:
    """`models` are the variant "main". Each of `variants` is another; an empty one is a control.

    `shares` are fractions of the users. A new `experiment` name deals the users afresh.
    """

    def __init__(
        self,
        models: Sequence[ModelSource] = (),
        variants: Mapping[str, Sequence[ModelSource]] | None = None,
        shares: Mapping[str, float] | None = None,
        experiment: str = "",
        release: str | None = None,
    ) -> None:
        named = dict(variants or {})
        if models and MAIN in named:
            raise InputError(f"The variant {MAIN!r} is the models with no name. Choose another.")
        named = {MAIN: models, **named} if models else named
        if not 1 <= len(named) <= MAX_VARIANTS:
            raise InputError(f"Give a model to serve, or 1 to {MAX_VARIANTS} variants.")
        for name in named:
            if not (0 < len(name) <= MAX_NAME_LETTERS and name.isprintable()):
                raise InputError(f"A variant's name is 1 to {MAX_NAME_LETTERS} printable letters.")
        self.release = release
        self.shares = _shares(named, shares or {})
        self._salt = experiment
        # Users are comparable only while the split stands, so a new split is a new experiment.
        plan = msgspec.json.encode([experiment, self.shares], order="sorted")
        self.experiment = f"{experiment or 'experiment'}-{xxhash.xxh32_hexdigest(plan)}"
        self.variants = {name: Variant(name, sources) for name, sources in named.items()}
        self.has_policy = any(variant.policy for variant in self.variants.values())
        everyone = [model for variant in self.variants.values() for model in variant.models]
        self.checker = Checker(everyone)
        for variant in self.variants.values():
            variant.rehearse()

    @property
    def is_experiment(self) -> bool:
        return len(self.variants) > 1

    def variant_of(self, owner: str) -> Variant:
        if not self.is_experiment:
            return next(iter(self.variants.values()))
        return self.variants[assign(owner, self._salt, self.shares)]


def _shares(variants: Mapping[str, object], given: Mapping[str, float]) -> dict[str, float]:
    """Variants that are given no share divide the rest equally."""
    for name, share in given.items():
        choose("variant", name, variants)
        if not 0 < share <= 1:
            raise InputError(f"The share of {name!r} is {share}. Give a fraction, such as 0.1.")
    rest, others = 1 - sum(given.values()), len(variants) - len(given)
    if rest < 1e-6 if others else abs(rest) > 1e-6:
        raise InputError(
            f"The shares add up to {1 - rest:g}. They must add up to 1, or leave some users "
            "for the variants that have none."
        )
    return {name: given.get(name) or rest / others for name in variants}
