"""What an event counts: its weight against the stream's usual one, or nothing for a duplicate."""

import math

import numpy as np

from edgewake.core.edge.graph.dirty import edit
from edgewake.core.edge.graph.edges import find_edge
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default.counts import influence_of
from edgewake.core.edge.scorers.default.declaration import (
    FINGERPRINTS,
    MAX_WEIGHT,
    WRAP,
    src_fields,
    state_fields,
)
from edgewake.core.edge.scorers.default.naming import place_of
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.rng import scramble_pair

USUAL_EVENTS = 5000  # the usual weight is a mean over about this many
LEAST_WEIGHT = 1e-16  # what is not 0 stays so
OUTLIER = 8  # in that mean, a weight counts as at most this many times the usual one


@inline_routine
def tells_time(s: Scorer, ts: float) -> bool:
    """A stream whose timestamps are all the same has no baskets, and no duplicates."""
    return bool(ts != state_fields(s.state, 0).first_ts)


@inline_routine
def _fingerprint(key: int, weight: float, ts: float) -> int:
    bits = scramble_pair(int(np.float64(ts).view(np.int64)), int(np.float64(weight).view(np.int64)))
    return 1 + scramble_pair(key, bits) % (WRAP - 1)


@routine
def will_count(s: Scorer, src: int, key: int, weight: float, ts: float) -> bool:
    prints = src_fields(s.nodes.rows[src], embedding_dim(s)).fingerprints
    return weight > 0 and place_of(prints, _fingerprint(key, weight, ts)) < 0


@routine
def _repeats_event(s: Scorer, src: int, key: int, weight: float, ts: float) -> bool:
    """Say whether one of a src's latest events had this dst, weight and time, and note these."""
    prints = src_fields(edit(s.dirty, src), embedding_dim(s)).fingerprints
    own = _fingerprint(key, weight, ts)
    if place_of(prints, own) >= 0:
        return True
    for i in range(FINGERPRINTS - 1, 0, -1):
        prints[i] = prints[i - 1]
    prints[0] = own
    return False


@routine
def relative_weight(s: Scorer, weight: float) -> float:
    """Return log2(1 + weight / the usual weight), which is 1 for the usual one."""
    usual = state_fields(s.state, 0).usual_weight or weight
    return min(max(math.log2(1 + weight / usual), LEAST_WEIGHT), MAX_WEIGHT) if weight else 0.0


@routine
def weigh(s: Scorer, src: int, dst: int, key: int, weight: float, ts: float) -> float:
    state = state_fields(s.state, 0)
    if state.updates == 0:
        state.first_ts = ts
    if not weight:
        return 0.0
    repeats = _repeats_event(s, src, key, weight, ts)
    if repeats and tells_time(s, ts) and find_edge(s.edges, src, dst) >= 0:
        return 0.0
    usual = state.usual_weight or weight
    rate = max(4 / (state.weighed + 4), 1 / USUAL_EVENTS) * influence_of(s, src)
    state.usual_weight = usual + rate * (min(weight, OUTLIER * usual) - usual)
    state.weighed += 1
    return relative_weight(s, weight)
