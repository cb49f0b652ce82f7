"""One date, or one time of day, as it is spelt. `times` applies these to whole columns."""

import re
from datetime import date
from functools import cache, lru_cache
from typing import Literal, NamedTuple
from zoneinfo import available_timezones

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
FIRST_YEAR, LAST_YEAR = 1980, 2079

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[,.]? +")
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})\.?", re.ASCII)
_CLOCK = re.compile(
    r"(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r" *(?:(?P<half>[AaPp])\.?[Mm]\b\.?)? *(?P<zone>[-+A-Za-z].*)?",
    re.ASCII,
)
_OFFSET = re.compile(
    r"(?:UTC|GMT)? ?([-+])(\d\d?)(?::?(\d\d))?(?: ?[(\[].*| [A-Z]{3,4})?", re.ASCII
)
_ABBREVIATIONS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CDT": -5, "PST": -8, "PDT": -7}
_ABBREVIATIONS |= {"CET": 1, "CEST": 2, "BST": 1, "MSK": 3, "HKT": 8, "JST": 9, "KST": 9}


class Clock(NamedTuple):
    microseconds: int  # since midnight
    offset_minutes: int | None = None
    zone: str | None = None


@lru_cache(maxsize=1 << 16)
def read_date(text: str) -> tuple[date | None, ...]:
    """The date under each of `DATE_ORDERS`. They are all the same when the spelling settles it."""
    text = _WEEKDAY.sub("", text.strip().lower())
    if re.fullmatch(r"\d{8}|\d{6}", text, re.ASCII):
        year_first, year_last = (text[:-4], text[-4:-2], text[-2:]), (text[:2], text[2:4], text[4:])
        if len(text) == 8 and (found := _date(*year_first)):
            return (found,) * 3
        return *_year_last(*year_last), _date(*year_first)
    if not (match := _DATE.fullmatch(text)):
        return (None,) * 3
    first, second, third = match.groups()
    if first.isalpha():
        return (_date(third, first, second),) * 3
    if len(first) == 4:
        return (_date(first, second, third),) * 3
    if second.isalpha():
        return (_date(third, second, first),) * 3
    ymd = _date(first, second, third) if len(third) < 3 else None
    return *_year_last(first, second, third), ymd


@lru_cache(maxsize=1 << 16)
def read_clock(text: str) -> Clock | None:
    if not (match := _CLOCK.fullmatch(text.strip().lstrip("T_, "))):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    if minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0):
        return None
    fraction = int((match["fraction"] or "")[:6].ljust(6, "0"))
    microseconds = ((hour * 60 + minute) * 60 + second) * 10**6 + fraction
    zone = match["zone"]
    # Several zones call themselves CST or IST, so those say no more than no zone at all.
    if zone is None or zone in ("CST", "IST"):
        return Clock(microseconds)
    if zone.upper() in _ABBREVIATIONS:
        return Clock(microseconds, _ABBREVIATIONS[zone.upper()] * 60)
    if offset := _OFFSET.fullmatch(zone):
        minutes = int(offset[2]) * 60 + int(offset[3] or 0)
        return Clock(microseconds, -minutes if offset[1] == "-" else minutes)
    name = zone_name("America/New_York" if zone == "ET" else zone)
    return Clock(microseconds, zone=name) if name else None


def zone_name(text: str) -> str | None:
    """The time zone database's spelling of a zone given in any letter case."""
    return _zones().get(text.lower())


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def _year_last(first: str, second: str, year: str) -> tuple[date | None, date | None]:
    return _date(year, second, first), _date(year, first, second)


def _date(year: str, month: str, day: str) -> date | None:
    try:
        full_year = int(year) if len(year) != 2 else FIRST_YEAR + (int(year) - FIRST_YEAR) % 100
        month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        found = date(full_year, month_number, int(day))
    except ValueError:
        return None
    return found if FIRST_YEAR <= found.year <= LAST_YEAR else None
