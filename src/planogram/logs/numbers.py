"""Numbers as people write them: decimal commas, thousands, units, true and false."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from planogram.logs.database import literal, literals

MISSING_WORDS = ("", "null", "none", "na", "n/a", "nan", "nat", "nil", "-", "--", "?", ".", "#n/a")

_SPACES = " \u00a0\u202f'\u2019"
_WIDE = "".join(map(chr, [*range(0xFF10, 0xFF1A), 0xFF0E, 0x2212]))  # digits, point and minus
_DIGITS = rf"[-+\u2212]?(?:[0-9]{{1,3}}(?:[,.{_SPACES}][0-9]{{3}})+|[0-9]*)(?:[.,][0-9]*)?"
_NUMBER = re.compile(
    rf"(?P<prefix>[$€£¥₹]\s?)?(?=\D{{0,2}}[0-9])(?P<digits>{_DIGITS}(?:[eE][-+]?[0-9]{{1,3}})?)"
    r"(?P<suffix>\s?[%$€£¥₽]|\s[^\W\d]{1,4})?"
)
_GROUPED_BY = {mark: rf"[-+]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+" for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class NumberStyle:
    """How one text column writes numbers, judged from a sample of its values."""

    unit: str  # the currency or unit that most values carry
    numbers: dict[str, str]  # each value that is a number -> its digits

    @classmethod
    def of(cls, values: Iterable[str]) -> "NumberStyle":
        matches = {value: m for value in values if (m := _NUMBER.fullmatch(value.strip()))}
        units = {v: (m["prefix"] or m["suffix"] or "").strip() for v, m in matches.items()}
        counts = Counter(unit for unit in units.values() if unit)
        unit = max(sorted(counts), key=counts.__getitem__, default="")
        unit = unit if 2 * counts[unit] >= len(matches) else ""
        return cls(unit, {v: m["digits"] for v, m in matches.items() if units[v] in ("", unit)})

    def decimal_mark(self) -> str | None:
        """The mark that the values prove to be decimal. 1,234 alone proves nothing."""
        votes: Counter[str] = Counter()
        for digits in self.numbers.values():
            mark = max(".,", key=digits.rfind)
            if digits.count(mark) > 1:
                votes[_OTHER_MARK[mark]] += 1
            elif mark in digits and not re.fullmatch(_GROUPED_BY[mark], digits):
                votes[mark] += 1
        return max(".,", key=votes.__getitem__) if votes else None

    def with_comma(self) -> str | None:
        return next((value for value, digits in self.numbers.items() if "," in digits), None)


def filled(values: Iterable[str]) -> Iterator[str]:
    return (value for value in values if value.strip().lower() not in MISSING_WORDS)


def share_of(chosen: Iterable[str], sample: Mapping[str, int]) -> float:
    """The share of a column that `chosen` values make up, by rows or by distinct values."""
    known = {value: sample[value] for value in filled(sample)}
    counts = [known[value] for value in chosen if value in known]
    return max(len(counts) / len(known), sum(counts) / sum(known.values())) if known else 0.0


def is_missing_sql(text: str) -> str:
    return f"list_contains({literals(MISSING_WORDS)}, lower(trim({text})))"


def number_sql(text: str, decimal: str, unit: str) -> str:
    """SQL for the number in a text cell, or null."""
    bare = f"replace({text}, {literal(unit)}, '')" if unit else text
    bare = f"translate({bare}, {literal(_WIDE + _SPACES)}, '0123456789.-')"
    thousands = _OTHER_MARK[decimal]
    grouped = literal(rf"{_GROUPED_BY[thousands]}(\{decimal}[0-9]*)?")
    ungrouped = f"""CASE WHEN regexp_full_match({bare}, {grouped})
        THEN replace({bare}, '{thousands}', '') ELSE {bare} END"""
    spelled = f"nullif(try_cast(replace({ungrouped}, ',', '.') AS DOUBLE), 'nan'::DOUBLE)"
    plain = text
    if decimal == ",":
        plain = f"CASE WHEN NOT contains({text}, '.') THEN replace({text}, ',', '.') END"
    if unit == "%":
        return f"{spelled} / 100"
    # Only cells that a plain cast cannot read take the slow way. Letters sort after digits.
    return f"""CASE WHEN {text} < ':' AND {text} <> '-nan'
            THEN coalesce(try_cast({plain} AS DOUBLE), {spelled})
        WHEN {text} IS NOT NULL THEN coalesce(try_cast({text} AS BOOLEAN)::DOUBLE, {spelled}) END"""
