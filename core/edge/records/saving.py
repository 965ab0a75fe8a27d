"""Writes the edge model's records that are out of date, a slice at a time."""

from collections import deque

import numpy as np

from edgewake.core.edge.graph.dirty import OPEN_CHUNK, dirty_slots, unmark
from edgewake.core.edge.graph.nodes import FOREIGN, HOME, SRC, forget
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.records import formats as records
from edgewake.core.edge.records import writing
from edgewake.core.edge.sampling.sampler import CHUNK_EDGES
from edgewake.core.native.byte_strings import blocks
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Saved
from edgewake.core.records import RecordColumns

OBSOLETE_SLICE = 2048  # deletions in one save


def read_progress(g: Graph) -> list[int]:
    """Return numbers that change whenever the model learns, even if no node does."""
    now = g.clock.scalars
    parts = g.rng.state, now["stamp"], now["edits"], g.budget.scalars["left"]
    return [int(part[0]) for part in parts]


class Saver:
    """`obsolete` lists the shards and keys of earlier workers' records, which it deletes."""

    def __init__(self, g: Graph, lowest: int, obsolete: list[tuple[int, bytes]]) -> None:
        self.unsaved = Unsaved(g)
        self.most_progress_bytes = len(writing.worker_value(g) + writing.scorer_value(g)) + (
            records.CLOCK_RECORD.itemsize + 16
        ) * len(g.clock.shards)
        self._g, self._lowest, self._obsolete = g, lowest, obsolete
        self._deferred: deque[Array] = deque()  # stale chunks that are not urgent
        self._to_rewrite = np.zeros(0, np.int64)
        self._erased_keys: bytes | None = b""  # as each owned shard has them stored, if known
        self._full = True  # whether the last commit was, as only those store the scorer
        self.resume()

    def resume(self) -> None:
        """Take the clocks and the worker's own state as stored."""
        self._clocks, self._progress = self._g.clock.shards.copy(), read_progress(self._g)

    def note_loaded_keys(self) -> None:
        """Have the next save write the pending keys again, as shards may differ in them."""
        self._erased_keys = None

    def unsettled(self) -> bool:
        return bool(self._deferred or self._obsolete or not self._full)

    def take_dirty(self, background: int, full: bool) -> int:
        """Queue what a commit takes, and some deferred chunks. Count the records queued."""
        g, nodes, self._full = self._g, self._g.nodes.info, full
        dirty, stale = dirty_slots(g.dirty, full), g.dirty.stale[: g.dirty.scalars["stale"][0]]
        is_urgent = stale["urgent"] > 0
        if not is_urgent.all():
            self._deferred.append(stale[~is_urgent])
        urgent, deferred = stale[is_urgent], self._take_deferred(background)
        slots = np.concatenate((dirty, urgent["slot"], deferred["slot"]))
        chunks = np.concatenate(
            (np.full(len(dirty), OPEN_CHUNK), urgent["chunk"], deferred["chunk"])
        )
        # A node that came and went between two checkpoints leaves nothing to delete.
        needed = nodes["alive"][slots] | nodes["stored"][slots] | nodes["unsaved"][slots]
        needed[len(dirty) + len(urgent) :] = True
        if not g.dirty.scalars["stores_steps"][0]:
            taken = nodes.take(dirty)
            needed[: len(dirty)] &= taken["urgent"] | taken["due"] | (taken["order"] == HOME)
        queued = self.unsaved.add(slots[needed], chunks[needed])
        if g.dirty.scalars["publishes_seen"][0]:  # only a src's own record says that it is owed
            queued += self.unsaved.add(deferred["slot"], np.full(len(deferred), OPEN_CHUNK))
        unmark(g.dirty, dirty)
        g.dirty.scalars["stale"] = 0
        release(g, slots[len(dirty) :])
        forget(g.ids, g.nodes, dirty)
        if queued:
            self._progress = []
        return queued

    def _take_deferred(self, count: int) -> Array:
        taken = [self._g.dirty.stale[:0]]
        while self._deferred and count > 0:
            entries = self._deferred.popleft()
            taken.append(entries[:count])
            if len(entries) > count:
                self._deferred.appendleft(entries[count:])
            count -= len(entries)
        return np.concatenate(taken) if len(taken) > 1 else taken[0]

    def save(self, count: int) -> Saved:
        private: list[RecordColumns] = []
        shared: list[RecordColumns] = []
        while count > 0 and self.unsaved.count:
            slots, chunks = self.unsaved.take(count)
            is_node = chunks == OPEN_CHUNK
            self._write_nodes(slots[is_node], private, shared)
            self._write_chunks(slots[~is_node], chunks[~is_node], private)
            release(self._g, slots)
            count -= len(slots)
        if not self.unsaved.count:
            self._write_progress(private, shared)
        return Saved(private, shared, not self.unsaved.count)

    def start_rewrite(self) -> None:
        """Drop the background work too: the rewrite does it, and it may name erased nodes."""
        g = self._g
        while self._deferred:
            release(g, self._deferred.pop()["slot"])
        self._obsolete.clear()
        self.unsaved.clear()
        g.recent.kept()["stored"] = False
        slots = np.flatnonzero(g.nodes.info["alive"])
        self._to_rewrite = slots[by_shard(g, slots)]
        self._clocks["events"], self._progress = -1, []
        self._erased_keys = None if self._erased_keys else self._erased_keys

    def rewrite(self, count: int) -> Saved:
        g, slots = self._g, self._to_rewrite[:count]
        edges = g.inner.trees["live"][slots] * (g.nodes.info["role"][slots] == SRC)
        taken = np.searchsorted(np.cumsum(1 + edges // CHUNK_EDGES), count) + 1
        slots, self._to_rewrite = self._to_rewrite[:taken], self._to_rewrite[taken:]
        slots = slots[g.nodes.info["alive"][slots]]
        saved = Saved([], [], not len(self._to_rewrite))
        self._write_nodes(slots, saved.private, saved.shared)
        src = slots[g.nodes.info["role"][slots] == SRC]
        self._write_chunks(*writing.closed_chunks(g, src), saved.private)
        return saved

    def _write_nodes(
        self, slots: Array, private: list[RecordColumns], shared: list[RecordColumns]
    ) -> None:
        g, lowest, orders = self._g, self._lowest, self._g.nodes.info["order"][slots]
        if not g.dirty.scalars["stores_steps"][0]:
            # Steps that no commit has measured go into these records, so the next must take them.
            src = slots[orders == SRC]
            g.nodes.info["urgent"][src] |= g.nodes.info["dirty"][src] > 0
        for order, key, write, parts in (
            (SRC, records.SRC_KEY, writing.src_records, private),
            (HOME, records.DST_KEY, writing.dst_records, shared),
        ):
            for block in blocks(slots[orders == order]):
                kept, gone = self._note_stored(block, g.nodes.info["alive"][block])
                if len(gone):
                    parts.append(writing.deletions(g, key, gone, g.nodes.info["shard"][gone]))
                parts.append(write(g, kept))
        for block in blocks(slots[orders == FOREIGN]):  # a copy is stored while it has edges
            kept, gone = self._note_stored(block, g.inner.trees["live"][block] > 0)
            if len(gone):
                key = writing.copy_prefix(g, lowest)
                private.append(writing.deletions(g, key, gone, np.full(len(gone), lowest)))
            private.append(writing.copy_records(g, kept, lowest))

    def _note_stored(self, slots: Array, kept: Array) -> tuple[Array, Array]:
        """Split slots into those to write and those whose records must go."""
        stored = self._g.nodes.info["stored"]
        gone = slots[stored[slots] & ~kept]
        stored[slots] = kept
        return slots[kept], gone

    def _write_chunks(self, slots: Array, chunks: Array, private: list[RecordColumns]) -> None:
        for block, numbers in zip(blocks(slots), blocks(chunks), strict=True):
            private.append(writing.chunk_records(self._g, block, numbers))

    def _write_progress(self, private: list[RecordColumns], shared: list[RecordColumns]) -> None:
        """Write the clocks of owned shards, and the state that belongs to this worker."""
        g, lowest = self._g, self._lowest
        own: list[tuple[int, bytes, bytes | None]] = []
        common: list[tuple[int, bytes, bytes | None]] = []
        changed = g.clock.shards["owned"] & (g.clock.shards != self._clocks)
        for shard in np.flatnonzero(changed).tolist():
            key = records.shard_key(records.CLOCK_KEY, shard)
            common.append((shard, key, writing.clock_value(g, shard)))
        if self._progress != read_progress(g):
            key = records.shard_key(records.WORKER_KEY, lowest)
            own.append((lowest, key, writing.worker_value(g)))
            if len(g.scorer.state) and self._full:
                key = records.shard_key(records.SCORER_KEY, lowest)
                common.append((lowest, key, writing.scorer_value(g)))
        if (keys := g.scorer.erased.pending().tobytes()) != self._erased_keys:
            owned, self._erased_keys = np.flatnonzero(g.clock.shards["owned"]).tolist(), keys
            own += [(shard, records.shard_key(records.SWEEP_KEY, shard), keys) for shard in owned]
        for _ in range(min(OBSOLETE_SLICE, len(self._obsolete))):
            own.append((*self._obsolete.pop(), None))
        private += writing.recent_records(g)
        private += RecordColumns.of_rows(own)
        shared += RecordColumns.of_rows(common)
        self.resume()
        if not self._full:
            self._progress = []


_SLOT_SHIFT = 32  # an item is slot << 32 | chunk + 1, and a node's own record has the open chunk


class Unsaved:
    """Each item holds its slot, so that the id is still there when the record is written.

    Items leave in passes, each sorted by shard, so that a slice touches few partitions. What
    changes during a pass waits for the next one, and the last pass is short.
    """

    def __init__(self, g: Graph) -> None:
        self.count = 0
        self._g = g
        self._pass = np.zeros(0, np.int64)
        self._next_pass: list[Array] = []

    def add(self, slots: Array, chunks: Array) -> int:
        """Queue records, which may repeat. Count those that were added."""
        nodes = self._g.nodes.info
        items = _distinct(slots.astype(np.int64) << _SLOT_SHIFT | chunks + 1)
        slots, chunks = _split(items)
        is_node = chunks == OPEN_CHUNK
        items = items[~(is_node & nodes["unsaved"][slots])]
        nodes["unsaved"][slots[is_node]] = True
        np.add.at(nodes["holds"], items >> _SLOT_SHIFT, np.int32(1))
        if len(items):
            self._next_pass.append(items)
        self.count += len(items)
        return len(items)

    def take(self, count: int) -> tuple[Array, Array]:
        """Return the slots and chunks of up to `count` records. `release` must follow."""
        if not len(self._pass) and self._next_pass:
            self._start_pass()
        items, self._pass = self._pass[:count], self._pass[count:]
        self.count -= len(items)
        slots, chunks = _split(items)
        self._g.nodes.info["unsaved"][slots[chunks == OPEN_CHUNK]] = False
        return slots, chunks

    def clear(self) -> None:
        items = np.concatenate((self._pass, *self._next_pass))
        self._pass, self._next_pass, self.count = items[:0].copy(), [], 0
        self._g.nodes.info["unsaved"] = False
        release(self._g, _split(items)[0])

    def _start_pass(self) -> None:
        items, nodes = np.sort(np.concatenate(self._next_pass)), self._g.nodes.info
        self._next_pass.clear()
        repeats = np.diff(items, prepend=-1) == 0
        np.subtract.at(nodes["holds"], items[repeats] >> _SLOT_SHIFT, np.int32(1))
        items = items[~repeats]
        self._pass, self.count = items[by_shard(self._g, items >> _SLOT_SHIFT)], len(items)


def release(g: Graph, slots: Array) -> None:
    """Give up one hold on each slot."""
    np.subtract.at(g.nodes.info["holds"], slots, np.int32(1))
    forget(g.ids, g.nodes, slots)


def by_shard(g: Graph, slots: Array) -> Array:
    """Return the stable order that groups slots by their home."""
    return np.argsort(g.nodes.info["shard"][slots].astype(np.int16), kind="stable")


def _distinct(items: Array) -> Array:
    """`np.unique` hashes, which takes ten times as long."""
    items = np.sort(items)
    distinct: Array = items[np.diff(items, prepend=-1) != 0]
    return distinct


def _split(items: Array) -> tuple[Array, Array]:
    return (items >> _SLOT_SHIFT).astype(np.int32), items.astype(np.int32) - 1
