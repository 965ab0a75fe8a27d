"""What the engine asks of a learner. Each function hands on to the preset's own.

A learner owns the meaning of rows, and of the graph's `constants`, `state`, `pool`, `scratch`
and `picks`. It gets a row through `edit` before it writes to it, and keeps every number finite.
"""

from edgewake.core.edge.graph.arrays import Graph
from edgewake.core.edge.scorers import paper
from edgewake.core.edge.scorers.default import composing as published
from edgewake.core.edge.scorers.default import embeddings as taste
from edgewake.core.edge.scorers.default import observing as events
from edgewake.core.edge.scorers.default import trend
from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array

PAPER, DEFAULT = range(2)


@routine
def first_row(g: Graph, slot: int) -> None:
    """Fill a new node's row, which is zero, from its key and the seed alone."""
    if g.head[0].learner == PAPER:
        paper.first_row(g, slot)
    else:
        events.first_row(g, slot)


@routine
def observe(g: Graph, src: int, dst: int, weight: float, count: int) -> None:
    """Take note of an added edge, before its steps. The dst's row is aged up to this event."""
    if g.head[0].learner == PAPER:
        paper.observe(g)
    else:
        events.observe(g, src, dst, weight, count)


@routine
def step(g: Graph, src: int, dst: int, weight: float, target: float) -> None:
    """Train on one edge: towards 1, or towards 0 as it is removed."""
    if g.head[0].learner == PAPER:
        paper.step(g, src, dst, weight, target)
    else:
        taste.step(g, src, dst, weight, target)


@routine
def age(g: Graph, row: Array, elapsed: int) -> None:
    """Bring a dst's row forward by a number of events."""
    if g.head[0].learner == DEFAULT:
        trend.age(row, elapsed)


@routine
def src_vector(g: Graph, row: Array, twin: Array, out: Array) -> None:
    """Write what is published for a src. `twin` is the row of the dst with its id, or empty."""
    if g.head[0].learner == PAPER:
        paper.vector(row, out)
    else:
        published.src_vector(row, twin, out)


@routine
def dst_vector(g: Graph, row: Array, elapsed: int, out: Array) -> None:
    """Write what is published for a dst, `elapsed` events after its row was last aged."""
    if g.head[0].learner == PAPER:
        paper.vector(row, out)
    else:
        published.dst_vector(row, elapsed, out)
