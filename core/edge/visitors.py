"""Merges a visitor into a user. Both are src, and their homes may be on different workers.

So a merge has two halves. The visitor leaves and gives up its history, which names no slot; the
user absorbs that history, in the same call or when it comes from the mailbox.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgewake.core.edge import capacity
from edgewake.core.edge.applying import Batch, apply, apply_to_dst, check, run
from edgewake.core.edge.graph.node_ids import forget
from edgewake.core.edge.graph.node_table import FOREIGN, SRC
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.default.combining import combine_rows
from edgewake.core.edge.training import ERASE_SRC, INHERIT, MERGE, VISIT, Events
from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array
from edgewake.core.protocol import BeforeKernel


class History(NamedTuple):
    """What a visitor leaves to a user at the time `ts`."""

    user: bytes
    ts: float
    last_ts: float  # of the visitor's latest event
    row: bytes
    edges: list[tuple[bytes, int, float, int]]  # dst, its generation, weight, count; oldest first


def apply_and_merge(
    g: Graph, batch: Batch, hand_over: Callable[[History], None], before_kernel: BeforeKernel = None
) -> None:
    """Check events, and apply them in order. `hand_over` gets each merged visitor's history."""
    check(g, batch)
    start, merges = 0, np.flatnonzero(batch.op == MERGE)
    if len(merges):
        src, dst = join(batch.src).to_bytes(), join(batch.dst).to_bytes()
        # Most merges name a visitor that has left or never came, and need not split the batch.
        possible, known = set(src), g.ids.find(batch.dst.take(merges), SRC) >= 0
        for at, is_known in zip(merges.tolist(), known.tolist(), strict=True):
            if src[at] == dst[at] or not (is_known or dst[at] in possible):
                continue
            apply(g, _without_merges(batch.part(start, at)), before_kernel)
            start = at + 1
            if history := _give_up(g, dst[at], src[at], float(batch.ts[at])):
                hand_over(history)
        batch = _without_merges(batch.part(start, len(batch.op)))
    apply(g, batch, before_kernel)


def _without_merges(batch: Batch) -> Batch:
    src, dst, ts, weight, op, tags = batch
    kept = np.flatnonzero(op != MERGE)
    tags = tags and [tags[at] for at in kept.tolist()]
    return Batch(src.take(kept), dst.take(kept), ts[kept], weight[kept], op[kept], tags)


def _give_up(g: Graph, visitor: bytes, user: bytes, ts: float) -> History | None:
    [slot] = slots = g.ids.find(ByteStrings.of_bytes([visitor]), SRC)
    if slot < 0 or not g.nodes.info["alive"][slot]:
        return None
    edges = g.edges.log.take(items_of(g.inner, slot) >> 1)
    columns = g.nodes.info["generation"][edges["dst"]], edges["weight"], edges["count"]
    ids = join(g.ids.of(edges["dst"])).to_bytes()
    listed = list(zip(ids, *(column.tolist() for column in columns), strict=True))
    last_ts, row = float(g.nodes.info["ts"][slot]), g.nodes.rows[slot].tobytes()
    _run(g, slot, np.array([-1]), ts, np.array([ERASE_SRC]), np.zeros(1), np.zeros(1))
    forget(g.ids, g.nodes, slots)
    return History(user, ts, last_ts, row, listed)


def absorb(g: Graph, history: History) -> None:
    """Give a user at home the edges of a history, and its row if it has one."""
    ids = ByteStrings.of_bytes([edge[0] for edge in history.edges])
    generations, weights, counts = np.array([edge[1:] for edge in history.edges]).reshape(-1, 3).T
    [user], dst = capacity.admit(g, ByteStrings.of_bytes([history.user]), ids)
    is_later = not g.nodes.info["alive"][user] or history.last_ts >= g.nodes.info["ts"][user]
    kept = _find_or_copy(g, dst, generations, history.ts)
    op = np.append(MERGE, np.full(len(kept), INHERIT))
    weights, counts = np.append(0, weights[kept]), np.append(0, counts[kept])
    _run(g, user, np.append(-1, dst[kept]), history.ts, op, weights, counts)
    if history.row and g.nodes.info["alive"][user]:
        row = np.frombuffer(history.row, np.float32).copy()
        combine_rows(g.scorer, int(user), row, bool(is_later))
    forget(g.ids, g.nodes, dst)


def _find_or_copy(g: Graph, dst: Array, generations: Array, ts: float) -> Array:
    """Return the places of the dst that have not left, as far as this worker can tell.

    A dst that it lacks may be too new for it, unless it is at home here and has had a generation.
    """
    nodes = g.nodes.info.take(dst)
    new = ~nodes["alive"] & ((generations == 0) | (nodes["order"] == FOREIGN))
    apply_to_dst(g, VISIT, dst[new], ts)
    copies = new & (nodes["order"] == FOREIGN) & g.nodes.info["alive"][dst]
    g.nodes.info["generation"][dst[copies]] = generations[copies]
    own = g.nodes.info["generation"][dst]
    return np.flatnonzero((own == generations) | (own == 0) | (generations == 0))


def _run(g: Graph, src: int, dst: Array, ts: float, op: Array, weight: Array, count: Array) -> None:
    ends = np.full(len(op), src, np.int32), dst.astype(np.int32)
    columns = np.full(len(op), ts), weight.astype(np.float32), op.astype(np.uint8)
    run(g, Events(*ends, *columns, adds=count.astype(np.int64)))
