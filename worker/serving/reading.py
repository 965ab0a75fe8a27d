"""One reading of the output topics from their start: how far it is, and whether it still holds."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, ResourceType

from edgewake.schemas.settings import Settings
from edgewake.worker.kafka.clients import FIRST_TIMEOUT, failure_of, make_consumer, make_lazy_admin
from edgewake.worker.kafka.offsets import (
    OffsetReader,
    Partition,
    consume_waiting,
    is_end,
    partition_of,
)
from edgewake.worker.kafka.topics import DAY_MS, LEAST_TOMBSTONE_RETENTION_MS, Topics
from edgewake.worker.serving.copy import VectorCopy

ASK_EVERY = 1.0
LONG_READ = 30.0
LEAST_RETENTION = LEAST_TOMBSTONE_RETENTION_MS / 1000  # a worker refuses a topic with less
FILLING_PAUSE, STARTING_PAUSE = 3.0, 60.0  # of a worker that publishes every vector again
BATCH = 1_000  # records
WAIT = 0.1

Offsets = dict[Partition, int]


class Outdated(Exception):
    """Reading on would not give what the topics hold. The message says why."""


class Moment(NamedTuple):
    """Has both clocks: one stands still in a suspended machine, and the other may be set back."""

    monotonic: float
    wall: float

    @classmethod
    def now(cls) -> "Moment":
        return cls(time.monotonic(), time.time())

    def age(self) -> float:
        now = self.now()
        return max(now.monotonic - self.monotonic, now.wall - self.wall)

    def earlier(self, seconds: float) -> "Moment":
        return Moment(self.monotonic - seconds, self.wall - seconds)


NEVER = Moment(-math.inf, -math.inf)


class Ends(NamedTuple):
    """Where the partitions end: `stable` at the first open transaction, and `written` past all."""

    asked_at: Moment
    topic_ids: dict[str, str]
    stable: Offsets
    written: Offsets


class Goals:
    """The latest ends that have been reached, and the moment `at` which they were asked for."""

    def __init__(self) -> None:
        self.at = NEVER
        self.ends: Offsets = {}
        self._goals: list[tuple[Moment, Offsets]] = []

    def aim(self, at: Moment, ends: Offsets) -> None:
        """The oldest goal stays, as a slow reader might never reach the newest."""
        self._goals[1:] = [(at, ends)]

    def advance(self, reached: Offsets) -> None:
        while self._goals and not self.unread(reached):
            self.at, self.ends = self._goals.pop(0)

    def unread(self, reached: Offsets) -> int:
        """Count the offsets up to the next goal."""
        goals = self._goals[:1]
        return sum(max(end - reached[one], 0) for _, ends in goals for one, end in ends.items())


class Reading:
    """Silence proves nothing, as the broker may be gone. So it is told each second where the
    topics end, and counts as fresh as of that question once it has read that far.
    """

    def __init__(self, settings: Settings, keeps_signs: bool) -> None:
        self.vectors = VectorCopy(settings.output_format, keeps_signs)
        self.reached: Offsets = {}
        self.topic_ids: dict[str, str] = {}
        self.stable, self.written = Goals(), Goals()
        self._began_at = self._asked_at = self._grew_at = NEVER

    def check(self, ends: Ends, retention: Callable[[], float | None]) -> None:
        """Raise Outdated if the topics were replaced, or may have lost a tombstone unread.

        `retention` gives `delete.retention.ms` in seconds, or None if Kafka does not tell.
        """
        if any(ends.topic_ids.get(name, known) != known for name, known in self.topic_ids.items()):
            raise Outdated("the topic was recreated")
        if any(ends.written.get(one, -1) < offset for one, offset in self.reached.items()):
            raise Outdated("the topic has lost records")
        behind, away = max(self.stable.at, self._began_at).age(), self._asked_at.age()
        if not self.reached or behind <= LEAST_RETENTION or ends.stable == self.stable.ends:
            return
        kept = retention()
        if behind > (DAY_MS / 1000 if kept is None else kept) / 2:
            raise Outdated(f"it fell {behind:.0f} s behind, too far for `delete.retention.ms`")
        if kept is None and away > LEAST_RETENTION:
            raise Outdated(f"it was away for {away:.0f} s, and cannot read `delete.retention.ms`")

    def aim(self, ends: Ends) -> None:
        """Take ends that have passed `check`."""
        if not self.reached:
            self._began_at = self._grew_at = ends.asked_at
        self._asked_at = ends.asked_at
        self.topic_ids |= ends.topic_ids
        self.reached = dict.fromkeys(ends.written, 0) | self.reached
        self.stable.aim(ends.asked_at, ends.stable)
        self.written.aim(ends.asked_at, ends.written)

    def apply(self, messages: list[Message]) -> None:
        """Take records, and the messages that mark the end of a partition."""
        if messages:
            size = len(self.vectors)
            self.vectors.apply(message for message in messages if message.error() is None)
            if len(self.vectors) > size:
                self._grew_at = Moment.now()
        for partition, last in {partition_of(message): message for message in messages}.items():
            self.reached[partition] = (last.offset() or 0) + (last.error() is None)
        if self._asked_at.age() <= LEAST_RETENTION:  # else `check` must first judge the absence
            self.stable.advance(self.reached)
            self.written.advance(self.reached)

    def is_whole(self) -> bool:
        """Say whether it has every key, having given an open transaction a moment to end.

        During a long read, the cleaner may replace a record by one past the end.
        """
        has_waited = self.stable.at.earlier(ASK_EVERY) >= self._began_at
        return self.stable.at.age() < LONG_READ and (self.written.at > NEVER or has_waited)

    def is_filling(self, old: "Reading") -> bool:
        """Say whether a worker seems to be publishing the `old` vectors to a new topic still."""
        if self.topic_ids == old.topic_ids or len(self.vectors) >= len(old.vectors):
            return False
        has_roles = self.vectors.indexes.keys() >= old.vectors.indexes.keys()
        return self._grew_at.age() < (FILLING_PAUSE if has_roles else STARTING_PAUSE)


class Fetcher:
    """Holds all of a follower's connections. A call blocks for seconds at most."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics = settings, Topics.of(settings).outputs
        self._admin = make_lazy_admin(settings)
        self._stable = OffsetReader(settings, "read_committed", 2 * FIRST_TIMEOUT)
        self._written = OffsetReader(settings, "read_uncommitted", 2 * FIRST_TIMEOUT)
        self._consumer: Consumer | None = None
        self._assigned: tuple[Reading, int] | None = None

    def ends(self) -> Ends:
        """Raises KafkaException."""
        asked_at, partitions = Moment.now(), []
        self._admin.poll(0)  # serves errors, which would pile up
        for name in self._topics:
            cluster = self._admin.list_topics(name, FIRST_TIMEOUT)
            if error := cluster.topics[name].error:
                raise failure_of(error.code(), f"{name}: {error.str()}")
            partitions += [(name, number) for number in cluster.topics[name].partitions]
        written, stable = self._written.ends(partitions), self._stable.ends(partitions)
        # Only a controller is asked for ids, and the demo's built-in broker has none.
        ids = self._topic_ids() if cluster.controller_id in cluster.brokers else {}
        return Ends(asked_at, ids, stable, written)

    def retention(self) -> float | None:
        """Return the seconds for which tombstones stay, or None if Kafka does not tell."""
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in self._topics]
        answers = self._admin.describe_configs(resources, request_timeout=FIRST_TIMEOUT).values()
        try:
            values = [int(answer.result()["delete.retention.ms"].value) for answer in answers]
        except (KafkaException, KeyError, TypeError):
            return None
        return min(math.inf if value < 0 else value / 1000 for value in values)

    def fetch(self, reading: Reading) -> list[Message]:
        """Return a reading's next records and ends. Raises KafkaException or Outdated."""
        if self._assigned != (reading, len(reading.reached)):
            self._assign(reading)
        if self._consumer is None:
            time.sleep(WAIT)
            return []
        try:
            messages = consume_waiting(self._consumer, BATCH, WAIT)
            return [message for message in messages if message.error() is None or is_end(message)]
        except KafkaException as failure:
            self._assigned = None  # the rest of the batch must come again
            if failure.args[0].code() == KafkaError._AUTO_OFFSET_RESET:
                raise Outdated("the topic has lost records") from None
            raise

    def close(self) -> None:
        self._stable.close()
        self._written.close()
        if self._consumer is not None:
            self._consumer.close()

    def _topic_ids(self) -> dict[str, str]:
        topics = TopicCollection(list(self._topics))
        answers = self._admin.describe_topics(topics, request_timeout=FIRST_TIMEOUT)
        return {name: str(answer.result().topic_id) for name, answer in answers.items()}

    def _assign(self, reading: Reading) -> None:
        """Take a new consumer, as an old one holds on to what it knew of the topics."""
        old, self._consumer = self._consumer, None
        if old is not None:
            old.close()
        if reading.reached:
            self._consumer = make_consumer(self._settings)
            with suppress(KafkaException):  # else it looks for the starts half a second later
                self._consumer.list_topics(self._topics[0], FIRST_TIMEOUT)
            starts = reading.reached.items()
            self._consumer.assign([TopicPartition(*p, at or OFFSET_BEGINNING) for p, at in starts])
        self._assigned = reading, len(reading.reached)
