"""What a new node starts with, and what an added, a removed or a disliked edge changes."""

import math
from typing import Any

from edgewake.core.edge.gap_budget import is_full
from edgewake.core.edge.graph.dirty_tracking import edit
from edgewake.core.edge.graph.node_table import DST
from edgewake.core.edge.scorers.default.dislikes import set_penalties
from edgewake.core.edge.scorers.default.embeddings import (
    repel_dst,
    train_dst,
    train_src,
    write_context,
)
from edgewake.core.edge.scorers.default.floods import count_pace, events_since, influence_of
from edgewake.core.edge.scorers.default.id_hashes import (
    id_hash_of,
    index_dst,
    place_of,
    put_first,
    take_out,
)
from edgewake.core.edge.scorers.default.layout import (
    ALWAYS,
    HALF_LIVES,
    HEAT,
    NEWNESS,
    PAUSE,
    POOL,
    REPLIED,
    RETURNED,
    RETURNS,
    SRC_NUMBERS,
    STAYS,
    dst_fields,
    src_fields,
    state_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.default.mixing import ranking_update, write_mixing_weights
from edgewake.core.edge.scorers.default.naming import (
    choose_successors,
    count_repeat,
    count_succession,
    note_sender,
)
from edgewake.core.edge.scorers.default.tagging import any_tags, refresh_idle
from edgewake.core.edge.scorers.default.trend import count_event
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.jit import inline_routine, routine, view_routine
from edgewake.core.native.rng import hashed_unit, random_unit
from edgewake.core.native.structs import Array

MAX_WEIGHT = 4.0
SLIGHT_WEIGHT = 0.1  # a lighter event becomes its src's latest only with probability weight / this
FIRST_LENGTH = 0.2
FIRST_TAG_LENGTH = 0.4  # so that dst with the same tags are alike before any training
EAGER_UPDATES = 5000  # every event gets a ranking update until there have been this many
HABIT_EVENTS = 10  # a src's habits are means over about this many of its events
HEAT_HALF_LIFE = 2


@inline_routine
def _happens(s: Scorer, probability: float) -> bool:
    return probability >= 1 or random_unit(s.rng) < probability


@routine
def first_row(s: Scorer, slot: int, key: int) -> None:
    row, size = s.nodes.rows[slot], embedding_dim(s)
    if s.nodes.info[slot].role == DST:
        length = FIRST_TAG_LENGTH if s.nodes.info[slot].is_tag else FIRST_LENGTH
        for i in range(size):
            row[i] = length * math.sqrt(3 / size) * hashed_unit(key, s.scalars[0].seed, i)
        dst_fields(row, size).id_hash = id_hash_of(s, key)
        index_dst(s, slot)


@routine
def passes_time(s: Scorer, src: int, weight: float) -> bool:
    """Say whether an event ages the trends. Light events and floods do so only now and then."""
    return _happens(s, min(weight, 1) * influence_of(s, src))


@routine
def _continues_basket(s: Scorer, ts: float, previous_ts: float) -> bool:
    """A stream whose timestamps are all the same has no baskets."""
    state = state_fields(s.state, 0)
    if state.updates == 0:
        state.first_ts = ts
    return bool(
        ts == previous_ts and ts != state.first_ts and tuning_fields(s.constants, 0).baskets
    )


@routine
def _wants_update(s: Scorer) -> bool:
    """A worker that gets to spend its gap's budget has the time for an update at every event."""
    spare = state_fields(s.state, 0).updates < EAGER_UPDATES or not is_full(s.budget)
    return spare or _happens(s, tuning_fields(s.constants, 0).update_share)


@routine
def _update_habits(user: Any, item: Any, weight: float, earlier: float) -> None:
    user.events += weight
    rate, features = weight / min(max(user.events, 1), HABIT_EVENTS), user.features
    features[ALWAYS], features[NEWNESS] = 1, 2 / math.sqrt(max(user.events, 1)) - 1
    features[STAYS] += rate * (2 * (user.recent[0] == item.id_hash) - features[STAYS])
    features[RETURNS] += rate * (2 * min(earlier, 1) - features[RETURNS])


@routine
def _make_latest(
    s: Scorer, user: Any, twin: Array, item: Any, weight: float, earlier: float
) -> None:
    """Bring all that hangs on a src's latest dst up to this event."""
    features = user.features
    features[RETURNED], features[REPLIED] = min(earlier, 1), 0
    features[HEAT] = math.log(1 + item.counts[HEAT_HALF_LIFE]) / 2 - 1
    features[PAUSE] = math.log(1 + events_since(s, user)) / 4 - 1.5 if user.recent[0] else 0
    if len(twin):
        own = dst_fields(twin, embedding_dim(s))
        features[REPLIED], user.answered = place_of(own.senders, item.id_hash) >= 0, own.serials[0]
        if own.id_hash != item.id_hash:
            note_sender(item, own.id_hash)
    put_first(user.recent, user.recent_weights, item.id_hash, weight)
    choose_successors(user, item)


@view_routine
def _twin_row(s: Scorer, src: int) -> Array:
    twin = s.nodes.info[src].twin
    row: Array = s.nodes.rows[twin] if twin >= 0 else s.nodes.rows[src][:0]
    return row


@routine
def update_vector(s: Scorer, src: int) -> None:
    """Work out the parts of a src's row that follow from its lists and features."""
    row, size = s.nodes.rows[src], embedding_dim(s)
    user = src_fields(row, size)
    write_context(s, user, row[size + SRC_NUMBERS :])
    write_mixing_weights(s, user, user.mixing)
    if user.disliked[0]:
        set_penalties(s, row, _twin_row(s, src))


@routine
def observe(s: Scorer, src: int, edge: Any, weight: float, ts: float, previous_ts: float) -> None:
    """Update the mixing weights on an event, and then learn the event.

    In what all src share, an event counts influence * weight / (1 + its edge's earlier weight):
    the n-th visit of a src to a dst counts 1 / n.
    """
    size, dst, weight = embedding_dim(s), edge.dst, min(weight, MAX_WEIGHT)
    row, twin, state = edit(s.dirty, src), _twin_row(s, src), state_fields(s.state, 0)
    user, item = src_fields(row, size), dst_fields(edit(s.dirty, dst), size)
    earlier = max(edge.count * float(edge.weight) - weight, 0.0) if edge.count > 1 else 0.0
    shared, in_basket = influence_of(s, src) * weight, _continues_basket(s, ts, previous_ts)
    amount, user.removed = shared / (1 + earlier), 0
    was_known = item.counts[HALF_LIVES - 1] > 0 or item.tags[0] != 0
    if user.disliked[0]:
        take_out(user.disliked, user.penalties, item.id_hash)

    # No live system sees half a basket, so only its first line shows how well the model ranks.
    if user.events and was_known and not in_basket and _wants_update(s):
        state.updates += 1
        ranking_update(s, src, twin, dst, shared, edge.count > 1)
    train_src(s, src, dst, weight, 1.0)
    train_dst(s, user, dst, amount)
    count_succession(s, user, dst, amount)
    count_event(s, dst, amount)
    if _happens(s, amount):
        s.pool[int(state.turn)], state.turn = dst, (state.turn + 1) % POOL

    count_repeat(s, user, dst, weight, earlier)
    _update_habits(user, item, min(weight, 1), earlier)
    if _happens(s, weight / SLIGHT_WEIGHT):
        _make_latest(s, user, twin, item, weight, earlier)
    count_pace(s, user, weight)
    update_vector(s, src)
    if any_tags(s):
        refresh_idle(s)


@routine
def forget_dst(user: Any, id_hash: int) -> None:
    """Take a dst out of all that speaks for it in a src's row."""
    if user.recent[0] == id_hash:
        for i in range(len(user.successors)):
            user.successors[i], user.probabilities[i] = 0, 0
    take_out(user.recent, user.recent_weights, id_hash)
    take_out(user.successors, user.probabilities, id_hash)
    place = place_of(user.favourites, id_hash)
    if place >= 0:
        user.favourites[place], user.repeats[place] = 0, 0


@routine
def observe_dislike(s: Scorer, src: int, dst: int, weight: float) -> None:
    """Train a pair apart, and name the dst among the src's dislikes. No count changes."""
    size, weight = embedding_dim(s), min(weight, MAX_WEIGHT)
    user, id_hash = (
        src_fields(edit(s.dirty, src), size),
        dst_fields(s.nodes.rows[dst], size).id_hash,
    )
    if not user.events:
        user.features[ALWAYS] = user.features[NEWNESS] = 1
    forget_dst(user, id_hash)
    put_first(user.disliked, user.penalties, id_hash, 0.0)
    train_src(s, src, dst, weight, -1.0)
    repel_dst(s, user, dst, influence_of(s, src) * weight)
    count_pace(s, user, weight)
    update_vector(s, src)


@routine
def withdraw_dislike(s: Scorer, src: int, dst: int) -> None:
    size = embedding_dim(s)
    user = src_fields(edit(s.dirty, src), size)
    take_out(user.disliked, user.penalties, dst_fields(s.nodes.rows[dst], size).id_hash)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Train a src on a drawn edge or dislike, or with a `target` of 0 forget a removed edge."""
    train_src(s, src, dst, min(weight, MAX_WEIGHT), 1.0 if target > 0 else -1.0)
    if not target:
        row, size = edit(s.dirty, src), embedding_dim(s)
        user = src_fields(row, size)
        user.removed = dst_fields(s.nodes.rows[dst], size).id_hash
        forget_dst(user, user.removed)
        write_context(s, user, row[size + SRC_NUMBERS :])
        if user.disliked[0]:
            set_penalties(s, row, _twin_row(s, src))
