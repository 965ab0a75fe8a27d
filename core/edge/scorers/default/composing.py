"""The vectors that are published. Their dot product is the weighted sum of all the parts.

    dst = [embedding, signs of its id hash, TREND_SCALE * log counts, 1]
    src = [w * embedding + w * context, sum of w * signs of sought hashes, w / TREND_SCALE, offset]

Each w is a mixing weight as of that src's latest event, so learning them moves no other vector.
`drift` measures a dst's whole length, so its parts are scaled to weigh about alike in a score.
"""

import math

from edgewake.core.edge.scorers.default.id_hashes import (
    MATCH,
    SOUGHT,
    WORD,
    add_context,
    add_signs,
    sought_hash,
    words,
)
from edgewake.core.edge.scorers.default.layout import (
    COUNTS,
    DIM,
    EMBEDDING,
    EMBEDDING_DIM,
    FOLLOWS,
    HASH_BITS,
    ID_HASH,
    MIXING,
    OFFSET,
    OUT_HASH,
    OUT_OFFSET,
    OUT_TREND,
)
from edgewake.core.edge.scorers.default.trend import write_trends
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

TREND_SCALE = 0.25


@routine
def _add_hash(out: Array, id_hash: float, length: float) -> None:
    low, high = words(id_hash)
    add_signs(out[OUT_HASH : OUT_HASH + WORD], low, length / math.sqrt(HASH_BITS))
    add_signs(out[OUT_HASH + WORD : OUT_TREND], high, length / math.sqrt(HASH_BITS))


@routine
def src_vector(row: Array, twin: Array, out: Array) -> None:
    weights = row[MIXING:]
    for i in range(DIM):
        out[i] = weights[EMBEDDING] * row[i] if i < EMBEDDING_DIM else 0
    add_context(out[:EMBEDDING_DIM], row, float(weights[FOLLOWS]))
    for index in range(SOUGHT):
        id_hash, part, gain = sought_hash(row, twin, index)
        if gain:
            _add_hash(out, id_hash, gain * weights[part])
    for i in range(COUNTS):
        out[OUT_TREND + i] = weights[i] / TREND_SCALE
    out[OUT_OFFSET] = weights[OFFSET]


@routine
def dst_vector(row: Array, elapsed: int, out: Array) -> None:
    for i in range(DIM):
        out[i] = row[i] if i < EMBEDDING_DIM else 0
    _add_hash(out, row[ID_HASH], MATCH)
    write_trends(row, elapsed, out[OUT_TREND:])
    for i in range(COUNTS):
        out[OUT_TREND + i] *= TREND_SCALE
    out[OUT_OFFSET] = 1
