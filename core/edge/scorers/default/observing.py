"""What a new node starts with, and what an edge, its removal, a dislike or a merge changes."""

import math
from typing import Any

import numpy as np

from edgewake.core.edge.graph.clock import is_full
from edgewake.core.edge.graph.dirty import edit
from edgewake.core.edge.graph.nodes import DST, any_tags
from edgewake.core.edge.sampling.segment_trees import select
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default import candidates, counts, embeddings, erased, naming
from edgewake.core.edge.scorers.default.candidates import SLIGHT_WEIGHT
from edgewake.core.edge.scorers.default.declaration import (
    ALWAYS,
    DISLIKES,
    HALF_LIVES,
    HEAT,
    MAX_WEIGHT,
    NEWNESS,
    PAUSE,
    POOL,
    REPLIED,
    RETURNED,
    RETURNS,
    STAYS,
    dst_fields,
    src_fields,
    state_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.default.mixing import (
    count_reply,
    ranking_update,
    write_mixing_weights,
)
from edgewake.core.edge.scorers.default.released import CHOSEN, RELATED_TO, SENT_BY, TAGGED
from edgewake.core.edge.scorers.default.shortlist import write_shortlist
from edgewake.core.edge.scorers.default.vectors import set_penalties
from edgewake.core.edge.scorers.default.weights import tells_time
from edgewake.core.native.jit import inline_routine, lean_kernel, routine, view_routine
from edgewake.core.native.rng import hashed_unit, random_unit
from edgewake.core.native.structs import Array

FIRST_LENGTH = 0.2
FIRST_TAG_LENGTH = 0.4  # so that dst with the same tags are alike before any training
EAGER_UPDATES = 50_000  # every event gets a ranking update until there have been this many
HABIT_EVENTS = 10  # a src's habits are means over about this many of its events
HEAT_HALF_LIFE = 2
MOST_CREDIT = 16  # the ranking updates that may be saved up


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
        dst_fields(row, size).id_hash = naming.id_hash_of(s, key)
        erased.before_listing(s, dst_fields(row, size).id_hash)
        naming.index_dst(s, slot)


@routine
def passes_time(s: Scorer, src: int, weight: float) -> bool:
    """Say whether an event ages the trends. Light events and floods do so only now and then."""
    return _happens(s, min(weight, 1) * counts.influence_of(s, src))


@inline_routine
def _edge_at(s: Scorer, slot: int, rank: int) -> Any:
    return s.edges.log[select(s.inner, slot, rank) >> 1]


@routine
def _wants_update(s: Scorer, chance: float) -> bool:
    """A worker that gets to spend its gap's budget has the time for an update at every event."""
    state = state_fields(s.state, 0)
    spare = state.updates < EAGER_UPDATES or not is_full(s.budget)
    return _happens(s, chance if spare else chance * state.credit / MOST_CREDIT)


@routine
def _is_latest_src(s: Scorer, src: int, dst: int) -> bool:
    if not s.inner.trees[dst].live:
        return False
    edge = _edge_at(s, dst, s.inner.trees[dst].live - 1)
    return bool(edge.src == src and edge.count * edge.weight >= SLIGHT_WEIGHT)


@routine
def predict(s: Scorer, src: int, dst: int, weight: float, ts: float) -> None:
    """Take a ranking update on an edge that is about to be added, if there is time for one.

    No live system sees half a basket, so each line is ranked from what came before the first.
    """
    state, tuning = state_fields(s.state, 0), tuning_fields(s.constants, 0)
    chance, degree = min(weight, 1) * counts.influence_of(s, src), s.inner.trees[src].live
    state.credit = min(state.credit + tuning.update_share * chance, MOST_CREDIT)
    s.scratch.same_src[0] = _is_latest_src(s, src, dst)
    item, basket = dst_fields(s.nodes.rows[dst], embedding_dim(s)), np.nan
    if not (degree and (item.counts[HALF_LIVES - 1] or item.tags[0]) and _wants_update(s, chance)):
        return
    if ts == s.nodes.info[src].ts and tells_time(s, ts) and tuning.baskets:
        basket = _edge_at(s, src, degree - 1).seen
    if _edge_at(s, src, 0).seen != basket:
        state.updates, state.credit = state.updates + 1, max(state.credit - 1, 0)
        ranking_update(s, src, twin_row(s, src), dst, max(weight, 1), basket)


@routine
def _update_habits(user: Any, item: Any, weight: float, earlier: float) -> None:
    user.events += weight
    rate, features = weight / min(max(user.events, 1), HABIT_EVENTS), user.features
    features[ALWAYS], features[NEWNESS] = 1, 2 / math.sqrt(max(user.events, 1)) - 1
    features[STAYS] += rate * (2 * (user.recent[0] == item.id_hash) - features[STAYS])
    features[RETURNS] += rate * (2 * min(earlier, 1) - features[RETURNS])


@routine
def _make_latest(
    s: Scorer, user: Any, twin: Array, dst: int, weight: float, earlier: float
) -> None:
    """Bring all that hangs on a src's latest dst up to this event."""
    features, item = user.features, dst_fields(s.nodes.rows[dst], embedding_dim(s))
    features[RETURNED], features[REPLIED] = min(earlier, 1), 0
    features[HEAT] = math.log(1 + item.counts[HEAT_HALF_LIFE]) / 2 - 1
    features[PAUSE] = math.log(1 + counts.events_since(s, user)) / 4 - 1.5 if user.recent[0] else 0
    if len(twin):
        own = dst_fields(twin, embedding_dim(s))
        features[REPLIED], user.answered = (
            naming.place_of(own.senders, item.id_hash) >= 0,
            own.serials[0],
        )
        if own.id_hash != item.id_hash:
            erased.before_listing(s, -own.id_hash)
            naming.note_sender(s, dst, own.id_hash)
            count_reply(s, features[REPLIED])
    naming.put_first(user.recent, user.recent_weights, item.id_hash, weight)


@view_routine
def twin_row(s: Scorer, src: int) -> Array:
    twin = s.nodes.info[src].twin
    row: Array = s.nodes.rows[twin] if twin >= 0 else s.nodes.rows[src][:0]
    return row


@routine
def update_vector(s: Scorer, src: int) -> None:
    """Work out the parts of a src's row that follow from its lists and features."""
    row, size = s.nodes.rows[src], embedding_dim(s)
    user = src_fields(row, size)
    write_mixing_weights(s, user, user.mixing)
    write_shortlist(s, src)
    if user.disliked[0]:
        set_penalties(s, row, twin_row(s, src))


@routine
def observe(s: Scorer, src: int, edge: Any, weight: float, superseded: bool) -> None:
    """Learn an added edge.

    In what all src share, an event counts influence * weight / (1 + its edge's earlier weight):
    the n-th visit of a src to a dst counts 1 / n.
    """
    size, dst = embedding_dim(s), edge.dst
    row, twin, state = edit(s.dirty, src), twin_row(s, src), state_fields(s.state, 0)
    user, item = src_fields(row, size), dst_fields(edit(s.dirty, dst), size)
    if not weight and user.features[ALWAYS]:
        counts.count_event(s, dst, 0.0, False, True)
        return
    earlier = max(edge.count * float(edge.weight) - weight, 0.0) if edge.count > 1 else 0.0
    amount, user.removed = counts.influence_of(s, src) * weight / (1 + earlier), 0
    embeddings.train_src(s, src, dst, weight, 1.0)
    embeddings.train_dst(s, user, dst, amount)
    candidates.relate(s, user, dst, amount)
    counts.count_event(s, dst, amount, earlier > SLIGHT_WEIGHT, s.scratch.same_src[0])
    if _happens(s, amount):
        s.pool[int(state.turn)], state.turn = dst, (state.turn + 1) % POOL

    _update_habits(user, item, min(weight, 1), earlier)
    if _happens(s, weight / SLIGHT_WEIGHT):
        _make_latest(s, user, twin, dst, weight, earlier)
    counts.count_pace(s, user, weight)
    if user.disliked[0] or not superseded:
        update_vector(s, src)
    if any_tags(s.nodes):
        embeddings.refresh_idle(s)


@routine
def observe_cause(s: Scorer, dst: int, kind: int, amount: float, other: int) -> None:
    """Do at a dst's home what an event did to a copy. That may name a node that is erased since."""
    erased.clear(s, dst)
    item = dst_fields(edit(s.dirty, dst), embedding_dim(s))
    if kind == CHOSEN:
        counts.count_event(s, dst, amount, other & 1 > 0, other & 2 > 0)
    elif kind == RELATED_TO and not erased.is_pending(s, other):
        candidates.add_related(s, dst, other, amount)
    elif kind == SENT_BY and not erased.is_pending(s, -other):
        naming.note_sender(s, dst, other)
    elif kind == TAGGED:
        item.tags[int(amount)] = other


@routine
def observe_dislike(s: Scorer, src: int, dst: int, weight: float) -> None:
    """Train a pair apart, and name the dst among the src's dislikes. No count changes."""
    size = embedding_dim(s)
    user, id_hash = (
        src_fields(edit(s.dirty, src), size),
        dst_fields(s.nodes.rows[dst], size).id_hash,
    )
    if not user.events:
        user.features[ALWAYS] = user.features[NEWNESS] = 1
    naming.take_out(user.recent, user.recent_weights, id_hash)
    naming.put_first(user.disliked, user.penalties, id_hash, 0.0)
    embeddings.train_src(s, src, dst, weight, -1.0)
    embeddings.repel_dst(s, user, dst, counts.influence_of(s, src) * weight)
    counts.count_pace(s, user, weight)
    update_vector(s, src)


@routine
def withdraw_dislike(s: Scorer, src: int, dst: int) -> None:
    size = embedding_dim(s)
    user = src_fields(edit(s.dirty, src), size)
    naming.take_out(user.disliked, user.penalties, dst_fields(s.nodes.rows[dst], size).id_hash)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Train a src on a drawn edge or dislike, or with a `target` of 0 forget a removed edge."""
    embeddings.train_src(s, src, dst, min(weight, MAX_WEIGHT), 1.0 if target > 0 else -1.0)
    if not target:
        size = embedding_dim(s)
        user = src_fields(edit(s.dirty, src), size)
        user.removed = dst_fields(s.nodes.rows[dst], size).id_hash
        naming.take_out(user.recent, user.recent_weights, user.removed)
        update_vector(s, src)


@routine
def _fill_up(hashes: Array, numbers: Array, more_hashes: Array, more_numbers: Array) -> None:
    """Add to the end of a list what it lacks of another, while there is room."""
    for i in range(len(more_hashes)):
        free = naming.place_of(hashes, 0)
        if free >= 0 and naming.place_of(hashes, more_hashes[i]) < 0:
            hashes[free], numbers[free] = more_hashes[i], more_numbers[i]


@lean_kernel
def combine_rows(s: Scorer, src: int, given: Array, given_is_later: bool) -> None:
    """Fold a row into a src's, overwriting `given`.

    The one with the later event sets the features and leads the lists. The own embeddings are
    averaged by their events. What counts this worker's stamps or the src's twin stays the src's.
    """
    row, size = edit(s.dirty, src), embedding_dim(s)
    user, other = src_fields(row, size), src_fields(given, size)
    erased.clear_src(s, other)
    if other.events and (given_is_later or not user.events):
        other.pace, other.paced_at, other.answered = user.pace, user.paced_at, user.answered
        for i in range(len(given)):
            row[i], given[i] = given[i], row[i]
    user.events += other.events
    user.squares += other.squares
    for i in range(size):
        row[i] += (given[i] - row[i]) * (other.events / user.events if user.events else 0.5)
    _fill_up(user.recent, user.recent_weights, other.recent, other.recent_weights)
    _fill_up(user.disliked, user.penalties, other.disliked, other.penalties)
    for i in range(DISLIKES):
        if user.disliked[i]:
            naming.take_out(user.recent, user.recent_weights, user.disliked[i])
    update_vector(s, src)
