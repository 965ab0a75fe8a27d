"""Learns how much each part of the score counts, from events before they are learned.

A ranking update ranks the event's dst among sampled negatives, by softmax with the log-Q
correction, and takes one AdaGrad step. Its gradient is scaled by p ** focus, where p is the
probability that the model gave the dst in the whole catalogue: that favours the top of the
ranking over its long tail.
"""

import math

import numpy as np

from edgewake.core.edge.sampling.uniform import dst_count, random_dst
from edgewake.core.edge.scorers.default.id_hashes import (
    MATCH,
    SOUGHT,
    add_context,
    similarity,
    sought_hash,
    words,
)
from edgewake.core.edge.scorers.default.layout import (
    ALWAYS,
    EMBEDDING,
    EMBEDDING_DIM,
    FEATURE,
    FEATURE_RATE,
    FEATURES,
    FOCUS,
    FOLLOWS,
    HALF_LIVES,
    ID_HASH,
    LATEST,
    MIXING_RATE,
    MUTED,
    OFFSET,
    PARTS,
    RECENTS,
    RING,
    SEEN,
    SQUARES,
)
from edgewake.core.edge.scorers.default.trend import write_trends
from edgewake.core.edge.scorers.scorer_arrays import Scorer
from edgewake.core.native.intrinsics import dot
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import random_below
from edgewake.core.native.structs import Array

UNIFORM_NEGATIVES = 4
RECENT_NEGATIVES = 12
CANDIDATES = 1 + UNIFORM_NEGATIVES + RECENT_NEGATIVES
KEEP = 0.9995  # of the squared gradients at each update, so that the weights never stop adapting
OFFSET_RATE = 0.3

# The scratch space: each candidate's parts, then its score; the weights; their gradient; a context.
_SCORES = CANDIDATES * PARTS
_WEIGHTS = _SCORES + CANDIDATES
_GRADIENT = _WEIGHTS + PARTS
_CONTEXT = _GRADIENT + PARTS


def first_state() -> tuple[float, ...]:
    """Return a state whose mixing weights rank sensibly before any update."""
    weights = np.zeros((PARTS, FEATURES))
    weights[:HALF_LIVES, ALWAYS] = 0.2
    weights[[EMBEDDING, FOLLOWS, LATEST], ALWAYS] = 0.5
    weights[OFFSET, ALWAYS] = -4.0
    return (*weights.ravel().tolist(), *[0.01] * SQUARES, 0.0, 0.0)


@routine
def write_mixing_weights(s: Scorer, row: Array, out: Array) -> None:
    """Write the weight of each part for a src with this row's features."""
    muted = int(s.constants[MUTED])
    for part in range(PARTS):
        weight = 0.0
        for feature in range(FEATURES):
            weight += s.state[part * FEATURES + feature] * row[FEATURE + feature]
        out[part] = 0.0 if muted >> part & 1 else weight
    out[SEEN] = min(out[SEEN], 0)


@routine
def _pick_candidates(s: Scorer, dst: int) -> int:
    """Pick the dst, the uniform negatives and the recent ones. Return how many there are."""
    s.picks[0], count = dst, 1
    for i in range(CANDIDATES - 1):
        s.picks[count] = (
            random_dst(s.outer, s.rng)
            if i < UNIFORM_NEGATIVES
            else s.pool[random_below(s.rng, RING)]
        )
        count += s.picks[count] >= 0
    return count


@routine
def _expected_picks(s: Scorer, dst: int) -> float:
    """Return how often a dst is a negative, on average."""
    slot, copies = np.int32(dst), np.int32(0)
    for i in range(RING):
        copies = np.int32(copies + (s.pool[i] == slot))
    return float(UNIFORM_NEGATIVES / dst_count(s.outer) + RECENT_NEGATIVES * copies / RING)


@routine
def _measure(s: Scorer, row: Array, twin: Array, count: int) -> None:
    """Write each part of each candidate's score.

    SEEN marks the src's own latest dst. Where edges seldom repeat it absorbs the evidence against
    them, which would otherwise turn the other parts into a noisy filter.
    """
    table, context = s.scratch, s.scratch[_CONTEXT : _CONTEXT + EMBEDDING_DIM]
    for i in range(_CONTEXT + EMBEDDING_DIM):
        table[i] = 0
    add_context(context, row, 1.0)
    for i in range(count):
        other, parts = s.nodes.rows[s.picks[i]], table[i * PARTS :]
        write_trends(
            other, max(s.clock.scalars[0].events - s.nodes.info[s.picks[i]].tick, 0), parts
        )
        parts[EMBEDDING], parts[FOLLOWS] = (
            dot(row, other, EMBEDDING_DIM),
            dot(context, other, EMBEDDING_DIM),
        )
    for index in range(SOUGHT):
        id_hash, part, gain = sought_hash(row, twin, index)
        sought = words(id_hash)
        for i in range(count if gain else 0):
            offered = s.nodes.rows[s.picks[i], ID_HASH]
            table[i * PARTS + part] += gain * similarity(sought, words(offered))
            if offered == id_hash and index < RECENTS:
                table[i * PARTS + SEEN] = MATCH


@routine
def _write_gradient(s: Scorer, count: int) -> None:
    table, picks = s.scratch, s.picks
    scores, weights, gradient = table[_SCORES:], table[_WEIGHTS:], table[_GRADIENT:]
    for i in range(count):
        for part in range(OFFSET):
            scores[i] += weights[part] * table[i * PARTS + part]
    # The offset is fitted so that a score is the log-odds of the dst against a uniform one.
    true, uniform = scores[0] + weights[OFFSET], scores[1] + weights[OFFSET]
    gradient[OFFSET] = -(math.tanh(true / 2) + math.tanh(uniform / 2)) / 2
    negatives = 0.0
    for i in range(1, count):
        odds = math.exp(min(max(scores[i] - scores[0], -40.0), 40.0))
        scores[i] = odds / _expected_picks(s, picks[i]) if picks[i] != picks[0] else 0.0
        negatives += scores[i]
    scale = (1 + negatives) ** -s.constants[FOCUS] / (1 / _expected_picks(s, picks[0]) + negatives)
    for i in range(1, count):
        for part in range(OFFSET):
            gradient[part] += scale * scores[i] * (table[part] - table[i * PARTS + part])
    if weights[SEEN] == 0:
        gradient[SEEN] = min(gradient[SEEN], 0)


@routine
def ranking_update(s: Scorer, row: Array, twin: Array, dst: int, influence: float) -> None:
    """Learn from how the src, as its last event left it, ranks the dst of its next."""
    count = _pick_candidates(s, dst)
    _measure(s, row, twin, count)
    write_mixing_weights(s, row, s.scratch[_WEIGHTS:])
    _write_gradient(s, count)
    state, constants = s.state, s.constants
    for part in range(PARTS):
        for feature in range(FEATURES):
            at = part * FEATURES + feature
            slope = influence * s.scratch[_GRADIENT + part] * row[FEATURE + feature]
            rate = constants[FEATURE_RATE if feature else MIXING_RATE]
            state[SQUARES + at] = KEEP * state[SQUARES + at] + slope * slope + 1e-6
            state[at] += (
                (OFFSET_RATE if part == OFFSET else rate) * slope / math.sqrt(state[SQUARES + at])
            )
