"""The vectors that are published. Their dot product is the score.

    dst = [embedding,             signs of its hash,         TREND_SCALE * log counts, 1]
    src = [w * own + w * context, sum of w * signs of named, w / TREND_SCALE,          offset]

Each w is a mixing weight as of that src's latest event, so learning them moves no other vector.
`drift` measures a dst's whole length, so its parts are scaled to weigh about alike in a score.
"""

from edgewake.core.edge.scorers.default.id_hashes import MATCH, add_signs
from edgewake.core.edge.scorers.default.layout import (
    CONTEXT,
    COUNTS,
    DISLIKES,
    OFFSET,
    OWN,
    SRC_NUMBERS,
    dst_fields,
    src_fields,
)
from edgewake.core.edge.scorers.default.naming import list_named, named_weight
from edgewake.core.edge.scorers.default.trend import write_trends
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.intrinsics import add_scaled
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

TREND_SCALE = 0.25


@routine
def src_vector(s: Scorer, row: Array, twin: Array, out: Array) -> None:
    """Write a src's vector into zeros."""
    size, trends = embedding_dim(s), len(out) - COUNTS - 1
    user = src_fields(row, size)
    mixing = user.mixing
    add_scaled(out, row, mixing[OWN], size)
    add_scaled(out, row[size + SRC_NUMBERS :], mixing[CONTEXT], size)
    for i in range(list_named(s, row, twin)):
        entry = s.scratch.named[i]
        add_signs(out[size:trends], entry.id_hash, named_weight(entry, mixing))
    if user.removed:
        add_signs(out[size:trends], user.removed, -1.0)
    for i in range(DISLIKES if user.disliked[0] else 0):
        if user.penalties[i]:
            add_signs(out[size:trends], user.disliked[i], -user.penalties[i])
    for i in range(COUNTS):
        out[trends + i] = mixing[i] / TREND_SCALE
    out[-1] = mixing[OFFSET]


@routine
def dst_vector(s: Scorer, row: Array, elapsed: int, out: Array) -> None:
    """Write a dst's vector into zeros."""
    size, trends = embedding_dim(s), len(out) - COUNTS - 1
    add_scaled(out, row, 1.0, size)
    add_signs(out[size:trends], dst_fields(row, size).id_hash, MATCH)
    write_trends(s, row, elapsed, out[trends:])
    for i in range(COUNTS):
        out[trends + i] *= TREND_SCALE
    out[-1] = 1
