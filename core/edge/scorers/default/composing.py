"""The vectors that are published. Their dot product is the blend of all the parts.

The blend is on the src's side, as of that src's latest event, so learning it moves no other
vector. A dst's parts are scaled so that a drift of a twentieth of its length is about as small
an error in score in each of them.
"""

import math

from edgewake.core.edge.scorers.default.id_hashes import (
    CUES,
    MATCH,
    WORD,
    add_signs,
    add_trail,
    cue,
    words,
)
from edgewake.core.edge.scorers.default.layout import (
    BLEND,
    CODE,
    CODE_BITS,
    COUNTS,
    DIM,
    FOLLOWS,
    OFFSET,
    OUT_CODE,
    OUT_OFFSET,
    OUT_TREND,
    TASTE,
    TASTES,
)
from edgewake.core.edge.scorers.default.trend import write_trends
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

TREND_SCALE = 0.25


@routine
def _add_code(out: Array, code: float, length: float) -> None:
    low, high = words(code)
    add_signs(out[OUT_CODE : OUT_CODE + WORD], low, length / math.sqrt(CODE_BITS))
    add_signs(out[OUT_CODE + WORD : OUT_TREND], high, length / math.sqrt(CODE_BITS))


@routine
def src_vector(row: Array, twin: Array, out: Array) -> None:
    blend = row[BLEND:]
    for i in range(DIM):
        out[i] = blend[TASTE] * row[i] if i < TASTES else 0
    add_trail(out[:TASTES], row, float(blend[FOLLOWS]))
    for index in range(CUES):
        code, part, gain = cue(row, twin, index)
        if gain:
            _add_code(out, code, gain * blend[part])
    for i in range(COUNTS):
        out[OUT_TREND + i] = blend[i] / TREND_SCALE
    out[OUT_OFFSET] = blend[OFFSET]


@routine
def dst_vector(row: Array, elapsed: int, out: Array) -> None:
    for i in range(DIM):
        out[i] = row[i] if i < TASTES else 0
    _add_code(out, row[CODE], MATCH)
    write_trends(row, elapsed, out[OUT_TREND:])
    for i in range(COUNTS):
        out[OUT_TREND + i] *= TREND_SCALE
    out[OUT_OFFSET] = 1
