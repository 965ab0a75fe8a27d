"""A hash of the edge model's state that does not depend on where things lie in memory."""

import hashlib
from collections.abc import Iterator

import numpy as np

from edgewake.core.edge.graph.arrays import HOME, SRC, Graph
from edgewake.core.edge.graph.node_ids import names
from edgewake.core.edge.sampling.segment_trees import items_of, leaves_of
from edgewake.core.native.byte_strings import blocks, join
from edgewake.core.native.structs import Array


def live_edges(g: Graph) -> Array:
    """List the edges, the longest idle first."""
    return np.flatnonzero(g.edges["src"][: g.head["logged"][0]] >= 0)


def pool_keys(g: Graph) -> Array:
    """Name the pool's entries by their keys, with -1 for an empty one."""
    keys = np.full(len(g.pool), -1, "<i8")
    keys[g.pool >= 0] = g.nodes["key"][g.pool[g.pool >= 0]]
    return keys


def _parts(g: Graph) -> Iterator[Array]:
    yield from (g.head[name] for name in ("random", "events", "clock", "turn"))
    yield from (g.window, g.state, pool_keys(g), g.outer.trees["live"][: HOME + 1])
    for order in (SRC, HOME):
        for slots in blocks(items_of(g.outer, order)):
            yield from (join(names(g, slots)).data, g.rows[slots])
            yield from (g.nodes[name][slots] for name in ("size", "stamp", "seen", "ts", "tick"))
    for edges in blocks(live_edges(g)):
        yield from (g.edges[name][edges] for name in ("weight", "count", "stamp", "seen"))
        for side, end in enumerate(("src", "dst")):
            slots = g.edges[end][edges]
            yield g.nodes["key"][slots]
            yield leaves_of(g.inner, slots, 2 * edges + side) + g.inner.trees["tag"][slots]


def digest(g: Graph) -> str:
    """Hash owned nodes, edges, sampling weights, clocks, and the learner's and random state."""
    state = hashlib.sha256()
    for part in _parts(g):
        state.update(part.tobytes())
    return state.hexdigest()
