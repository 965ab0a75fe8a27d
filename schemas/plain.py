"""Turns typed values into those of JSON, so that an expression sees every format alike."""

import base64
import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

EXACT_FLOAT, EXACT_FLOAT32 = 2**53, 2**24  # from here on, a float may be a rounded integer
MOST_DIGITS = 400
# Avro's and Kafka Connect's logical types that count from 1970, with their unit in nanoseconds.
TIME_TYPES = {
    "date": 86_400 * 10**9,
    **dict.fromkeys(("timestamp-millis", "local-timestamp-millis"), 10**6),
    **dict.fromkeys(("timestamp-micros", "local-timestamp-micros"), 10**3),
    **dict.fromkeys(("timestamp-nanos", "local-timestamp-nanos"), 1),
    "org.apache.kafka.connect.data.Date": 86_400 * 10**9,
    "org.apache.kafka.connect.data.Timestamp": 10**6,
    "io.debezium.time.Date": 86_400 * 10**9,
    "io.debezium.time.Timestamp": 10**6,
    "io.debezium.time.MicroTimestamp": 10**3,
    "io.debezium.time.NanoTimestamp": 1,
}

_PLAIN = frozenset((str, int, bool, type(None)))
_CONNECT_PLAIN = ("string", "int64", "int32", "boolean")
_NON_FINITE = re.compile(rb'"(?:[^"\\]|\\.)*+"?|NaN|-?Infinity')
_CONTROL_CODE = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")
_RESPELLED = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}


class Rounded(float):
    """A 32-bit float that is too large to be taken for an integer."""


Rounded.__name__ = "float"  # JMESPath's functions tell a type by its name


def plain(value: Any) -> Any:
    """A whole number becomes an integer, NaN null, a time ISO 8601 in UTC, and bytes text."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        if type(value.get("value")) is bytes and value.keys() == {"scale", "value"}:
            return _decimal(value["value"], value["scale"])  # of Debezium, or of Confluent
        return {key: one if type(one) in _PLAIN else plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    if isinstance(value, float):
        whole = value.is_integer() and abs(value) < EXACT_FLOAT and type(value) is not Rounded
        return int(value) if whole else None if math.isnan(value) else value
    if isinstance(value, datetime):
        in_utc = value.astimezone(UTC) if value.utcoffset() else value
        return in_utc.isoformat().removesuffix("+00:00") + "Z"
    if isinstance(value, Decimal):
        whole = value.adjusted() < MOST_DIGITS and value == value.to_integral_value()
        return int(value) if whole else float(value)
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, timedelta):
        return plain(value.total_seconds())
    return str(value) if isinstance(value, date | time | UUID) else value


def from_float32(number: float) -> float:
    """Return 4.1 for the 32-bit float that is nearest to it, and not 4.0999999."""
    if abs(number) >= EXACT_FLOAT32:
        return Rounded(number)
    return number if number.is_integer() else float(str(np.float32(number)))


def _text(data: bytes) -> str:
    """Give the text that the bytes spell, or else a UUID if there are 16, or else hex."""
    with suppress(UnicodeDecodeError):
        if not _CONTROL_CODE.search(text := data.decode()):
            return text
    return str(UUID(bytes=data)) if len(data) == 16 else data.hex()


def _decimal(unscaled: bytes, scale: object) -> object:
    with suppress(ArithmeticError, ValueError):
        return plain(Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-int(str(scale))}"))
    return None


def opened(value: Any) -> Any:
    """Return the object or list that a text holds as JSON, or else the value itself."""
    if type(value) is str and value.lstrip().startswith(("{", "[")):
        return _parsed(value)
    return value


@lru_cache(4)  # as several settings read one record's text
def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(without_nan(text.encode()))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return text


def without_nan(text: bytes) -> bytes:
    """Respell what Python writes, though JSON forbids it: NaN as null, and Infinity as text."""
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _NON_FINITE.sub(lambda found: _RESPELLED.get(found[0], found[0]), text)


def from_connect(record: Any) -> Any:
    """Decode the `payload` of Kafka Connect's envelope in place, as its `schema` says."""
    if type(record) is dict and type(record.get("schema")) is dict and "payload" in record:
        record["payload"] = _by_schema(record["payload"], record["schema"])
    return record


def _by_schema(value: Any, schema: Any) -> Any:
    """A value that does not fit its schema stays as it is."""
    try:
        kind, name = schema["type"], schema.get("name") or ""
        if name == "io.debezium.data.VariableScaleDecimal":
            return _decimal(base64.b64decode(value["value"]), value["scale"])
        if kind == "struct":
            for field in schema["fields"]:
                typed = "name" in field or field["type"] not in _CONNECT_PLAIN
                if typed and (inner := value.get(field["field"])) is not None:
                    value[field["field"]] = _by_schema(inner, field)
        elif kind == "array" and isinstance(value, list):
            return [_by_schema(one, schema["items"]) for one in value]
        elif kind == "map":
            return {key: _by_schema(one, schema["values"]) for key, one in value.items()}
        elif kind == "bytes" and isinstance(value, str):
            data = base64.b64decode(value, validate=True)
            is_decimal = name == "org.apache.kafka.connect.data.Decimal"
            return _decimal(data, schema["parameters"]["scale"]) if is_decimal else _text(data)
        elif name in TIME_TYPES:
            return to_time(value, name)
    except (LookupError, AttributeError, TypeError, ValueError, OverflowError):
        pass
    return plain(value) if type(value) is float else value


def to_time(count: int, name: str) -> Any:
    """Read one of TIME_TYPES. Raises OverflowError past the year 9999."""
    moment = datetime(1970, 1, 1) + timedelta(microseconds=count * TIME_TYPES[name] // 1000)
    return plain(moment.date() if name.lower().endswith("date") else moment)
