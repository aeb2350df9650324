"""Whole-page decisions in process. The HTTP server is this class behind a few routes."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from planogram.features.counters import SETTLE_SECONDS
from planogram.logs.events import FORMAT_VERSION, DecisionEvent, Event, ForgetEvent
from planogram.serving import intake, metrics
from planogram.serving.choosing import Choice, Chooser
from planogram.serving.exploration import DEFAULT_RATE, Explorer
from planogram.serving.feedback import apply_feedback
from planogram.serving.journal import Journal
from planogram.serving.lineup import Lineup, ModelSource
from planogram.serving.messages import (
    ConflictError,
    DecideRequest,
    Decision,
    FeedbackRequest,
    Receipt,
    convert,
)
from planogram.serving.state import Turn, forget, owner_of, take_turn
from planogram.serving.store import Limits, Store, StoreError
from planogram.serving.store_lmdb import LmdbStore

STATE_FOLDER = ".state"


class Decider:
    """Decides pages with a re-ranker, a layout policy or one of each, and learns what came of them.

    For an experiment, pass a Lineup in place of the models. `store` is a folder or a redis://
    address. Without it state is kept in `log_dir`, and without that nothing is logged or outlives
    this object. `clock` gives epoch seconds. Threads may share a Decider.
    """

    def __init__(
        self,
        *models: ModelSource | Lineup,
        log_dir: str | Path | None = None,
        store: str | Path | None = None,
        limits: Limits | None = None,
        explore: float = DEFAULT_RATE,
        seed: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._explorer, self._clock = Explorer(explore, seed), clock
        self._failures = metrics.Failures()
        lineup = _lineup(models)
        self._scratch = None if store or log_dir else tempfile.TemporaryDirectory()
        self._journal = Journal(log_dir) if log_dir else None
        home = self._scratch.name if self._scratch else log_dir or ""
        self._store = open_store(store or Path(home, STATE_FOLDER), limits or Limits())
        self.go_live(lineup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def lineup(self) -> Lineup:
        return self._live[0]

    def go_live(self, *models: ModelSource | Lineup) -> None:
        """Change the models between two requests. A broken one is refused, and nothing changes."""
        lineup = _lineup(models)
        choosers = {
            name: Chooser(variant, self._store, self._explorer, self._failures)
            for name, variant in lineup.variants.items()
        }
        self._advance_counters(choosers, self._clock())
        self._live = lineup, choosers

    def decide(self, request: DecideRequest | Mapping[str, Any]) -> Decision:
        """Choose a page's layout and order. `request` is as for POST /v1/decide."""
        lineup, choosers = self._live
        if not isinstance(request, DecideRequest):
            request = convert(request, DecideRequest)
        asked, pins = intake.page_event(request, lineup)

        def decided(choice: Choice, at: int) -> Chooser:
            chooser = choosers[lineup.variant_of(choice.owner).name]
            choice.event.time = at
            if lineup.is_experiment:
                choice.event.variant = chooser.variant.name
            if chooser.counters and not choice.event.degraded:
                chooser.counters.advance(at / 1e6)
            chooser.choose(choice)
            return chooser

        def attempt(turn: Turn) -> Decision | None:
            if turn.page:
                return self._repeat(asked, turn.page.decision)
            event = msgspec.structs.replace(asked, degraded=[])
            choice = Choice(event, pins, turn.owner, turn.forgotten, turn.history())
            chooser = decided(choice, turn.time_after(self._now()))
            stored, shown = chooser.to_store(choice)
            if not turn.add(stored, event.time, shown, choice.rebuilt):
                return None
            self._log(stored.decision)
            chooser.count(choice)
            return intake.answer(event)

        try:
            return take_turn(self._store, asked.session_id, asked.page_id, asked.user_id, attempt)
        except StoreError as error:
            asked.degraded = [self._failures.add("store", error)]
        # Only the store knows who was deleted, so what the model remembers is left out too.
        choice = Choice(asked, pins, owner_of(asked.session_id, asked.user_id), forgotten=True)
        chooser = decided(choice, self._now())
        self._log(asked)
        chooser.count(choice)
        return intake.answer(asked)

    def feedback(self, request: FeedbackRequest | Mapping[str, Any]) -> Receipt:
        """Record what came of a page. `request` is as for POST /v1/feedback."""
        if not isinstance(request, FeedbackRequest):
            request = convert(request, FeedbackRequest)
        event = intake.feedback_event(request, self.lineup, self._now())

        def attempt(turn: Turn) -> Receipt | None:
            if not turn.page:
                return Receipt(matched=False)
            event.time = turn.time_after(self._now())
            matched, counts = apply_feedback(turn.page, event)
            is_done = counts is None or turn.update(event.time, counts)
            return Receipt(matched=matched) if is_done else None

        try:
            receipt = take_turn(self._store, event.session_id, event.page_id, None, attempt)
        except StoreError as error:
            receipt = Receipt(matched=False, degraded=[self._failures.add("store", error)])
        self._log(event)
        metrics.FEEDBACK.labels(str(receipt.matched).lower()).inc()
        return receipt

    def forget(self, user_id: str | int) -> None:
        """Delete a user's state, and stop using what the models remember of them.

        Raises StoreError if the store is down, since the user is then not forgotten.
        """
        forget(self._store, str(user_id))
        self._log(ForgetEvent(version=FORMAT_VERSION, time=self._now(), user_id=str(user_id)))

    def maintain(self) -> bool:
        """Do the chores that would otherwise fall to a request. Returns whether the store is up."""
        self.flush_metrics()
        if self._journal:
            self._journal.sync()
        # A little early, so that the next tick is ready when pages begin to see it.
        self._advance_counters(self._live[1], self._clock() + SETTLE_SECONDS / 2)
        try:
            metrics.STATE_BYTES.set(self._store.tidy())
        except StoreError:
            return False
        return True

    def flush_metrics(self) -> None:
        """Bring the counts of missing and unseen values up to date."""
        for chooser in self._live[1].values():
            chooser.flush_metrics()

    def close(self) -> None:
        if self._journal:
            self._journal.close()
        if self._scratch:
            self._scratch.cleanup()

    def _repeat(self, asked: DecisionEvent, line: bytes) -> Decision:
        """Answer a retry as before. It is logged again, in case its first write never happened."""
        first = msgspec.json.decode(line, type=DecisionEvent)
        if (first.user_id, first.context, first.items) != (
            asked.user_id,
            asked.context,
            asked.items,
        ):
            raise ConflictError(
                f"`page_id` {asked.page_id!r} is already a different page of this session. It is "
                "probably constant: send a new one for each page, or leave it out."
            )
        self._log(line)
        return intake.answer(first)

    def _advance_counters(self, choosers: Mapping[str, Chooser], until: float) -> None:
        with suppress(StoreError):  # the next page tries again, and says if it cannot
            for chooser in choosers.values():
                if chooser.counters:
                    chooser.counters.advance(until)

    def _log(self, event: Event | bytes) -> None:
        if self._journal:
            self._journal.write(event)

    def _now(self) -> int:
        return round(self._clock() * 1e6)


def open_store(place: str | Path, limits: Limits) -> Store:
    if "://" not in str(place):
        return LmdbStore(place, limits)
    from planogram.serving.store_redis import RedisStore  # slow to import

    return RedisStore(str(place), limits)


def _lineup(models: Sequence[ModelSource | Lineup]) -> Lineup:
    ready = [model for model in models if isinstance(model, Lineup)]
    return ready[0] if ready else Lineup([m for m in models if not isinstance(m, Lineup)])
