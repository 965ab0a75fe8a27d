"""The model's two kinds of time: counts of events, which order all things, and event time."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array, Struct

WINDOW = 31  # the clock's time is the median time of this many events

SHARD = np.dtype([("events", "i8"), ("time", "f8"), ("owned", "?")], align=True)
_RECENT = np.dtype([("ts", "f8"), ("stamp", "i8")])
_SCALARS = np.dtype(
    [
        ("events", "i8"),  # added edges over all shards, as far as the scorer counts them
        ("stamp", "i8"),  # the sequence number of the latest event
        ("time", "f8"),
        ("hold", "f8"),  # expiry does not run past this time
        ("turn", "i8"),  # the next place in the window
    ]
)


@dataclass(eq=False)
class Clock(Struct):
    scalars: Array
    window: Array  # a ring of the latest events
    shards: Array  # each shard's own count and time


def new_clock() -> Clock:
    """Make the clock of one shard, before any event."""
    return Clock(
        scalars=np.array([(0, 0, -np.inf, np.inf, 0)], _SCALARS),
        window=np.array([(-np.inf, 0)] * WINDOW, _RECENT),
        shards=np.array([(0, -np.inf, True)], SHARD),
    )


@routine
def stamp_event(clock: Clock, ts: float) -> None:
    """Give an event the next stamp. Time moves on only as far as most of the window has reached."""
    now = clock.scalars[0]
    now.stamp = max(now.stamp + 1, now.events)
    recent = clock.window[now.turn]
    recent.ts, recent.stamp = ts, now.stamp
    now.turn = (now.turn + 1) % WINDOW
    if ts > now.time:
        ahead, least = 0, ts
        for i in range(len(clock.window)):
            if clock.window[i].ts > now.time:
                ahead += 1
                least = min(least, clock.window[i].ts)
        if 2 * ahead > WINDOW:
            now.time = least
