"""Rebuilds a graph from its records, of any released format."""

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.clock import restore_budget
from edgewake.core.edge.graph.dirty import (
    mark_chunk,
    mark_due,
    mark_edges,
    mark_nodes,
    reserve_stale,
)
from edgewake.core.edge.graph.edges import EDGE
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, SRC, forget
from edgewake.core.edge.graph.recent import ENTRY
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.records import formats as records
from edgewake.core.edge.records import upgrades
from edgewake.core.edge.sampling.segment_trees import bulk_append
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.native.byte_strings import ByteStrings, blocks, join
from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.structs import Array, extended
from edgewake.core.records import RecordColumns

_LOADED_EDGE = np.dtype([*EDGE.descr, ("src_leaf", "i8"), ("dst_leaf", "i8"), ("generation", "u4")])

# By the hash of a dst: its home, and the shards that have yet to acknowledge its erasure.
PendingErasures = dict[int, tuple[int, list[int]]]


class Loader:
    """Takes records in any order, and then puts nodes and edges back in the order of their stamps.

    Sampling weights on the dst side belong to a worker, not to a shard. Those written in another
    epoch load as zero, now and at every later load, so a re-seed rewrites nothing.
    """

    def __init__(self, g: Graph, preset: Preset, lowest: int) -> None:
        self._rows = preset.rows
        self._g, self._lowest, self._epoch = g, lowest, int(g.settings["epoch"][0])
        # One mapping, which goes back to the system. Many small arrays would stay on the heap.
        self._edges, self._edge_count = np.zeros(0, _LOADED_EDGE), 0
        self._paired = [np.zeros(0, np.int32)]
        self._old_src = [np.zeros(0, np.int32)]
        self._upgraded = [np.zeros(0, np.int32)]
        self.has_upgraded = False  # rows, with what no record holds yet
        self._worker: Array | None = None
        self._pool = np.zeros(0, np.int64)
        self._scorers: list[tuple[bool, int, int, bytes]] = []
        self.erased_keys = np.zeros(0, np.int64)
        self.pending_erasures: PendingErasures = {}
        self.obsolete: list[tuple[int, bytes]] = []  # keys of per-worker records to delete

    def load(self, given: RecordColumns) -> None:
        _, all_keys, all_values = given
        rest = np.ones(len(all_keys.sizes), bool)
        for kind, read in (
            (records.SRC_KEY, self._read_src),
            (records.CHUNK_KEY, self._read_closed_chunks),
            (records.DST_KEY, self._read_dst),
            (records.COPY_KEY, self._read_copies),
            (records.RECENT_KEY, self._read_recent),
        ):
            which = all_keys.starting(kind)
            rest[which] = False
            if len(which):
                read(all_keys.take(which).cut(1)[1], all_values.take(which))
        for shard, key, value in zip(*given.take(rest).to_lists(), strict=True):
            self._read_single(shard, key, value or b"")

    def _slots(self, role: int, ids: ByteStrings) -> Array:
        """Find or admit ids, and hold their slots until the end of the load."""
        slots = self._g.ids.find(ids, role)
        new = np.flatnonzero(slots < 0)
        if len(new):
            slots[new] = memory.admit_role(self._g, role, ids.take(new))
            self._g.nodes.info["holds"][slots[new]] = 1
        return slots

    def _read_nodes(self, slots: Array, headers: Array, rows: Array) -> None:
        nodes = self._g.nodes.info
        for name in set(headers.dtype.names or ()) & set(nodes.dtype.names or ()):
            nodes[name][slots] = headers[name]
        nodes["alive"][slots] = True
        self._g.nodes.rows[slots, : rows.shape[1]] = rows

    def _read_src(self, ids: ByteStrings, values: ByteStrings) -> None:
        g, slots = self._g, self._slots(SRC, ids)
        headers, rows, chunks, _ = upgrades.read_rows(self._rows, "src", values)
        self._read_nodes(slots, headers, rows)
        g.nodes.info["stored"][slots], g.inner.trees["tag"][slots] = True, headers["tag"]
        current = self._read_chunks(slots, headers["chunk"], chunks)
        self._paired.append(slots[headers["flags"] & records.PAIRED_FLAG > 0])
        self._old_src.append(slots[~current])

    def _read_closed_chunks(self, keys: ByteStrings, values: ByteStrings) -> None:
        numbers, ids = keys.cut(4)
        self._read_chunks(self._slots(SRC, ids), numbers.to_array("<i4"), values)

    def _read_chunks(self, src: Array, numbers: Array, values: ByteStrings) -> Array:
        """Set edges aside. Say of each chunk whether this epoch wrote it."""
        header_bytes, rest = values.cut(records.CHUNK_RECORD.itemsize)
        headers = header_bytes.to_array(records.CHUNK_RECORD)
        counts, current = headers["edges"].astype(np.int64), headers["epoch"] == self._epoch
        edge_bytes, id_bytes = rest.cut(counts * records.EDGE_RECORD.itemsize)
        edges = edge_bytes.to_array(records.EDGE_RECORD)
        dst = self._slots(DST, ByteStrings.checked(join(id_bytes).data, edges["size"]))
        start, self._edge_count = self._edge_count, self._edge_count + len(edges)
        if self._edge_count > len(self._edges):
            self._edges = extended(self._edges, 2 * self._edge_count, start)
        _decode_edges(edges, dst, src, numbers.copy(), counts, current, self._edges[start:])
        return np.asarray(current)

    def _read_dst(self, ids: ByteStrings, values: ByteStrings) -> None:
        g, slots = self._g, self._slots(DST, ids)
        headers, rows, _, is_old = upgrades.read_rows(self._rows, "dst", values)
        home = g.nodes.info["order"][slots] == HOME
        headers["stamp"] = np.where(home, headers["stamp"], g.nodes.info["stamp"][slots])
        self._read_nodes(slots, headers, rows)
        self._upgraded.append(slots[home & is_old])
        g.nodes.info["stored"][slots[home]] = True
        g.inner.trees["tag"][slots[home]] = (headers["tag"] * (headers["epoch"] == self._epoch))[
            home
        ]

    def _read_copies(self, keys: ByteStrings, values: ByteStrings) -> None:
        owner_bytes, ids = keys.cut(records.COPY_OWNER.itemsize)
        owners = owner_bytes.to_array(records.COPY_OWNER)
        mine = (owners["epoch"] == self._epoch) & (owners["shard"] == self._lowest)
        others = zip(
            owners["shard"][~mine].tolist(), join(keys.take(~mine)).to_bytes(), strict=True
        )
        self.obsolete += [(shard, records.COPY_KEY + key) for shard, key in others]
        g, slots = self._g, self._slots(DST, ids.take(mine))
        copies = values.take(mine).to_array(records.COPY_RECORD)
        g.nodes.info["stored"][slots], g.nodes.info["stamp"][slots] = True, copies["stamp"]
        g.inner.trees["tag"][slots] = copies["tag"]

    def _read_recent(self, keys: ByteStrings, values: ByteStrings) -> None:
        names, facts = keys.to_array(records.RECENT_NAME), values.to_array(records.RECENT_RECORD)
        columns = {"other": facts["other"], "kind": facts["kind"]}
        self._g.recent.load(records.filled(ENTRY, names, stored=True, marked=False, **columns))

    def _read_single(self, shard: int, key: bytes, value: bytes) -> None:
        kind = key[:1]
        if kind == records.CLOCK_KEY:
            load_clock(self._g, shard, value)
        elif kind == records.ERASURE_KEY:
            waiting = np.frombuffer(value, "<i4").tolist()
            self.pending_erasures[int.from_bytes(key[1:], "little")] = shard, waiting
        elif kind == records.SWEEP_KEY:
            self.erased_keys = np.union1d(self.erased_keys, np.frombuffer(value, "<i8"))
        elif kind == records.SCORER_KEY:
            headers, state, *_ = upgrades.read_rows(
                self._rows, "state", ByteStrings.of_bytes([value])
            )
            epoch, stamp = headers[0].tolist()
            mine = (shard, epoch) == (self._lowest, self._epoch)
            self._scorers.append((mine, stamp, shard, state.tobytes()))
        elif kind != records.WORKER_KEY:
            raise ValueError(f"the state holds a record that is not the edge model's: {key[:40]!r}")
        elif shard != self._lowest:
            self.obsolete.append((shard, key))
        elif (found := upgrades.read_worker(value))[0]["epoch"][0] == self._epoch:
            self._worker, self._pool = found

    def finish(self) -> Array:
        """Build the trees. Return the src whose twins may have changed since publication."""
        g = self._g
        memory.reserve_nodes(g, 1, 0)
        g.nodes.info["holds"] = 0
        g.nodes.info["published"] = g.nodes.info["stored"]
        _build_trees(g, self._finish_edges())
        unused = (g.nodes.info["order"] == FOREIGN) & (g.inner.trees["live"] == 0)
        mark_nodes(g.dirty, np.flatnonzero(unused & g.nodes.info["stored"]))
        if self._worker is None:
            _suspect_future_times(g)
        else:
            _refill_pool(g, self._pool[: len(g.scorer.pool)])
        forget(g.ids, g.nodes, g.ids.in_use())
        changed_twins = self._pair_twins()
        upgraded = np.concatenate(self._upgraded)
        self.has_upgraded = len(upgraded) > 0
        interface.finish_load(g.scorer, upgraded, self.erased_keys)
        return changed_twins

    def _finish_edges(self) -> Array:
        """Fill the log, and return its leaves. The mapping goes before the trees are built."""
        g, edges, self._edges = self._g, self._edges[: self._edge_count], self._edges[:0].copy()
        stamped = g.nodes.info, g.recent.kept(), edges
        self._resume_worker(int(max(one["stamp"].max(initial=0) for one in stamped)))
        void = _find_void(g, edges, self.pending_erasures)
        mark_edges(g.dirty, edges[void], urgent=False)
        unconfirmed = edges[(edges["generation"] == 0) & ~void]
        _create_unconfirmed(g, unconfirmed[np.argsort(unconfirmed["stamp"])])
        return _fill_log(g, edges, void)

    def _resume_worker(self, stamp: int) -> None:
        g, now = self._g, self._g.clock.scalars
        if self._scorers:
            g.scorer.state[:] = np.frombuffer(max(self._scorers)[-1], "<f8")
        if self._worker is None:
            offset = self._lowest << 48 ^ int(now["events"][0])
            g.rng.state[0], now["stamp"] = int(g.scorer.scalars["seed"][0]) ^ offset, stamp
            return
        worker = self._worker
        g.rng.state[:], now["turn"] = worker["random"], worker["turn"]
        restore_budget(g.budget, int(worker["budget"][0]))
        now["stamp"] = max(stamp, worker["stamp"][0])
        now["time"] = max(now["time"][0], worker["clock"][0])
        now["clamp_from"], now["clamp_to"] = worker["clamp_from"], worker["clamp_to"]
        g.clock.window[:] = records.filled(g.clock.window.dtype, worker["window"][0])

    def _pair_twins(self) -> Array:
        g, nodes = self._g, self._g.nodes.info
        if not g.settings["twins"][0]:
            return np.zeros(0, np.int32)
        src = np.flatnonzero(nodes["alive"] & (nodes["role"] == SRC))
        dst = g.ids.find(g.ids.of(src), DST)
        paired = (dst >= 0) & nodes["alive"][dst]
        src, dst = src[paired], dst[paired]
        nodes["twin"][src], nodes["twin"][dst] = dst, src
        changed = np.setxor1d(src, np.concatenate(self._paired))
        moved = np.intersect1d(src, np.concatenate(self._old_src))
        return np.union1d(changed, moved)


def load_clock(g: Graph, shard: int, value: bytes) -> int:
    """Take a shard's count of events, its times and its vote. Return how many events are new."""
    [record], now = upgrades.read_clock(value), g.clock.scalars
    new = record["events"] - g.clock.shards["events"][shard]
    for name in records.CLOCK_RECORD.names or ():
        g.clock.shards[name][shard] = record[name]
    now["events"] += new
    now["time"] = max(now["time"][0], record["clock"])
    return int(new)


@lean_kernel
def _decode_edges(
    edges: Array, dst: Array, src: Array, numbers: Array, counts: Array, current: Array, out: Array
) -> None:
    """`edges` and `dst` have an item for each edge, and the next four one for each chunk."""
    start = 0
    for chunk in range(len(counts)):
        for i in range(start, start + counts[chunk]):
            given, edge = edges[i], out[i]
            edge.src, edge.dst, edge.chunk = src[chunk], dst[i], numbers[chunk]
            edge.weight, edge.count, edge.generation = given.weight, given.count, given.generation
            edge.stamp, edge.seen = given.stamp, given.seen
            edge.src_leaf, edge.dst_leaf = given.src_leaf, given.dst_leaf * current[chunk]
        start += counts[chunk]


def _find_void(g: Graph, edges: Array, pending_erasures: PendingErasures) -> Array:
    """Say of each edge whether its dst has since left."""
    known, hashes = g.nodes.info["generation"].copy(), g.ids.entries["hash"]
    void: Array = edges["generation"] != known[edges["dst"]]
    unconfirmed = np.flatnonzero(edges["generation"] == 0)
    void[unconfirmed] = False
    for i in unconfirmed[np.isin(hashes[edges["dst"][unconfirmed]], list(pending_erasures))]:
        key, shard = int(hashes[edges["dst"][i]]), g.nodes.info["shard"][edges["src"][i]]
        home, waiting = pending_erasures[key]
        heard = np.isin(g.recent.tickets(home, key)[-1:], g.recent.tickets(shard, key))
        void[i] = shard in waiting and not heard.any()
    return void


@lean_kernel
def _write_first_rows(g: Graph, slots: Array) -> None:
    for slot in slots:
        interface.first_row(g.scorer, slot, g.ids.entries[slot].hash)


def _create_unconfirmed(g: Graph, edges: Array) -> None:
    """Create the dst of edges that were stored before the dst's row reached its home."""
    nodes = g.nodes.info
    missing = edges[~nodes["alive"][edges["dst"]]]
    slots = np.unique(missing["dst"])
    nodes["alive"][slots], nodes["tick"][slots] = True, g.clock.scalars["events"]
    _write_first_rows(g, slots)
    home = slots[nodes["order"][slots] == HOME]
    nodes["seen"][missing["dst"]] = nodes["ts"][missing["dst"]] = missing["seen"]
    nodes["stamp"][home] = g.clock.scalars["stamp"]
    mark_due(g.dirty, slots)  # first, as that takes a generation for a stored one
    nodes["generation"][home] = np.random.default_rng(g.settings["epoch"]).integers(
        1, 2**32, len(home)
    )
    mark_edges(g.dirty, edges[nodes["generation"][edges["dst"]] != 0])


@lean_kernel
def _log_edges(g: Graph, edges: Array, order: Array, leaves: Array) -> None:
    used = g.edges.scalars[0]
    for i in range(len(order)):
        prefetch(edges, order[min(i + 16, len(order) - 1)])
        ahead = edges[order[min(i + 8, len(order) - 1)]]
        prefetch(g.nodes.info, ahead.src)
        prefetch(g.inner.trees, ahead.src)
        given, edge = edges[order[i]], g.edges.log[used.logged]
        edge.src, edge.dst, edge.chunk = given.src, given.dst, given.chunk
        edge.weight, edge.count = given.weight, given.count
        edge.stamp, edge.seen, node = given.stamp, given.seen, g.nodes.info[given.src]
        node.open += edge.chunk == node.chunk
        node.dislikes |= edge.count == 0
        # A group stores steps late, so a leaf may be set against a later tag than its node's.
        src_leaf = max(given.src_leaf, -g.inner.trees[edge.src].tag)
        dst_leaf = max(given.dst_leaf, -g.inner.trees[edge.dst].tag)
        leaves[2 * used.logged], leaves[2 * used.logged + 1] = src_leaf, dst_leaf
        if src_leaf != given.src_leaf or dst_leaf != given.dst_leaf:
            mark_chunk(g.dirty, edge.src, edge.chunk, True)
        used.live = used.logged = used.logged + 1


def _fill_log(g: Graph, edges: Array, void: Array) -> Array:
    """Log the edges that are not void, by their stamps. Return their leaves."""
    homes, shards = g.nodes.info["shard"].copy(), len(g.clock.shards)
    order = np.argsort(edges["stamp"] * shards + homes[edges["src"]])
    count = len(edges) - np.count_nonzero(void)
    size, leaves = count + count // 3 + 1024, np.empty(2 * count, np.int64)
    g.edges.log, g.inner.places = np.zeros(size, EDGE), np.zeros(2 * size, np.int32)
    for some in blocks(order):
        reserve_stale(g.dirty, len(some))
        _log_edges(g, edges, some[~void[some]], leaves)
    return leaves


def _build_trees(g: Graph, leaves: Array) -> None:
    """Fill the nested tree from the log."""
    nodes, edges = g.nodes.info, g.edges.log[: len(leaves) // 2]
    ends = np.column_stack((edges["src"], edges["dst"])).ravel()
    bulk_append(g.inner, ends, np.arange(len(ends), dtype=np.int32), leaves)
    memory.reserve_edges(g)
    slots = np.flatnonzero(nodes["alive"])
    slots = slots[
        np.lexsort((g.ids.entries["hash"][slots], nodes["is_tag"][slots], nodes["stamp"][slots]))
    ]
    g.nodes.tags[:] = np.bincount(nodes["order"][slots[nodes["is_tag"][slots]]], minlength=3)
    trees = g.inner.trees.take(slots)
    bulk_append(
        g.outer, nodes["order"][slots], slots, trees["total"] + trees["tag"] * trees["live"]
    )


def _suspect_future_times(g: Graph) -> None:
    """Give a new epoch's empty window one turn with all that is ahead, to be clamped if wrong."""
    time, turn = g.clock.scalars["time"][0], g.clock.window[-1:]
    nodes, edges = g.nodes.info, g.edges.log[: g.edges.scalars["logged"][0]]
    owned = nodes["alive"] & (nodes["order"] != FOREIGN)
    stamps = np.append(
        nodes["stamp"][owned & (nodes["seen"] > time)], edges["stamp"][edges["seen"] > time]
    )
    if len(stamps):
        turn["stamp"], turn["latest"] = stamps.min(), np.inf


def _refill_pool(g: Graph, keys: Array) -> None:
    slots = np.flatnonzero(g.nodes.info["alive"] & (g.nodes.info["role"] == DST))
    slots = slots[np.isin(g.ids.entries["hash"][slots], keys)]
    known = dict(zip(g.ids.entries["hash"][slots].tolist(), slots.tolist(), strict=True))
    g.scorer.pool[: len(keys)] = [known.get(key, -1) for key in keys.tolist()]
