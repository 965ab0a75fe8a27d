"""The SGD steps. Each is a softmax over an edge's dst and negatives from the pool, with AdaGrad.

A dst has one embedding, both as a target and as context, as in word2vec with tied weights. So dst
that occur in like company grow alike. It is trained only at an event, when the context is known.
A src's own embedding needs no context, and is trained on any edge that the nested tree draws.

The negatives are the dst of recent events, so embeddings learn what popularity does not explain.

Each tag has an embedding, which is part of that of every dst with the tag, as in LightFM:

    e_d = what d has learned itself + share * sum of its tags' embeddings / sqrt(their number)

A tag is a dst node that is never published. A dst's row holds e_d whole, and last the tags' term as
it was when e_d took it in. So scoring reads no tag, and training a tag changes no other row.
"""

from typing import Any

import numpy as np

from edgewake.core.edge.graph.dirty import edit, train
from edgewake.core.edge.graph.nodes import HOME, MOST_TAGS, any_tags
from edgewake.core.edge.sampling.segment_trees import select
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default.declaration import (
    CONTEXT_SIZE,
    DST_NUMBERS,
    HALF_LIVES,
    POOL,
    dst_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.default.naming import find_dst, heaviest_recent
from edgewake.core.native.intrinsics import add_scaled, dot
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.rng import random_below
from edgewake.core.native.structs import Array

STALE = 0.2  # an idle dst follows its tags once they have moved by this share of its length

DST_NEGATIVES, SRC_NEGATIVES = 32, 8
LEAST_SQUARES = 0.06
MOST_SQUARES = 1000.0  # keeps the rate of a busy row from falling to nothing

# The weight of each place in the context.
BY_RECENCY = (1.35 * np.arange(1, CONTEXT_SIZE + 1) ** -0.8).astype(np.float32)


@inline_routine
def tag_share(s: Scorer, item: Any) -> float:
    """Return how far a dst follows its tags: wholly at first, and less with each of its events."""
    events = tuning_fields(s.constants, 0).tag_events
    return float(events / (events + item.counts[HALF_LIVES - 1]))


@routine
def find_tags(s: Scorer, slot: int) -> int:
    """Write the slots of a dst's tags to `s.scratch.tags`, and count them."""
    item, count = dst_fields(s.nodes.rows[slot], embedding_dim(s)), 0
    for i in range(MOST_TAGS):
        if item.tags[i]:
            s.scratch.tags[count] = find_dst(s, item.tags[i])
            count += s.scratch.tags[count] >= 0
    return count


@routine
def follow_tags(s: Scorer, slot: int, count: int, least: float) -> None:
    """Move a dst as the found tags have moved, unless that is under `least` of its length."""
    row, size, change = s.nodes.rows[slot], embedding_dim(s), s.scratch.vectors[2]
    taken_in, share = row[size + DST_NUMBERS :], tag_share(s, dst_fields(row, size))
    for i in range(size):
        change[i] = -taken_in[i]
    for i in range(count):
        add_scaled(change, s.nodes.rows[s.scratch.tags[i]], 1 / np.sqrt(count), size)
    if share**2 * dot(change, change, size) > least**2 * dot(row, row, size):
        add_scaled(train(s.dirty, slot), change, share, size)
        add_scaled(taken_in, change, 1.0, size)


@routine
def _tag_hash(s: Scorer, slot: int) -> int:
    return int(dst_fields(s.nodes.rows[slot], embedding_dim(s)).id_hash) if slot >= 0 else 0


@routine
def has_tags(s: Scorer, dst: int, tags: Array) -> bool:
    """Say whether a dst has just these tags: slots in the order of their hashes, and then -1."""
    for i in range(MOST_TAGS):
        if tags[i] >= 0 and not s.nodes.info[tags[i]].alive:
            return False
        if dst_fields(s.nodes.rows[dst], embedding_dim(s)).tags[i] != _tag_hash(s, tags[i]):
            return False
    return True


@routine
def set_tags(s: Scorer, dst: int, tags: Array) -> None:
    """Replace the tags of a dst with live ones, listed as for `has_tags`."""
    item = dst_fields(edit(s.dirty, dst), embedding_dim(s))
    for i in range(MOST_TAGS):
        item.tags[i] = _tag_hash(s, tags[i])
    follow_tags(s, dst, find_tags(s, dst), 0.0)


@routine
def refresh_idle(s: Scorer) -> None:
    """Let one dst at home, drawn uniformly, catch up with its tags."""
    at_home = s.outer.trees[HOME].live
    if at_home:
        slot = select(s.outer, HOME, random_below(s.rng, at_home))
        count = find_tags(s, slot)
        if count:
            follow_tags(s, slot, count, STALE)


@routine
def write_context(s: Scorer, user: Any, out: Array) -> int:
    """Write the weighted sum of the embeddings of a src's recent dst. Count those that exist.

    Their slots and weights are left in the scratch arrays.
    """
    slots, weights, count = s.scratch.context, s.scratch.context_weights, 0
    heaviest, size = heaviest_recent(user), embedding_dim(s)
    for i in range(CONTEXT_SIZE):
        slots[i] = -1
        slots[count] = find_dst(s, user.recent[i]) if user.recent[i] else -1
        weights[count] = BY_RECENCY[i] * user.recent_weights[i] / heaviest
        count += slots[count] >= 0
    for i in range(size):
        out[i] = 0
    for i in range(count):
        add_scaled(out, s.nodes.rows[slots[i]], weights[i], size)
    return count


@routine
def _softmax(s: Scorer, query: Array, dst: int, negatives: int, context: int) -> int:
    """Pick the dst and negatives that are not in the context, and count the picks.

    Leaves in the scratch arrays the slope of log p(dst) by each pick's score, and by the query.
    """
    picks, slopes, by_query = s.scratch.picks, s.scratch.by_pick[0], s.scratch.vectors[1]
    picks[0], count, size = dst, 1, embedding_dim(s)
    for _ in range(negatives):
        slot = s.pool[random_below(s.rng, POOL)]
        unfit = slot < 0 or slot == dst
        if context:
            for i in range(CONTEXT_SIZE):
                unfit |= s.scratch.context[i] == slot
        picks[count] = slot
        count += not unfit
    for i in range(count):
        slopes[i] = dot(query, s.nodes.rows[picks[i]], size)
    total = np.float32(0)
    for i in range(count):
        slopes[i] = np.exp(min(max(slopes[i], np.float32(-30)), np.float32(30)))
        total += slopes[i]
    for i in range(size):
        by_query[i] = 0
    for i in range(count):
        slopes[i] = np.float32(i == 0) - slopes[i] / total
        add_scaled(by_query, s.nodes.rows[picks[i]], slopes[i], size)
    return count


@inline_routine
def _ascend(
    s: Scorer, slot: int, direction: Array, square: float, slope: float, rate: float
) -> None:
    """Move an embedding by one AdaGrad step, for the gradient slope * direction.

    `square` is the direction's mean square, and both it and `rate` include the event's weight.
    A row has one sum of squares, which is the number after its embedding. The sum always holds
    this step's own square, which bounds the step, so no row can overflow.
    """
    row, size = train(s.dirty, slot), embedding_dim(s)
    slope32 = np.float32(slope)
    row[size] = min(row[size], np.float32(MOST_SQUARES)) + slope32 * slope32 * np.float32(square)
    step = np.float32(rate) * slope32 / np.sqrt(row[size] + np.float32(LEAST_SQUARES))
    add_scaled(row, direction, step, size)


@routine
def _ascend_tags(
    s: Scorer, dst: int, direction: Array, square: float, slope: float, weight: float
) -> None:
    """Pass a dst's gradient on to its tags, and let it follow them."""
    count = find_tags(s, dst)
    if count:
        passed = (
            slope * tag_share(s, dst_fields(s.nodes.rows[dst], embedding_dim(s))) / np.sqrt(count)
        )
        rate = weight * tuning_fields(s.constants, 0).tag_rate
        for i in range(count):
            _ascend(s, s.scratch.tags[i], direction, square, passed, rate)
        follow_tags(s, dst, count, 0.0)


@routine
def train_dst(s: Scorer, user: Any, dst: int, weight: float) -> None:
    """Draw an event's dst and its src's recent dst together, and away from the negatives."""
    scratch, tuning, size = s.scratch, tuning_fields(s.constants, 0), embedding_dim(s)
    query, by_query = scratch.vectors[0], scratch.vectors[1]
    context = write_context(s, user, query)
    if context == 0:
        return
    count = _softmax(s, query, dst, DST_NEGATIVES, context)
    square, rate = weight * dot(query, query, size) / size, weight * tuning.dst_rate
    for i in range(count):
        _ascend(s, scratch.picks[i], query, square, scratch.by_pick[0, i], rate)
    for i in range(count if any_tags(s.nodes) else 0):
        _ascend_tags(s, scratch.picks[i], query, square, scratch.by_pick[0, i], weight)
    square, rate = weight * dot(by_query, by_query, size) / size, weight * tuning.context_rate
    for i in range(context):
        _ascend(s, scratch.context[i], by_query, square, scratch.context_weights[i], rate)
    for i in range(context if any_tags(s.nodes) else 0):
        _ascend_tags(s, scratch.context[i], by_query, square, scratch.context_weights[i], weight)


@routine
def repel_dst(s: Scorer, user: Any, dst: int, weight: float) -> None:
    """Move a disliked dst away from its src's recent dst."""
    query, size = s.scratch.vectors[0], embedding_dim(s)
    if write_context(s, user, query):
        square = weight * dot(query, query, size) / size
        _ascend(s, dst, query, square, -1.0, weight * tuning_fields(s.constants, 0).dislike_rate)


@routine
def train_src(s: Scorer, src: int, dst: int, weight: float, slope: float) -> None:
    """Move a src's own embedding towards a dst, or with a `slope` of -1 away from it."""
    by_query, size = s.scratch.vectors[1], embedding_dim(s)
    _softmax(s, s.nodes.rows[src], dst, SRC_NEGATIVES, 0)
    square = weight * dot(by_query, by_query, size) / size
    _ascend(s, src, by_query, square, slope, weight * tuning_fields(s.constants, 0).src_rate)
