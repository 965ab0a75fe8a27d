"""A tensor model's state as records. All numbers are little-endian.

n KEY        a node: its slot, times, stored rows, and the rows as last published
h            the header: counters
f MODE       a factor's era, Gram matrix and scale
c MODE AGE   one of its carries
p INDEX      a chunk of the part-filled step

Formats 1 and 2, like a model of plain steps, have none of these:

k            the weights and counters of what is kept
x INDEX      a chunk of the cells: their slots, and then their weights
s INDEX      a chunk of the summary's rows, by slot
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import ByteStrings, blocks, encode
from edgewake.core.native.string_table import Slots
from edgewake.core.protocol import Saved
from edgewake.core.records import RecordColumns
from edgewake.core.tensor.cells import CHUNK, Chunked
from edgewake.core.tensor.counting import CountingSals
from edgewake.core.tensor.factors import Factor, Nodes, grow
from edgewake.core.tensor.sals import Sals

NODE = b"n"
_HEADER = struct.Struct("<qqqqd")
_KEPT = struct.Struct("<ddddqqq")
_KEPT_FIELDS: tuple[str, ...] = ("kept_weight", "summary_weight", "fitted_weight", "inflation")
_KEPT_FIELDS += ("passes", "credit", "gap_budget")
_CHUNK = 256  # entries; a commit rewrites only the chunks that have grown


def node_layout(nodes: Nodes) -> np.dtype[Any]:
    shape = nodes.rows.shape[1:]
    return np.dtype(
        [
            ("slot", "<i4"),
            ("seen", "<u4"),
            ("ts", "<f8"),
            ("eras", "<i4", shape[:1]),
            ("rows", "<f4", shape),
            ("published", "<f4", shape),
        ]
    )


def node_key(name: str) -> bytes:
    return NODE + name.encode()


def pack_nodes(nodes: Nodes, slots: Slots, published: NDArray[np.float32] | float) -> list[bytes]:
    table = np.zeros(len(slots), node_layout(nodes))
    table["slot"], table["published"] = slots, published
    for name in ("seen", "ts", "eras", "rows"):
        table[name] = getattr(nodes, name)[slots]
    values: list[bytes] = table.view(f"V{table.itemsize}").tolist()
    return values


def pack_rest(sals: Sals) -> dict[bytes, bytes]:
    """Return the records whose size depends neither on the nodes nor on the cells."""
    nodes = sals.nodes
    header = (sals.steps, sals.filled, nodes.keys.top, nodes.hand, sals.total_weight)
    records = {b"h": _HEADER.pack(*header)}
    if isinstance(sals, CountingSals) and not sals.is_as_released:
        records[b"k"] = _KEPT.pack(*(getattr(sals, name) for name in _KEPT_FIELDS))
    for mode, factor in enumerate(sals.factors):
        matrices = np.array([factor.gram, factor.scale], "<f8").tobytes()
        records[b"f%d" % mode] = factor.era.to_bytes(8, "little") + matrices
        for age in range(1, len(factor.carries)):
            records[b"c%d %d" % (mode, age)] = factor.carries[age].astype("<f8").tobytes()
    pending = np.zeros(sals.filled, _entry_layout(sals))
    pending["slots"] = sals.entries[:, : sals.filled].T
    pending["weight"] = sals.weights[: sals.filled]
    for start in range(0, sals.filled, _CHUNK):
        records[b"p%d" % (start // _CHUNK)] = pending[start : start + _CHUNK].tobytes()
    return records


def tables_of(sals: Sals) -> Mapping[bytes, Chunked]:
    """Return the tables that are stored in chunks, by the first byte of their keys."""
    return {b"x": sals.cells, b"s": sals.summary} if isinstance(sals, CountingSals) else {}


def all_chunks(sals: Sals) -> list[tuple[bytes, int]]:
    tables = tables_of(sals).items()
    return [(kind, chunk) for kind, table in tables for chunk in range(table.chunks)]


def pack_chunks(sals: Sals, chunks: Iterable[tuple[bytes, int]]) -> dict[bytes, bytes]:
    tables = tables_of(sals)
    return {b"%b%d" % (kind, chunk): tables[kind].pack(chunk) for kind, chunk in chunks}


def whole_state(sals: Sals) -> Iterator[RecordColumns]:
    """Yield every record, with no row as published."""
    for slots in blocks(sals.nodes.keys.in_use()):
        keys = [node_key(name) for name in sals.nodes.keys.of(slots).to_text()]
        yield RecordColumns.of([0] * len(keys), keys, pack_nodes(sals.nodes, slots, 0.0))
    chunks = iter(all_chunks(sals))
    while some := pack_chunks(sals, islice(chunks, 256)):
        yield RecordColumns.of([0] * len(some), list(some), list(some.values()))
    rest = pack_rest(sals)
    yield RecordColumns.of([0] * len(rest), list(rest), list(rest.values()))


class Loader:
    """Gathers records in any order. Once it has filled a model, `rest` has those of `pack_rest`."""

    def __init__(self) -> None:
        self.rest: dict[bytes, bytes] = {}
        self._names: list[bytes] = []
        self._table = bytearray()

    def add(self, records: RecordColumns) -> None:
        for _, key, value in zip(*records.to_lists(), strict=True):
            if key.startswith(NODE):
                self._names.append(key.removeprefix(NODE))
                self._table += value or b""
            else:
                self.rest[key] = value or b""

    def fill(self, sals: Sals) -> NDArray[np.float32]:
        """Restore a new model. Return the rows as last published, by slot."""
        if not (self._names or self.rest):
            return np.zeros_like(sals.nodes.rows)
        tables = tables_of(sals)
        for key in [key for key in self.rest if key[:1] in tables]:
            tables[key[:1]].unpack(int(key[1:]), self.rest.pop(key))
        return _unpack(sals, self.rest, self._names, self._table)


def _unpack(
    sals: Sals, rest: Mapping[bytes, bytes], names: list[bytes], table: bytearray
) -> NDArray[np.float32]:
    nodes, layout = sals.nodes, node_layout(sals.nodes)
    if len(table) != len(names) * layout.itemsize or b"h" not in rest:
        raise ValueError("the stored state is not that of a tensor model of this rank and modes")
    sals.steps, filled, top, nodes.hand, sals.total_weight = _HEADER.unpack(rest[b"h"])
    if b"k" in rest:
        for name, value in zip(_KEPT_FIELDS, _KEPT.unpack(rest[b"k"]), strict=True):
            setattr(sals, name, value)
    elif isinstance(sals, CountingSals):
        sals.is_as_released = True
    sals.factors = [
        _unpack_factor(rest, mode, sals.settings.rank) for mode in range(sals.settings.order)
    ]

    chunks = (rest[b"p%d" % (start // _CHUNK)] for start in range(0, filled, _CHUNK))
    pending = np.frombuffer(b"".join(chunks), _entry_layout(sals))
    sals.resume(np.ascontiguousarray(pending["slots"].T), pending["weight"])

    stored = np.frombuffer(table, layout)
    nodes.restore(ByteStrings.of_bytes(names), stored["slot"].astype(np.int32), top)
    for name in ("seen", "ts", "eras", "rows"):
        getattr(nodes, name)[stored["slot"]] = stored[name]
    published = np.zeros_like(nodes.rows)
    published[stored["slot"]] = stored["published"]
    return published


def _entry_layout(sals: Sals) -> np.dtype[Any]:
    return np.dtype([("slots", "<i4", (sals.settings.order,)), ("weight", "<f8")])


def _unpack_factor(rest: Mapping[bytes, bytes], mode: int, rank: int) -> Factor:
    value = rest[b"f%d" % mode]
    gram, scale = np.frombuffer(value, "<f8", offset=8).reshape(2, rank, rank).copy()
    carries = [np.eye(rank)]
    while carry := rest.get(b"c%d %d" % (mode, len(carries))):
        carries.append(np.frombuffer(carry, "<f8").reshape(rank, rank))
    return Factor(gram, scale, np.array(carries), int.from_bytes(value[:8], "little"))


Published = NDArray[np.float32]  # by slot, the rows as last published


class TensorSaver:
    """`count` is the number of nodes whose records must be written or deleted."""

    def __init__(self, sals: Sals) -> None:
        self.rest: dict[bytes, bytes] = {}  # the records other than nodes, as last written
        self.count = 0
        self._sals, self._keys = sals, sals.nodes.keys
        self._unsaved = np.zeros(0, np.bool_)  # by slot
        self._gone: dict[str, None] = {}
        self._to_rewrite = np.zeros(0, np.int32)
        self._chunks_to_rewrite: list[tuple[bytes, int]] = []
        self._tables = tables_of(sals)

    @property
    def outdated(self) -> int:
        """Count the records to write, of nodes and of chunks."""
        return self.count + sum(int(one.unsaved.sum()) for one in self._tables.values())

    def note(self, slots: Slots, gone: list[str]) -> None:
        """Take the nodes that changed, and the keys that left."""
        grow(self._unsaved, self._keys.top)
        before = len(self._gone)
        self._gone |= dict.fromkeys(gone)
        self.count += int(np.count_nonzero(~self._unsaved[slots])) + len(self._gone) - before
        self._unsaved[slots] = True

    def most_rest_bytes(self) -> int:
        """Bound the records other than nodes: matrices, the part-filled step and the chunks."""
        sals = self._sals
        matrices = sum(len(factor.carries) + 2 for factor in sals.factors)
        matrix, entry = 8 * sals.settings.rank**2 + 64, 4 * sals.settings.order + 9
        chunks = sum(
            np.count_nonzero(one.unsaved) * (CHUNK * one.row_bytes + 16)
            for one in self._tables.values()
        )
        return matrices * matrix + sals.settings.step_entries * entry + _KEPT.size + int(chunks)

    def save(self, count: int, published: Published) -> Saved:
        gone = list(islice(self._gone, count))
        for key in gone:
            del self._gone[key]
        slots = np.flatnonzero(self._unsaved)[: count - len(gone)]
        self._unsaved[slots] = False
        self.count -= len(gone) + len(slots)
        absent = compress(gone, self._keys.find(encode(gone)) < 0)
        state = self._node_records(slots, published) | dict.fromkeys(map(node_key, absent))
        count -= len(gone) + len(slots)
        for kind, table in self._tables.items():
            chunks = np.flatnonzero(table.unsaved)[:count]
            table.unsaved[chunks], count = False, count - len(chunks)
            state |= pack_chunks(self._sals, ((kind, chunk) for chunk in chunks.tolist()))
        if not self.outdated and self._keys.top:
            state |= self._changed_rest()
        return _saved(state, not self.outdated)

    def start_rewrite(self) -> None:
        self._unsaved[:], self._gone, self.count = False, {}, 0
        self._to_rewrite, self.rest = self._keys.in_use(), dict.fromkeys(self.rest, b"")
        self._chunks_to_rewrite = all_chunks(self._sals)
        for table in self._tables.values():
            table.unsaved[:] = False

    def rewrite(self, count: int, published: Published) -> Saved:
        slots, self._to_rewrite = self._to_rewrite[:count], self._to_rewrite[count:]
        left, count = self._chunks_to_rewrite, count - len(slots)
        chunks, self._chunks_to_rewrite = left[:count], left[count:]
        state = self._node_records(slots, published) | pack_chunks(self._sals, chunks)
        return _saved(state, not (len(self._to_rewrite) or self._chunks_to_rewrite))

    def _node_records(self, slots: NDArray[np.integer], published: Published) -> dict[bytes, bytes]:
        held = self._keys.in_use(slots)
        keys = map(node_key, self._keys.of(held).to_text())
        values = pack_nodes(self._sals.nodes, held, published[held])
        return dict(zip(keys, values, strict=True))

    def _changed_rest(self) -> dict[bytes, bytes | None]:
        before, self.rest = self.rest, pack_rest(self._sals)
        keys = sorted(before.keys() | self.rest.keys())
        return {key: self.rest.get(key) for key in keys if self.rest.get(key) != before.get(key)}


def _saved(state: Mapping[bytes, bytes | None], done: bool) -> Saved:
    return Saved(RecordColumns.of_rows([(0, *record) for record in state.items()]), [], done)
