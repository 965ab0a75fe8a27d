"""Finds the input partitions that cannot be read, and says why."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import structlog
from confluent_kafka import TopicCollection
from confluent_kafka.admin import AdminClient

from edgewake.worker.clock import Clock
from edgewake.worker.input.partition_buffers import PartitionBuffer
from edgewake.worker.observability import metrics

log = structlog.get_logger()

# In reviews, which are a second apart or more: time spent on a slow commit must not count.
LEADER_PATIENCE = 3
PATIENCE = 20

NO_LEADER = "it has no leader"
OPEN_TRANSACTION = "a producer has left a transaction open on it"
SILENT = "its broker sends none of its records"


class Leaders:
    """Keeps asking which of a topic's partitions have no leader, and never blocks."""

    def __init__(self, admin: AdminClient, topic: str, missing: Collection[int]) -> None:
        self.missing = set(missing)
        self._admin, self._topic = admin, topic
        self._answer: Future[Any] | None = None

    def refresh(self) -> None:
        """Take the answer to the last question, if there is one, and ask again."""
        if self._answer and not self._answer.done():
            return
        if self._answer and not self._answer.exception():
            partitions = self._answer.result().partitions
            self.missing = {partition.id for partition in partitions if partition.leader is None}
        self._admin.poll(0)
        self._answer = self._admin.describe_topics(TopicCollection([self._topic]))[self._topic]


@dataclass
class _Wait:
    offset: int
    since: float
    reviews: int = 0
    cause: str | None = None


class StuckPartitions:
    """Watches for partitions that stay at one offset though they have, or may have, records."""

    def __init__(self, topic: str, clock: Clock) -> None:
        self._topic, self._clock = topic, clock
        self._waits: dict[int, _Wait] = {}

    def review(self, fetching: Mapping[int, PartitionBuffer], leaderless: Collection[int]) -> None:
        """Mark the stuck buffers, and log each change."""
        awaited = {n: buffer for n, buffer in fetching.items() if buffer.unread or n in leaderless}
        for number, wait in list(self._waits.items()):
            if number not in awaited or awaited[number].read_to != wait.offset:
                del self._waits[number]
                if number in fetching:
                    fetching[number].stuck_at = -1
                if wait.cause:
                    log.info("an input partition is no longer stuck", partition=number)
        for number, buffer in awaited.items():
            wait = self._waits.setdefault(number, _Wait(buffer.read_to, self._clock.monotonic()))
            wait.reviews += 1
            cause = _cause(buffer, wait.reviews, number in leaderless)
            if cause and cause != wait.cause:
                warn_of_stuck(self._topic, number, cause)
            wait.cause, buffer.stuck_at = cause, buffer.read_to if cause else -1
        metrics.STUCK_PARTITIONS.set(sum(bool(wait.cause) for wait in self._waits.values()))

    def longest_wait(self) -> float:
        """The seconds for which some partition has stayed at one offset, or 0."""
        now = self._clock.monotonic()
        return max(
            (now - wait.since for wait in self._waits.values() if wait.reviews > 1), default=0
        )


def warn_of_stuck(topic: str, partition: int, cause: str) -> None:
    log.warning("waiting for an input partition", topic=topic, partition=partition, cause=cause)


def _cause(buffer: PartitionBuffer, reviews: int, leaderless: bool) -> str | None:
    if leaderless:
        return NO_LEADER if reviews >= LEADER_PATIENCE else None
    if reviews < PATIENCE:
        return None
    return OPEN_TRANSACTION if buffer.at_end else SILENT
