"""Parse dates and durations from text.

The grammar is closed: general parsers such as dateutil accept almost any digits, so they would turn codes
into dates, and they resolve day and month cell by cell.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

from posterity.columns.sources import ColumnKind
from posterity.errors import InputError, Message, Option

_MAX_LENGTH = 64
_MAX_SHORT_YEAR = 2049  # a two-digit year lies in the century up to this; strptime would put 1963 in 2063
_PROBE_COUNT = 8  # if none of this many texts is a time, the others are not parsed
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME_OF_DAY = (
    r"(?:(?:T|:|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s?(?P<meridiem>[ap]m)? ?(?:Z|UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_EITHER_ORDER = rf"(?P<first>\d\d?)(?P<separator>[-/])(?P<next>\d\d?)(?P=separator){_YEAR}"
_DATES = (
    r"(?P<year>[12]\d{3})(?P<separator>[-/.])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
    _EITHER_ORDER,
    # With points the day is first. A short year needs padding, because 1.2.10 is a version number.
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>[12]\d{3})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}[-/ ]?{_MONTH}[-/ ]?{_YEAR}",
    rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
)
# A month stands for its first day. Mar-21 is how spreadsheets write one; "Mar 21" is rather a day.
_NAMED_MONTH = re.compile(rf"{_MONTH}(?:-|,? (?=\d{{4}})){_YEAR}", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-)?(?P<hour>\d+):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?\s?(?P<meridiem>[ap]m)?",
    re.IGNORECASE,
)
_ISO_DURATION = re.compile(r"(-)?P(?:0D|(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)")
_TWO_FIELDS = re.compile(r"(\d+):([0-5]\d(?:[.,]\d+)?)")
_TWO_FIELD_UNITS = {"%H:%M": timedelta(minutes=1), "%M:%S": timedelta(seconds=1)}
_DATE_DIRECTIVE = re.compile(r"%[YyGmbBdjcx]")


class _DateFormatOption(Option):
    """A flag in the command. A column in memory is converted before the call."""

    def format_for_python(self) -> str:
        if self.value == "%H:%M":
            return 'pandas.to_timedelta(column + ":00")'
        if self.value == "%M:%S":
            return 'pandas.to_timedelta("0:" + column)'
        return f'pandas.to_datetime(column, format="{self.value}")'


class AmbiguousTimeError(ValueError):
    """A text has two valid interpretations. The argument is a `Message` that continues a sentence."""


@dataclass(frozen=True)
class TimeParser:
    """Parses the cells of one column.

    Attributes:
        date_format: a `strptime` format, which takes precedence over the built-in grammar.
        day_first: whether 03/04/2021 is 3 April; None if the column does not determine that.
        option_type: how an error message spells the option that resolves an ambiguity.
    """

    date_format: str | None = None
    day_first: bool | None = None
    option_type: type[Option] = _DateFormatOption

    def parse_text(self, text: str) -> datetime | timedelta | None:
        """Return a naive datetime (UTC if `text` has an offset), a duration, or None if it is neither."""
        text = text.strip()
        if len(text) > _MAX_LENGTH:
            return None
        if self.date_format and (value := parse_with_format(text, self.date_format)) is not None:
            return value
        try:
            if (match := _match_date(text)) is not None:
                return self._build_date(match)
            return _parse_duration(text, self.option_type)
        except OverflowError:
            return None

    def get_date_order(self) -> bool | None:
        """Return whether the day precedes the month, by `date_format` or else by `day_first`."""
        if self.date_format and self.date_format.startswith(("%d", "%m")):
            return self.date_format.startswith("%d")
        return self.day_first

    def _build_date(self, match: re.Match[str]) -> datetime | None:
        fields = match.groupdict()
        if "first" not in fields:
            return _build_datetime(fields, fields.get("day", "1"), fields["month"])
        if (self.date_format or "").startswith("%y") and len(fields["year"]) == 2:
            return _build_datetime(
                fields | {"year": fields["first"].zfill(2)}, fields["year"], fields["next"]
            )
        day_first, month_first = _build_both_orders(fields)
        if (is_day_first := self.get_date_order()) is not None:
            return day_first if is_day_first else month_first
        if day_first and month_first and day_first != month_first:
            raise AmbiguousTimeError(_describe_ambiguous_date(match, self.option_type))
        return day_first or month_first


def classify_text(text: str, date_format: str | None = None) -> ColumnKind | None:
    """Return DATE or DURATION if `text` is one, even an ambiguous one; else None."""
    try:
        value = TimeParser(date_format).parse_text(text)
    except AmbiguousTimeError:
        if _match_date(text.strip()):
            return ColumnKind.DATE
        # 08:30 is a time, but 1:10 is as likely a ratio.
        return ColumnKind.DURATION if text.strip().index(":") == 2 else None
    if value is None:
        return None
    return ColumnKind.DATE if isinstance(value, datetime) else ColumnKind.DURATION


def infer_time_kind(texts: Iterable[str], date_format: str | None = None) -> ColumnKind | None:
    """Return DATE or DURATION if most of the distinct `texts` are of that kind; else None."""
    distinct = [text for text in dict.fromkeys(texts) if text.strip()]
    if not any(classify_text(text, date_format) for text in distinct[:: len(distinct) // _PROBE_COUNT + 1]):
        return None
    if (
        not date_format
        and any(map(_TWO_FIELDS.fullmatch, distinct))
        and not all(map(_CLOCK.fullmatch, distinct))
    ):
        distinct = [
            text if not _TWO_FIELDS.fullmatch(text) else "" for text in distinct
        ]  # such as verse 10:12
    kinds = [classify_text(text, date_format) for text in distinct]
    majority = (kind for kind in (ColumnKind.DATE, ColumnKind.DURATION) if 2 * kinds.count(kind) > len(kinds))
    return next(majority, None)


def infer_day_first(texts: Iterable[str]) -> bool | None:
    """Return the order of day and month in the first text that is valid in only one; None if none is."""
    for text in texts:
        if match := _compile_date(_EITHER_ORDER).fullmatch(text.strip()):
            day_first, month_first = _build_both_orders(match.groupdict())
            if (day_first is None) != (month_first is None):
                return month_first is None
    return None


def needs_date_order(text: str) -> bool:
    """Return whether `text` is a numeric date in which either the day or the month may be first."""
    return _compile_date(_EITHER_ORDER).fullmatch(text.strip()) is not None


def check_date_format(date_format: str) -> None:
    """Raise an `InputError` unless `date_format` is a valid `strptime` format whose date has a year."""
    has_year = re.search("%[YyGcx]", date_format) or not _DATE_DIRECTIVE.search(date_format)
    if "%" in date_format and has_year:
        with suppress(ValueError, re.PatternError):
            datetime.strptime(datetime(2021, 3, 14, tzinfo=UTC).strftime(date_format), date_format)
            return
    raise InputError(f"cannot use the date format {date_format!r:.60}; write it like %d/%m/%Y or %H:%M")


def parse_with_format(text: str, date_format: str) -> datetime | timedelta | None:
    """Parse `text` with a `strptime` format. A format without a date gives a duration."""
    if date_format in _TWO_FIELD_UNITS:  # strptime would reject 25:00
        match = _TWO_FIELDS.fullmatch(text)
        return match and (60 * int(match[1]) + _parse_decimal(match[2])) * _TWO_FIELD_UNITS[date_format]
    try:
        value = datetime.strptime(text, date_format)
    except ValueError:
        return None
    if not _DATE_DIRECTIVE.search(date_format):
        return value.replace(tzinfo=None) - datetime(1900, 1, 1)
    if "%y" in date_format and value.year > _MAX_SHORT_YEAR:
        value = value.replace(year=value.year - 100)
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


@cache
def _compile_date(pattern: str) -> re.Pattern[str]:
    """Add an optional weekday and time of day. Each takes a millisecond, so this is not done on import."""
    return re.compile(_WEEKDAY + pattern + _TIME_OF_DAY, re.IGNORECASE)


def _match_date(text: str) -> re.Match[str] | None:
    for pattern in _DATES:
        if match := _compile_date(pattern).fullmatch(text):
            return match
    return _NAMED_MONTH.fullmatch(text)


def _build_both_orders(fields: dict[str, str]) -> tuple[datetime | None, datetime | None]:
    first, second = fields["first"], fields["next"]
    return _build_datetime(fields, first, second), _build_datetime(fields, second, first)


def _build_datetime(fields: dict[str, str], day: str, month: str) -> datetime | None:
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 2000 if 2000 + year <= _MAX_SHORT_YEAR else 1900
    try:
        value = datetime(year, int(month) if month.isdecimal() else _MONTHS[month.lower()], int(day))
    except ValueError:
        return None
    if fields.get("hour") is None:
        return value
    time_of_day = _build_clock_time(fields)
    if time_of_day is None or time_of_day > timedelta(days=1):  # loggers write midnight as 24:00
        return None
    if offset := fields["offset"]:
        minutes = 60 * int(offset[1:3]) + int(offset[3:].lstrip(":") or 0)
        value -= timedelta(minutes=-minutes if offset[0] == "-" else minutes)
    return value + time_of_day


def _build_clock_time(fields: dict[str, str]) -> timedelta | None:
    hour = int(fields["hour"])
    if meridiem := fields["meridiem"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (meridiem.lower() == "pm")
    return timedelta(hours=hour, minutes=int(fields["minute"]), seconds=_parse_decimal(fields["second"]))


def _parse_duration(text: str, option_type: type[Option]) -> timedelta | None:
    if _TWO_FIELDS.fullmatch(text):
        hours, minutes = (option_type("date_format", pattern) for pattern in _TWO_FIELD_UNITS)
        reason = "is ambiguous; for hours and minutes use "
        raise AmbiguousTimeError(Message(reason, hours, ", and for minutes and seconds ", minutes))
    if match := _CLOCK.fullmatch(text):
        value = _build_clock_time(match.groupdict())
        if value is None:
            return None
        return timedelta(days=int(match["days"] or 0)) + (-value if match["sign"] else value)
    if match := _ISO_DURATION.fullmatch(text):
        day_count, hour_count, minute_count, seconds = map(_parse_decimal, match.groups()[1:])
        value = timedelta(days=day_count, hours=hour_count, minutes=minute_count, seconds=seconds)
        return -value if match[1] else value
    return None


def _parse_decimal(text: str | None) -> float:
    return float(text.replace(",", ".")) if text else 0.0


def _describe_ambiguous_date(match: re.Match[str], option_type: type[Option]) -> Message:
    year = "%Y" if len(match["year"]) == 4 else "%y"
    clock = ""
    if match["hour"]:
        clock = (" %I:%M" if match["meridiem"] else " %H:%M") + ":%S" * bool(match["second"])
        clock += " %p" * bool(match["meridiem"])
    day_first, month_first = (
        option_type("date_format", match["separator"].join([*order, year]) + clock)
        for order in (("%d", "%m"), ("%m", "%d"))
    )
    return Message("is ambiguous; if the day is first use ", day_first, ", or else ", month_first)
