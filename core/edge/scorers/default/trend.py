"""A dst's decayed counts.

Popularity counts the events that chose it, at half-lives from 50 to 781,250 events. Activity
counts those that its id caused as a src, at half-lives of 50 and 1,250.
"""

import math

import numpy as np

from edgewake.core.edge.graph.node_table import advance_tick
from edgewake.core.edge.scorers.default.layout import COUNT, HALF_LIVES
from edgewake.core.edge.scorers.scorer_arrays import Scorer
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

SLOWEST = math.log(2) / (50 * 5 ** (HALF_LIVES - 1))
ACTIVITY_HALF_LIVES = (0, 2)
FAINT = 0.05  # a count well below this adds little to a score
NEGLIGIBLE = 1e-9  # smaller factors are taken as 0, since subnormal numbers are slow


@routine
def _faster(kept: float) -> float:
    """Turn the share kept at one half-life into that at a fifth of it: kept ** 5."""
    kept *= (kept * kept) * (kept * kept)
    return kept if kept > NEGLIGIBLE else 0.0


@routine
def _level(count: float) -> float:
    return float(np.log(np.float32(1 + count / FAINT)))


@routine
def age(row: Array, elapsed: int) -> None:
    kept = math.exp(-SLOWEST * elapsed)
    for half_life in range(HALF_LIVES - 1, -1, -1):
        row[COUNT + half_life] *= kept
        if half_life in ACTIVITY_HALF_LIVES:
            row[COUNT + HALF_LIVES + half_life // 2] *= kept
        kept = _faster(kept)


@routine
def age_node(s: Scorer, slot: int) -> None:
    """Decay a dirty dst's counts up to the present event."""
    elapsed = advance_tick(s.nodes, slot, s.clock.scalars[0].events)
    if elapsed:
        age(s.nodes.rows[slot], elapsed)


@routine
def write_trends(row: Array, elapsed: int, out: Array) -> None:
    """Write the logarithms of the counts, which come to rest at 0 as a dst falls idle."""
    kept = math.exp(-SLOWEST * elapsed)
    for half_life in range(HALF_LIVES - 1, -1, -1):
        out[half_life] = _level(row[COUNT + half_life] * kept)
        if half_life in ACTIVITY_HALF_LIVES:
            out[HALF_LIVES + half_life // 2] = _level(
                row[COUNT + HALF_LIVES + half_life // 2] * kept
            )
        kept = _faster(kept)
