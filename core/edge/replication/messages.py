"""The messages that the workers of a group send to each other's shards. See docs/development.md."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgewake.core.edge.graph.causes import ALL_SENDERS, USED
from edgewake.core.edge.records import upgrades
from edgewake.core.edge.records.formats import MESSAGE_MARK
from edgewake.core.edge.scorers.base import Rows
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array

# Only formats 1 and 2 sent OLD_REMOVALS and WHOLE_ROWS, and only format 2 the OLD_REFUSALS.
OLD_REMOVALS, ACKS, WHOLE_ROWS, HISTORY, OLD_REFUSALS, SWEEPS = range(1, 7)
CAUSES, STEPS, REFUSALS = range(7, 10)
FORWARDS = 10  # refused causes of merged visitors: the id is the dst's, and `other` a ticket
MARKERS, ECHOES, CLOSINGS = MARKER_KINDS = range(11, 14)
REMOVALS = 14

MAX_BODY = 480 * 1024
HISTORY_EDGES = 900  # fit in that even with the longest ids

_HEADER = np.dtype([("kind", "u1"), ("senders", "<u4"), ("entries", "<u4")])
_HALF = float(np.finfo(np.float16).max)

# The id of an edge's cause is that of its dst, followed by `src_size` bytes of its src's.
_GENERATION = ("generation", "<u4")
_CAUSE = [("other", "<i8"), ("ts", "<f8"), ("amount", "<f4"), _GENERATION, ("kind", "u1")]
_CAUSE += [("partition", "<i4"), ("offset", "<i8"), ("shard", "<i4")]
CAUSE_COLUMNS = [name for name, _ in _CAUSE]
_FIELDS: dict[int, list[Any]] = {
    REMOVALS: [_GENERATION, ("erased", "?"), ("ticket", "<i8"), ("seen", "<f8")],
    ACKS: [("key", "<i8"), ("shard", "<i4")],
    SWEEPS: [("key", "<i8"), ("role", "<i8")],
    CAUSES: [*_CAUSE, ("src_size", "<u2")],
    REFUSALS: [*_CAUSE, ("src_size", "<u2")],
    FORWARDS: [*_CAUSE, ("src_size", "<u2")],
    OLD_REMOVALS: [_GENERATION, ("erased", "?")],
    OLD_REFUSALS: [_GENERATION],
    **{kind: [("key", "<i8")] for kind in MARKER_KINDS},
}


@cache
def _entry_type(kind: int, width: int) -> np.dtype[np.void]:
    version = [("rows", "<f4", (width,)), ("tick", "<i8"), ("trained", "<i8")]
    fields: dict[int, list[Any]] = _FIELDS | {
        STEPS: [_GENERATION, ("seen", "<i8"), ("own", "<u4"), ("steps", "<f2", (2, width))],
        WHOLE_ROWS: [_GENERATION, ("used", "?"), ("ts", "<f8"), ("ends", version, 2)],
    }
    if kind not in fields:
        raise ValueError(f"the mailbox holds a message of the unknown kind {kind}")
    return np.dtype([*fields[kind], ("size", "<u2")])


def entries_of(rows: Rows, kind: int, count: int, /, **columns: Any) -> Array:
    """Make entries of a kind, with zeros in the columns that are not given."""
    entries = np.zeros(count, _entry_type(kind, len(rows.trained)))
    for name, column in columns.items():
        entries[name] = np.clip(column, -_HALF, _HALF) if name == "steps" else column
    return entries


def most_bytes(rows: Rows, id_bytes: int, foreign_shards: int) -> tuple[int, int]:
    """Bound the bytes that one changed dst adds to a commit's messages, and those of one cause."""
    steps, removal, cause = (
        _entry_type(kind, len(rows.trained)).itemsize + id_bytes
        for kind in (STEPS, REMOVALS, CAUSES)
    )
    return foreign_shards and max(steps + cause, foreign_shards * removal), cause + id_bytes


class Message(NamedTuple):
    """Entries of one kind, each with a dst's id, from the owner of the shards `senders`."""

    kind: int
    senders: Sequence[int]
    entries: Array
    ids: ByteStrings

    def take(self, which: Array | slice) -> "Message":
        return self._replace(entries=self.entries[which], ids=self.ids.take(which))

    def ends(self) -> tuple[ByteStrings, ByteStrings]:
        """Return the dst of each cause, and its src, which is empty unless it is of an edge."""
        return self.ids.cut(self.ids.sizes - self.entries["src_size"])


def encode(rows: Rows, message: Message) -> Iterator[bytes]:
    """Encode a message, in as many parts as its size needs."""
    kind, senders, entries, ids = message
    entries["size"], start = ids.sizes, 0
    ends = np.cumsum(ids.sizes + entries.itemsize)
    while start < len(entries):
        stop = int(ends.searchsorted(ends[start] + MAX_BODY))
        header = np.array((kind, len(senders), stop - start), _HEADER)
        text = join(ids.take(slice(start, stop))).data
        pieces, start = (header, np.array(senders, "<i4"), entries[start:stop], text), stop
        yield b"".join([bytes([MESSAGE_MARK + rows.version]), *(one.tobytes() for one in pieces)])


def encode_history(rows: Rows, history: VisitorHistory) -> Iterator[bytes]:
    """Encode a visitor's history in parts, of which the last has the row."""
    for start in range(0, max(len(history.edges), 1), HISTORY_EDGES):
        stop = start + HISTORY_EDGES
        row = history.row if stop >= len(history.edges) else b""
        part = history._replace(edges=history.edges[start:stop], row=row)
        yield bytes([MESSAGE_MARK + rows.version, HISTORY]) + msgspec.msgpack.encode(part)


def decode(rows: Rows, data: bytes) -> Sequence[Message | VisitorHistory]:
    """Read a message of any released format, as messages of today's."""
    version, data = upgrades.read_message(data)
    width = rows.size("dst", version) // 4
    if data[0] == HISTORY:
        history = msgspec.msgpack.decode(data[1:], type=VisitorHistory)
        row = rows.upgrade("src", version, np.frombuffer(history.row, np.uint8))
        return [history._replace(row=row.tobytes())]
    kind, sender_count, count = np.frombuffer(data, _HEADER, 1)[0].tolist()
    senders = np.frombuffer(data, "<i4", sender_count, _HEADER.itemsize)
    start = _HEADER.itemsize + senders.nbytes
    dtype = _entry_type(kind, width if kind == WHOLE_ROWS else len(rows.trained))
    entries = np.frombuffer(data, dtype, count, start)
    text = np.frombuffer(data, np.uint8, offset=start + entries.nbytes).copy()
    message = Message(kind, senders.tolist(), entries, ByteStrings.checked(text, entries["size"]))
    if kind == OLD_REMOVALS:
        columns = {name: entries[name] for name in ("generation", "erased")}
        removed = entries_of(rows, REMOVALS, count, seen=np.inf, **columns)
        return [message._replace(kind=REMOVALS, entries=removed)]
    if kind == OLD_REFUSALS:
        refused = entries_of(rows, REFUSALS, count, generation=entries["generation"], kind=USED)
        return [message._replace(kind=REFUSALS, entries=refused)]
    return _split_whole_rows(rows, version, message) if kind == WHOLE_ROWS else [message]


def _split_whole_rows(rows: Rows, version: int, message: Message) -> list[Message]:
    """Tell the causes and the steps that led from one version of each row to another."""
    _, senders, entries, ids = message
    start, end = entries["ends"].T
    before, after = (rows.upgrade("dst", version, one["rows"]) for one in (start, end))
    used = np.flatnonzero(entries["used"])
    found = [(used, USED, 0, 0), *rows.causes_between(before, after, end["tick"] - start["tick"])]
    places, kinds, amounts, others = (
        np.concatenate(column)
        for column in zip(*(np.broadcast_arrays(*each) for each in found), strict=True)
    )
    columns = {name: entries[name][places] for name in ("generation", "ts")}
    columns |= {"kind": kinds, "amount": amounts, "other": others}
    causes = entries_of(rows, CAUSES, len(places), shard=ALL_SENDERS, **columns)
    moves = np.stack((after - before, after), axis=1)[:, :, rows.trained["column"]]
    columns = {"seen": start["trained"], "own": end["trained"] - start["trained"], "steps": moves}
    steps = entries_of(rows, STEPS, len(entries), generation=entries["generation"], **columns)
    return [Message(CAUSES, senders, causes, ids.take(places)), Message(STEPS, senders, steps, ids)]
