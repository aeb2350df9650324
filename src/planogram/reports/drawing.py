"""From an Altair chart to SVG that follows the page's colours and needs no script."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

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
    """A chart of `records`. Users' text goes only here, as data, and never into an expression."""
    chart: alt.Chart = alt.Chart({"values": list(records)})
    return chart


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
