"""Checks the single values of an event: ids, times and weights."""

import math
import re
import reprlib
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeGuard

from edgewake.schemas.errors import BadRecord
from edgewake.schemas.events import MAX_ID_BYTES, MAX_TAGS, MAX_TAGS_BYTES, MAX_TITLE, TAG_SEPARATOR
from edgewake.schemas.plain import Rounded, opened, plain
from edgewake.schemas.settings import TimeUnit

DAY = 86_400.0
LAST_TIME = 1e10  # in 2286; bounds a time when the record's own timestamp is absent or absurd
MAX_WEIGHT = 1e18  # its square still fits a float32
PER_SECOND: dict[TimeUnit, float] = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Any date until 2286, counted in a coarser unit than the stated one, reads as earlier than this.
FIRST_FINE_TIME = LAST_TIME / 1e3
DATE_FORMATS = (
    *(f"%d{mark}%m{mark}%Y" for mark in "/.-"),
    *(f"%m{mark}%d{mark}%Y" for mark in "/-"),
    *(f"%Y{mark}%m{mark}%d" for mark in "/."),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
NO_NUMBER = ("", "-", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n")

_YES_OR_NO = {"true": True, "yes": True, "false": False, "no": False}
_PARTS = re.compile(r"(.*?)(?:,? (\d?\d)(:\d\d\S*?)(?: ?([AP])M)?)?", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_short = reprlib.Repr()
_short.maxlevel = 1
_short.maxstring = _short.maxother = 60


def quote(value: object) -> str:
    """Show a user's value in a message: short, on one line, with control codes escaped."""
    return _short.repr(value)


def to_id(value: object, role: str, setting: str) -> str:
    """Return the id that a string or a whole number stands for."""
    if type(value) is str:
        text = value
    elif type(value) is int or type(value := plain(value)) in (int, str):
        text = str(value)
    elif value is None:
        raise BadRecord(f"no {role} id", setting)
    elif type(value) is Rounded:
        raise BadRecord(f"the {role} ids are 32-bit floats, which have rounded them", setting)
    else:
        raise BadRecord(f"the {role} id is not a string or an integer: {quote(value)}", setting)
    if not text:
        raise BadRecord(f"the {role} id is empty", setting)
    if len(text) > MAX_ID_BYTES // 4 and len(text.encode()) > MAX_ID_BYTES:
        raise BadRecord(f"the {role} id is over {MAX_ID_BYTES} bytes", setting)
    return text


def to_tags(value: object) -> tuple[str, ...]:
    """Return the distinct tags in a text, an integer, or a list of those and of such lists."""
    tags: dict[str, None] = {}
    for outer in value if isinstance(value, list) else [value]:
        listed = opened(outer) if type(outer) is str and "[" in outer else outer
        for one in listed if isinstance(listed, list) else [outer]:
            if type(one) in (str, int):
                tags |= dict.fromkeys(filter(None, map(str.strip, str(one).split(TAG_SEPARATOR))))
            elif one is not None:
                raise BadRecord(f"a tag is not a string or an integer: {quote(one)}", "tags_field")
    if len(tags) > MAX_TAGS or len("".join(tags).encode()) > MAX_TAGS_BYTES:
        reason = f"there are over {MAX_TAGS} tags, or over {MAX_TAGS_BYTES} bytes of them"
        raise BadRecord(f"{reason}: {quote(value)}", "tags_field")
    return tuple(tags)


def to_title(value: object) -> str | None:
    """Return a text or a number as a title, cut to MAX_TITLE characters."""
    if value is not None and type(value) not in (str, int, float, Rounded):
        raise BadRecord(f"the title is not a text: {quote(value)}", "title_field")
    return None if value is None else str(value).strip()[:MAX_TITLE] or None


def to_available(value: object) -> bool | None:
    """Read true or false, yes or no, or the number in stock."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and (word := value.strip().lower()) in (*_YES_OR_NO, ""):
        return _YES_OR_NO.get(word)
    if (number := _to_number(value)) is None or math.isnan(number):
        reason = f"`available` is not true, false, yes, no or a number: {quote(value)}"
        raise BadRecord(reason, "available_field")
    return number > 0


def to_weight(value: object) -> float:
    """Return a positive, finite weight. One that is missing is 1."""
    weight = _to_number(value)
    if weight is not None and 0 < weight <= MAX_WEIGHT:
        return weight
    if is_missing(value):
        return 1.0
    fault = "a number" if weight is None else f"above 0 and at most {MAX_WEIGHT:g}"
    raise BadRecord(f"the weight is not {fault}: {quote(value)}", "weight_field")


def is_missing(number: object) -> bool:
    """Say whether it is how some tool writes that it has no number."""
    return number.strip().lower() in NO_NUMBER if type(number) is str else plain(number) is None


def to_seconds(value: object, unit: TimeUnit, stamp: float) -> float:
    """Return a time between 0 and a day past `stamp`, which is negative if it is unknown."""
    latest = stamp + DAY if 0 <= stamp <= LAST_TIME - DAY else LAST_TIME
    number = _to_number(value)
    seconds = _parse_date(value) if number is None else number / PER_SECOND[unit]
    if FIRST_FINE_TIME <= seconds <= latest:
        return seconds
    if not 0 <= seconds < math.inf:
        raise BadRecord(f"the time is before 1970 or not finite: {quote(value)}", "ts_field")
    if number is not None and (seconds > latest or (unit != "s" and seconds < FIRST_FINE_TIME)):
        for other, scale in PER_SECOND.items():
            if FIRST_FINE_TIME <= number / scale <= latest:
                reason = f"the time looks like {other}, but `ts_unit` is {unit}: {quote(value)}"
                raise BadRecord(reason, "ts_unit")
        if seconds <= latest:
            raise BadRecord(f"the time, read as {unit}, is in 1970: {quote(value)}", "ts_unit")
    if seconds > latest:
        raise BadRecord(f"the time is over a day in the future: {quote(value)}", "ts_field")
    return seconds


def is_number_as_text(value: object) -> TypeGuard[str]:
    # The colon settles most dates, for less than the pattern costs.
    return isinstance(value, str) and ":" not in value and bool(_NUMBER.fullmatch(value))


def _to_number(value: object) -> float | None:
    if isinstance(value, float):
        return float(value)
    if type(value) is int:
        return float(value) if value.bit_length() < 1000 else math.inf
    if is_number_as_text(value):
        return float(value)
    return None


def _parse_date(value: object) -> float:
    """Read ISO 8601, or msgpack's own time. One with no zone is in UTC."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.upper().removesuffix(" UTC"))
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        pass
    reason = f"the time is neither a plain number nor ISO 8601 (2024-12-31T23:59): {quote(value)}"
    raise BadRecord(reason, "ts_field")


def looks_like_date(cell: str) -> bool:
    """Say whether it is a date as people write one, such as `31/12/2024 23:59`."""
    return any(read_date(split_date(cell)[0], form) for form in DATE_FORMATS)


def split_date(cell: str) -> tuple[str, str]:
    """Return the date, and the time of day as ISO 8601 appends it."""
    parts = _PARTS.fullmatch(cell)
    assert parts  # its first group takes anything
    day, hour, rest, half = parts.groups()
    if hour is None:
        return day, ""
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    return day, f"T{hours:02}{rest}"


@lru_cache(100_000)
def read_date(day: str, form: str) -> str | None:
    try:
        return datetime.strptime(day, form).date().isoformat()
    except ValueError:
        return None
