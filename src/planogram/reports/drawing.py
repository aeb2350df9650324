"""From an Altair chart to SVG that follows the page's colours and needs no script."""

import re
from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

import altair as alt
import vl_convert
from markupsafe import Markup

from planogram.reports.outline import Figure, Key, Table

# Text in a scaled-down chart is too small to read, so each chart is drawn at both widths.
NARROW, WIDE = 320, 620
FONT_SIZE = 13
# Half of Vega's bytes. The look-ahead keeps to the inside of tags, so no label is touched.
_NEEDLESS = re.compile(
    r'<path class="(back|fore)ground"[^>]*>'
    r'|( (class|role|aria-\w+|pointer-events|font-family)="[^"]*"|(?<=\.\d\d)\d+)(?=[^<>]*>)'
)

Draw = Callable[[int], alt.LayerChart]


def paint(colour: str) -> str:
    """A colour of the style sheet, which has a light and a dark value for each."""
    return f"var(--{colour})"


def marks(records: Iterable[Mapping[str, Any]]) -> alt.Chart:
    """A chart of `records`. Users' text goes only here, as a `label`, never into an expression."""
    chart: alt.Chart = alt.Chart({"values": list(records)})
    return chart


def label(text: str, pixels: float) -> str:
    """`text`, cut to about that width, as vl-convert can draw it.

    A control character makes it abort the process, and its own cutting can split an emoji and fail.
    """
    letters = [letter if letter.isprintable() else " " for letter in text[: int(pixels)]]
    ends = list(accumulate(map(_letter_width, letters)))
    if len(letters) == len(text) and max(ends, default=0) <= pixels:
        return "".join(letters)
    return "".join(letters[: bisect(ends, pixels - FONT_SIZE)]) + "\N{HORIZONTAL ELLIPSIS}"


def _letter_width(letter: str) -> float:
    is_wide = east_asian_width(letter) in ("W", "F")
    return FONT_SIZE * (1.2 if is_wide else 0.72 if letter.isupper() else 0.53)


def figure(
    title: str, draw: Draw, numbers: Table, legend: Sequence[Key] = (), small: bool = False
) -> Figure:
    """`draw` makes the chart at a width in pixels. A `small` one is never shown wide."""
    return Figure(title, _svg(draw, NARROW), None if small else _svg(draw, WIDE), legend, numbers)


def _svg(draw: Draw, width: int) -> Markup:
    axis = {
        "domain": False,
        "ticks": False,
        "gridColor": paint("line"),
        "labelColor": paint("muted"),
        "labelExpr": "datum.value ? datum.label : '0'",
        "labelFontSize": FONT_SIZE - 1,
        "labelPadding": 6,
        "titleColor": paint("muted"),
        "titleFontSize": FONT_SIZE - 1,
        "titleFontWeight": "normal",
    }
    config = {
        "aria": False,
        "background": None,
        "padding": 0,
        "view": {"stroke": None},
        "axis": axis,
        "text": {"fontSize": FONT_SIZE, "color": paint("ink"), "baseline": "middle"},
    }
    fitted = {"width": width, "autosize": "fit-x", "config": config}
    svg = vl_convert.vegalite_to_svg(draw(width).to_dict(validate=False) | fitted)
    return Markup(_NEEDLESS.sub("", svg))  # Vega has escaped the labels
