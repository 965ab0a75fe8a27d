"""Diffused SGD as published: squared loss, 40 numbers, 5 negatives, a rate of 0.05.

The paper leaves first rows and negatives open. First rows are small, and fixed by the seed and
the id. Negatives are uniform over the dst, by way of a pool in which each event replaces one
entry, so that a commit rewrites few rows.
"""

import numpy as np

from edgewake.core.edge.graph.dirty import train
from edgewake.core.edge.graph.nodes import advance_tick
from edgewake.core.edge.sampling.sampler import random_dst
from edgewake.core.edge.scorers.base import BLEND, PAPER, Part, Preset, RowLayout, Rows, Scorer
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import hashed_unit, random_below
from edgewake.core.native.structs import Array

DIM = 40
POOL = 256
NEGATIVES = 5
RATE = 0.05
FIRST_SCALE = 0.1
MAX_WEIGHT = 4.0

# A row is the vector, and there is no state.
_ROW, _RELEASED_ROW = [("embedding", "<f4", DIM)], [("embedding", "<f4", 40)]
_RELEASED = [RowLayout(version, _RELEASED_ROW, _RELEASED_ROW, []) for version in (1, 2)]
_ROWS = Rows(2, _ROW, [Part(BLEND, _ROW)], np.zeros(1, []), _RELEASED)
PRESET = Preset(PAPER, _ROWS, {"embedding": DIM}, POOL, steps=3, gap_steps=7)


@routine
def first_row(s: Scorer, slot: int, key: int) -> None:
    node, row = s.nodes.info[slot], s.nodes.rows[slot]
    for i in range(len(row)):
        row[i] = FIRST_SCALE * hashed_unit(key, s.scalars[0].seed, 2 * i + node.role)


@routine
def observe(s: Scorer, dst: int) -> None:
    advance_tick(s.nodes, dst, s.clock.scalars[0].events)
    s.pool[s.clock.scalars[0].events % POOL] = random_dst(s.outer, s.rng)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Descend (u . v - target)^2 for the edge, and (u . v)^2 for each negative.

    The error is clipped, so that no row can blow up.
    """
    others, gradients, change = s.scratch.picks, s.scratch.by_pick[0], s.scratch.vectors[0]
    others[0], count = dst, 1
    for _ in range(NEGATIVES):
        others[count] = s.pool[random_below(s.rng, POOL)]
        count += others[count] >= 0 and others[count] != dst
    # All scores before any update: they then need not wait for one another.
    u, rate = train(s.dirty, src), RATE * min(weight, MAX_WEIGHT)
    for i in range(count):
        error = (0.0 if i else target) - dot(u, train(s.dirty, others[i]), DIM)
        gradients[i] = (RATE if i else rate) * min(max(error, -1.0), 1.0)
    for i in range(DIM):
        change[i] = 0
    for i in range(count):
        add_scaled(change, s.nodes.rows[others[i]], gradients[i], DIM)
        add_scaled(s.nodes.rows[others[i]], u, gradients[i], DIM)
    add_scaled(u, change, 1.0, DIM)


@routine
def vector(row: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = row[i]


@routine
def write_scores(s: Scorer, src: int, slots: Array, out: Array) -> None:
    for i in range(len(slots)):
        if slots[i] >= 0 and s.nodes.info[slots[i]].alive:
            out[i] = dot(s.nodes.rows[src], s.nodes.rows[slots[i]], DIM)
