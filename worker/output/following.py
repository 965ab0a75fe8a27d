"""Keeps a copy of the output topics in memory, from threads of its own."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import Published, decode_vector, parse_key
from edgewake.worker.kafka.clients import CONNECT_TIMEOUT, is_refusal, make_admin, make_consumer
from edgewake.worker.kafka.offsets import (
    OffsetReader,
    Partition,
    consume_waiting,
    is_end,
    partition_of,
    read_leaders,
)
from edgewake.worker.kafka.retrying import FIRST_TIMEOUT, PATIENCE
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.output.vector_index import Table, VectorIndex

BATCH = 1_000  # records; a search may have to wait for the decoding of one batch
WAIT = 0.1
CHECK_EVERY = 1.0
LONG_READ = 30.0


class OutputFollower:
    """Reads committed vectors and tombstones from the start, and then as they come.

    Silence proves nothing, as the broker may be gone. So a second thread asks each second where
    the topics end, and the copy counts as fresh as of that question once it has read that far.

    Making one blocks until a broker answers. It raises EdgewakeError if none does.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._admin = settings, make_admin(settings)
        self._indexes: dict[str, VectorIndex] = {}
        self._reached: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        self._fresh_at = self._wanted_at = -math.inf
        self._misses = 0
        self._failure: str | None = None
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._run, args=[work], name="edgewake-client", daemon=True)
            for work in (self._read, self._check_ends)
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def caught_up(self) -> bool:
        """Whether it has read the topics to their ends once, and still follows them."""
        return self._fresh_at > -math.inf and not self._failure

    @property
    def staleness(self) -> float:
        """All that was committed this many seconds ago has been read. Infinite at first."""
        return time.monotonic() - self._fresh_at

    def wait_until_caught_up(self, patience: float = PATIENCE) -> None:
        """Block until all that is committed now has been read.

        Raises EdgewakeError if it has stopped, or gets no nearer in `patience` seconds.
        """
        with self._changed:
            self._wanted_at = now = time.monotonic()
            self._changed.notify_all()
            unread = self._unread()
            while not self._changed.wait_for(
                lambda: self._failure or self._fresh_at >= now, patience
            ):
                before, unread = unread, self._unread()
                if unread == before:
                    raise EdgewakeError(
                        f"Kafka at {self._settings.brokers} stopped sending records; try again"
                    )
        self._raise_failure()

    def counts(self) -> dict[str, int]:
        """Return how many vectors each role has. Raises EdgewakeError unless it is caught up."""
        return {role: len(index) for role, index in self._current().items()}

    def has(self, role: str, id: str) -> bool:
        """Say whether a node has a vector. Raises EdgewakeError unless it is caught up."""
        return str(id) in self._current().get(role, ())

    def tables(self) -> dict[str, Table]:
        """Return a copy of the vectors, by role. Raises EdgewakeError unless it is caught up."""
        return {role: index.table() for role, index in self._current().items()}

    def close(self) -> None:
        """Stop reading. If the broker is gone, this blocks for some seconds."""
        self._stop("the client is closed")
        for thread in self._threads:
            thread.join()

    def _current(self) -> dict[str, VectorIndex]:
        """Return the roles that have vectors."""
        self._raise_failure()
        if not self.caught_up:
            raise EdgewakeError("the vectors are still being read; call `wait_until_caught_up`")
        return {role: index for role, index in sorted(self._indexes.items()) if len(index)}

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except KafkaException as error:
            self._stop(f"cannot follow the output topic: {error.args[0].str()}")
        except EdgewakeError as error:
            self._stop(str(error))
        finally:
            self._stop("a thread of the client failed; its traceback has the cause")

    def _stop(self, cause: str) -> None:
        with self._changed:
            self._failure = self._failure or cause
            self._changed.notify_all()

    def _raise_failure(self) -> None:
        if self._failure:
            raise EdgewakeError(self._failure)

    def _read(self) -> None:
        assigned: set[Partition] = set()
        with closing(make_consumer(self._settings)) as consumer:
            while not self._failure:
                if new := self._ends.keys() - assigned:
                    starts = [TopicPartition(*partition, OFFSET_BEGINNING) for partition in new]
                    consumer.incremental_assign(starts)
                    assigned |= new
                if messages := consume_waiting(consumer, BATCH, WAIT):
                    self._apply(messages)

    def _apply(self, messages: list[Message]) -> None:
        latest: dict[bytes | None, bytes | None] = {}
        last: dict[Partition, Message] = {}
        for message in messages:
            if message.error() is None:
                latest[message.key()] = message.value()
            elif not is_end(message):
                continue
            last[partition_of(message)] = message
        changes: dict[str, dict[str, Published | None]] = defaultdict(dict)
        for key, value in latest.items():
            if value is None:
                role, node = parse_key(key or b"")
                changes[role][node] = None
            else:
                published = decode_vector(self._settings.output_format, value)
                changes[published.role][published.id] = published
        for role, changed in changes.items():
            self._indexes.setdefault(role, VectorIndex()).update(changed)
        with self._changed:
            for partition, message in last.items():
                self._reached[partition] = (message.offset() or 0) + (message.error() is None)
            self._changed.notify_all()

    def _check_ends(self) -> None:
        with closing(OffsetReader(self._settings, "read_committed", 2 * FIRST_TIMEOUT)) as reader:
            while not self._failure:
                try:
                    # During a long read, the cleaner may replace a record by one past the end.
                    if self.staleness > LONG_READ:
                        self._reach_ends(reader)
                    asked_at = time.monotonic()
                    self._reach_ends(reader)
                except KafkaException as error:
                    if is_refusal(error.args[0]):
                        raise
                    time.sleep(WAIT)
                    continue
                with self._changed:
                    if not self._failure:
                        self._fresh_at = asked_at
                    self._changed.notify_all()
                    self._changed.wait_for(
                        lambda: self._failure or self._wanted_at > self._fresh_at, CHECK_EVERY
                    )

    def _reach_ends(self, reader: OffsetReader) -> None:
        """Ask where each partition ends, and wait until the reading thread is there."""
        self._ends = reader.ends(self._partitions())
        with self._changed:
            self._changed.wait_for(lambda: self._failure or not self._unread())

    def _unread(self) -> int:
        return sum(max(end - self._reached.get(one, 0), 0) for one, end in self._ends.items())

    def _partitions(self) -> list[Partition]:
        """Ask again for a missing topic, as it may be new, or a restarted broker may lag."""
        self._admin.poll(0)  # serves errors, which would pile up
        partitions = []
        for name in Topics.of(self._settings).outputs:
            try:
                partitions += [(name, n) for n in read_leaders(self._admin, name, FIRST_TIMEOUT)]
            except KafkaException as error:
                is_missing = error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART
                self._misses = self._misses + 1 if is_missing else 0
                if self._misses * WAIT > CONNECT_TIMEOUT:
                    raise EdgewakeError(
                        f"the output topic {name} does not exist; give the `name` and the output "
                        "settings that the worker has"
                    ) from None
                raise
        self._misses = 0
        return partitions
