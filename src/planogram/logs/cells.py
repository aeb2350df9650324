"""What kind of value a column holds, and the SQL that reads it as that kind.

Text is judged by the same rules in every file format, so that the format never changes a result.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from planogram.errors import InputError
from planogram.logs import numbers, times
from planogram.logs.names import folded, is_date_name, is_id_name
from planogram.logs.numbers import NumberStyle, share_of
from planogram.logs.options import Kind
from planogram.logs.sources import Source

_MOST = 0.8  # a column is of a kind when this share of it is; the other cells are odd
_SERIALS_TO_DOUBT = 5  # distinct values
_FLOATS = re.compile(r"FLOAT|DOUBLE|DECIMAL.*")
_INTEGERS = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|BOOLEAN")
_NESTED = re.compile(r"STRUCT|MAP|UNION|BLOB|INTERVAL|VARIANT|.*\]\[")
_CODE = re.compile(r"0\d+|-?\d{16,}")  # no quantity is written with a leading zero, or so long
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+\d\d")
_VECTOR = re.compile(r"\[[-+\d\s,.eE]*[.eE][-+\d\s,.eE]*\]")
_TEXT_NAME = re.compile(r"(query|title|description|keywords?|headline|text|searchterms?)$")
_EXACT_FLOATS = {"FLOAT": 2**24, "DOUBLE": 2**53}


def without_points(names: str) -> str:
    """SQL for a list of names in which 7.0 is 7 again."""
    return rf"list_transform({names}, lambda name: regexp_replace(name, '\.0$', ''))"


class Cells:
    """Reads the columns of one source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._styles: dict[str, NumberStyle] = {}

    def is_text(self, header: str) -> bool:
        return self._type(header).startswith(("VARCHAR", "ENUM")) and not self._is_list(header)

    def is_blank(self, header: str) -> bool:
        field = self.source.fields[header]
        filled = f"{field} IS NOT NULL"
        if self.is_text(header):
            filled = f"{field}::VARCHAR <> ''"
        elif self._type(header) in _EXACT_FLOATS:
            filled = f"NOT isnan({field})"
        return not self.source.any(field, filled)

    def is_nested(self, header: str) -> bool:
        """Whether a column is of no kind that a model can read."""
        return bool(_NESTED.match(self._type(header)))

    def may_not_be(self, header: str, kind: Kind) -> bool:
        """Whether the column's type leaves room for cells that are not of that kind."""
        sql_type = self._type(header)
        if kind == "number":
            return not (_FLOATS.fullmatch(sql_type) or _INTEGERS.fullmatch(sql_type))
        return self.is_text(header) or (kind == "date" and self._is_list(header))

    def kind(self, header: str) -> Kind:
        """The kind that a column looks like."""
        sql_type = self._type(header)
        if self._is_list(header):
            return "vector" if _FLOATS.fullmatch(sql_type.partition("[")[0]) else "list"
        if sql_type.startswith(("TIMESTAMP", "DATE")):
            return "date"
        if self._holds_dates_as_numbers(header):
            return "date"
        hashes = "BIGINT" in sql_type and any(map(_CODE.fullmatch, self._some(header)))
        if not hashes and (_FLOATS.fullmatch(sql_type) or _INTEGERS.fullmatch(sql_type)):
            return "category" if is_id_name(header) else "number"
        return self._kind_of_text(header)

    def read(self, header: str, kind: Kind) -> str:
        match kind:
            case "number":
                return self.number(header)
            case "date":
                return self._date(header)
            case "category" | "text":
                return self.label(header)
            case "list":
                return self.entries(header)
            case "vector":
                return f"try_cast({self.entries(header, typed=True)} AS FLOAT[])"

    def number(self, header: str) -> str:
        field = self.source.fields[header]
        if self.is_text(header):
            text, decimal = f"{field}::VARCHAR", self._decimal(header)
            plain = f"try_cast({text} AS DOUBLE)"
            odd = f"{text} <> '' AND isfinite({plain}) IS NOT TRUE"
            if decimal == "." and not self.source.any(field, odd):
                return plain
            return numbers.number_sql(text, decimal, self._style(header).unit)
        value = f"try_cast({field} AS DOUBLE)"
        may_be_nan = self._type(header) in _EXACT_FLOATS
        return f"nullif({value}, 'nan'::DOUBLE)" if may_be_nan else value

    def label(self, header: str) -> str:
        """An id or category as text. pandas turns 7 into 7.0 when its column has a gap."""
        field, sql_type = self.source.fields[header], self._type(header)
        if _FLOATS.fullmatch(sql_type):
            whole = f"try_cast({field} AS HUGEINT)"
            return f"""CASE WHEN {field} = {whole} THEN {whole}::VARCHAR
                WHEN NOT isnan({field}) THEN {field}::VARCHAR END"""
        if self.has_whole_floats(header):
            return rf"nullif(regexp_replace({field}::VARCHAR, '\.0$', ''), '')"
        return f"nullif({field}::VARCHAR, '')"

    def identifier(self, header: str) -> str:
        """As `label`, but refusing ids that have lost digits, since different ones now agree."""
        field, rounded = self.source.fields[header], None
        if self.is_text(header):
            rounded = next(filter(_ROUNDED_ID.fullmatch, self._some(header)), None)
        elif limit := _EXACT_FLOATS.get(self._type(header)):
            rounded = self.source.database.value(
                f"""SELECT min({field}) FROM {self.source.relation}
                WHERE abs({field}) > {limit} AND isfinite({field})"""
            )
        if rounded and not self.source.from_server:
            raise InputError(
                f"{self.source.label}: the ids in column {header!r} were rounded as numbers, "
                f"such as {rounded}, so digits are lost. Export that column as text."
            )
        return self.label(header)

    def has_whole_floats(self, header: str) -> bool:
        if not self.is_text(header) or self.source.from_server:
            return False
        some = self._some(header)
        if not some or not all(map(_WHOLE_FLOAT.fullmatch, some)):
            return False
        return all(map(_WHOLE_FLOAT.fullmatch, self._sample(header)))

    def time(self, header: str) -> str:
        field, sql_type = self.source.fields[header], self._type(header)
        if sql_type.startswith(("TIMESTAMP", "DATE")):
            zoned = "TZ" in sql_type or "ZONE" in sql_type  # a plain cast would go through ICU
            return f"make_timestamp(epoch_us({field}::TIMESTAMP{'TZ' * zoned}))"
        some = self._some(header)
        if some and all(map(times.is_rounded, some)):
            raise InputError(
                f"{self.source.label}: the times in column {header!r} were rounded as numbers, "
                f"such as {some[0]}. Export that column as text, or with all its digits."
            )
        if self._all(header, times.are_compact):
            return times.compact_sql(f"{field}::VARCHAR")
        if self._holds_serials(header):
            return times.serial_sql(self.number(header))
        if _INTEGERS.fullmatch(sql_type):
            return times.epoch_sql(f"try_cast({field} AS BIGINT)")
        if _FLOATS.fullmatch(sql_type) or any(re.fullmatch(r"\d+,\d+", value) for value in some):
            return times.epoch_sql(self.number(header))
        order = self._date_order(header) if times.needing_order(some) else None
        return times.time_sql(f"{field}::VARCHAR", order)

    def entries(self, header: str, typed: bool = False) -> str:
        """A list from a list column, a JSON array, Python's or NumPy's printing, or `a|b`."""
        field = self.source.fields[header]
        if (
            self._is_list(header)
            and _FLOATS.fullmatch(self._type(header).partition("[")[0])
            and not typed
        ):
            return without_points(f"{field}::VARCHAR[]")
        if self._is_list(header):
            return field if typed else f"{field}::VARCHAR[]"
        text = f"nullif({self.label(header)}, '')"
        numpy_spaces = rf"""regexp_replace({text}, '([''\d.])\s+([-''\d])', '\1,\2', 'g')"""
        return rf"""CASE WHEN NOT starts_with({text}, '[')
                THEN string_split_regex({text}, '\s*[|,;]\s*')
            WHEN json_valid({text}) THEN json_extract_string({text}, '$[*]')
            WHEN contains({text}, ''', ') THEN try_cast({text} AS VARCHAR[])
            ELSE try_cast({numpy_spaces} AS VARCHAR[]) END"""

    def is_filled(self, header: str) -> str:
        """SQL for whether a cell holds anything, readable or not."""
        field = self.source.fields[header]
        return f"NOT {numbers.is_missing_sql(f'{field}::VARCHAR')}"

    def _kind_of_text(self, header: str) -> Kind:
        sample = self._sample(header)
        lists = [value for value in sample if value[0] == "[" and value[-1] == "]"]
        if share_of(lists, sample) >= _MOST:
            return "vector" if any(map(_VECTOR.fullmatch, lists)) else "list"
        if is_id_name(header):
            return "category"
        if share_of(filter(times.is_date, sample), sample) >= _MOST:
            return "date"
        flags = [value for value in sample if value.lower() in ("true", "false")]
        if share_of([*self._style(header).numbers, *flags], sample) >= _MOST:
            codes = list(filter(_CODE.fullmatch, sample))
            return "category" if len(codes) > len(sample) / 50 else "number"
        words = sum(len(value.split()) for value in sample) / max(len(sample), 1)
        prose = words >= 3 and len(sample) > 50
        return (
            "text"
            if prose or _TEXT_NAME.search(folded(header).replace("context", ""))
            else "category"
        )

    def _decimal(self, header: str) -> str:
        style = self._style(header)
        mark = self.source.format.decimal or style.decimal_mark()
        if not mark and any("," in digits or "." in digits for digits in style.numbers.values()):
            mark = self._usual_decimal
        if not mark and (example := style.with_comma()):
            raise InputError(
                f"{self.source.label}: in column {header!r}, {example!r} could have a decimal "
                "comma or a thousands comma. Say which mark is decimal: --decimal , or --decimal ."
            )
        return mark or "."

    @cached_property
    def _usual_decimal(self) -> str | None:
        """The decimal mark of the file's other numbers, if they agree on one."""
        marks = {
            self._style(header).decimal_mark()
            for header in filter(self.is_text, self.source.fields)
            if share_of(self._style(header).numbers, self._sample(header)) >= _MOST
        } - {None}
        return marks.pop() if len(marks) == 1 else None

    def _date_order(self, header: str) -> str:
        others = filter(self.is_text, self.source.fields)
        orders = (times.date_order(self._sample(other)) for other in (header, *others))
        order = self.source.format.date_order or next((found for found in orders if found), None)
        if not order:
            example = times.needing_order(self._some(header))
            raise InputError(
                f"{self.source.label}: in column {header!r}, {example!r} could have the day or "
                "the month first. Say which: --date-order dmy or --date-order mdy."
            )
        return order

    def _holds_serials(self, header: str) -> bool:
        """Whole numbers of that size may as well be seconds on a clock that started at 0."""
        return self._all(header, times.are_serials) and any(
            re.search(r"[.,]\d*[1-9]", value) for value in self._sample(header)
        )

    def _date(self, header: str) -> str:
        """A feature's. Unlike a page's time, it is never a count of seconds from some start."""
        if self._all(header, times.are_numbers):
            return times.date_of_number_sql(self.number(header))
        return self.time(header)

    def _holds_dates_as_numbers(self, header: str) -> bool:
        """Only the name can tell. Without it, a text file's run of day numbers is ambiguous."""
        if is_id_name(header):
            return False
        if is_date_name(header):
            return self._all(header, times.are_dates_as_numbers)
        may_be_from_sheet = self.source.is_text and self.is_text(header)
        is_recent = may_be_from_sheet and self._all(header, times.are_serials)
        if is_recent and len(self._sample(header)) >= _SERIALS_TO_DOUBT:
            raise InputError(
                f"{self.source.label}: in column {header!r}, {self._some(header)[0]!r} and the "
                "rest could be amounts, or dates as a spreadsheet counts its days. Say which: "
                f"--kind {header}=number or --kind {header}=date."
            )
        return False

    def _all(self, header: str, are: Callable[[Iterable[str]], bool]) -> bool:
        """Whether the column's values are of one form, leaving aside words for none."""
        some = list(numbers.filled(self._some(header)))
        return bool(some) and are(some) and are(numbers.filled(self._sample(header)))

    def _style(self, header: str) -> NumberStyle:
        if header not in self._styles:
            self._styles[header] = NumberStyle.of(self._sample(header))
        return self._styles[header]

    def _sample(self, header: str) -> dict[str, int]:
        return self.source.sample(self.source.fields[header])

    def _some(self, header: str) -> list[str]:
        """The first few values: enough to rule a rare form out, at no cost on a long column."""
        return self.source.head(self.source.fields[header])

    def _is_list(self, header: str) -> bool:
        return self._type(header).endswith("]")

    def _type(self, header: str) -> str:
        return self.source.types[self.source.fields[header]]
