"""A src's shortlist: some dst, each with a weight that is added to its score.

An embedding of 32 numbers can say what kind of dst a src wants, but not which one. The shortlist
does that. A small network, which all src share, gives each listed dst its weight. The few that
gain most are also named in the src's vector, with weights that allow for the noise of a name.
"""

import math
from typing import Any

import numpy as np

from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default import candidates
from edgewake.core.edge.scorers.default.counts import RETURNS, spread_trends, trends_of
from edgewake.core.edge.scorers.default.declaration import (
    AFFINITY,
    BASKETS,
    CONTEXT,
    EVENTS,
    FEATURES,
    FROM_USER,
    HIDDEN,
    IN_BASKET,
    INPUTS,
    IS_LATEST,
    IS_OWN,
    LISTED,
    MOST_NAMED,
    NAMED,
    NAMING_INPUTS,
    OFFSET,
    OWN,
    RANK,
    REPEATS,
    SLOW_TRENDS,
    SRC_NUMBERS,
    TO_NAME,
    TO_WEIGHT,
    TOTAL,
    dst_fields,
    src_fields,
    state_fields,
)
from edgewake.core.edge.scorers.default.naming import MATCH
from edgewake.core.native.intrinsics import dot, sum_rows
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.lanes import LANES, at_least, load, log1p, store, total
from edgewake.core.native.structs import Array
from edgewake.schemas.vectors import RECENT, RELATED, REPEATED

MOST_WEIGHT = np.float32(40)
_FLOORS = np.array([-MOST_WEIGHT] + [0] * (HIDDEN - 1), np.float32)  # the first unit is linear
_PLACES = 64  # a power of two, from LISTED


@routine
def write_query(s: Scorer, row: Array, context: Array, mixing: Array) -> None:
    """Write to `s.scratch.query` what `write_base` multiplies: embeddings first, then trends."""
    query, size = s.scratch.query, embedding_dim(s)
    for i in range(0, size, LANES):
        store(query, i, load(row, i) * mixing[OWN] + load(context, i) * mixing[CONTEXT])
    spread_trends(mixing, query[size:])
    query[size + 2 * LANES] = mixing[OFFSET]


@inline_routine
def write_base(s: Scorer, pick: int) -> float:
    """Write a pick's trends, and its score but for a listed weight. Return that by embeddings."""
    scratch, size, slot = s.scratch, embedding_dim(s), s.scratch.picks[pick]
    row, elapsed = s.nodes.rows[slot], max(s.clock.scalars[0].events - s.nodes.info[slot].tick, 0)
    trends, held = trends_of(dst_fields(row, size), elapsed)
    store(scratch.trends, 2 * LANES * pick, trends)
    store(scratch.trends, 2 * LANES * pick + LANES, held)
    affinity, query = dot(scratch.query, row, size), scratch.query
    popularity = total(trends * load(query, size) + held * load(query, size + LANES))
    scratch.bases[pick] = affinity + popularity + query[size + 2 * LANES]
    return affinity


@inline_routine
def _write_inputs(s: Scorer, pick: int, affinity: float, events: Any) -> None:
    """The fast trends are left out: they would be stale by the src's next event."""
    scratch = s.scratch
    evidence, trends = scratch.evidence[scratch.chosen[pick]], scratch.trends[2 * LANES * pick :]
    x, own = scratch.inputs[INPUTS * pick :], evidence[TOTAL] > 0
    store(x, 0, log1p(load(evidence, 0)) * 0.5)
    store(x, LANES, log1p(load(evidence, LANES)) * 0.5)
    x[AFFINITY], x[EVENTS], x[IS_OWN] = affinity * np.float32(0.5), events, own
    x[IS_LATEST], x[IN_BASKET] = own & (evidence[RANK] == 0), own & (evidence[BASKETS] == 0)
    third, one = np.float32(1 / 3), np.float32(1)
    x[SLOW_TRENDS], x[SLOW_TRENDS + 1] = third * trends[2], third * trends[4] - one
    x[SLOW_TRENDS + 2], x[SLOW_TRENDS + 3] = third * trends[6] - one, third * trends[RETURNS]


@routine
def weigh_listed(s: Scorer, src: int, mixing: Array, basket: float, context: Array) -> int:
    """Pick the listed dst as `choose_listed` does, with their bases and weights. Count them."""
    scratch, row = s.scratch, s.nodes.rows[src]
    user, network = src_fields(row, embedding_dim(s)), state_fields(s.state, 0).network[:]
    listed = candidates.choose_listed(s, src, user, basket, context)
    write_query(s, row, context, mixing)
    events, hidden = np.float32(math.log(1 + user.events / 10) / 2), scratch.hidden
    for i in range(listed):
        scratch.weights[i] = write_base(s, i)
    for i in range(listed):
        _write_inputs(s, i, scratch.weights[i], events)
    sum_rows(hidden, network[FROM_USER:], HIDDEN, user.features[:], 1, FEATURES)
    bias, next_bias = load(hidden, 0), load(hidden, LANES)
    for i in range(listed):
        units = hidden[HIDDEN * i :]
        sum_rows(units, network, HIDDEN, scratch.inputs[INPUTS * i :], 1, INPUTS)
        first = at_least(load(units, 0) + bias, load(_FLOORS, 0))
        second = at_least(load(units, LANES) + next_bias, 0)
        store(units, 0, first)
        store(units, LANES, second)
        weight = total(first * load(network, TO_WEIGHT) + second * load(network, TO_WEIGHT + LANES))
        scratch.weights[i] = min(max(weight, -MOST_WEIGHT), MOST_WEIGHT)
    return listed


@routine
def choose_named(s: Scorer, listed: int) -> int:
    """Write the picks that gain most by their weights to `s.scratch.named`, and count them.

    The weight of each name is linear in its hidden units, its weight, its rank and its lag.
    """
    scratch, network = s.scratch, state_fields(s.state, 0).network[:]
    gains, order, faint = scratch.keys, scratch.edges, np.float32(0.01)
    for i in range(listed):
        weight = max(scratch.weights[i], faint)
        gains[i] = scratch.bases[i] + weight - np.float32(1) / weight  # about log(e^(b+w) - e^b)
        level = np.int32(min(max(gains[i], -1000), 1000) * np.float32(256)) + (1 << 20)
        order[i] = (level * _PLACES + i) * (weight > faint)
    for rank in range(NAMED):
        highest = np.int32(0)
        for i in range(listed):
            highest = max(highest, order[i])
        if not highest:
            return rank
        name, x, pick = scratch.named[rank], scratch.naming_inputs[rank], int(highest) % _PLACES
        name.pick, order[pick], weight = pick, 0, scratch.weights[pick]
        lag = max(gains[pick] - gains[scratch.named[0].pick], -8)
        store(x, 0, load(scratch.hidden, HIDDEN * pick) * 0.25)
        store(x, LANES, load(scratch.hidden, HIDDEN * pick + LANES) * 0.25)
        x[HIDDEN], x[HIDDEN + 1], x[HIDDEN + 2] = weight, weight / (1 + rank), 1
        x[HIDDEN + 3], x[HIDDEN + 4] = 1 / (1 + rank), lag / 2
        x[HIDDEN + 5], x[HIDDEN + 6] = weight / (1 + lag * lag), rank / 4
        name.weight = max(dot(x, network[TO_NAME:], NAMING_INPUTS), 0) / MATCH
    return NAMED


@inline_routine
def _list(s: Scorer, user: Any, place: int, pick: int) -> None:
    chosen = s.scratch.chosen[pick]
    user.listed[place], evidence = s.scratch.candidates[chosen].id_hash, s.scratch.evidence[chosen]
    own = REPEATED if evidence[REPEATS] > candidates.SLIGHT_WEIGHT else RECENT
    user.listed_kinds[place] = own if evidence[TOTAL] > 0 else RELATED
    user.listed_weights[place], s.scratch.picks[pick] = s.scratch.weights[pick], -1


@routine
def write_shortlist(s: Scorer, src: int) -> None:
    """Make a src's context and shortlist anew, for its present mixing weights."""
    row, size = s.nodes.rows[src], embedding_dim(s)
    user = src_fields(row, size)
    listed = weigh_listed(s, src, user.mixing[:], np.nan, row[size + SRC_NUMBERS :])
    place = choose_named(s, listed)
    for i in range(MOST_NAMED):
        user.named_weights[i] = s.scratch.named[i].weight if i < place else 0
    for i in range(place):
        _list(s, user, i, s.scratch.named[i].pick)
    for i in range(listed):
        if s.scratch.picks[i] >= 0:
            _list(s, user, place, i)
            place += 1
    for i in range(place, LISTED):
        user.listed[i], user.listed_weights[i], user.listed_kinds[i] = 0, 0, 0
