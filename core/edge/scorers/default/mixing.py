"""Learns the mixing weights and the shortlist's network, from events before they are learned.

A ranking update takes one AdaGrad step on the softmax of the event's dst over the catalogue. The
listed dst are summed exactly, and the rest are sampled, with the log-Q correction. The gradient is
scaled by p ** focus, where p is the probability that the model gave the dst: that favours the top
of the ranking over its long tail.

There are two such objectives: by the exact score, and by the vectors alone, with their noise.
"""

import math
from typing import Any

import numpy as np

from edgewake.core.edge.graph.edges import find_edge
from edgewake.core.edge.graph.nodes import any_tags
from edgewake.core.edge.sampling.sampler import ROW_HEAD, dst_count, prefetch_node, random_dst
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default import naming, shortlist
from edgewake.core.edge.scorers.default.counts import gather_trends
from edgewake.core.edge.scorers.default.declaration import (
    BY_HASH,
    CONTEXT,
    FEATURES,
    FROM_USER,
    HIDDEN,
    INPUTS,
    NAMING_INPUTS,
    NETWORK,
    OFFSET,
    OLD_REPLY,
    OTHER_REPLY,
    OWN,
    PARTS,
    POOL,
    REPLY,
    SEEN,
    TO_NAME,
    TO_WEIGHT,
    TOTAL,
    dst_fields,
    src_fields,
    state_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.default.naming import MATCH, WORD
from edgewake.core.native.intrinsics import add_scaled, count_ones, dot, sum_rows
from edgewake.core.native.jit import routine
from edgewake.core.native.lanes import LANES, at_least, at_most, exp, load, sqrt, store
from edgewake.core.native.rng import random_below
from edgewake.core.native.structs import Array

UNIFORM_NEGATIVES = 8
RECENT_NEGATIVES = 12
KEEP = 0.9995  # of the squared gradients at each update, so that the weights never stop adapting
OFFSET_RATE = 0.3
_SPREAD = 2 * LANES  # the numbers that a pick has for its trends

# Two roles whose ids are both integers share many by accident, and those twins get no replies.
LEAST_REPLIES, LEAST_TWINNED, TWINNED_EVENTS = 0.005, 1000, 20_000
_REPLY_PARTS = sum((1 + (1 << BY_HASH)) << part for part in (REPLY, OTHER_REPLY, OLD_REPLY))


@routine
def count_reply(s: Scorer, replied: float) -> None:
    """Count an event whose src has a twin."""
    state, kept = state_fields(s.state, 0), 1 - 1 / TWINNED_EVENTS
    state.twinned, state.replies = kept * state.twinned + 1, kept * state.replies + replied


@routine
def _muted(s: Scorer) -> int:
    """Return a bit for each part that is left out."""
    state = state_fields(s.state, 0)
    by_accident = state.twinned > LEAST_TWINNED and state.replies < LEAST_REPLIES * state.twinned
    return int(tuning_fields(s.constants, 0).muted) | _REPLY_PARTS * int(by_accident)


@routine
def write_mixing_weights(s: Scorer, user: Any, out: Array) -> None:
    """Write the weight of each part for a src with these features."""
    weights, muted = state_fields(s.state, 0).weights, _muted(s)
    for part in range(PARTS):
        weight = 0.0
        for feature in range(FEATURES):
            weight += weights[part, feature] * user.features[feature]
        out[part] = 0.0 if muted >> part & 1 else weight
    out[SEEN] = min(out[SEEN], 0)


@routine
def _expected_picks(s: Scorer, dst: int) -> float:
    """Return how often a dst is sampled, on average."""
    slot, copies = np.int32(dst), np.int32(0)
    for i in range(POOL):
        copies = np.int32(copies + (s.pool[i] == slot))
    return float(UNIFORM_NEGATIVES / dst_count(s.outer) + RECENT_NEGATIVES * copies / POOL)


@routine
def _pick(s: Scorer, slot: int, count: int) -> int:
    """Return the place of a slot among `count` picks: `count` itself, where it is new."""
    s.scratch.picks[count] = slot
    return naming.place_of(s.scratch.picks[: count + 1], slot)


@routine
def _pick_others(s: Scorer, dst: int, listed: int, replies: int) -> tuple[int, int, int]:
    """Pick the replies, the dst and a sample. Return the dst's place, the sample's, and its end.

    Leaves in the scratch arrays how many dst of the catalogue each pick stands for.
    """
    stands_for, count = s.scratch.stands_for, listed
    for i in range(replies):
        slot = naming.find_dst(s, s.scratch.replies[i].id_hash)
        s.scratch.replies[i].pick = _pick(s, slot, count) if slot >= 0 else -1
        count += s.scratch.replies[i].pick == count
    for i in range(count):
        stands_for[i] = 1
    target = _pick(s, dst, count)
    if target == count:
        stands_for[count], count = 1 / _expected_picks(s, dst), count + 1
    exact = count
    for i in range(UNIFORM_NEGATIVES + RECENT_NEGATIVES):
        if i < UNIFORM_NEGATIVES:
            slot = random_dst(s.outer, s.rng)
            slot = -1 if any_tags(s.nodes) and s.nodes.info[slot].is_tag else slot
        else:
            slot = s.pool[random_below(s.rng, POOL)]
        if slot >= 0 and naming.place_of(s.scratch.picks[:exact], slot) < 0:
            prefetch_node(s.nodes, slot, ROW_HEAD)
            s.scratch.picks[count], stands_for[count] = slot, 1 / _expected_picks(s, slot)
            count += 1
    return target, exact, count


@routine
def _write_cosines(s: Scorer, named: int, count: int) -> None:
    """Write MATCH times the cosine of the signs of each named dst and each pick."""
    scratch, signs = s.scratch, naming.sign_count(s)
    words, step = (signs + WORD - 1) // WORD, np.float32(2 * MATCH / signs)
    for i in range(count):
        id_hash = dst_fields(s.nodes.rows[scratch.picks[i]], embedding_dim(s)).id_hash
        for word in range(words):
            scratch.signs[word, i] = naming.sign_word(id_hash, word, signs)
    for n in range(named):
        cosines = scratch.cosines[n]
        for i in range(count):
            cosines[i] = MATCH
        for word in range(words):
            own, others = scratch.signs[word, scratch.named[n].pick], scratch.signs[word]
            for i in range(count):
                cosines[i] -= step * np.float32(np.int32(count_ones(own ^ others[i])))


@routine
def _scores_to_slopes(s: Scorer, scores: Array, target: int, count: int) -> None:
    """Replace each pick's score with the slope of the objective by that score."""
    stands_for, own = s.scratch.stands_for, scores[target]
    for i in range(0, count, LANES):
        lead = at_most(at_least(load(scores, i) - own, -40), 40)
        store(scores, i, load(stands_for, i) * exp(lead))
    scores[target], others = 0, np.float32(0)
    for i in range(count):
        others += scores[i]
    scale = (1 + others) ** -tuning_fields(s.constants, 0).focus / (stands_for[target] + others)
    for i in range(0, count, LANES):
        store(scores, i, load(scores, i) * -scale)
    scores[target] = scale * others


@routine
def _fit_shared_parts(s: Scorer, row: Array, context: Array, count: int, gradient: Array) -> None:
    """Write the slopes by the trends and the embeddings, which serve both objectives."""
    scratch, size, slopes = s.scratch, embedding_dim(s), s.scratch.by_pick[1]
    share, mean = np.float32(tuning_fields(s.constants, 0).vector_share), scratch.query
    for i in range(count):
        slopes[i] = scratch.by_pick[0, i] + share * slopes[i]
    sum_rows(mean, scratch.trends, _SPREAD, slopes, 1, count)
    gather_trends(mean, gradient)
    for i in range(size):
        mean[i] = 0
    for i in range(count):
        add_scaled(mean, s.nodes.rows[scratch.picks[i]], slopes[i], size)
    gradient[OWN], gradient[CONTEXT] = dot(mean, row, size), dot(mean, context, size)


@routine
def _back_propagate(s: Scorer, user: Any, listed: int) -> None:
    """Write the network's gradient for the exact score. This overwrites the hidden layer."""
    scratch, slopes, hidden = s.scratch, s.scratch.by_pick[0], s.scratch.hidden
    network, gradient = state_fields(s.state, 0).network, s.scratch.gradient
    sum_rows(gradient[TO_WEIGHT:], hidden, HIDDEN, slopes, 1, listed)
    for half in range(0, HIDDEN, LANES):
        outputs = load(network, TO_WEIGHT + half)
        by_bias = outputs * 0
        for i in range(listed):
            units = load(hidden, HIDDEN * i + half)
            by_unit = outputs * slopes[i] * at_most(units * units * 1e30, 1)  # 0 where it is off
            store(hidden, HIDDEN * i + half, by_unit)
            by_bias = by_bias + by_unit
        for i in range(FEATURES):
            store(gradient, FROM_USER + HIDDEN * i + half, by_bias * user.features[i])
    for i in range(INPUTS):
        sum_rows(gradient[HIDDEN * i :], hidden, HIDDEN, scratch.inputs[i:], INPUTS, listed)


@routine
def _batch_gain(s: Scorer) -> float:
    """A group averages its workers' steps, and so can take longer ones."""
    return math.sqrt(s.scalars[0].workers)


@routine
def _ascend_network(s: Scorer, weight: float) -> None:
    state = state_fields(s.state, 0)
    rate = tuning_fields(s.constants, 0).network_rate * _batch_gain(s)
    for i in range(0, NETWORK, LANES):
        slope = load(s.scratch.gradient, i) * weight
        squares = load(state.network_squares, i) * KEEP + slope * slope + 1e-6
        store(state.network_squares, i, squares)
        store(state.network, i, load(state.network, i) + slope * rate / sqrt(squares))


@routine
def _ascend(s: Scorer, user: Any, gradient: Array, weight: float) -> None:
    state, tuning, muted = state_fields(s.state, 0), tuning_fields(s.constants, 0), _muted(s)
    gain = _batch_gain(s)
    for part in range(PARTS):
        if gradient[part] == 0 or muted >> part & 1:
            continue
        for feature in range(FEATURES):
            slope = weight * gradient[part] * user.features[feature]
            rate = tuning.feature_rate if feature else tuning.mixing_rate
            squares = KEEP * state.squares[part, feature] + slope * slope + 1e-6
            state.squares[part, feature] = squares
            step = np.float32(slope * gain) / np.sqrt(np.float32(squares))
            state.weights[part, feature] += (OFFSET_RATE if part == OFFSET else rate) * step


@routine
def _has_seen(s: Scorer, src: int, user: Any, dst: int) -> bool:
    """A recent context that is not full answers without the edges' cache misses."""
    if user.recent[-1]:
        return find_edge(s.edges, src, dst) >= 0
    return (
        naming.place_of(user.recent, dst_fields(s.nodes.rows[dst], embedding_dim(s)).id_hash) >= 0
    )


@routine
def _fit_vector(
    s: Scorer, mixing: Array, named: int, replies: int, target: int, count: int, gradient: Array
) -> None:
    """Rank by the vectors, and write the slopes by the weights of their names."""
    scratch, scores, names = s.scratch, s.scratch.by_pick[1], named
    for i in range(replies):
        reply, name = scratch.replies[i], scratch.named[names]
        name.pick, name.part, name.gain = reply.pick, reply.part + BY_HASH, reply.gain
        name.weight = name.gain * mixing[name.part]
        names += reply.pick >= 0
    _write_cosines(s, names, count)
    for i in range(count):
        scores[i] = scratch.bases[i] + mixing[SEEN] * scratch.seen[i]
    for n in range(names):
        add_scaled(scores, scratch.cosines[n], scratch.named[n].weight, count + LANES - 1)
    _scores_to_slopes(s, scores, target, count)
    for i in range(count):
        gradient[SEEN] += tuning_fields(s.constants, 0).vector_share * scores[i] * scratch.seen[i]
    for i in range(TO_NAME, NETWORK):
        scratch.gradient[i] = 0
    for n in range(names):
        name, slope = scratch.named[n], np.float32(0)
        for i in range(count):
            slope += scores[i] * scratch.cosines[n, i]
        if n >= named:
            gradient[name.part] += name.gain * slope
        elif name.weight or slope > 0:
            add_scaled(
                scratch.gradient[TO_NAME:], scratch.naming_inputs[n], float(slope), NAMING_INPUTS
            )


@routine
def _fit_exact(
    s: Scorer, mixing: Array, listed: int, replies: int, ends: tuple[int, int, int], gradient: Array
) -> None:
    """Rank by the exact score, and write the slopes by the parts that are its alone."""
    scratch, scores, (target, sample, count) = s.scratch, s.scratch.by_pick[0], ends
    for i in range(count):
        unlisted = mixing[SEEN] * scratch.seen[i]
        scores[i] = scratch.bases[i] + (scratch.weights[i] if i < listed else unlisted)
    for i in range(replies):
        reply = scratch.replies[i]
        if reply.pick >= 0:
            scores[reply.pick] += MATCH * reply.gain * mixing[reply.part]
    if sample < count:
        # The offset is fitted so that a score is the log-odds of the dst against a random one.
        gradient[OFFSET] = -(math.tanh(scores[target] / 2) + math.tanh(scores[sample] / 2)) / 2
    _scores_to_slopes(s, scores, target, count)
    for i in range(listed, count):
        gradient[SEEN] += scores[i] * scratch.seen[i]
    for i in range(replies):
        reply = scratch.replies[i]
        if reply.pick >= 0:
            gradient[reply.part] += MATCH * reply.gain * scores[reply.pick]


@routine
def ranking_update(
    s: Scorer, src: int, twin: Array, dst: int, weight: float, basket: float
) -> None:
    """Learn from how the src, as its last event left it, ranks the dst of its next.

    If that continues a basket, `basket` is its time, and the earlier lines are left out.
    SEEN marks the dst that the src has an edge to. Where edges seldom repeat it absorbs the
    evidence against them, which would otherwise turn the other parts into a noisy filter.
    """
    row, scratch = s.nodes.rows[src], s.scratch
    user = src_fields(row, embedding_dim(s))
    mixing, gradient, context = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2]
    write_mixing_weights(s, user, mixing)
    listed = shortlist.weigh_listed(s, src, mixing, basket, context)
    named, replies = shortlist.choose_named(s, listed), naming.list_replies(s, user, twin)
    target, sample, count = _pick_others(s, dst, listed, replies)
    for i in range(listed):
        scratch.seen[i] = MATCH * (scratch.evidence[scratch.chosen[i], TOTAL] > 0)
    for i in range(listed, count):
        shortlist.write_base(s, i)
        scratch.seen[i] = MATCH * _has_seen(s, src, user, scratch.picks[i])
    for part in range(PARTS):
        gradient[part] = 0
    _fit_vector(s, mixing, named, replies, target, count, gradient)
    _fit_exact(s, mixing, listed, replies, (target, sample, count), gradient)
    _fit_shared_parts(s, row, context, count, gradient)
    _back_propagate(s, user, listed)
    if mixing[SEEN] == 0:
        gradient[SEEN] = min(gradient[SEEN], 0)
    _ascend(s, user, gradient, weight)
    _ascend_network(s, weight)
