"""What a new node starts with, and what each added edge changes."""

import math

import numpy as np

from edgewake.core.edge.gap_budget import is_full
from edgewake.core.edge.graph.dirty_tracking import edit
from edgewake.core.edge.graph.node_table import DST
from edgewake.core.edge.sampling.uniform import random_dst
from edgewake.core.edge.scorers.default.embeddings import PACE_EVENTS, fit, influence_of
from edgewake.core.edge.scorers.default.id_hashes import id_hash_of, note_sender, place_of, promote
from edgewake.core.edge.scorers.default.layout import (
    ALWAYS,
    COUNT,
    COUNTS,
    EMBEDDING_DIM,
    EVENTS,
    FEATURE,
    HALF_LIVES,
    HEARD,
    HEAT,
    ID_HASH,
    MIXING,
    NEWNESS,
    PACE,
    POOL,
    RECENT,
    RECENTS,
    REPLIED,
    RETURNED,
    RETURNS,
    RING,
    SENDER,
    SENDERS,
    SERIAL,
    STAMP,
    STAYS,
    TURN,
    UPDATE_SHARE,
    UPDATES,
    WRAP,
)
from edgewake.core.edge.scorers.default.mixing import ranking_update, write_mixing_weights
from edgewake.core.edge.scorers.default.trend import age_node
from edgewake.core.edge.scorers.scorer_arrays import Scorer
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import hashed_unit, random_unit
from edgewake.core.native.structs import Array

FIRST_SCALE = 0.15
EAGER_UPDATES = 5000  # every event gets a ranking update until there have been this many
HABIT_EVENTS = 10  # a src's habits are means over about this many of its events
HEAT_HALF_LIFE = 2


@routine
def first_row(s: Scorer, slot: int, key: int) -> None:
    node, row = s.nodes.info[slot], s.nodes.rows[slot]
    if node.role == DST:
        row[ID_HASH] = id_hash_of(s, key)
        for i in range(EMBEDDING_DIM):
            row[i] = FIRST_SCALE * hashed_unit(key, s.scalars[0].seed, i)


@routine
def _count_pace(s: Scorer, row: Array) -> None:
    now = s.clock.scalars[0].events % WRAP
    row[PACE] = 1 + row[PACE] * math.exp(-((now - int(row[STAMP])) % WRAP) / PACE_EVENTS)
    row[STAMP] = now


@routine
def _count_activity(s: Scorer, twin: int, influence: float) -> None:
    row = edit(s.dirty, twin)
    age_node(s, twin)
    for i in range(HALF_LIVES, COUNTS):
        row[COUNT + i] += np.float32(influence)


@routine
def _wants_update(s: Scorer) -> bool:
    """A worker that gets to spend its gap's budget has the time for an update at every event."""
    if s.state[UPDATES] < EAGER_UPDATES or not is_full(s.budget):
        return True
    return bool(random_unit(s.rng) < s.constants[UPDATE_SHARE])


@routine
def _turn_pool(s: Scorer, dst: int) -> None:
    """Put a dst in the ring. The uniform negatives turn slowly, as each is a row to store."""
    turn = int(s.state[TURN])
    s.state[TURN] = (turn + 1) % RING
    s.pool[turn] = dst
    if turn % (RING // (POOL - RING)) == 0:
        s.pool[RING + turn * (POOL - RING) // RING] = random_dst(s.outer, s.rng)


@routine
def _remember(row: Array, twin: Array, dst_row: Array, repeat: bool) -> None:
    """Bring a src's features and latest id hashes up to this event."""
    id_hash, recent, features = dst_row[ID_HASH], row[RECENT : RECENT + RECENTS], row[FEATURE:]
    row[EVENTS] += 1
    rate = 1 / min(row[EVENTS], HABIT_EVENTS)
    features[ALWAYS] = 1
    features[NEWNESS] = 2 / math.sqrt(row[EVENTS]) - 1
    features[STAYS] += rate * (2 * (recent[0] == id_hash) - features[STAYS])
    features[RETURNS] += rate * (2 * repeat - features[RETURNS])
    features[RETURNED] = repeat
    features[HEAT] = math.log(1 + dst_row[COUNT + HEAT_HALF_LIFE]) / 2 - 1
    features[REPLIED] = 0
    if len(twin):
        senders = twin[SENDER : SENDER + SENDERS]
        features[REPLIED] = senders[place_of(senders, id_hash)] == id_hash
        row[HEARD] = twin[SERIAL]
    promote(recent, id_hash, place_of(recent, id_hash))


@routine
def observe(s: Scorer, src: int, dst: int, weight: float, count: int) -> None:
    """Update the mixing weights on an event, and then learn the event."""
    age_node(s, dst)
    row, dst_row, twin_slot = edit(s.dirty, src), edit(s.dirty, dst), s.nodes.info[src].twin
    twin = s.nodes.rows[twin_slot] if twin_slot >= 0 else row[:0]
    _count_pace(s, row)
    influence = influence_of(s, row)
    rankable = row[EVENTS] > 0 and dst_row[COUNT + HALF_LIVES - 1] > 0
    if rankable and _wants_update(s):
        s.state[UPDATES] += 1
        ranking_update(s, row, twin, dst, influence)
    fit(s, src, dst, weight, 1.0, 1.0)
    for half_life in range(HALF_LIVES):
        dst_row[COUNT + half_life] += np.float32(influence)
    if twin_slot >= 0:
        _count_activity(s, twin_slot, influence)
    if random_unit(s.rng) < influence:
        _turn_pool(s, dst)
    _remember(row, twin, dst_row, count > 1)
    if twin_slot >= 0 and twin_slot != dst:
        note_sender(dst_row, twin[ID_HASH])
    write_mixing_weights(s, row, row[MIXING:])
