"""Merges a visitor into a user. Both are src, and their homes may be on different workers.

So a merge has two halves. The visitor leaves and gives up its history, which names no slot; the
user absorbs that history, in the same call or when it comes from the mailbox.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.nodes import FOREIGN, SRC, forget
from edgewake.core.edge.graph.recent import RECEIPT
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.training.applying import EventColumns, apply_to_dst, run
from edgewake.core.edge.training.kernels import DROP, INHERIT, MERGE, VISIT, SlotEvents
from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array
from edgewake.schemas.erasures import Place


class VisitorHistory(NamedTuple):
    """What a visitor leaves to a user at the time `ts`."""

    user: bytes
    ts: float
    last_ts: float  # of the visitor's latest event
    row: bytes
    edges: list[tuple[bytes, int, float, int]]  # dst, its generation, weight, count; oldest first
    place: Place | None = None  # of the merge
    ticket: int = 0  # in a group, names the merge to the visitor's adds that come after it
    erasures: tuple[int, ...] = ()  # in a group, the tickets of those that its edges follow


def between_merges(
    g: Graph, batch: EventColumns, hand_over: Callable[[VisitorHistory, int, int], None]
) -> Iterator[EventColumns]:
    """Yield the runs of other events, which the caller applies, and carry out each merge between.

    `hand_over` gets each merged visitor's history, shard and hash.
    """
    start, merges = 0, np.flatnonzero(batch.op == MERGE)
    src, dst = join(batch.src).to_bytes(), join(batch.dst).to_bytes()
    # Most merges name a visitor that has left or never came, and need not split the batch.
    possible, known = set(src), g.ids.find(batch.dst.take(merges), SRC) >= 0
    for at, is_known in zip(merges.tolist(), known.tolist(), strict=True):
        if src[at] != dst[at] and (is_known or dst[at] in possible):
            yield _without_merges(batch.part(start, at))
            start = at + 1
            [slot] = g.ids.find(ByteStrings.of_bytes([dst[at]]), SRC).tolist()
            if slot >= 0 and g.nodes.info["alive"][slot]:
                shard, key = int(g.nodes.info["shard"][slot]), int(g.ids.entries["hash"][slot])
                history = _give_up(g, slot, src[at], float(batch.ts[at]))
                place = batch.places[at] if batch.places else None
                hand_over(history._replace(place=place), shard, key)
    yield _without_merges(batch.part(start, len(batch.op)))


def _without_merges(batch: EventColumns) -> EventColumns:
    src, dst, ts, weight, op, tags, places = batch
    kept = np.flatnonzero(op != MERGE)
    tags = tags and [tags[at] for at in kept.tolist()]
    places = places and [places[at] for at in kept.tolist()]
    columns = ts[kept], weight[kept], op[kept], tags, places
    return EventColumns(src.take(kept), dst.take(kept), *columns)


def _give_up(g: Graph, slot: int, user: bytes, ts: float) -> VisitorHistory:
    edges = g.edges.log.take(items_of(g.inner, slot) >> 1)
    columns = g.nodes.info["generation"][edges["dst"]], edges["weight"], edges["count"]
    ids = join(g.ids.of(edges["dst"])).to_bytes()
    listed = list(zip(ids, *(column.tolist() for column in columns), strict=True))
    last_ts = float(g.nodes.info["ts"][slot])
    row = g.nodes.rows[slot, : g.nodes.widths[SRC]].tobytes()
    _run(g, slot, np.array([-1]), ts, np.array([DROP]), np.zeros(1), np.zeros(1))
    forget(g.ids, g.nodes, np.array([slot]))
    return VisitorHistory(user, ts, last_ts, row, listed)


def absorb(g: Graph, history: VisitorHistory) -> None:
    """Give a user at home the edges of a history, and its row if it has one."""
    ids = ByteStrings.of_bytes([edge[0] for edge in history.edges])
    generations, weights, counts = np.array([edge[1:] for edge in history.edges]).reshape(-1, 3).T
    [user], dst = memory.admit(g, ByteStrings.of_bytes([history.user]), ids)
    is_later = not g.nodes.info["alive"][user] or history.last_ts >= g.nodes.info["ts"][user]
    kept = _find_or_copy(g, dst, generations, history.ts)
    op = np.append(MERGE, np.full(len(kept), INHERIT))
    weights, counts = np.append(0, weights[kept]), np.append(0, counts[kept])
    _run(g, user, np.append(-1, dst[kept]), history.ts, op, weights, counts)
    if history.ticket:
        shard, keys = g.nodes.info["shard"][user], g.ids.entries["hash"][[user]]
        g.recent.note(RECEIPT, shard, keys, history.ticket)
    if history.row and g.nodes.info["alive"][user]:
        row = np.frombuffer(history.row, np.float32).copy()
        interface.combine_rows(g.scorer, int(user), row, bool(is_later))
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
    run(g, SlotEvents(*ends, *columns, adds=count.astype(np.int64)))
