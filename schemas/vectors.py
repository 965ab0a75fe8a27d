"""The records of the output topic: a key `ROLE:ID` and a vector, or no value once it has left."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings


class _Packed(msgspec.Struct, gc=False):
    id: str
    role: str
    vector: bytes
    ts: float


class _Listed(msgspec.Struct, gc=False):
    id: str
    role: str
    vector: list[float]
    ts: float


class _Envelope(msgspec.Struct, gc=False):
    schema: msgspec.Raw
    payload: _Listed


_CONNECT_SCHEMA = msgspec.Raw(
    msgspec.json.encode(
        {
            "type": "struct",
            "name": "edgewake.Vector",
            "fields": [
                {"field": "id", "type": "string"},
                {"field": "role", "type": "string"},
                {
                    "field": "vector",
                    "type": "array",
                    "items": {"type": "double"},
                    # Debezium's JDBC sink maps this to pgvector's float32 type, `vector`.
                    "name": "io.debezium.data.DoubleVector",
                },
                {"field": "ts", "type": "double"},
            ],
        }
    )
)

_pack = msgspec.msgpack.Encoder().encode
_dump = msgspec.json.Encoder().encode
_unpack = msgspec.msgpack.Decoder(_Packed).decode
_load = msgspec.json.Decoder(_Listed).decode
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


def encode_vectors(
    output_format: str,
    role: str,
    ids: Sequence[str],
    rows: NDArray[np.float32],
    ts: NDArray[np.float64],
) -> list[bytes]:
    """Return one value for each id. Raises ValueError rather than encode a non-finite number."""
    if not len(ids):
        return []
    if not (np.isfinite(rows).all() and np.isfinite(ts).all()):
        raise ValueError(f"a {role} vector or its time is not finite")
    times = np.asarray(ts, np.float64).tolist()
    if output_format == "msgpack":
        # Seen as one opaque item each, the rows become bytes objects in a single call.
        packed = np.ascontiguousarray(rows, "<f4").view(f"V{4 * rows.shape[1]}").ravel().tolist()
        return [_pack(_Packed(i, role, v, t)) for i, v, t in zip(ids, packed, times, strict=True)]
    listed = (_Listed(i, role, v, t) for i, v, t in zip(ids, rows.tolist(), times, strict=True))
    if output_format == "connect":
        return [_dump(_Envelope(_CONNECT_SCHEMA, vector)) for vector in listed]
    return [_dump(vector) for vector in listed]


def decode_vector(output_format: str, value: bytes) -> tuple[str, str, NDArray[np.float32], float]:
    """Return the role, id, vector and time. Raises EdgewakeError for another format's value."""
    try:
        if output_format == "msgpack":
            packed = _unpack(value)
            return packed.role, packed.id, np.frombuffer(packed.vector, "<f4"), packed.ts
        listed = _unwrap(value).payload if output_format == "connect" else _load(value)
    except (ValueError, msgspec.DecodeError) as error:
        raise EdgewakeError(
            f"a record is not a vector in the format {output_format} ({error}); "
            "check the settings `output_format` and `output_topic`"
        ) from None
    return listed.role, listed.id, np.array(listed.vector, np.float32), listed.ts
