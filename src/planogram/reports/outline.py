"""What a report says, before it is HTML. Every string here is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

Tone = Literal["better", "worse", "unclear", "warning", "plain"]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # those after them hold numbers, and are set to the right


@dataclass(frozen=True)
class Key:
    """One entry of a chart's legend."""

    label: str
    colour: str  # the name of a variable in the style sheet
    shape: Literal["box", "dot", "tick", "diamond"] = "box"


@dataclass(frozen=True)
class Figure:
    title: str
    narrow: Markup  # SVG for a phone, or for one cell of a row of small charts
    wide: Markup | None
    legend: Sequence[Key]
    numbers: Table  # what it draws, for screen readers and for names that it cuts short


@dataclass(frozen=True)
class Note:
    text: str
    label: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Section:
    """A question, how to read its answer, and the answer. One with no answer is left out."""

    title: str
    help: str
    figures: Sequence[Figure] = ()
    table: Table | None = None
    notes: Sequence[Note] = ()
    full_width: bool = False

    def __bool__(self) -> bool:
        return bool(self.figures or self.notes or (self.table and self.table.rows))


@dataclass(frozen=True)
class Chapter:
    """One result: its verdict in a sentence, then the evidence."""

    subject: str
    tone: Tone
    badge: str
    headline: str
    reason: str
    facts: dict[str, str]
    sections: Sequence[Section]


def limits(caveats: Sequence[str]) -> Section:
    return Section(
        "What this log cannot tell",
        "What the figures above assume, and what they leave out.",
        notes=[Note(caveat) for caveat in caveats],
    )
