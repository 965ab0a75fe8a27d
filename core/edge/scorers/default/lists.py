"""The lists that are published beside the vectors, with slots in the place of id hashes."""

import math
from typing import Any

from edgewake.core.edge.graph.nodes import MOST_TAGS
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default import naming
from edgewake.core.edge.scorers.default.declaration import (
    BY_HASH,
    LISTED,
    RELATED,
    RETURNS,
    SELF,
    dst_fields,
    src_fields,
)
from edgewake.core.edge.scorers.default.naming import MATCH
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.structs import Array
from edgewake.schemas.vectors import REMOVED, REPLY


@inline_routine
def _enter(s: Scorer, out: Array, end: int, id_hash: int, weight: float, kind: int) -> int:
    """Write an entry at `end`, unless its dst has left. Return the new end."""
    slot = naming.find_dst(s, id_hash) if id_hash else -1
    if slot >= 0:
        out[end].slot, out[end].weight, out[end].kind = slot, weight, kind
    return end + (slot >= 0)


@routine
def write_shortlist(s: Scorer, row: Array, twin: Array, out: Array, end: int) -> int:
    """Write all that `vectors.write_scores` adds for single dst. One may have several entries."""
    user = src_fields(row, embedding_dim(s))
    for i in range(LISTED):
        end = _enter(s, out, end, user.listed[i], user.listed_weights[i], user.listed_kinds[i])
    for i in range(naming.list_replies(s, user, twin)):
        reply = s.scratch.replies[i]
        weight = MATCH * reply.gain * user.mixing[reply.part]
        end = _enter(s, out, end, reply.id_hash if weight else 0, weight, REPLY)
    return _enter(s, out, end, user.removed, -MATCH, REMOVED)


@routine
def reads_senders(s: Scorer, row: Array) -> bool:
    """Say whether a src's scores depend on who chose its twin."""
    mixing, found = src_fields(row, embedding_dim(s)).mixing, False
    for part in range(SELF + 1, SELF + BY_HASH):
        found |= mixing[part] != 0 or mixing[part + BY_HASH] != 0
    return found


@inline_routine
def _share(item: Any, place: int) -> float:
    return float(item.relatedness[place] / (item.all_relatedness + 3))


@routine
def write_related(s: Scorer, row: Array, out: Array, end: int) -> int:
    item = dst_fields(row, embedding_dim(s))
    for i in range(RELATED):
        end = _enter(s, out, end, item.related[i], _share(item, i), 0)
    return end


@routine
def write_tags(s: Scorer, row: Array, out: Array, end: int) -> int:
    for i in range(MOST_TAGS):
        end = _enter(s, out, end, dst_fields(row, embedding_dim(s)).tags[i], 0.0, 0)
    return end


@routine
def repeat_share(s: Scorer, row: Array) -> float:
    """Return the share of a src's recent events that chose a dst again."""
    return float(src_fields(row, embedding_dim(s)).features[RETURNS] / 2)


@routine
def related_distance(s: Scorer, row: Array, earlier: Array) -> float:
    """Return how far the shares of a dst's related ones have moved. An entry keeps its place.

    It is infinite if one has left: the sweep of erased hashes could not find it in the output.
    """
    new, old = dst_fields(row, embedding_dim(s)), dst_fields(earlier, embedding_dim(s))
    squares = 0.0
    for i in range(RELATED):
        if old.related[i] and new.related[i] != old.related[i]:
            return math.inf
        squares += (_share(new, i) - _share(old, i)) ** 2
    return math.sqrt(squares)
