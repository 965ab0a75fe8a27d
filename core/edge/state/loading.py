"""Rebuilds a graph from its records."""

from collections.abc import Collection, Sequence

import numpy as np

from edgewake.core.edge import capacity as room
from edgewake.core.edge.graph.arrays import BUDGET_EVENTS, DST, EDGE, FOREIGN, HOME, SRC, Graph
from edgewake.core.edge.graph.dirty_tracking import mark_edges, mark_nodes, write_first_rows
from edgewake.core.edge.graph.node_ids import find, forget, names
from edgewake.core.edge.sampling.segment_trees import plant
from edgewake.core.edge.state import edge_records as records
from edgewake.core.native.byte_strings import Spans, join
from edgewake.core.native.structs import Array

_LOADED_EDGE = np.dtype([*EDGE.descr, ("src_leaf", "i8"), ("dst_leaf", "i8"), ("life", "u4")])


class Restore:
    """Takes records in any order, and then puts nodes and edges back in the order of their stamps.

    Sampling weights on the dst side belong to a worker, not to a shard. Those written in another
    epoch load as zero, now and at every later load, so a re-seed rewrites nothing.
    """

    def __init__(self, g: Graph, lowest: int) -> None:
        self._g, self._lowest, self._epoch = g, lowest, int(g.head["epoch"][0])
        self._edges = [np.zeros(0, _LOADED_EDGE)]
        self._paired = [np.zeros(0, np.int32)]
        self._old_src = [np.zeros(0, np.int32)]
        self._worker: bytes | None = None
        self._learners: list[tuple[bool, int, int, bytes]] = []
        self.graves: dict[int, tuple[int, list[int]]] = {}
        self.obsolete: list[tuple[int, bytes]] = []  # keys of per-worker records to delete

    def load(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        key_spans, value_spans = Spans.of_bytes(keys), Spans.of_bytes(values)
        rest = np.ones(len(keys), bool)
        for kind, read in (
            (records.SRC_KEY, self._read_src),
            (records.CHUNK_KEY, self._read_closed_chunks),
            (records.DST_KEY, self._read_dst),
            (records.COPY_KEY, self._read_copies),
        ):
            which = key_spans.starting(kind)
            rest[which] = False
            if len(which):
                read(key_spans.take(which).cut(1)[1], value_spans.take(which))
        for i in np.flatnonzero(rest).tolist():
            self._read_single(shard, keys[i], values[i])

    def _slots(self, role: int, ids: Spans) -> Array:
        """Find or admit ids, and hold their slots until the end of the load."""
        slots = find(self._g, role, ids)
        new = np.flatnonzero(slots < 0)
        if len(new):
            slots[new] = room.admit_role(self._g, role, ids.take(new))
            self._g.nodes["holds"][slots[new]] = 1
        return slots

    def _read_nodes(self, slots: Array, heads: Array, rows: Array) -> None:
        nodes = self._g.nodes
        for name in set(heads.dtype.names or ()) & set(nodes.dtype.names or ()):
            nodes[name][slots] = heads[name]
        nodes["alive"][slots] = True
        self._g.rows[slots] = rows

    def _read_src(self, ids: Spans, values: Spans) -> None:
        g, slots = self._g, self._slots(SRC, ids)
        heads, rows, chunks = records.read_rows(values, records.SRC_RECORD, g.rows.shape[1])
        self._read_nodes(slots, heads, rows)
        g.nodes["stored"][slots], g.inner.trees["tag"][slots] = True, heads["tag"]
        current = self._read_chunks(slots, heads["chunk"], chunks)
        self._paired.append(slots[heads["paired"]])
        self._old_src.append(slots[~current])

    def _read_closed_chunks(self, keys: Spans, values: Spans) -> None:
        numbers, ids = keys.cut(4)
        self._read_chunks(self._slots(SRC, ids), numbers.to_array("<i4"), values)

    def _read_chunks(self, src: Array, numbers: Array, values: Spans) -> Array:
        """Set edges aside. Say of each chunk whether this epoch wrote it."""
        head_spans, rest = values.cut(records.CHUNK_RECORD.itemsize)
        heads = head_spans.to_array(records.CHUNK_RECORD)
        counts, current = heads["edges"].astype(np.int64), heads["epoch"] == self._epoch
        edge_spans, id_spans = rest.cut(counts * records.EDGE_RECORD.itemsize)
        edges = edge_spans.to_array(records.EDGE_RECORD)
        loaded = records.filled(
            _LOADED_EDGE,
            edges,
            src=np.repeat(src, counts),
            dst=self._slots(DST, Spans.checked(join(id_spans).data, edges["size"])),
            chunk=np.repeat(numbers, counts),
            dst_leaf=edges["dst_leaf"] * np.repeat(current, counts),
        )
        self._edges.append(loaded)
        return np.asarray(current)

    def _read_dst(self, ids: Spans, values: Spans) -> None:
        g, slots = self._g, self._slots(DST, ids)
        heads, rows, _ = records.read_rows(values, records.DST_RECORD, g.rows.shape[1])
        home = g.nodes["order"][slots] == HOME
        heads["stamp"] = np.where(home, heads["stamp"], g.nodes["stamp"][slots])
        self._read_nodes(slots, heads, rows)
        g.nodes["stored"][slots[home]] = True
        g.inner.trees["tag"][slots[home]] = (heads["tag"] * (heads["epoch"] == self._epoch))[home]

    def _read_copies(self, keys: Spans, values: Spans) -> None:
        owner_spans, ids = keys.cut(records.COPY_OWNER.itemsize)
        owners = owner_spans.to_array(records.COPY_OWNER)
        mine = (owners["epoch"] == self._epoch) & (owners["shard"] == self._lowest)
        others = zip(
            owners["shard"][~mine].tolist(), join(keys.take(~mine)).to_bytes(), strict=True
        )
        self.obsolete += [(shard, records.COPY_KEY + key) for shard, key in others]
        g, slots = self._g, self._slots(DST, ids.take(mine))
        copies = values.take(mine).to_array(records.COPY_RECORD)
        g.nodes["stored"][slots], g.nodes["stamp"][slots] = True, copies["stamp"]
        g.inner.trees["tag"][slots] = copies["tag"]

    def _read_single(self, shard: int, key: bytes, value: bytes) -> None:
        kind = key[:1]
        if kind == records.CLOCK_KEY:
            records.read_clock(self._g, shard, value)
        elif kind == records.GRAVE_KEY:
            waiting = np.frombuffer(value, "<i4").tolist()
            self.graves[int.from_bytes(key[1:], "little")] = shard, waiting
        elif kind == records.LEARNER_KEY:
            epoch, stamp = np.frombuffer(value, records.LEARNER_RECORD, 1)[0].tolist()
            mine = (shard, epoch) == (self._lowest, self._epoch)
            self._learners.append((mine, stamp, shard, value[records.LEARNER_RECORD.itemsize :]))
        elif kind != records.WORKER_KEY:
            raise ValueError(f"the state holds a record that is not the edge model's: {key[:40]!r}")
        elif shard != self._lowest:
            self.obsolete.append((shard, key))
        elif np.frombuffer(value, records.WORKER_RECORD, 1)["epoch"][0] == self._epoch:
            self._worker = value

    def finish(self) -> Array:
        """Build the trees. Return the src whose twins may have changed since publication."""
        g = self._g
        room.reserve_nodes(g, 1, 0)
        g.nodes["holds"] = 0
        edges = np.concatenate([part.view(np.uint8) for part in self._edges]).view(_LOADED_EDGE)
        self._edges.clear()
        self._resume_worker(int(max(edges["stamp"].max(initial=0), g.nodes["stamp"].max())))
        void = _void(g, edges, self.graves)
        mark_edges(g, edges[void], urgent=False)
        kept = np.flatnonzero(~void)
        order = edges["stamp"][kept] * len(g.shards) + g.nodes["shard"].copy()[edges["src"][kept]]
        edges = edges.take(kept[np.argsort(order)])
        _wake_unconfirmed(g, edges[edges["life"] == 0])
        _plant(g, edges)
        _doubt_times(g)
        unused = (g.nodes["order"] == FOREIGN) & (g.inner.trees["live"] == 0)
        mark_nodes(g, np.flatnonzero(unused & g.nodes["stored"]))
        if self._worker is not None:
            _refill_pool(
                g, np.frombuffer(self._worker, "<i8", offset=records.WORKER_RECORD.itemsize)
            )
        forget(g, np.flatnonzero(g.nodes["size"]))
        return self._pair_twins()

    def _resume_worker(self, stamp: int) -> None:
        g, head = self._g, self._g.head
        if self._learners:
            g.state[:] = np.frombuffer(max(self._learners)[-1], "<f8")
        if self._worker is None:
            offset = self._lowest << 48 ^ int(head["events"][0])
            head["random"], head["stamp"] = int(head["seed"][0]) ^ offset, stamp
            return
        worker = np.frombuffer(self._worker, records.WORKER_RECORD, 1)
        head["random"], head["turn"] = worker["random"], worker["turn"]
        head["budget"] = np.minimum(worker["budget"], BUDGET_EVENTS * head["gap_steps"])
        head["stamp"] = max(stamp, worker["stamp"][0])
        head["clock"] = max(head["clock"][0], worker["clock"][0])
        g.window[:] = worker["window"][0]

    def _pair_twins(self) -> Array:
        g, nodes = self._g, self._g.nodes
        if not g.head["twins"][0]:
            return np.zeros(0, np.int32)
        src = np.flatnonzero(nodes["alive"] & (nodes["role"] == SRC))
        dst = find(g, DST, names(g, src))
        paired = (dst >= 0) & nodes["alive"][dst]
        src, dst = src[paired], dst[paired]
        nodes["twin"][src], nodes["twin"][dst] = dst, src
        changed = np.setxor1d(src, np.concatenate(self._paired))
        moved = np.intersect1d(src, np.concatenate(self._old_src))
        return np.unique(np.concatenate((changed, moved, src[nodes["order"][dst] == FOREIGN])))


def _void(g: Graph, edges: Array, graves: Collection[int]) -> Array:
    """Find the edges to a dst that has since left."""
    lives = g.nodes["life"].copy()[edges["dst"]]
    void: Array = (edges["life"] != lives) & (edges["life"] != 0)
    unknown = np.flatnonzero(lives == 0)
    void[unknown] |= np.isin(g.nodes["key"][edges["dst"][unknown]], list(graves))
    return void


def _wake_unconfirmed(g: Graph, edges: Array) -> None:
    """Mend edges that were stored before their dst's row reached its home."""
    nodes = g.nodes
    missing = edges[~nodes["alive"][edges["dst"]]]
    slots = np.unique(missing["dst"])
    nodes["alive"][slots], nodes["tick"][slots] = True, g.head["events"]
    write_first_rows(g, slots)
    home = slots[nodes["order"][slots] == HOME]
    nodes["seen"][missing["dst"]] = nodes["ts"][missing["dst"]] = missing["seen"]
    nodes["stamp"][home] = g.head["stamp"]
    nodes["life"][home] = np.random.default_rng(g.head["epoch"]).integers(1, 2**32, len(home))
    nodes["due"][home] = True
    mark_nodes(g, home)
    mark_edges(g, edges[nodes["life"][edges["dst"]] != 0])


def _plant(g: Graph, edges: Array) -> None:
    """Fill the log and the nested tree from edges in order."""
    count, nodes = len(edges), g.nodes
    size = count + count // 3 + 1024
    g.edges, g.inner.places = np.zeros(size, EDGE), np.zeros(2 * size, np.int32)
    g.edges[:count].view(f"V{EDGE.itemsize}")[:] = edges.getfield(f"V{EDGE.itemsize}")
    g.head["edges"] = g.head["logged"] = count
    ends = np.column_stack((edges["src"], edges["dst"])).ravel()
    leaves = np.column_stack((edges["src_leaf"], edges["dst_leaf"])).ravel()
    plant(g.inner, ends, np.arange(2 * count, dtype=np.int32), leaves)
    room.reserve_edges(g)
    in_open = edges["chunk"] == nodes["chunk"].copy()[edges["src"]]
    nodes["open"] = np.bincount(edges["src"][in_open], minlength=len(nodes))
    slots = np.flatnonzero(nodes["alive"])
    slots = slots[np.lexsort((nodes["key"][slots], nodes["stamp"][slots]))]
    trees = g.inner.trees.take(slots)
    plant(g.outer, nodes["order"][slots], slots, trees["total"] + trees["tag"] * trees["live"])


def _doubt_times(g: Graph) -> None:
    """Pull back far-future times that a lost window would have, lest they hold up expiry."""
    head = g.head[0]
    if head["clock"] == -np.inf:
        return
    watched = g.window["stamp"][g.window["stamp"] > 0].min(initial=head["stamp"] + 1)
    nodes, edges = g.nodes, g.edges[: head["logged"]]
    ahead = np.flatnonzero(nodes["seen"] > head["clock"] + head["node_ttl"])
    ahead = ahead[(nodes["stamp"][ahead] < watched) & (nodes["order"][ahead] != FOREIGN)]
    mark_nodes(g, ahead)
    nodes["seen"][ahead] = head["clock"]
    ahead = np.flatnonzero(edges["seen"] > head["clock"] + head["edge_ttl"])
    ahead = ahead[edges["stamp"][ahead] < watched]
    mark_edges(g, edges[ahead])
    edges["seen"][ahead] = head["clock"]


def _refill_pool(g: Graph, keys: Array) -> None:
    slots = np.flatnonzero(g.nodes["alive"] & (g.nodes["role"] == DST))
    slots = slots[np.isin(g.nodes["key"][slots], keys)]
    known = dict(zip(g.nodes["key"][slots].tolist(), slots.tolist(), strict=True))
    g.pool[:] = [known.get(key, -1) for key in keys.tolist()]
