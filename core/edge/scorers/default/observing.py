"""What a new node starts with, and what each added edge changes."""

import math

import numpy as np

from edgewake.core.edge.graph.arrays import DST, Graph, edit, full_budget
from edgewake.core.edge.scorers.default.embeddings import PACE_EVENTS, fit, say_of
from edgewake.core.edge.scorers.default.id_hashes import code_of, hear, place_of, promote
from edgewake.core.edge.scorers.default.layout import (
    ALWAYS,
    BLEND,
    CODE,
    COUNT,
    COUNTS,
    EVENTS,
    HEARD,
    HEAT,
    LESSON_SHARE,
    LESSONS,
    NEWNESS,
    PACE,
    POOL,
    RECENT,
    RECENTS,
    REPLIED,
    RETURNED,
    RETURNS,
    RING,
    RUNGS,
    SENDER,
    SENDERS,
    SERIAL,
    STAMP,
    STAYS,
    TASTES,
    TRAIT,
    TURN,
    WRAP,
)
from edgewake.core.edge.scorers.default.mixing import take_lesson, write_blend
from edgewake.core.edge.scorers.default.trend import age
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import hashed_unit, random_dst, random_unit
from edgewake.core.native.structs import Array

FIRST_SCALE = 0.15
EAGER_LESSONS = 5000  # every event is a lesson until there have been this many
HABIT_EVENTS = 10  # a src's habits are means over about this many of its events
HEAT_RUNG = 2


@routine
def first_row(g: Graph, slot: int) -> None:
    node, row = g.nodes[slot], g.rows[slot]
    if node.role == DST:
        row[CODE] = code_of(g, slot)
        for i in range(TASTES):
            row[i] = FIRST_SCALE * hashed_unit(node.key, g.head[0].seed, i)


@routine
def _count_pace(g: Graph, row: Array) -> None:
    now = g.head[0].events % WRAP
    row[PACE] = 1 + row[PACE] * math.exp(-((now - int(row[STAMP])) % WRAP) / PACE_EVENTS)
    row[STAMP] = now


@routine
def _count_activity(g: Graph, twin: int, say: float) -> None:
    row, node, now = edit(g, twin), g.nodes[twin], g.head[0].events
    age(row, max(now - node.tick, 0))
    node.tick = max(node.tick, now)
    for i in range(RUNGS, COUNTS):
        row[COUNT + i] += np.float32(say)


@routine
def _wants_lesson(g: Graph) -> bool:
    """A worker that gets to spend its gap's budget has the time for a lesson at every event."""
    if g.state[LESSONS] < EAGER_LESSONS or g.head[0].budget < full_budget(g):
        return True
    return bool(random_unit(g) < g.constants[LESSON_SHARE])


@routine
def _turn_pool(g: Graph, dst: int) -> None:
    """Put a dst in the ring. The uniform negatives turn slowly, as each is a row to store."""
    turn = int(g.state[TURN])
    g.state[TURN] = (turn + 1) % RING
    g.pool[turn] = dst
    if turn % (RING // (POOL - RING)) == 0:
        g.pool[RING + turn * (POOL - RING) // RING] = random_dst(g)


@routine
def _remember(row: Array, twin: Array, dst_row: Array, repeat: bool) -> None:
    """Bring a src's traits and latest codes up to this event."""
    code, recent, traits = dst_row[CODE], row[RECENT : RECENT + RECENTS], row[TRAIT:]
    row[EVENTS] += 1
    rate = 1 / min(row[EVENTS], HABIT_EVENTS)
    traits[ALWAYS] = 1
    traits[NEWNESS] = 2 / math.sqrt(row[EVENTS]) - 1
    traits[STAYS] += rate * (2 * (recent[0] == code) - traits[STAYS])
    traits[RETURNS] += rate * (2 * repeat - traits[RETURNS])
    traits[RETURNED] = repeat
    traits[HEAT] = math.log(1 + dst_row[COUNT + HEAT_RUNG]) / 2 - 1
    traits[REPLIED] = 0
    if len(twin):
        senders = twin[SENDER : SENDER + SENDERS]
        traits[REPLIED] = senders[place_of(senders, code)] == code
        row[HEARD] = twin[SERIAL]
    promote(recent, code, place_of(recent, code))


@routine
def observe(g: Graph, src: int, dst: int, weight: float, count: int) -> None:
    """Test the blend on an event, and then learn the event."""
    row, dst_row, twin_slot = edit(g, src), edit(g, dst), g.nodes[src].twin
    twin = g.rows[twin_slot] if twin_slot >= 0 else row[:0]
    _count_pace(g, row)
    say = say_of(g, row)
    rankable = row[EVENTS] > 0 and dst_row[COUNT + RUNGS - 1] > 0
    if rankable and _wants_lesson(g):
        g.state[LESSONS] += 1
        take_lesson(g, row, twin, dst, say)
    fit(g, src, dst, weight, 1.0, 1.0)
    for rung in range(RUNGS):
        dst_row[COUNT + rung] += np.float32(say)
    if twin_slot >= 0:
        _count_activity(g, twin_slot, say)
    if random_unit(g) < say:
        _turn_pool(g, dst)
    _remember(row, twin, dst_row, count > 1)
    if twin_slot >= 0 and twin_slot != dst:
        hear(dst_row, twin[CODE])
    write_blend(g, row, row[BLEND:])
