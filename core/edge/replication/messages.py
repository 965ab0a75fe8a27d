"""The messages that the workers of a group send to each other's shards. See docs/development.md."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgewake.core.edge.records import upgrades
from edgewake.core.edge.records.formats import MESSAGE_MARK, filled
from edgewake.core.edge.scorers.base import Rows
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array

REMOVALS, ACKS, DELTAS, HISTORY, REFUSALS, SWEEPS = range(1, 7)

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
    fields |= {REFUSALS: [("generation", "<u4")], SWEEPS: [("key", "<i8"), ("role", "<i8")]}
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


def encode(rows: Rows, message: Message) -> Iterator[bytes]:
    """Encode a message, in as many parts as its size needs."""
    kind, senders, entries, ids = message
    entries["size"] = ids.sizes
    parts = np.cumsum(ids.sizes + entries.itemsize) // MAX_BODY
    for part in np.unique(parts):
        which = np.flatnonzero(parts == part)
        header = np.array((kind, len(senders), len(which)), _HEADER)
        pieces = header, np.array(senders, "<i4"), entries.take(which), join(ids.take(which)).data
        yield b"".join([bytes([MESSAGE_MARK + rows.version]), *(one.tobytes() for one in pieces)])


def encode_history(rows: Rows, history: VisitorHistory) -> Iterator[bytes]:
    """Encode a visitor's history in parts, of which the last has the row."""
    for start in range(0, max(len(history.edges), 1), HISTORY_EDGES):
        stop = start + HISTORY_EDGES
        row = history.row if stop >= len(history.edges) else b""
        part = history._replace(edges=history.edges[start:stop], row=row)
        yield bytes([MESSAGE_MARK + rows.version, HISTORY]) + msgspec.msgpack.encode(part)


def decode(rows: Rows, data: bytes) -> Message | VisitorHistory:
    """Read a message of any released format, and bring its rows to today's layout."""
    version, data = upgrades.read_message(data)
    width = rows.size("dst", version) // 4
    if data[0] == HISTORY:
        history = msgspec.msgpack.decode(data[1:], type=VisitorHistory)
        row = rows.upgrade("src", version, np.frombuffer(history.row, np.uint8))
        return history._replace(row=row.tobytes())
    kind, sender_count, count = np.frombuffer(data, _HEADER, 1)[0].tolist()
    if kind not in (DELTAS, REMOVALS, ACKS, REFUSALS, SWEEPS):
        raise ValueError(f"the mailbox holds a message of the unknown kind {kind}")
    senders = np.frombuffer(data, "<i4", sender_count, _HEADER.itemsize)
    start = _HEADER.itemsize + senders.nbytes
    entries = np.frombuffer(data, entry_type(kind, width), count, start)
    text = np.frombuffer(data, np.uint8, offset=start + entries.nbytes).copy()
    if kind == DELTAS and version != rows.version:
        today = entry_type(kind, rows.size("dst", rows.version) // 4)
        sides = {
            side: filled(
                today[side], entries[side], rows=rows.upgrade("dst", version, entries[side]["rows"])
            )
            for side in ("start", "end")
        }
        entries = filled(today, entries, **sides)
    return Message(kind, senders.tolist(), entries, ByteStrings.checked(text, entries["size"]))
