"""A dst's decayed counts.

Popularity counts the events that chose it, at half-lives from 50 to 781,250 events. Activity
counts those that its id caused as a src, at half-lives of 50 and 1,250.
"""

import math

import numpy as np

from edgewake.core.edge.scorers.default.layout import COUNT, RUNGS
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

SLOWEST = math.log(2) / (50 * 5 ** (RUNGS - 1))
ACTIVITY_RUNGS = (0, 2)
FAINT = 0.05  # a count well below this adds little to a score
NEGLIGIBLE = 1e-9  # smaller factors are taken as 0, since subnormal numbers are slow


@routine
def _faster(kept: float) -> float:
    """Turn the share that one rung keeps into that of the next shorter one."""
    kept *= (kept * kept) * (kept * kept)
    return kept if kept > NEGLIGIBLE else 0.0


@routine
def _level(count: float) -> float:
    return float(np.log(np.float32(1 + count / FAINT)))


@routine
def age(row: Array, elapsed: int) -> None:
    kept = math.exp(-SLOWEST * elapsed)
    for rung in range(RUNGS - 1, -1, -1):
        row[COUNT + rung] *= kept
        if rung in ACTIVITY_RUNGS:
            row[COUNT + RUNGS + rung // 2] *= kept
        kept = _faster(kept)


@routine
def write_trends(row: Array, elapsed: int, out: Array) -> None:
    """Write the logarithms of the counts, which come to rest at 0 as a dst falls idle."""
    kept = math.exp(-SLOWEST * elapsed)
    for rung in range(RUNGS - 1, -1, -1):
        out[rung] = _level(row[COUNT + rung] * kept)
        if rung in ACTIVITY_RUNGS:
            out[RUNGS + rung // 2] = _level(row[COUNT + RUNGS + rung // 2] * kept)
        kept = _faster(kept)
