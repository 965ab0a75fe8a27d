"""The messages that the workers of a group send to each other's shards. See docs/state.md."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgewake.core.edge.visitors import History
from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array

REMOVALS, ACKS, DELTAS, HISTORY, REFUSALS = range(1, 6)

MAX_BODY = 480 * 1024
HISTORY_EDGES = 900  # fit in that even with the longest ids

_HEADER = np.dtype([("kind", "u1"), ("senders", "<u4"), ("entries", "<u4")])


def entry_type(kind: int, width: int) -> np.dtype[np.void]:
    """Return the format of one entry, for rows of `width` numbers."""
    version = [("rows", "<f4", (width,)), ("tick", "<i8"), ("trained", "<i8")]
    change = [
        ("generation", "<u4"),
        ("visited", "?"),
        ("ts", "<f8"),
        ("start", version),
        ("end", version),
    ]
    removal = [("generation", "<u4"), ("erased", "?")]
    ack = [("key", "<i8"), ("shard", "<i4")]
    fields: dict[int, list[Any]] = {DELTAS: change, REMOVALS: removal, ACKS: ack}
    fields[REFUSALS] = [("generation", "<u4")]
    return np.dtype([*fields[kind], ("size", "<u2")])


def most_bytes(width: int, id_bytes: int, foreign_shards: int) -> int:
    """Bound the bytes that one changed dst adds to a commit's messages."""
    if not foreign_shards:
        return 0
    delta, removal = (entry_type(kind, width).itemsize + id_bytes for kind in (DELTAS, REMOVALS))
    return max(delta, foreign_shards * removal)


class Message(NamedTuple):
    """Entries of one kind, each with a dst's id, from the owner of the shards `senders`."""

    kind: int
    senders: Sequence[int]
    entries: Array
    ids: ByteStrings


def encode_whole(message: Message) -> bytes:
    kind, senders, entries, ids = message
    entries["size"] = ids.sizes
    header = np.array((kind, len(senders), len(entries)), _HEADER)
    pieces = header, np.array(senders, "<i4"), entries, join(ids).data
    return b"".join(piece.tobytes() for piece in pieces)


def encode(message: Message) -> Iterator[bytes]:
    """Encode a message, in as many parts as its size needs."""
    _, _, entries, ids = message
    parts = np.cumsum(ids.sizes + entries.itemsize) // MAX_BODY
    for part in np.unique(parts):
        which = np.flatnonzero(parts == part)
        yield encode_whole(message._replace(entries=entries.take(which), ids=ids.take(which)))


def encode_history(history: History) -> Iterator[bytes]:
    """Encode a visitor's history in parts, of which the last has the row."""
    for start in range(0, max(len(history.edges), 1), HISTORY_EDGES):
        stop = start + HISTORY_EDGES
        row = history.row if stop >= len(history.edges) else b""
        part = history._replace(edges=history.edges[start:stop], row=row)
        yield bytes([HISTORY]) + msgspec.msgpack.encode(part)


def decode_history(data: bytes) -> History:
    return msgspec.msgpack.decode(data[1:], type=History)


def decode(data: bytes, width: int) -> Message:
    kind, sender_count, count = np.frombuffer(data, _HEADER, 1)[0].tolist()
    if kind not in (DELTAS, REMOVALS, ACKS, REFUSALS):
        raise ValueError(f"the mailbox holds a message of the unknown kind {kind}")
    senders = np.frombuffer(data, "<i4", sender_count, _HEADER.itemsize)
    start = _HEADER.itemsize + senders.nbytes
    entries = np.frombuffer(data, entry_type(kind, width), count, start)
    text = np.frombuffer(data, np.uint8, offset=start + entries.nbytes).copy()
    return Message(kind, senders.tolist(), entries, ByteStrings.checked(text, entries["size"]))
