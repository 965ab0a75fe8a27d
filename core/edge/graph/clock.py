"""The model's two kinds of time: counts of events, which order all things, and event time.

The src vote on event time. A *turn* is all the events that one src sends in a row, and its vote is
their latest time. Of the last `WINDOW` turns, only the last `VOTES` of each src count. The clock
passes a time once the votes for a later one outnumber all others by two. So no src can move it
alone, nor with the help of one stray event, but two that take turns can.

Events also earn the time for steps in gaps, as a budget with a cap.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.structs import Array, Struct

WINDOW, VOTES = 31, 2
BUDGET_EVENTS = 1000  # the budget holds the steps of at most this many events
NOBODY = 0  # as a voter, whose turn counts against moving on

# A voter is a short hash of the src, and again; in an undirected graph, those of both ends.
_VOTE = [("one", "u2"), ("other", "u2"), ("ts", "f8")]
SHARD = np.dtype(
    [
        ("events", "i8"),
        ("time", "f8"),  # how far its own input has come
        ("clock", "f8"),  # its worker's, at its latest event
        *_VOTE,  # of that event
        ("owned", "?"),
    ],
    align=True,
)
_TURN = np.dtype(
    [
        *_VOTE,
        ("stamp", "i8"),  # no event of the turn has a lower one
        ("latest", "f8"),  # of its events, and of those with no vote that came meanwhile
        ("repeats", "u1"),  # the voter's later turns
        ("own", "?"),  # it was taken on this worker
    ],
    align=True,
)
_SCALARS = np.dtype(
    [
        ("events", "i8"),  # added edges over all shards, as far as the scorer counts them
        ("stamp", "i8"),  # the sequence number of the latest event
        ("time", "f8"),
        ("hold", "f8"),  # expiry does not run past this time
        ("turn", "i8"),  # the next place in the window
        ("clamp_from", "i8"),  # the stamps of outvoted turns, whose times are yet to be set back
        ("clamp_to", "i8"),
        ("edits", "i8"),  # rises with each change to those, the window or the scorer's state
    ]
)


@dataclass(eq=False)
class EventClock(Struct):
    scalars: Array
    window: Array  # a ring of the latest turns
    shards: Array


def new_shards(owned: list[bool]) -> Array:
    shards = np.zeros(len(owned), SHARD)
    shards["owned"] = owned
    shards["time"] = shards["clock"] = shards["ts"] = -np.inf
    return shards


def new_clock() -> EventClock:
    """Make the clock of one shard, before any event."""
    scalars, window = np.zeros(1, _SCALARS), np.zeros(WINDOW, _TURN)
    scalars["time"] = window["ts"] = window["latest"] = -np.inf
    scalars["hold"] = np.inf
    return EventClock(scalars, window, new_shards([True]))


@routine
def voter_of(id_hash: int) -> int:
    """Two src that share a voter only slow the clock, and 16 bits are too few to name a person."""
    return 1 + id_hash % 0xFFFF


@routine
def _is_by(turn: Any, one: int, other: int) -> bool:
    return one != NOBODY and (
        turn.one == one or turn.one == other or turn.other == one or turn.other == other
    )


@routine
def _start_turn(clock: EventClock, one: int, other: int, own: bool) -> None:
    """Take the place of the oldest turn. If that is still ahead of the clock, it is outvoted."""
    now = clock.scalars[0]
    turn, now.turn = clock.window[now.turn], (now.turn + 1) % WINDOW
    if turn.latest > now.time:
        if now.clamp_from >= now.clamp_to:
            now.clamp_from = turn.stamp
        now.clamp_to = clock.window[now.turn].stamp
    for i in range(WINDOW):
        clock.window[i].repeats += _is_by(clock.window[i], one, other)
    turn.one, turn.other, turn.own, turn.repeats = one, other, own, 0
    turn.stamp, turn.ts, turn.latest = now.stamp + 1, -np.inf, -np.inf


@routine
def _next_time(clock: EventClock, time: float, own: bool) -> float:
    """Return the earliest vote after `time` if those votes win, or else `time`.

    With `own`, the votes from other workers count against.
    """
    lead, earliest = 0, np.inf
    for i in range(WINDOW):
        turn = clock.window[i]
        counts = turn.repeats < VOTES
        ahead = counts & (turn.ts > time) & (turn.one != NOBODY) & (turn.own | (not own))
        lead += 2 * ahead - counts
        earliest = min(earliest, turn.ts if ahead else np.inf)
    return earliest if lead >= 2 else time


@routine
def has_caught_up(clock: EventClock) -> bool:
    """Say whether the clock has reached a vote in the window. After a silence, it has yet to."""
    time, reached = clock.scalars[0].time, False
    for i in range(WINDOW):
        reached |= clock.window[i].one != NOBODY and clock.window[i].ts <= time
    return reached


@routine
def vote(clock: EventClock, one: int, other: int, ts: float, own: bool) -> None:
    """Count an event of a src, before it is stamped."""
    now = clock.scalars[0]
    if not _is_by(clock.window[now.turn - 1], one, other):
        _start_turn(clock, one, other, own)
    turn = clock.window[now.turn - 1]
    turn.ts = max(turn.ts, ts)
    now.edits += 1
    if ts > now.time:
        now.time = _next_time(clock, now.time, False)


@routine
def vote_in_shard(clock: EventClock, home: int, one: int, other: int, ts: float) -> None:
    """Do as `vote` for a src at home here, and note what its shard tells the other workers."""
    vote(clock, one, other, ts, True)
    now, shard = clock.scalars[0], clock.shards[home]
    shard.one, shard.other, shard.ts, shard.clock = one, other, ts, now.time
    reached = min(now.time, ts)
    if reached > shard.time:
        shard.time = min(reached, _next_time(clock, shard.time, True))


@routine
def stamp_event(clock: EventClock, ts: float) -> None:
    """Give an event the next stamp. It belongs to the current turn, with a vote or without."""
    now = clock.scalars[0]
    now.stamp = max(now.stamp + 1, now.events)
    turn = clock.window[now.turn - 1]
    turn.latest = max(turn.latest, ts)


@lean_kernel
def hear_shard(clock: EventClock, home: int, moved: bool) -> None:
    """Count the latest event of another worker's shard, so that src on different workers agree.

    If that worker has `moved` the clock, its voters take a turn too, and outvote a lone src here.
    """
    shard = clock.shards[home]
    if moved:
        vote(clock, NOBODY, NOBODY, -np.inf, False)
    if shard.one != NOBODY:
        vote(clock, shard.one, shard.other, shard.ts, False)


@dataclass(eq=False)
class GapBudget(Struct):
    scalars: Array


def new_budget() -> GapBudget:
    return GapBudget(np.zeros(1, [("gap_steps", "i8"), ("left", "i8")]))


@inline_routine
def _full_budget(budget: GapBudget) -> int:
    return int(BUDGET_EVENTS * budget.scalars[0].gap_steps)


@inline_routine
def is_full(budget: GapBudget) -> bool:
    return bool(budget.scalars[0].left >= _full_budget(budget))


@inline_routine
def refill(budget: GapBudget) -> None:
    """Add the steps of one event."""
    steps = budget.scalars[0]
    steps.left = min(steps.left + steps.gap_steps, _full_budget(budget))


@lean_kernel
def restore_budget(budget: GapBudget, left: int) -> None:
    """Take a stored budget, which may date from a larger `gap_steps`."""
    budget.scalars[0].left = min(left, _full_budget(budget))
