"""Learns how much each part of the score counts, from events before they are learned.

A lesson ranks the event's dst among sampled rivals, by softmax with the log-Q correction, and
takes one AdaGrad step. Its gradient is scaled by p ** focus, where p is the chance that the model
gave the dst in the whole catalogue: that favours the top of the ranking over its long tail.
"""

import math

import numpy as np

from edgewake.core.edge.graph.arrays import Graph
from edgewake.core.edge.scorers.default.id_hashes import (
    CUES,
    MATCH,
    add_trail,
    cue,
    likeness,
    words,
)
from edgewake.core.edge.scorers.default.layout import (
    ALWAYS,
    BLEND_RATE,
    CODE,
    FOCUS,
    FOLLOWS,
    LATEST,
    MUTED,
    OFFSET,
    PARTS,
    RECENTS,
    RING,
    RUNGS,
    SEEN,
    SQUARES,
    TASTE,
    TASTES,
    TRAIT,
    TRAIT_RATE,
    TRAITS,
)
from edgewake.core.edge.scorers.default.trend import write_trends
from edgewake.core.native.intrinsics import dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import dst_count, random_below, random_dst
from edgewake.core.native.structs import Array

UNIFORM_RIVALS = 4
RECENT_RIVALS = 12
FIELD = 1 + UNIFORM_RIVALS + RECENT_RIVALS
KEEP = 0.9995  # of the squared gradients at each lesson, so that the blend never stops adapting
OFFSET_RATE = 0.3

# The scratch space: each candidate's parts, then its chance; the weights; their gradient; a trail.
_CHANCES = FIELD * PARTS
_WEIGHTS = _CHANCES + FIELD
_GRADIENT = _WEIGHTS + PARTS
_TRAIL = _GRADIENT + PARTS


def first_state() -> tuple[float, ...]:
    """Return a state whose blend ranks sensibly before any lesson."""
    weights = np.zeros((PARTS, TRAITS))
    weights[:RUNGS, ALWAYS] = 0.2
    weights[[TASTE, FOLLOWS, LATEST], ALWAYS] = 0.5
    weights[OFFSET, ALWAYS] = -4.0
    return (*weights.ravel().tolist(), *[0.01] * SQUARES, 0.0, 0.0)


@routine
def write_blend(g: Graph, row: Array, out: Array) -> None:
    """Write the weight of each part for a src with this row's traits."""
    muted = int(g.constants[MUTED])
    for part in range(PARTS):
        weight = 0.0
        for trait in range(TRAITS):
            weight += g.state[part * TRAITS + trait] * row[TRAIT + trait]
        out[part] = 0.0 if muted >> part & 1 else weight
    out[SEEN] = min(out[SEEN], 0)


@routine
def _pick_field(g: Graph, dst: int) -> int:
    """Pick the dst, the uniform rivals and the recent ones. Return how many there are."""
    g.picks[0], count = dst, 1
    for i in range(FIELD - 1):
        g.picks[count] = random_dst(g) if i < UNIFORM_RIVALS else g.pool[random_below(g, RING)]
        count += g.picks[count] >= 0
    return count


@routine
def _expected_picks(g: Graph, dst: int) -> float:
    """Return how often a dst is a rival, on average."""
    slot, copies = np.int32(dst), np.int32(0)
    for i in range(RING):
        copies = np.int32(copies + (g.pool[i] == slot))
    return float(UNIFORM_RIVALS / dst_count(g) + RECENT_RIVALS * copies / RING)


@routine
def _measure(g: Graph, row: Array, twin: Array, count: int) -> None:
    """Write each part of each candidate's score.

    SEEN marks the src's own latest dst. Where edges seldom repeat it absorbs the evidence against
    them, which would otherwise turn the other parts into a noisy filter.
    """
    table, trail = g.scratch, g.scratch[_TRAIL : _TRAIL + TASTES]
    for i in range(_TRAIL + TASTES):
        table[i] = 0
    add_trail(trail, row, 1.0)
    for i in range(count):
        other, parts = g.rows[g.picks[i]], table[i * PARTS :]
        write_trends(other, max(g.head[0].events - g.nodes[g.picks[i]].tick, 0), parts)
        parts[TASTE], parts[FOLLOWS] = dot(row, other, TASTES), dot(trail, other, TASTES)
    for index in range(CUES):
        code, part, gain = cue(row, twin, index)
        sought = words(code)
        for i in range(count if gain else 0):
            offered = g.rows[g.picks[i], CODE]
            table[i * PARTS + part] += gain * likeness(sought, words(offered))
            if offered == code and index < RECENTS:
                table[i * PARTS + SEEN] = MATCH


@routine
def _write_gradient(g: Graph, count: int) -> None:
    table, picks = g.scratch, g.picks
    chances, weights, gradient = table[_CHANCES:], table[_WEIGHTS:], table[_GRADIENT:]
    for i in range(count):
        for part in range(OFFSET):
            chances[i] += weights[part] * table[i * PARTS + part]
    # The offset is fitted so that a score is the log-odds of the dst against a uniform one.
    true, uniform = chances[0] + weights[OFFSET], chances[1] + weights[OFFSET]
    gradient[OFFSET] = -(math.tanh(true / 2) + math.tanh(uniform / 2)) / 2
    rivals = 0.0
    for i in range(1, count):
        odds = math.exp(min(max(chances[i] - chances[0], -40.0), 40.0))
        chances[i] = odds / _expected_picks(g, picks[i]) if picks[i] != picks[0] else 0.0
        rivals += chances[i]
    scale = (1 + rivals) ** -g.constants[FOCUS] / (1 / _expected_picks(g, picks[0]) + rivals)
    for i in range(1, count):
        for part in range(OFFSET):
            gradient[part] += scale * chances[i] * (table[part] - table[i * PARTS + part])
    if weights[SEEN] == 0:
        gradient[SEEN] = min(gradient[SEEN], 0)


@routine
def take_lesson(g: Graph, row: Array, twin: Array, dst: int, say: float) -> None:
    """Learn from how the src, as its last event left it, ranks the dst of its next."""
    count = _pick_field(g, dst)
    _measure(g, row, twin, count)
    write_blend(g, row, g.scratch[_WEIGHTS:])
    _write_gradient(g, count)
    state, constants = g.state, g.constants
    for part in range(PARTS):
        for trait in range(TRAITS):
            at = part * TRAITS + trait
            slope = say * g.scratch[_GRADIENT + part] * row[TRAIT + trait]
            rate = constants[TRAIT_RATE if trait else BLEND_RATE]
            state[SQUARES + at] = KEEP * state[SQUARES + at] + slope * slope + 1e-6
            state[at] += (
                (OFFSET_RATE if part == OFFSET else rate) * slope / math.sqrt(state[SQUARES + at])
            )
