"""Times live events, from when each is due to be produced until both its vectors can be read."""

import gc
import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import numpy as np
from confluent_kafka import Message

from benchmarks.speed.timed_deployment import Deployment
from benchmarks.speed.traffic import Traffic, encode
from benchmarks.streams import Stream
from edgewake.schemas.vectors import decode_vector, vector_key

TIMED_A_SECOND = 200  # events, at most
ALONE = 1.0  # seconds since the previous event of a timed event's dst
SHIFT = 100_003

Event = tuple[str, str, float]


class LiveEvents:
    """Follows a stream with more clicks by its users on its articles, in new pairs."""

    def __init__(self, stream: Stream) -> None:
        shift = SHIFT % len(stream.src)
        self._pairs = itertools.cycle(zip(stream.src[shift:], stream.dst, strict=False))
        self.clock = stream.ts[-1]

    def take(self, seconds: float, rate: float) -> Iterator[Event]:
        """Each event has a time of its own, later than any before."""
        for src, dst in itertools.islice(self._pairs, math.ceil(seconds * rate)):
            self.clock += 1 / rate
            yield src, dst, self.clock


class Stopwatch:
    """Keeps the delays, in seconds, of some of the events that are produced at `rate`.

    A vector's `ts` is that of the event learned last, and partitions may overtake each other. So
    only an event that does not closely follow another of its dst can be told in the output.
    """

    def __init__(self, rate: float) -> None:
        self.delays: list[float] = []
        self.longest_pause = 0.0  # between two arrivals of any vectors
        self._rate = rate
        self._arrived_at = math.inf
        self._awaited: dict[bytes, deque[tuple[float, float]]] = defaultdict(deque)  # ts, due
        self._missing: dict[float, int] = {}  # how many vectors, by when their event was due

    @property
    def unseen(self) -> int:
        return len(self._missing)

    def watch(self, events: Iterable[Event]) -> Iterator[Event]:
        """Pass the events on. The first is due when it is asked for."""
        began, next_at, previous = time.monotonic(), 0.0, {}
        for number, event in enumerate(events):
            src, dst, ts = event
            due = began + number / self._rate
            if due >= next_at and due - previous.get(dst, -math.inf) >= ALONE:
                next_at = due + 1 / TIMED_A_SECOND
                self._missing[due] = 2
                for key in (vector_key("src", src), vector_key("dst", dst)):
                    self._awaited[key].append((ts, due))
            previous[dst] = due
            yield event

    def note(self, messages: list[Message]) -> None:
        if not messages:
            return
        now, awaited = time.monotonic(), self._awaited
        self.longest_pause = max(self.longest_pause, now - self._arrived_at)
        self._arrived_at = now
        for message in messages:
            if (waiting := awaited.get(message.key())) and (value := message.value()):
                learned_until = decode_vector("msgpack", value).ts
                while waiting and waiting[0][0] <= learned_until:
                    self._count_vector(waiting.popleft()[1], now)

    def percentile(self, share: float) -> float:
        """An event whose vectors never came has an infinite delay."""
        return float(np.percentile(self.delays + [math.inf] * self.unseen, share, method="higher"))

    def _count_vector(self, due: float, now: float) -> None:
        self._missing[due] -= 1
        if not self._missing[due]:
            del self._missing[due]
            self.delays.append(now - due)


def measure_delays(
    deployment: Deployment,
    events: Iterable[Event],
    rate: float,
    until: Callable[[Stopwatch], bool] = lambda _: False,
    patience: float = 15,
) -> Stopwatch:
    """Produce the events, or stop when `until` says so.

    Then wait for the vectors still unseen, until the output is silent for `patience` seconds.
    """
    stopwatch = Stopwatch(rate)
    gc.freeze()  # or a collection would walk the stream's lists, and be timed as a delay
    with closing(Traffic(deployment)) as traffic:
        for _, messages in traffic.pace(encode(stopwatch.watch(events)), rate):
            stopwatch.note(messages)
            if messages and until(stopwatch):
                break
        deadline = time.monotonic() + patience
        while stopwatch.unseen and time.monotonic() < deadline:
            if messages := traffic.read():
                stopwatch.note(messages)
                deadline = time.monotonic() + patience
    return stopwatch
