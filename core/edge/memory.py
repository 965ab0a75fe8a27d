"""The edge model's memory, as one struct of structs, and how it grows.

Only the code that coordinates the parts takes the whole `Graph`. The id table, the trees, the
sampler and the scorers each take their own part. Kernels never allocate, and only append: when an
array is full, its dead entries go and it is resized between two calls.
"""

from dataclasses import dataclass

import numpy as np

from edgewake.core.edge.graph.causes import Causes, new_causes
from edgewake.core.edge.graph.clock import EventClock, GapBudget, new_budget, new_clock
from edgewake.core.edge.graph.dirty import DirtyTracker, new_tracker, reserve_stale
from edgewake.core.edge.graph.edges import EdgeLog, index_edges, new_edge_log
from edgewake.core.edge.graph.nodes import DST, MOST_TAGS, NODE, SRC, Nodes, assign_slots
from edgewake.core.edge.graph.recent import Recent, new_recent
from edgewake.core.edge.sampling.sampler import Sampler, new_sampler, pack_log
from edgewake.core.edge.sampling.segment_trees import Forest, repack
from edgewake.core.edge.scorers.base import Preset, Scorer, new_scorer
from edgewake.core.edge.scorers.interface import rebuild_index
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.rng import Rng
from edgewake.core.native.string_table import StringTable
from edgewake.core.native.structs import Array, Struct, extended, resized

MOST_USED = 1 + MOST_TAGS  # nodes of one role that an event uses

_SETTINGS = np.dtype(
    [
        ("eager", "?"),
        ("uniform", "?"),
        ("twins", "?"),
        ("mirrored", "?"),  # each event also comes with its ends swapped
        ("steps", "i8"),
        ("edge_ttl", "f8"),
        ("node_ttl", "f8"),
        ("max_nodes", "i8"),
        ("max_edges", "i8"),
        ("max_degree", "i8"),
        ("epoch", "i8"),
    ],
    align=True,
)
_EVICTED = np.dtype([("max_nodes", "i8"), ("max_edges", "i8"), ("max_degree", "i8")])


@dataclass(eq=False)
class Graph(Struct):
    """The parts. `sampler` and `scorer` hold pointers to those of the others that they need."""

    settings: Array
    ids: StringTable
    nodes: Nodes
    edges: EdgeLog
    outer: Forest
    inner: Forest
    clock: EventClock
    rng: Rng
    budget: GapBudget
    dirty: DirtyTracker
    causes: Causes
    sampler: Sampler
    scorer: Scorer
    recent: Recent
    evicted: Array  # what each cap has removed since the last commit


def new_graph(preset: Preset) -> Graph:
    """Make an empty graph of one shard. The caller sets the seed, the steps and the limits."""
    settings = np.zeros(1, _SETTINGS)
    for name in ("eager", "uniform", "twins"):
        settings[name] = getattr(preset, name)
    widths = np.array([preset.src_width, preset.dst_width])
    rows = np.zeros((0, widths.max()), np.float32)
    nodes = Nodes(np.zeros(0, NODE), rows, widths, np.zeros(3, np.int64))
    edges, dirty, causes = new_edge_log(), new_tracker(nodes), new_causes(nodes)
    clock, rng, budget = new_clock(), Rng(np.zeros(1, np.uint64)), new_budget()
    sampler = new_sampler(preset.tau, preset.mean_weight_cap, nodes, edges, dirty)
    outer, inner = sampler.outer, sampler.inner
    scorer = new_scorer(preset, nodes, dirty, causes, rng, edges, clock, budget, outer, inner)
    parts = nodes, edges, outer, inner, clock, rng, budget, dirty, causes, sampler, scorer
    return Graph(settings, StringTable(), *parts, new_recent(clock), evicted=np.zeros(1, _EVICTED))


def _grow_nodes(g: Graph, size: int) -> None:
    nodes, dirty = g.nodes, g.dirty
    nodes.rows = extended(nodes.rows, size)
    g.inner.trees = extended(g.inner.trees, size)
    g.outer.places = extended(g.outer.places, size)
    if dirty.scalars["tracking"][0]:
        used = dirty.scalars["count"][0]
        dirty.entries = extended(dirty.entries, size, used)
        dirty.before = extended(dirty.before, size, used)
    nodes.info = extended(nodes.info, size)  # last, as its length stands for all


def reserve_nodes(g: Graph, count: int, text: int) -> None:
    """Make `count` new ids of `text` bytes fit. Slots of ids that are not alive may go."""
    if g.ids.fits(count, text):
        return
    nodes = g.nodes.info
    needed = nodes["alive"] | (nodes["dirty"] > 0) | (nodes["holds"] > 0)
    nodes.view(np.uint8).reshape(len(nodes), NODE.itemsize)[~needed] = 0
    g.ids.erase(np.flatnonzero(~needed))
    g.ids.reclaim()
    kept, size = int(np.count_nonzero(needed)), len(nodes)
    if kept + kept // 8 + count > size:
        size = kept + kept // 4 + count + 256
        _grow_nodes(g, size)
    g.ids.rebuild(size, 2 * (g.ids.text_size() + text) + size)
    rebuild_index(g.scorer)


def admit(g: Graph, src: ByteStrings, dst: ByteStrings) -> tuple[Array, Array]:
    """Give slots to ids. One that is not alive, dirty or held keeps it only until the next call."""
    reserve_nodes(g, len(src.sizes) + len(dst.sizes), int(src.sizes.sum() + dst.sizes.sum()))
    longest = g.dirty.scalars["longest_id"]
    longest[0] = src.sizes.max(initial=dst.sizes.max(initial=longest[0]))
    slots = np.empty(len(src.sizes), np.int32), np.empty(len(dst.sizes), np.int32)
    assign_slots(g.ids, g.nodes, g.clock.shards, SRC, src, slots[SRC])
    assign_slots(g.ids, g.nodes, g.clock.shards, DST, dst, slots[DST])
    return slots


def admit_role(g: Graph, role: int, ids: ByteStrings) -> Array:
    """Do as `admit`, for ids of one role."""
    none = ids.take(slice(0))
    return admit(g, ids, none)[SRC] if role == SRC else admit(g, none, ids)[DST]


def reserve_edges(g: Graph) -> None:
    """Close the holes in the log, and fit it to the edges with a third to spare."""
    pack_log(g.sampler)
    live = int(g.edges.scalars["live"][0])
    size = live + live // 3 + 1024
    if not size * 0.9 < len(g.edges.log) < size * 1.1:
        shrinks = 2 * size < len(g.edges.log)
        g.edges.log = resized(g.edges.log, size, live)
        g.inner.places = resized(g.inner.places, 2 * size, 2 * live)
        if shrinks:
            repack(g.inner)
    g.edges.cells = np.zeros(len(g.edges.log) * 4 // 3, np.int32)
    index_edges(g.edges)


def reserve_steps(g: Graph, steps: int) -> bool:
    """Let dirty tracking note some steps, and every edge twice. Say whether it had to grow."""
    return reserve_stale(g.dirty, 2 * g.edges.scalars["live"][0] + steps)


def grow(g: Graph) -> None:
    """Enlarge the array that is most likely to have stopped `apply_events`."""
    if g.edges.scalars["logged"][0] == len(g.edges.log):
        reserve_edges(g)
    elif not (reserve_steps(g, g.settings["steps"][0]) or g.causes.reserve() or g.recent.reserve()):
        trees = g.outer.trees
        growing = trees["live"][trees["used"] + MOST_USED > trees["capacity"]].sum()
        cramped = g.outer.taken[0] + 4 * growing + 1024 > len(g.outer.sums)
        repack(g.outer if cramped else g.inner)
