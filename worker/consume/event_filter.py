"""Passes over input events: those that a backfill has learned, and those that were erased."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b

import msgspec

from edgewake.core.tensor.words import TEXT_MODES, words_of
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.events import (
    Decoded,
    EdgeEvent,
    Event,
    Exploded,
    TextEvent,
    TupleEvent,
    erasing,
    is_erasure,
    nodes_of,
)
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import Replay

IN_FILE = -1  # as a partition. The offset is then UNTIMED if the file has no times
UNTIMED = -2


@dataclass(frozen=True)
class TimeRange:
    """Below the offsets `ends`, it holds the events from `since` to before `until`.

    Of those at the time `since`, it lacks the ones whose hashes are `ties`.
    """

    ends: Mapping[int, float]
    since: float = -math.inf
    until: float = math.inf
    ties: frozenset[int] = frozenset()

    def holds(self, event: Event, partition: int, offset: int) -> bool:
        if offset >= self.ends.get(partition, 0):
            return True
        tied = event.ts == self.since and _event_hash(event) in self.ties
        return self.since <= event.ts < self.until and not tied


def time_range(replay: Replay | None) -> TimeRange | None:
    """Return the range of a replay, or once it has finished, that of the workers after it."""
    if replay is None:
        return None
    cut = replay.cut
    if replay.finished:
        return TimeRange(cut.ends, cut.time, ties=frozenset(cut.ties)) if cut else None
    if replay.since is None and replay.until is None:
        return None
    since = -math.inf if replay.since is None else replay.since
    until = math.inf if replay.until is None else replay.until
    return TimeRange({**replay.ends, IN_FILE: math.inf}, since, until)


def _event_hash(event: Event) -> int:
    if isinstance(event, EdgeEvent):
        named: object = event.src, event.dst, event.op
    else:
        named = event.ids if isinstance(event, TupleEvent) else event.text
    return int.from_bytes(blake2b(msgspec.msgpack.encode(named), digest_size=7).digest())


class EventFilter:
    """Keeps the events within `times` that came after any of `erasures` of their nodes."""

    def __init__(
        self,
        settings: Settings,
        topic_id: str,
        erasures: Iterable[Erasure] = (),
        times: TimeRange | None = None,
    ) -> None:
        self._undirected, self._modes, self._times = settings.undirected, settings.modes, times
        self._offsets: dict[bytes, list[dict[int, int]]] = {}  # of the erasures in this topic
        self._times_elsewhere: dict[bytes, float] = {}  # of all others
        self._times_anywhere: dict[bytes, float] = {}
        self._ends: dict[int, int] = {}
        for one in erasures:
            _raise_to(self._times_anywhere, one.node, one.time)
            if one.is_in(settings.topic, topic_id):
                ends = one.offsets
                if one.partition is not None:  # its own record may hold further events
                    ends = ends | {one.partition: ends[one.partition] + 1}
                self._offsets.setdefault(one.node, []).append(ends)
                for number, offset in ends.items():
                    self._ends[number] = max(self._ends.get(number, 0), offset)
            else:
                _raise_to(self._times_elsewhere, one.node, one.time)
        self._latest_elsewhere = max(self._times_elsewhere.values(), default=-math.inf)
        self._latest = max(self._times_anywhere.values(), default=-math.inf)

    def keeps_all_from(self, positions: Mapping[int, int]) -> bool:
        """Say whether it has nothing to do for a reader at these offsets."""
        if self._times or self._times_elsewhere or (IN_FILE in positions and self._times_anywhere):
            return False
        return all(at >= self._ends.get(number, 0) for number, at in positions.items())

    def apply(self, decoded: Decoded, partition: int, offset: int) -> Decoded | None:
        if not isinstance(decoded, Exploded):
            return self.keep(decoded, partition, offset)
        kept = [one for event in decoded.events if (one := self.keep(event, partition, offset))]
        return Exploded(kept, min(event.ts for event in kept)) if kept else None

    def keep(self, event: Event, partition: int, offset: int) -> Event | None:
        """Return the event or None; for a merge into an erased user, the visitor's erasure."""
        if self._times and not self._times.holds(event, partition, offset):
            # An erasure counts whatever its time, unless the model was made without that past.
            return event if is_erasure(event) and not self._is_known(event) else None
        if is_erasure(event):
            return event
        if partition == IN_FILE:
            ts, times = -math.inf if offset == UNTIMED else event.ts, self._times_anywhere
            if ts > self._latest or not times:
                return event
        else:
            ts, times = event.ts, self._times_elsewhere
            if ts > self._latest_elsewhere and offset >= self._ends.get(partition, 0):
                return event
        for place, node in enumerate(self._hashes(event)):
            if (node in times and ts <= times[node]) or any(
                offset < ends.get(partition, 0)
                for ends in (() if partition == IN_FILE else self._offsets.get(node, ()))
            ):
                if not isinstance(event, EdgeEvent):
                    return None
                into_erased = event.op == "merge" and place == 0 and event.src != event.dst
                return erasing("src", event.dst, event.ts) if into_erased else None
        return event

    def _is_known(self, event: Event) -> bool:
        times = self._times_anywhere
        return any(times.get(node, -math.inf) >= event.ts for node in self._hashes(event))

    def _hashes(self, event: Event) -> list[bytes]:
        if isinstance(event, TextEvent):
            return [node_hash(TEXT_MODES[0], word) for word in set(words_of(event.text))]
        if isinstance(event, TupleEvent):
            return list(map(node_hash, self._modes, event.ids))
        if self._undirected:
            return [node_hash(role, id) for _, id in nodes_of(event) for role in ("src", "dst")]
        return [node_hash(role, id) for role, id in nodes_of(event)]


def _raise_to(times: dict[bytes, float], node: bytes, time: float) -> None:
    times[node] = max(times.get(node, time), time)
