"""Times as people write them: epochs in any unit, ISO in any zone, and local date formats."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import product
from typing import Literal

from planogram.logs.database import literals

_CLOCK = r"(?:[T ,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}[-/]\d\d?[-/]\d\d?{_CLOCK}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:\d{{4}}|(?<!\.)\d\d){_CLOCK}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_NAMED = re.compile(
    rf"(?:[a-z]{{3}}, )?(?:\d\d?[- ]{_MONTH}|{_MONTH} \d\d?,?)[- ]\d\d(?:\d\d)?{_CLOCK}", re.I
)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d[0-5]\d)?")
_SERIAL = re.compile(r"(3[6-9]|[45]\d)\d{3}([.,]\d+)?")  # days, from 1998 to 2064
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?(e\+\d+)?")
_SERIAL_OF_1970 = 25_569
# Where a date that is a number lies, in each of its forms.
_SERIALS = (10_000, 60_000)  # 1927 to 2064
_COMPACT_DAYS = (19e6, 1e8)
_COMPACT_TIMES = (19e12, 21e12)
_EPOCH_LIMITS = (1e10, 1e13, 1e16)  # of seconds, milliseconds and microseconds
_UNZONED_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?(Z|\+00(:00)?| UTC)?"

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%z")
_NAMED_DAYS = ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y")


def is_date(value: str) -> bool:
    return any(form.fullmatch(value) for form in (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED))


def date_order(values: Iterable[str]) -> Literal["dmy", "mdy"] | None:
    """The order that dates such as 31/01/2024 prove, if any does."""
    for match in filter(None, map(_YEAR_LAST.fullmatch, values)):
        if int(match[1]) > 12 or (match[2] == "." and int(match[3]) <= 12):
            return "dmy"
        if int(match[3]) > 12:
            return "mdy"
    return None


def needing_order(values: Iterable[str]) -> str | None:
    return next(filter(_YEAR_LAST.fullmatch, values), None)


def is_rounded(value: str) -> bool:
    """Whether this is an epoch that a spreadsheet cut to a few digits, as in 1.70001E+12."""
    return bool(re.fullmatch(r"1[.,]\d{1,5}E\+\d\d", value))


def are_compact(values: Iterable[str]) -> bool:
    """Whether these are all like 20240131 or 20240131235959."""
    return all(map(_COMPACT.fullmatch, values))


def are_serials(values: Iterable[str]) -> bool:
    """Whether these are all recent days since 1900, as a spreadsheet keeps them."""
    return all(map(_SERIAL.fullmatch, values))


def are_numbers(values: Iterable[str]) -> bool:
    return all(map(_PLAIN_NUMBER.fullmatch, values))


def are_dates_as_numbers(values: Iterable[str]) -> bool:
    """Whether these are numbers that are all day counts, all compact dates or all epochs."""
    texts = [value.removesuffix(".0") for value in values]
    if not are_numbers(texts):
        return False
    numbers = [float(text.replace(",", ".")) for text in texts]
    are_days = all(_SERIALS[0] <= number < _SERIALS[1] for number in numbers)
    return are_days or are_compact(texts) or all(abs(number) >= 1e8 for number in numbers)


def date_of_number(number: float) -> datetime | None:
    """What `date_of_number_sql` makes of one number."""
    if any(low <= number < high for low, high in (_COMPACT_DAYS, _COMPACT_TIMES)):
        return datetime.strptime(f"{number:.0f}".ljust(14, "0"), "%Y%m%d%H%M%S")
    seconds = number / 1000 ** sum(abs(number) >= limit for limit in _EPOCH_LIMITS)
    if _SERIALS[0] <= number < _SERIALS[1]:
        seconds = round((number - _SERIAL_OF_1970) * 86_400)
    return datetime(1970, 1, 1) + timedelta(seconds=seconds) if number else None


def date_of_number_sql(number: str) -> str:
    """Each cell by its own size, so that a stand-in such as 0 or 99991231 spoils no other."""
    days, compact_day, compact_time = (
        f"{number} >= {low} AND {number} < {high}"
        for low, high in (_SERIALS, _COMPACT_DAYS, _COMPACT_TIMES)
    )
    return f"""CASE WHEN {days} THEN {serial_sql(number)}
        WHEN {compact_day} OR {compact_time} THEN {compact_sql(f"({number})::BIGINT::VARCHAR")}
        WHEN {number} <> 0 THEN {epoch_sql(number)} END"""


def compact_sql(text: str) -> str:
    return f"try_strptime({text}, ['%Y%m%d', '%Y%m%d%H%M%S'])"


def serial_sql(days: str) -> str:
    seconds = f"try_cast(round(({days} - {_SERIAL_OF_1970}) * 86400) AS BIGINT)"
    return f"try(make_timestamp({seconds} * 1000000))"


def epoch_sql(number: str) -> str:
    """Seconds, milli-, micro- or nanoseconds: their sizes overlap only in 1970."""
    seconds, millis, micros = _EPOCH_LIMITS
    scaled = f"""CASE WHEN abs({number}) < {seconds} THEN {number} * 1000000
        WHEN abs({number}) < {millis} THEN {number} * 1000
        WHEN abs({number}) < {micros} THEN {number} ELSE {number} // 1000 END"""
    return f"make_timestamp(try_cast({scaled} AS BIGINT))"


def time_sql(text: str, order: str | None = None) -> str:
    """SQL for the UTC time in a text cell, or null. A time with no zone is taken as UTC."""
    zone_joined = rf"regexp_replace(trim({text}), ' (GMT|UTC)?([-+]\d\d)', '\2')"
    bare = f"regexp_replace({zone_joined}, ',| GMT$| UTC$', '', 'g')"
    words = rf"regexp_replace({bare}, '^(\w+)[-/.](\w+)[-/.]', '\1 \2 ')"
    days = {"dmy": ("%d %m %y", "%d %m %Y"), "mdy": ("%m %d %y", "%m %d %Y")}.get(order or "", ())
    forms = [day + clock for day, clock in product((*days, *_NAMED_DAYS, "%Y %m %d"), _CLOCKS)]
    forms += ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"]
    return rf"""CASE
        WHEN regexp_full_match({text}, '{_UNZONED_ISO}') THEN try_cast({text} AS TIMESTAMP)
        WHEN regexp_full_match({text}, '\d{{1,18}}|1\d{{18}}') THEN {epoch_sql(f"{text}::BIGINT")}
        WHEN regexp_full_match({text}, '\d+(\.\d*)?([eE]\+?\d+)?')
            THEN {epoch_sql(f"try_cast({text} AS DOUBLE)")}
        WHEN regexp_matches({text}, '^\s*\d{{4}}[-/]')
            AND NOT regexp_matches({text}, '(?i)[\d ][ap]m$')
            THEN try_cast({zone_joined} AS TIMESTAMPTZ)::TIMESTAMP
        ELSE try_strptime({words}, {literals(forms)})::TIMESTAMP END"""
