"""Decayed counts of events: a dst's trends, and a src's pace.

A dst counts the events that chose it, at half-lives from 50 to 781,250 events. One src makes no
trend: the events of a dst's latest src are held back until another src comes. Two further trends
show those events, for the streams in which others follow at once.

The pace guards against floods. A basket or a spree is some hundred events; a flood goes on.
"""

import math
from typing import Any

import numpy as np

from edgewake.core.edge.graph.causes import note
from edgewake.core.edge.graph.dirty import edit
from edgewake.core.edge.graph.nodes import advance_tick
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default.declaration import (
    HALF_LIVES,
    WRAP,
    dst_fields,
    src_fields,
    tuning_fields,
)
from edgewake.core.edge.scorers.default.released import CHOSEN
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.lanes import LANES, Lanes, at_least, exp, load, log1p
from edgewake.core.native.structs import Array

SLOWEST = math.log(2) / (50 * 5 ** (HALF_LIVES - 1))
RETURNS = HALF_LIVES  # the place of that count
FAST_HELD, SLOW_HELD = 0, 2  # the half-lives of the last two trends
_RATES = np.array([*(SLOWEST * 5.0 ** np.arange(HALF_LIVES)[::-1]), SLOWEST], np.float32)
FAINT = 0.05  # a count well below this adds little to a score
NEGLIGIBLE = 1e-9  # smaller factors are taken as 0, since subnormal numbers are slow

PACE_EVENTS = 20_000  # a src's pace is its events among about this many of the latest


@routine
def _age(s: Scorer, row: Array, elapsed: int) -> None:
    """Each half-life is a fifth of the next, so the share that it keeps is that one's ** 5."""
    item, kept = dst_fields(row, embedding_dim(s)), math.exp(-SLOWEST * elapsed)
    item.counts[RETURNS] *= kept
    for i in range(HALF_LIVES - 1, -1, -1):
        item.counts[i] *= kept
        item.held[i] *= kept
        kept *= (kept * kept) * (kept * kept)
        kept = kept if kept > NEGLIGIBLE else 0.0


@routine
def count_event(s: Scorer, slot: int, amount: float, is_return: bool, same_src: bool) -> None:
    """Decay a dst's counts up to the present event, and add to them."""
    note(s.causes, slot, CHOSEN, amount, is_return + 2 * same_src)
    row = edit(s.dirty, slot)
    item = dst_fields(row, embedding_dim(s))
    elapsed = advance_tick(s.nodes, slot, s.clock.scalars[0].events)
    if elapsed:
        _age(s, row, elapsed)
    item.counts[RETURNS] += amount * is_return
    still_held = 1.0 if same_src else max(1 - amount, 0.0)
    for i in range(HALF_LIVES):
        item.counts[i] += np.float32(amount)
        item.held[i] = still_held * item.held[i] + amount


@inline_routine
def trends_of(item: Any, elapsed: int) -> tuple[Lanes, Lanes]:
    """Return log(1 + count / FAINT) for the counts, and for what is held of them.

    Each comes to rest at 0 as a dst falls idle.
    """
    kept, held = exp(at_least(load(_RATES, 0) * -elapsed, -40)), load(item.held, 0)
    counted = at_least(load(item.counts, 0) - held, 0) * kept
    return log1p(counted * (1 / FAINT)), log1p(held * kept * (1 / FAINT))


@inline_routine
def spread_trends(by_trend: Array, out: Array) -> None:
    """Lay out a number for each trend as the lanes of `trends_of` are."""
    for i in range(2 * LANES):
        out[i] = by_trend[i] if i < HALF_LIVES else 0
    out[LANES + FAST_HELD], out[LANES + SLOW_HELD] = by_trend[HALF_LIVES], by_trend[HALF_LIVES + 1]


@inline_routine
def gather_trends(spread: Array, out: Array) -> None:
    """Undo `spread_trends`."""
    for i in range(HALF_LIVES):
        out[i] = spread[i]
    out[HALF_LIVES], out[HALF_LIVES + 1] = spread[LANES + FAST_HELD], spread[LANES + SLOW_HELD]


@routine
def events_since(s: Scorer, user: Any) -> int:
    """Count the events since a src's previous one."""
    return int((s.clock.scalars[0].stamp - int(user.paced_at)) % WRAP)


@routine
def _pace(s: Scorer, user: Any) -> float:
    return float(user.pace * math.exp(-events_since(s, user) / PACE_EVENTS))


@routine
def count_pace(s: Scorer, user: Any, weight: float) -> None:
    user.pace, user.paced_at = _pace(s, user) + min(weight, 1), s.clock.scalars[0].stamp % WRAP


@routine
def influence_of(s: Scorer, src: int) -> float:
    """Return min(1, (1000 / pace) ** 2): how much a src's event counts in all that src share."""
    user = src_fields(s.nodes.rows[src], embedding_dim(s))
    allowed = tuning_fields(s.constants, 0).flood_events
    return 1.0 if user.pace <= allowed else float(min(1.0, allowed / _pace(s, user)) ** 2)
