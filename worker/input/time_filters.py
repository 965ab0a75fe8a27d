"""Passes over input events by their time, so that a replay and `run` each learn their own part."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b

import msgspec

from edgewake.schemas.events import Decoded, EdgeEvent, Event, Exploded, TupleEvent, is_erasure
from edgewake.schemas.stored.manifest import Replay


@dataclass(frozen=True)
class TimeFilter:
    """Below the offsets `ends`, it keeps erasures, and events from `since` to before `until`.

    Of those at the time `since`, it drops the ones whose hashes are `ties`.
    """

    ends: Mapping[int, int]
    since: float = -math.inf
    until: float = math.inf
    ties: frozenset[int] = frozenset()

    def apply(self, decoded: Decoded, partition: int, offset: int) -> Decoded | None:
        if offset >= self.ends.get(partition, 0):
            return decoded
        if not isinstance(decoded, Exploded):
            return decoded if self.keeps(decoded) else None
        kept = [event for event in decoded.events if self.keeps(event)]
        return Exploded(kept, min(event.ts for event in kept)) if kept else None

    def keeps(self, event: Event) -> bool:
        tied = event.ts == self.since and event_hash(event) in self.ties
        return (self.since <= event.ts < self.until and not tied) or is_erasure(event)


def time_filter(replay: Replay | None) -> TimeFilter | None:
    """Return the filter of a replay, or once it has finished, that of the workers after it."""
    if replay is None:
        return None
    cut = replay.cut
    if replay.finished:
        return TimeFilter(cut.ends, cut.time, ties=frozenset(cut.ties)) if cut else None
    if replay.since is None and replay.until is None:
        return None
    since = -math.inf if replay.since is None else replay.since
    return TimeFilter(replay.ends, since, math.inf if replay.until is None else replay.until)


def event_hash(event: Event) -> int:
    """Tell an event from others of the same time. Its weight is left out, as files may round it."""
    if isinstance(event, EdgeEvent):
        named: object = event.src, event.dst, event.op
    else:
        named = event.ids if isinstance(event, TupleEvent) else event.text
    return int.from_bytes(blake2b(msgspec.msgpack.encode(named), digest_size=7).digest())
