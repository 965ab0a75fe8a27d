"""What the engine asks of a scorer. Each function hands on to the preset's own.

A scorer owns the meaning of rows, and of its own arrays in `Scorer`. It gets a row through `edit`
before it writes to it, and keeps every number finite.
"""

from edgewake.core.edge.scorers import paper
from edgewake.core.edge.scorers.default import composing, embeddings, observing, trend
from edgewake.core.edge.scorers.scorer_arrays import Scorer
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

PAPER, DEFAULT = range(2)


@routine
def first_row(s: Scorer, slot: int, key: int) -> None:
    """Fill a new node's row, which is zero, from the seed and `key`, the hash of its id."""
    if s.scalars[0].kind == PAPER:
        paper.first_row(s, slot, key)
    else:
        observing.first_row(s, slot, key)


@routine
def observe(s: Scorer, src: int, dst: int, weight: float, count: int) -> None:
    """Take note of an added edge, before its steps. This must age the dst up to now."""
    if s.scalars[0].kind == PAPER:
        paper.observe(s, dst)
    else:
        observing.observe(s, src, dst, weight, count)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Train on one edge: towards 1, or towards 0 as it is removed."""
    if s.scalars[0].kind == PAPER:
        paper.step(s, src, dst, weight, target)
    else:
        embeddings.step(s, src, dst, weight, target)


@routine
def age(s: Scorer, row: Array, elapsed: int) -> None:
    """Bring a dst's row forward by a number of events."""
    if s.scalars[0].kind == DEFAULT:
        trend.age(row, elapsed)


@routine
def src_vector(s: Scorer, row: Array, twin: Array, out: Array) -> None:
    """Write what is published for a src. `twin` is the row of the dst with its id, or empty."""
    if s.scalars[0].kind == PAPER:
        paper.vector(row, out)
    else:
        composing.src_vector(row, twin, out)


@routine
def dst_vector(s: Scorer, row: Array, elapsed: int, out: Array) -> None:
    """Write what is published for a dst, `elapsed` events after its row was last aged."""
    if s.scalars[0].kind == PAPER:
        paper.vector(row, out)
    else:
        composing.dst_vector(row, elapsed, out)
