"""The records of the output topic: a key `ROLE:ID` and a vector, or no value once it has left."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings

RECENT, REPEATED, RELATED, REPLY, REMOVED = range(5)  # the kinds of a shortlist's entries
DISLIKED = -1000.0  # the exact score of a dislike, far below any other
LAYOUT_HEADER = "layout"
MOST_VALUE_BYTES = 950_000

Floats = TypeVar("Floats", bytes, list[float])
Codes = TypeVar("Codes", bytes, list[int])


class Record(msgspec.Struct, Generic[Floats, Codes], gc=False, omit_defaults=True):
    """A value, as vector.schema.json describes it. Arrays of numbers are bytes in msgpack."""

    id: str
    role: str
    vector: Floats
    ts: float
    seen: list[str] | None = None
    shortlist: list[str] | None = None
    related: list[str] | None = None
    weights: Floats | None = None
    kinds: Codes | None = None
    latest: list[str] | None = None
    dislikes: list[str] | None = None
    repeats: float | None = None
    tags: list[str] | None = None
    title: str | None = None
    available: bool | None = None


Packed = Record[bytes, bytes]
_Plain = Record[list[float], list[int]]
_OPTIONAL = Record.__struct_fields__[4:]
_NUMBERS = {"vector": "<f4", "weights": "<f4", "kinds": "u1"}


class _Envelope(msgspec.Struct, gc=False):
    schema: msgspec.Raw
    payload: _Plain


class Layout(NamedTuple):
    """The columns of a vector: its embedding, the signs of id hashes, and the rest."""

    embedding: int
    signs: int
    rest: int


@cache
def _connect_schema(optional: tuple[str, ...]) -> msgspec.Raw:
    def array(kind: str) -> dict[str, object]:
        return {"type": "array", "items": {"type": kind}}

    types: dict[str, Any] = {
        "weights": array("float"),
        "kinds": array("int16"),
        "repeats": {"type": "double"},
    }
    types |= {"title": {"type": "string"}, "available": {"type": "boolean"}}
    fields = [
        {"field": "id", "type": "string"},
        {"field": "role", "type": "string"},
        # Debezium's JDBC sink maps this name to pgvector's float32 type, `vector`.
        {"field": "vector", **array("double"), "name": "io.debezium.data.DoubleVector"},
        {"field": "ts", "type": "double"},
        *(
            {"field": name, **types.get(name, array("string")), "optional": True}
            for name in optional
        ),
    ]
    schema = {"type": "struct", "name": "edgewake.Vector", "fields": fields}
    return msgspec.Raw(msgspec.json.encode(schema))


_pack = msgspec.msgpack.Encoder().encode
_dump = msgspec.json.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Packed).decode
_load = msgspec.json.Decoder(_Plain).decode
_unwrap = msgspec.json.Decoder(_Envelope).decode


def output_topic(settings: Settings, role: str) -> str:
    """Name the topic that holds the vectors of `role`."""
    topic = settings.output_topic or f"{settings.name}-vectors"
    return f"{topic}-{role}" if settings.topic_per_role else topic


def vector_key(role: str, id: str) -> bytes:
    """Return the key of a node's records."""
    return f"{role}:{id}".encode()


def parse_key(key: bytes) -> tuple[str, str]:
    """Return the role and the id. Raises EdgewakeError for a key that edgewake did not write."""
    role, _, id = key.decode(errors="replace").partition(":")
    if not id:
        raise EdgewakeError(f"the key {key[:60]!r} is not ROLE:ID; check `output_topic`")
    return role, id


def layout_headers(parts: Mapping[str, int]) -> list[tuple[str, bytes]]:
    """State a vector's parts in order, such as `embedding=32,signs=86,trends=9,offset=1`."""
    return [(LAYOUT_HEADER, ",".join(f"{name}={size}" for name, size in parts.items()).encode())]


def read_layout(headers: Iterable[tuple[str, Any]], length: int) -> Layout | None:
    """Return the layout that a record's headers state, if they fit a vector of this length."""
    with contextlib.suppress(LookupError, ValueError, AttributeError):
        pairs = (part.split(b"=") for part in dict(headers)[LAYOUT_HEADER].split(b","))
        parts = {name: int(size) for name, size in pairs}
        embedding, signs = parts[b"embedding"], parts.get(b"signs", 0)
        if sum(parts.values()) == length and embedding > 0 and min(parts.values()) >= 0:
            return Layout(embedding, signs, length - embedding - signs)
    return None


def encode_vectors(
    output_format: str,
    role: str,
    ids: Sequence[str],
    rows: NDArray[np.float32],
    ts: NDArray[np.float64],
    fields: Mapping[str, Sequence[Any]] = {},
) -> list[bytes]:
    """Return one value for each id. `fields` has further ones, with their numbers as bytes.

    Raises ValueError rather than encode a non-finite number.
    """
    if not len(ids):
        return []
    if not (np.isfinite(rows).all() and np.isfinite(ts).all()):
        raise ValueError(f"a {role} vector or its time is not finite")
    # Seen as one opaque item each, the rows become bytes objects in a single call.
    packed = np.ascontiguousarray(rows, "<f4").view(f"V{4 * rows.shape[1]}").ravel().tolist()
    columns = ids, repeat(role), packed, np.asarray(ts, np.float64).tolist()
    records: list[Any] = list(
        map(Record, *columns, *(fields.get(name, repeat(None)) for name in _OPTIONAL))
    )
    if output_format != "msgpack":
        for name in _NUMBERS.keys() & {"vector", *fields}:
            for record in records:
                setattr(record, name, np.frombuffer(getattr(record, name), _NUMBERS[name]).tolist())
    schema = _connect_schema(tuple(name for name in _OPTIONAL if name in fields))
    encode = {"msgpack": _pack, "json": _dump}.get(output_format)
    encode = encode or (lambda record: _dump(_Envelope(schema, record)))
    values = list(map(encode, records))
    for at in range(len(values)) if max(map(len, values)) > MOST_VALUE_BYTES else ():
        for name in ("latest", "dislikes", "seen"):  # JSON spells a control code in six bytes
            while len(values[at]) > MOST_VALUE_BYTES and (listed := getattr(records[at], name)):
                setattr(records[at], name, listed[: len(listed) * 9 // 10])
                values[at] = encode(records[at])
    return values


def decode_vector(output_format: str, value: bytes) -> Packed:
    """Return a value with its numbers as bytes. Raises EdgewakeError for another format's."""
    try:
        if output_format == "msgpack":
            return _unpack(value)
        record: Any = _unwrap(value).payload if output_format == "connect" else _load(value)
        with np.errstate(over="ignore"):
            for name, dtype in _NUMBERS.items():
                if (numbers := getattr(record, name)) is not None:
                    setattr(record, name, np.array(numbers, dtype).tobytes())
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise EdgewakeError(
            f"a record is not a vector in the format {output_format} ({error}); "
            "check the settings `output_format` and `output_topic`"
        ) from None
    packed: Packed = record
    return packed


def floats(packed: bytes | None) -> NDArray[np.float32]:
    return np.frombuffer(packed or b"", "<f4")


def decode_record(output_format: str, key: bytes, value: bytes) -> Packed:
    """Raises EdgewakeError for a record whose shape no worker with this format would write.

    The caller checks that its numbers are finite, which is quicker for many at once.
    """
    record = decode_vector(output_format, value)
    if key != vector_key(record.role, record.id) or not record.id or ":" in record.role:
        raise EdgewakeError("a record's key and value name different nodes")
    if not record.vector or len(record.vector) % 4 or not math.isfinite(record.ts):
        raise EdgewakeError("a record's vector is empty or cut short, or its time is not finite")
    listed = len(record.shortlist or ())
    entries = listed or len(record.related or ())
    if len(record.weights or b"") != 4 * entries or len(record.kinds or b"") != listed:
        raise EdgewakeError("a record's lists differ in length")
    if entries > 255 or len(record.latest or ()) > 65_535 or not 0 <= (record.repeats or 0) <= 1:
        raise EdgewakeError("a record's lists are too long, or `repeats` is no share")
    return record


def format_of(key: bytes, value: bytes) -> str | None:
    """Return the `output_format` in which a record is a vector, if there is one."""
    for output_format in ("msgpack", "json", "connect"):
        with contextlib.suppress(EdgewakeError):
            decode_record(output_format, key, value)
            return output_format
    return None
