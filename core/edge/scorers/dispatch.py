"""What the engine asks of a scorer. Each function hands on to the preset's own.

A scorer owns the meaning of rows, and of its own arrays in `Scorer`. It gets a row through `edit`
before it writes to it, and keeps every number finite.
"""

from typing import Any

from edgewake.core.edge.scorers import paper
from edgewake.core.edge.scorers.default import composing, id_hashes, observing, trend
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


def rebuild_index(s: Scorer) -> None:
    """Called after a load, and whenever slots were freed or added."""
    if s.scalars["kind"][0] == DEFAULT:
        id_hashes.rebuild_index(s)


@routine
def passes_time(s: Scorer, src: int, weight: float) -> bool:
    """Say whether an added edge advances the count of events. Its src may not be alive yet."""
    return bool(s.scalars[0].kind == PAPER or observing.passes_time(s, src, weight))


@routine
def observe(s: Scorer, src: int, edge: Any, weight: float, ts: float, previous_ts: float) -> None:
    """Take note of an added edge, before its steps. This must age the dst up to now.

    `previous_ts` is that of the src's event before this one, or NaN.
    """
    if s.scalars[0].kind == PAPER:
        paper.observe(s, edge.dst)
    else:
        observing.observe(s, src, edge, weight, ts, previous_ts)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Train on one edge: towards 1, towards 0 as it is removed, or -1 if it is a dislike."""
    if s.scalars[0].kind == PAPER:
        paper.step(s, src, dst, weight, target)
    else:
        observing.step(s, src, dst, weight, target)


@routine
def age(s: Scorer, row: Array, elapsed: int) -> None:
    """Bring a dst's row forward by a number of events."""
    if s.scalars[0].kind == DEFAULT:
        trend.age(s, row, elapsed)


@routine
def src_vector(s: Scorer, row: Array, twin: Array, out: Array) -> None:
    """Write what is published for a src. `twin` is the row of the dst with its id, or empty."""
    if s.scalars[0].kind == PAPER:
        paper.vector(row, out)
    else:
        composing.src_vector(s, row, twin, out)


@routine
def dst_vector(s: Scorer, row: Array, elapsed: int, out: Array) -> None:
    """Write what is published for a dst, `elapsed` events after its row was last aged."""
    if s.scalars[0].kind == PAPER:
        paper.vector(row, out)
    else:
        composing.dst_vector(s, row, elapsed, out)
