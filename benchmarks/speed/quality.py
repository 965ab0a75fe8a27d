"""Ranking quality of one worker and of four, scored from the output topic as it was read."""

from collections import Counter, deque
from contextlib import closing

import numpy as np
from confluent_kafka import Message

from benchmarks import streams
from benchmarks.speed.results import figure, heading
from benchmarks.speed.timed_deployment import EVENTS, Deployment, Rig, total, wait_until
from benchmarks.speed.traffic import Traffic, encode, pour
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.vectors import decode_vector, floats, parse_key
from edgewake.worker.serving.copy import VectorCopy
from edgewake.worker.serving.shelves import Shelves
from edgewake.worker.tools.evaluate.ranking import rank_model
from edgewake.worker.tools.evaluate.timeline import Timeline

RATE = 1_400
STREAMS = ("collegemsg", "wikipedia", "globo")
PREFIX = 42_000
QUERIES = 14_000
BACKLOG = 500_000
AFTER_BACKLOG = 14_000
PUBLISH_INTERVALS = (0, 1, 10)
INTERVAL_EVENTS = 126_000


class Playback:
    """A model for `rank_model` that is a client, with what was read before each event was sent."""

    def __init__(self) -> None:
        self.longest = 0.0
        self.upserts: Counter[str] = Counter()
        self._log: deque[tuple[int, list[Message]]] = deque()
        self._position = 0
        self._copy = VectorCopy("msgpack")
        self.scores = Shelves(lambda: self._copy).scores

    def record(self, produced: int, messages: list[Message]) -> None:
        self.upserts.update(parse_key(message.key())[0] for message in messages)
        self._log.append((produced, messages))

    def apply(self, events: list[EdgeEvent]) -> None:
        self._position += len(events)
        while self._log and self._log[0][0] <= self._position:
            self._copy.apply(messages := self._log.popleft()[1])
            for record in (decode_vector("msgpack", one.value()) for one in messages):
                if record.role == "dst":
                    self.longest = max(self.longest, float(np.linalg.norm(floats(record.vector))))


def measure_groups(rig: Rig) -> None:
    for name in STREAMS:
        timeline = _timeline(rig, name, rig.events or PREFIX, QUERIES)
        heading(f"Group quality: the first {len(timeline.events):,} events of {name}")
        one, four = (_score(rig, timeline, size)[0] for size in (1, 4))
        figure("MRR of one worker", one)
        figure("MRR of four workers", four)
        figure("four over one", four / one, least=0.95)


def measure_sharing(rig: Rig) -> None:
    timeline = _timeline(rig, "wikipedia", rig.events or PREFIX, QUERIES)
    heading(f"One space: preset paper on the first {len(timeline.events):,} events of wikipedia")
    for label, size, flags in (
        ("one worker", 1, ()),
        ("four workers", 4, ()),
        ("four workers with the exchange cut", 4, ("--cut-exchange",)),
    ):
        figure(f"MRR of {label}", _score(rig, timeline, size, "--preset", "paper", *flags)[0])


def measure_backlog(rig: Rig) -> None:
    backlog = rig.events or BACKLOG
    timeline = _timeline(rig, "globo", backlog + AFTER_BACKLOG, (backlog + AFTER_BACKLOG) // 2)
    timeline.queries = [query for query in timeline.queries if query.asked_at >= backlog]
    heading(f"After a backlog of {backlog:,} events of globo: the next {AFTER_BACKLOG:,}, live")
    scores = {}
    for size in (1, 4):
        scores[size], playback = _score(rig, timeline, size, backlog=backlog)
        figure(f"group of {size}: MRR", scores[size])
        figure(f"group of {size}: longest dst vector ever published", playback.longest)
    figure("four over one", scores[4] / scores[1])


def measure_publish_intervals(rig: Rig) -> None:
    timeline = _timeline(rig, "globo", rig.events or INTERVAL_EVENTS, QUERIES)
    events = len(timeline.events)
    for seconds in PUBLISH_INTERVALS:
        heading(
            f"publish_interval = {seconds}: the first {events:,} events of globo, at {RATE:,}/s"
        )
        flags = ("--publish-interval", str(seconds)) if seconds else ()
        mrr, playback = _score(rig, timeline, 1, *flags)
        figure("MRR", mrr)
        for role in ("src", "dst"):
            figure(f"upserts of {role}", playback.upserts[role] / events, "an event")


def _timeline(rig: Rig, name: str, events: int, queries: int) -> Timeline:
    stream = streams.load(rig.data, name, events)
    return Timeline([EdgeEvent(*event) for event in zip(*stream, strict=True)], queries=queries)


def _score(
    rig: Rig, timeline: Timeline, size: int, *flags: str, backlog: int = 0
) -> tuple[float, Playback]:
    """Return a new group's MRR, and what it published while the events were produced."""
    records = list(encode((event.src, event.dst, event.ts) for event in timeline.events))
    playback = Playback()
    with Deployment(rig, *flags) as deployment:
        deployment.create_input()
        workers = deployment.group(size)
        pour(deployment, records[:backlog])
        wait_until(lambda: total(workers)[EVENTS] >= backlog)
        with closing(Traffic(deployment, from_start=True)) as traffic:
            while backlog and (read := traffic.read(0.3)):
                playback.record(backlog, read)
            for sent, read in traffic.pace(records[backlog:], RATE):
                playback.record(backlog + sent, read)
        wait_until(lambda: total(workers)[EVENTS] >= len(records))
    return rank_model(playback, timeline).mrr, playback
