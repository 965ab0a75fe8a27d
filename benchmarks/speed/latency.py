"""Times live events, from when each is due to be produced until both its vectors can be read."""

import bisect
import itertools
import math
import time
from collections import defaultdict
from contextlib import closing

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from benchmarks.speed.timed_deployment import Deployment
from benchmarks.speed.traffic import Traffic, encode
from benchmarks.streams import Stream
from edgewake.schemas.vectors import decode_vector, vector_key

WATCHED = 5_000  # events of one run that are timed, evenly spaced
SHIFT = 100_003


class LiveEvents:
    """Follows a stream with more clicks by its users on its articles, in new pairs."""

    def __init__(self, stream: Stream) -> None:
        shift = SHIFT % len(stream.src)
        self._pairs = itertools.cycle(zip(stream.src[shift:], stream.dst, strict=False))
        self._clock = stream.ts[-1]

    def take(self, count: int, rate: float) -> list[tuple[str, str, float]]:
        """Each event has a time of its own, later than any before."""
        start, self._clock = self._clock + 1, self._clock + 1 + count / rate
        pairs = itertools.islice(self._pairs, count)
        return [(src, dst, start + number / rate) for number, (src, dst) in enumerate(pairs)]


class _Arrivals:
    """Notes when the vectors of some keys arrive, and leaves the decoding until later."""

    def __init__(self, keys: set[bytes]) -> None:
        self._keys = keys
        self._raw: list[tuple[float, Message]] = []
        self._seen: dict[bytes, list[tuple[float, float]]] = defaultdict(list)

    def note(self, messages: list[Message]) -> None:
        now, keys = time.monotonic(), self._keys
        self._raw += [(now, message) for message in messages if message.key() in keys]

    def first(self, key: bytes, ts: float) -> float:
        """Say when a vector that has learned the event at `ts` arrived: infinity if none has."""
        for at, message in self._raw:
            if value := message.value():
                self._seen[message.key()].append((decode_vector("msgpack", value)[3], at))
        self._raw.clear()
        seen = self._seen[key]
        place = bisect.bisect_left(seen, (ts, -math.inf))
        return seen[place][1] if place < len(seen) else math.inf


def measure_delays(
    deployment: Deployment, events: list[tuple[str, str, float]], rate: float, patience: float = 5
) -> NDArray[np.float64]:
    """Return delays in seconds; infinity for an event not seen within `patience` of the end."""
    numbers = range(0, len(events), max(len(events) // WATCHED, 1))
    ends = {
        number: (vector_key("src", events[number][0]), vector_key("dst", events[number][1]))
        for number in numbers
    }
    arrivals = _Arrivals({key for keys in ends.values() for key in keys})

    def readable_at(number: int) -> float:
        return max(arrivals.first(key, events[number][2]) for key in ends[number])

    with closing(Traffic(deployment)) as traffic:
        began = traffic.pace(list(encode(events)), rate, lambda _, read: arrivals.note(read))
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            if read := traffic.read(0.01):
                arrivals.note(read)
            elif time.monotonic() > deadline - patience + 0.5 and all(
                math.isfinite(readable_at(number)) for number in reversed(numbers)
            ):
                break
    return np.array([readable_at(number) - began - number / rate for number in numbers])


def percentile(delays: NDArray[np.float64], share: float) -> float:
    return float(np.percentile(delays, share, method="higher"))
