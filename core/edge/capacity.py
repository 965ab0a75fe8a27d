"""Allocation. Kernels only append; when an array is full, its dead entries go and it is resized."""

import numpy as np

from edgewake.core.edge.graph import arrays as graph
from edgewake.core.edge.graph.arrays import DST, SRC, Graph
from edgewake.core.edge.graph.node_ids import index_nodes, look_up, names
from edgewake.core.edge.sampling.sampler import index_edges, pack_log
from edgewake.core.edge.sampling.segment_trees import WALK, new_forest, repack
from edgewake.core.edge.scorers.presets import Preset
from edgewake.core.edge.training import Events, apply_events
from edgewake.core.native.byte_strings import Spans, join
from edgewake.core.native.structs import Array


def new_graph(preset: Preset) -> Graph:
    """Make an empty graph of one shard."""
    g = Graph(
        head=np.zeros(1, graph.HEAD),
        shards=np.array([(0, -np.inf, True)], graph.SHARD),
        window=np.array([(-np.inf, 0)] * graph.WINDOW, graph.RECENT),
        nodes=np.zeros(0, graph.NODE),
        rows=np.zeros((0, preset.width), np.float32),
        text=np.zeros(0, np.uint8),
        node_table=np.zeros(1, np.int32),
        free=np.zeros(0, np.int32),
        edges=np.zeros(0, graph.EDGE),
        edge_table=np.zeros(1, np.int32),
        outer=new_forest(3, 0),
        inner=new_forest(0, 0),
        walks=np.zeros(graph.WALKS, WALK),
        constants=np.array(preset.constants, np.float64),
        state=np.array(preset.state, np.float64),
        pool=np.full(preset.pool, -1, np.int32),
        scratch=np.zeros(1024, np.float32),
        picks=np.zeros(64, np.int32),
        dirty=np.zeros(0, graph.DIRTY),
        before=np.zeros((0, preset.width), np.float32),
        stale=np.zeros(0, graph.STALE),
    )
    for name in ("learner", "tau", "eager", "uniform", "twins"):
        g.head[name] = getattr(preset, name)
    g.head["clock"], g.head["hold"], g.head["dst_charge"] = -np.inf, np.inf, 1
    return g


def _resized(array: Array, size: int, used: int | None = None) -> Array:
    """Copy the part in use. The rest takes no memory until it is written."""
    if size == len(array):
        return array
    resized = np.zeros((size, *array.shape[1:]), array.dtype)
    kept = array[:used]
    resized[: len(kept)].view(np.uint8)[:] = kept.view(np.uint8)  # faster than field by field
    return resized


def _grow_nodes(g: Graph, size: int) -> None:
    g.nodes, g.rows = _resized(g.nodes, size), _resized(g.rows, size)
    g.inner.trees, g.outer.places = _resized(g.inner.trees, size), _resized(g.outer.places, size)
    if g.head["tracking"][0]:
        dirty = g.head["dirty"][0]
        g.dirty, g.before = _resized(g.dirty, size, dirty), _resized(g.before, size, dirty)


def reserve_nodes(g: Graph, count: int, text: int) -> None:
    """Make room for `count` new ids of `text` bytes. Slots of ids that are not alive may go."""
    if g.head["free"][0] >= count and g.head["text"][0] + text <= len(g.text):
        return
    needed = g.nodes["alive"] | (g.nodes["dirty"] > 0) | (g.nodes["holds"] > 0)
    kept = np.flatnonzero(needed)
    g.nodes.view(np.uint8).reshape(len(g.nodes), graph.NODE.itemsize)[~needed] = 0
    if len(kept) + len(kept) // 8 + count > len(g.nodes):
        _grow_nodes(g, len(kept) + len(kept) // 4 + count + 256)
    ids = join(names(g, kept))
    g.text = _resized(ids.data, 2 * (len(ids.data) + text) + len(g.nodes))
    g.nodes["text"][kept], g.head["text"] = ids.starts, len(ids.data)
    g.free = np.flatnonzero(g.nodes["size"] == 0)[::-1].astype(np.int32)
    g.head["free"] = len(g.free)
    g.node_table = np.zeros(1 << (len(g.nodes) * 3 // 2).bit_length(), np.int32)
    index_nodes(g)


def admit(g: Graph, src: Spans, dst: Spans) -> tuple[Array, Array]:
    """Give slots to ids. One that is not alive, dirty or held keeps it only until the next call."""
    reserve_nodes(g, len(src.sizes) + len(dst.sizes), int(src.sizes.sum() + dst.sizes.sum()))
    slots = np.empty(len(src.sizes), np.int32), np.empty(len(dst.sizes), np.int32)
    look_up(g, SRC, src, True, slots[SRC])
    look_up(g, DST, dst, True, slots[DST])
    return slots


def admit_role(g: Graph, role: int, ids: Spans) -> Array:
    """Do as `admit`, for ids of one role."""
    none = ids.take(slice(0))
    return admit(g, ids, none)[SRC] if role == SRC else admit(g, none, ids)[DST]


def reserve_edges(g: Graph) -> None:
    """Close the holes in the log, and fit it to the edges with a third to spare."""
    pack_log(g)
    live = int(g.head["edges"][0])
    size = live + live // 3 + 1024
    if not size * 0.9 < len(g.edges) < size * 1.1:
        shrinks = 2 * size < len(g.edges)
        g.edges = _resized(g.edges, size, live)
        g.inner.places = _resized(g.inner.places, 2 * size, 2 * live)
        if shrinks:
            repack(g.inner)
    g.edge_table = np.zeros(len(g.edges) * 4 // 3, np.int32)
    index_edges(g)


def reserve_stale(g: Graph, steps: int) -> bool:
    """Make room for some steps, and for every edge to leave. Say whether any was lacking."""
    head = g.head[0]
    needed = head["stale"] + head["edges"] + steps + 8
    if not head["tracking"] or needed <= len(g.stale):
        return False
    g.stale = _resized(g.stale, 2 * needed + 1024, head["stale"])
    return True


def _make_room(g: Graph) -> None:
    """Relieve the array that is most likely to have stopped the kernel."""
    if g.head["logged"][0] == len(g.edges):
        reserve_edges(g)
    elif not reserve_stale(g, g.head["steps"][0]):
        trees = g.outer.trees
        growing = trees["live"][trees["used"] == trees["capacity"]].sum()
        cramped = g.outer.taken[0] + 4 * growing + 64 > len(g.outer.sums)
        repack(g.outer if cramped else g.inner)


def run(g: Graph, events: Events) -> None:
    """Apply events, making room as they need it."""
    done = 0
    while (done := apply_events(g, events, done)) < len(events.op):
        _make_room(g)
