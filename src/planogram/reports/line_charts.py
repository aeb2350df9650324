"""Charts of lines: curves over slots or steps, and items moving between two orders."""

from collections.abc import Mapping, Sequence

import altair as alt

from planogram.evaluation.ranking_result import SampleItem
from planogram.reports.drawing import figure, label, marks, paint
from planogram.reports.outline import Figure, Key, Table
from planogram.reports.wording import AMOUNT, NONE, Unit

_LINE_COLOURS = ("plain", "accent")
_COLOUR = alt.Color("paint:N", scale=None)
_MOST_DOTS = 30
_SLOTS = 12  # of a sample page
_SLOT_PIXELS = 21
_MARGIN = 110  # pixels for items' names, on each side


def curves(
    title: str,
    along: str,
    lines: Mapping[str, Mapping[int, float]],
    unit: Unit,
    band: Mapping[int, tuple[float, float]] | None = None,
    small: bool = False,
) -> Figure:
    """One or two named lines over whole numbers. Unless `small`, the scale starts at zero."""
    points = [
        {"x": x, "y": y, "paint": paint(colour)}
        for line, colour in zip(lines.values(), _LINE_COLOURS, strict=False)
        for x, y in line.items()
    ]
    places = sorted({x for line in lines.values() for x in line})
    edges = [{"x": x, "y": low, "high": high} for x, (low, high) in (band or {}).items()]

    def draw(width: int) -> alt.LayerChart:
        ticks = min(width // 70, places[-1] - places[0]) or 1
        x_axis = alt.Axis(title=along, format=",d", grid=False, tickCount=ticks, tickMinStep=1)
        x = alt.X("x:Q", axis=x_axis, scale=alt.Scale(zero=False, nice=False, padding=8))
        y_axis = alt.Axis(title=None, format=unit.on_axis, tickCount=4)
        y = alt.Y("y:Q", axis=y_axis, scale=alt.Scale(zero=not small))
        dots = points if len(places) <= _MOST_DOTS else []
        layers = (
            marks(edges).mark_area(color=paint("plain"), opacity=0.2).encode(x, y, y2="high:Q"),
            marks(points).mark_line(strokeWidth=2).encode(x, y, _COLOUR),
            marks(dots).mark_circle(size=36, opacity=1).encode(x, y, _COLOUR),
        )
        return alt.LayerChart(layer=layers, height=140 if small else 200)

    cells = [(f"{x:,}", *(unit(line.get(x)) for line in lines.values())) for x in places]
    legend = list(map(Key, lines, _LINE_COLOURS)) if len(lines) > 1 else []
    return figure(title, draw, Table([along, *lines], cells), legend, small)


def moves(title: str, items: Sequence[SampleItem]) -> Figure:
    """The top of a page as it was shown, and as it would be, with a line for each item."""
    slots = [(item.logged_position, item.predicted_position) for item in items]
    depth = min(max(slot or 0 for pair in slots for slot in pair), _SLOTS)
    ends = [
        {
            "item": at,
            "name": label(item.item_id, _MARGIN - 8),
            "side": side,
            "listed": slot is not None and slot <= depth,
            "y": _SLOT_PIXELS * (min(slot or depth + 1, depth + 1) + 0.5),
            "paint": paint("better" if (item.reward or 0) > 0 else "muted"),
            "weight": 2.5 if (item.reward or 0) > 0 else 0.5,
        }
        for at, (item, pair) in enumerate(zip(items, slots, strict=True))
        for side, slot in enumerate(pair)
    ]

    def draw(width: int) -> alt.LayerChart:
        y = alt.Y("y:Q", scale=None)
        x = alt.X("side:Q", axis=None, scale=alt.Scale(range=[_MARGIN, width - _MARGIN]))
        weight = alt.StrokeWidth("weight:Q", scale=None)
        listed = [end for end in ends if end["listed"]]
        layers = [
            marks(ends).mark_line().encode(x, y, _COLOUR, weight, detail="item:O"),
            marks(listed).mark_circle(size=30, opacity=1).encode(x, y, _COLOUR),
        ]
        for side, heading in enumerate(("As shown", "New order")):
            top = {"side": side, "name": heading, "y": _SLOT_PIXELS / 2, "paint": paint("ink")}
            layers.append(
                marks([top, *(end for end in listed if end["side"] == side)])
                .mark_text(align="left" if side else "right", dx=8 if side else -8)
                .encode(x, y, _COLOUR, text="name:N")
            )
        return alt.LayerChart(layer=layers, height=_SLOT_PIXELS * (depth + 2))

    cells = [
        (item.item_id, *(str(slot or NONE) for slot in pair), AMOUNT(item.reward))
        for item, pair in zip(items, slots, strict=True)
    ]
    numbers = Table(["Item", "As shown", "New order", "Reward"], cells)
    return figure(title, draw, numbers, [Key("Earned a reward", "better", "dot")], small=True)
