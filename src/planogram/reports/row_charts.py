"""Charts with a row for each thing. A row's name stands above it, so long names fit on a phone."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt

from planogram.evaluation.result import Interval
from planogram.reports.drawing import FONT_SIZE, NARROW, figure, label, marks, paint
from planogram.reports.outline import Figure, Key, Table, Tone
from planogram.reports.wording import SHARE, Unit

_NAME_Y, _MARK_Y = -11, 8  # pixels from the middle of a row
_ROW = alt.Y("row:O", axis=None)
_COLOUR = alt.Color("paint:N", scale=None)
_SERIES = 7  # colours in the style sheet
_OTHER = "(all others)"


class Estimate(NamedTuple):
    name: str
    interval: Interval | None
    tone: Tone = "plain"
    truth: float | None = None


class Reference(NamedTuple):
    """The value that estimates are set against."""

    name: str
    value: float


NO_CHANGE = Reference("No change", 0.0)


def intervals(
    title: str, rows: Sequence[Estimate], unit: Unit, reference: Reference | None = NO_CHANGE
) -> Figure:
    """Each estimate as a dot on its 95% interval."""
    found = {
        at: row.interval
        for at, row in enumerate(rows)
        if row.interval and math.isfinite(row.interval.high - row.interval.low)
    }
    spans = [
        {"row": at, "x": i.estimate, "low": i.low, "high": i.high, "paint": paint(rows[at].tone)}
        for at, i in found.items()
    ]
    truths = [{"row": at, "x": row.truth} for at, row in enumerate(rows) if row.truth is not None]
    ticks = [{"row": at, "x": reference.value} for at in range(len(rows))] if reference else []

    def value(at: int, width: int) -> str:
        if at not in found:
            return "too little data"
        return unit(found[at].estimate) + f" ({unit.span(found[at])})" * (width > NARROW)

    def draw(width: int) -> alt.LayerChart:
        axis = alt.Axis(format=unit.on_axis, grid=False, tickCount=width // 80, title=None)
        scale = alt.Scale(zero=False, nice=False, padding=14)
        x = alt.X("x:Q", axis=axis, scale=scale)
        shift: dict[str, Any] = {"yOffset": _MARK_Y, "opacity": 1}
        return _rows(
            [(row.name, value(at, width)) for at, row in enumerate(rows)],
            width,
            marks(spans)
            .mark_bar(height=10, cornerRadius=5, yOffset=_MARK_Y, opacity=0.4)
            .encode(alt.X("low:Q", axis=axis, scale=scale), alt.X2("high:Q"), _ROW, _COLOUR),
            marks(ticks)
            .mark_tick(size=15, thickness=1.5, color=paint("ink"), **shift)
            .encode(x, _ROW),
            marks(spans).mark_circle(size=130, **shift).encode(x, _ROW, _COLOUR),
            marks(truths)
            .mark_point(shape="diamond", size=150, fill=paint("accent"), strokeWidth=1.5, **shift)
            .encode(x, _ROW, stroke=alt.value(paint("card"))),
        )

    legend = [Key("Estimate and 95% interval", "muted", "dot")]
    legend += [Key(reference.name, "ink", "tick")] if reference else []
    legend += [Key("Truth", "accent", "diamond")] if truths else []
    header = ["", "Estimate", "95% interval", *["Truth"] * bool(truths)]
    cells = [
        (name, unit(found.estimate if found else None), unit.span(found), unit(truth))[
            : len(header)
        ]
        for name, found, _, truth in rows
    ]
    return figure(title, draw, Table(header, cells), legend)


def bars(title: str, values: Mapping[str, float], unit: Unit) -> Figure:
    """Each value as a bar from zero."""
    cells = [(name, unit(value)) for name, value in values.items()]

    def draw(width: int) -> alt.LayerChart:
        return _rows(
            cells,
            width,
            marks({"row": at, "x": value} for at, value in enumerate(values.values()))
            .mark_bar(height=10, cornerRadius=5, yOffset=_MARK_Y, color=paint("plain"))
            .encode(alt.X("x:Q", axis=None, scale=alt.Scale(nice=False), stack=None), _ROW),
        )

    return figure(title, draw, Table(["", "Value"], cells))


def commonest(splits: Sequence[Mapping[str, float]]) -> list[str]:
    """The parts that get a colour of their own in `shares`."""
    totals: Counter[str] = Counter()
    for split in splits:
        totals.update(split)
    return sorted(name for name, _ in totals.most_common(_SERIES))


def shares(
    title: str, rows: Sequence[tuple[str, Mapping[str, float]]], parts: Sequence[str]
) -> Figure:
    """How each row divides among `parts`, and among all others together."""
    colours = [f"series-{number}" for number in range(len(parts))] + ["series-other"]
    splits = [
        [*(split.get(part, 0.0) for part in parts), sum(split[k] for k in split.keys() - parts)]
        for _, split in rows
    ]
    pieces: list[dict[str, Any]] = [
        {
            "row": at,
            "start": sum(split[:index]),
            "middle": sum(split[:index]) + share / 2,
            "stop": sum(split[: index + 1]),
            "share": share,
            "paint": paint(colours[index]),
        }
        for at, split in enumerate(splits)
        for index, share in enumerate(split)
        if share
    ]
    names = [*parts, _OTHER] if any(split[-1] for split in splits) else parts

    def draw(width: int) -> alt.LayerChart:
        scale = alt.Scale(domain=[0, 1], nice=False)
        return _rows(
            [(name, "") for name, _ in rows],
            width,
            marks(pieces)
            .mark_bar(height=20, yOffset=_MARK_Y + 1, stroke=paint("card"), strokeWidth=1)
            .encode(alt.X("start:Q", axis=None, scale=scale), alt.X2("stop:Q"), _ROW, _COLOUR),
            marks(piece for piece in pieces if piece["share"] * width > 32)
            .mark_text(dy=_MARK_Y + 2, fontSize=FONT_SIZE - 1, color=paint("on-series"))
            .encode(alt.X("middle:Q", axis=None), _ROW, alt.Text("share:Q", format=".0%")),
        ).properties(height=alt.Step(50))

    cells = [
        (name, *map(SHARE, split[: len(names)]))
        for (name, _), split in zip(rows, splits, strict=True)
    ]
    return figure(title, draw, Table(["", *names], cells), list(map(Key, names, colours)))


def _rows(cells: Sequence[tuple[str, str]], width: int, *layers: alt.Chart) -> alt.LayerChart:
    """`layers` over a track for each row, under the row's name and its value in words."""
    texts = marks(
        {"row": at, "name": label(name, width - 0.6 * FONT_SIZE * len(text) - 8), "value": text}
        for at, (name, text) in enumerate(cells)
    )
    left, right = alt.value(0), alt.value("width")
    stack = (
        texts.mark_rule(yOffset=_MARK_Y, color=paint("line")).encode(_ROW, x=left, x2=right),
        *layers,
        texts.mark_text(align="left", dy=_NAME_Y).encode(_ROW, x=left, text="name:N"),
        texts.mark_text(align="right", dy=_NAME_Y, fontWeight=600).encode(
            _ROW, x=right, text="value:N"
        ),
    )
    return alt.LayerChart(layer=stack, height=alt.Step(47))
