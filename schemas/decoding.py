"""Turns the bytes of a record into an event, or into a verdict on why it is none."""

import csv
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import MAX_ID_BYTES, Decoded, EdgeEvent
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.plain import from_connect, without_nan
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import DAY, FIRST_FINE_TIME, LAST_TIME, MAX_WEIGHT, PER_SECOND

Decoder = Callable[[bytes | None, float], Decoded | None]

MAX_RECORD_BYTES = 512 * 1024
MAX_DEPTH = 256
FORMULA_TEXT = r'^="([^"]*)"$'  # how exports keep a spreadsheet from taking an id for a number

# A record of at most this size can be neither too deep nor hold too long an id.
_SHORT = {"json": min(2 * MAX_DEPTH, MAX_ID_BYTES), "msgpack": min(MAX_DEPTH, MAX_ID_BYTES)}
CODECS: dict[str, Any] = {"json": msgspec.json, "msgpack": msgspec.msgpack}
TOO_DEEP = f"the value is nested over {MAX_DEPTH} levels deep"

_Id = Annotated[str, msgspec.Meta(min_length=1)] | int
_Weight = Annotated[float, msgspec.Meta(gt=0, le=MAX_WEIGHT)]


def make_decoder(settings: Settings) -> Decoder:
    """Make the function of a record's value and its timestamp in seconds, for JSON or msgpack.

    It returns the record's event or events, or None for a filtered or null value. It raises only
    BadRecord.
    """
    if settings.input_format not in CODECS:
        raise EdgewakeError(f"{settings.input_format} can be decoded only from a topic")
    mapper = Mapper(settings)
    parse, to_decoded = make_parser(settings.input_format, mapper), mapper.compile()

    def decode(value: bytes | None, stamp: float) -> Decoded | None:
        return None if value is None else to_decoded(parse(value), stamp)

    if mapper.is_edge and mapper.is_flat():
        return _with_shortcut(decode, mapper, settings.input_format)
    return decode


def make_parser(input_format: str, mapper: Mapper | None = None) -> Callable[[bytes], object]:
    """Make the function that parses one value within the limits, or raises BadRecord.

    If `mapper` reads the envelope of Kafka Connect, its typed values are decoded.
    """
    loads = CODECS[input_format].Decoder().decode
    short, is_json = _SHORT[input_format], input_format == "json"

    def parse(value: bytes) -> object:
        if long := len(value) > short:
            check_size(value)
        try:
            record = loads(value)
        except RecursionError:
            raise BadRecord(TOO_DEEP, "input_format") from None
        except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
            if is_json and (respelled := without_nan(value)) != value:
                return parse(respelled)
            raise BadRecord(f"the value is not {input_format}: {error}", "input_format") from None
        if long and not (is_json and value.count(b"{") + value.count(b"[") <= MAX_DEPTH):
            check_depth(record)
        return record

    if is_json and mapper and any("payload" in where.text for where in mapper.expressions()):
        return lambda value: from_connect(parse(value))
    return parse


def check_size(value: bytes) -> None:
    """Raise BadRecord for a value past the limit of size."""
    if len(value) > MAX_RECORD_BYTES:
        raise BadRecord(f"the value is over {MAX_RECORD_BYTES // 1024} KiB", "topic")


def check_depth(record: object) -> None:
    """Raise BadRecord past the limit of nesting, which unlike Python's is the same everywhere."""
    level = [record]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [item for n in nested for item in (n.values() if isinstance(n, dict) else n)]
    raise BadRecord(TOO_DEEP, "input_format")


def _with_shortcut(general: Decoder, mapper: Mapper, input_format: str) -> Decoder:
    """Decode a short, flat, good event in one typed call, and leave all else to `general`."""
    loads = CODECS[input_format].Decoder(_flat_type(mapper)).decode
    short, needs_ts, scale = _SHORT[input_format], mapper.needs_ts, PER_SECOND[mapper.ts_unit]
    first = 0.0 if mapper.ts_unit == "s" else FIRST_FINE_TIME

    def decode(value: bytes | None, stamp: float) -> Decoded | None:
        if value is not None and len(value) <= short:
            try:
                flat = loads(value)
            except (ValueError, msgspec.DecodeError):
                return general(value, stamp)
            ts = flat.ts
            ts = ts / scale if ts is not None else -1.0 if needs_ts else stamp
            if first <= ts <= stamp + DAY <= LAST_TIME:
                return EdgeEvent(f"{flat.src}", f"{flat.dst}", ts, flat.weight, flat.op)
        return general(value, stamp)

    return decode


def _flat_type(mapper: Mapper) -> type:
    optional: list[tuple[Any, tuple[str, Any, Any]]] = [
        (mapper.ts, ("ts", float | None, None)),
        (mapper.weight, ("weight", _Weight, 1.0)),
        (mapper.op, ("op", Literal["add", "remove"], "add")),
    ]
    read = {field[0]: where for where, field in optional if where}
    return msgspec.defstruct(
        "Flat",
        [("src", _Id), ("dst", _Id), *(field for where, field in optional if where)],
        rename={name: where.name or name for name, where in (mapper.ids | read).items()},
        namespace={field[0]: field[2] for where, field in optional if not where},
        gc=False,
    )


def make_cell_parser(settings: Settings, mapper: Mapper) -> Callable[[bytes], object]:
    """Make the function that gives the filled cells of a line of text, or raises BadRecord.

    They are named 1, 2, 3 and so on.
    Raises EdgewakeError if a setting names a cell by anything but its number.
    """
    for where in mapper.chosen():
        for field in where.fields():
            if field not in where.metadata and not (field.isdecimal() and field[0] != "0"):
                raise EdgewakeError(
                    f"setting `{where.setting}`: a {settings.input_format} value has no header, so "
                    f"give the cell's number, from 1, in place of {field!r}"
                )
        for field in where.fields_compared_with_non_text():
            raise EdgewakeError(
                f"setting `{where.setting}`: cells are text, so compare {field!r} with text in "
                "single quotes, or wrap it in to_number()"
            )
    if settings.delimiter in '"\r\n':
        raise EdgewakeError("setting `delimiter`: it cannot be a quote or a line break")
    quoted = settings.input_format == "csv"
    read = partial(csv.reader, delimiter=settings.delimiter, skipinitialspace=True, strict=True)

    def parse(value: bytes) -> object:
        check_size(value)
        try:
            line = value.decode("utf-8-sig").rstrip("\r\n")
            [cells] = read([line]) if quoted else [line.split("\t")]
        except (ValueError, csv.Error) as error:
            reason = f"the value is not {settings.input_format}: {error}"
            raise BadRecord(reason, "input_format") from None
        if not quoted and "\n" in line:
            raise BadRecord("the value has more than one line", "input_format")
        if '="' in line:
            cells = [re.sub(FORMULA_TEXT, r"\1", cell) for cell in cells]
        return {str(n): text for n, cell in enumerate(cells, start=1) if (text := cell.strip())}

    return parse
