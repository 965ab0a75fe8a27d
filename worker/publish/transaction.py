"""One Kafka transaction for each commit."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count, repeat
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition, murmur2

from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.changelog import Records
from edgewake.worker.consume.dead_letters import DeadLetter
from edgewake.worker.kafka.clients import failure_of, make_producer
from edgewake.worker.kafka.offsets import QUERY_TIMEOUT, Partition, partition_of
from edgewake.worker.kafka.topics import Topics

STAGE_TIMEOUT = 20.0  # seconds for which one stage of a commit is tried
OFFSETS_TIMEOUT = 5.0
ROLL_KEY = b"edgewake:roll"  # has the form of a vector's key
LINGER_MS = 100  # fills the batches of a large commit; the flush waits for none of it

# librdkafka's call that sends offsets ignores its timeout, and nothing cancels it: not a close, an
# abort or fencing. It hangs when the client has dropped the broker that it knew as the group's
# coordinator, until another connection opens or closes (its issues 5456 and 5511).
AGAINST_HANGS = {
    # Drop no broker because all are down. If they never return, the next producer bootstraps.
    "metadata.recovery.strategy": "none",
    # A broker may still leave the cluster. A connection that closes then ends the hung call.
    "connections.max.idle.ms": 240_000,
}

# A topic, keys, values, and the headers that each record has.
VectorRecords = tuple[str, list[bytes], list[bytes | None], list[tuple[str, bytes]]]


class CommitBatch(NamedTuple):
    """What one transaction carries. `sharded` is by topic."""

    sharded: Mapping[str, Records]
    vectors: list[VectorRecords]
    dead_letters: list[DeadLetter]
    offsets: list[TopicPartition]


class TransactionalProducer:
    """Commits batches, each in one transaction. It calls `beat` each second that it waits.

    Any KafkaException closes it, and its next use opens it again. A commit's outcome is then
    unknown: `open` it and restore, which shows whether the commit landed.
    """

    def __init__(
        self,
        settings: Settings,
        topics: Topics,
        worker_id: str,
        beat: Callable[[], None] = lambda: None,
        output_partitions: Mapping[str, int] = {},
    ) -> None:
        self._output_partitions = output_partitions
        self.is_open = False
        self._settings, self._topics, self._beat = settings, topics, beat
        self._id = f"{settings.name}-{worker_id}"
        self._ends: dict[Partition, int] = {}

    def open(self) -> None:
        """Connect, unless it is open, and end any transaction that was left open under its id.

        Blocks for up to STAGE_TIMEOUT. Raises KafkaException.
        """
        if self.is_open:
            return
        fixed = {"transactional.id": self._id, "linger.ms": LINGER_MS}
        self._producer: Producer = make_producer(self._settings, fixed, AGAINST_HANGS)
        self.is_open = True
        with self._open_until_failure():
            self._retry(self._producer.init_transactions)
            for topic in self._topics.own:
                self._producer.list_topics(topic, QUERY_TIMEOUT)  # else a first record waits 1 s

    def commit(self, batch: CommitBatch, generation: Any) -> dict[Partition, int]:
        """Commit, and return the offset after the last record in each sharded partition written.

        The offsets go last, as they carry the group's generation: a worker that has been replaced
        fails there, and one that passes has written all that its successor will wait for.
        Each stage blocks for up to STAGE_TIMEOUT. Raises KafkaException.
        """
        self._ends = {}
        with self._open_until_failure():
            self._producer.begin_transaction()
            self._produce(batch)
            self._flush()
            self._send_offsets(batch.offsets, generation)
            self._end()
        return self._ends

    def roll_segments(self, owned: Collection[int], shards: int) -> None:
        """Abort a tombstone in each owned partition, which no reader of committed records sees.

        Kafka compacts and deletes only closed segments, and closes one only when it appends. So a
        silent partition would keep the bytes of erased nodes for ever. Raises KafkaException.
        """
        with self._open_until_failure():
            self._producer.begin_transaction()
            for topic in (*self._topics.sharded, *self._topics.outputs):
                for number in (
                    self._producer.list_topics(topic, QUERY_TIMEOUT).topics[topic].partitions
                ):
                    if number % shards in owned:
                        self._producer.produce(topic, None, ROLL_KEY, number)
            self._flush()
            self._retry(self._producer.abort_transaction)

    @contextmanager
    def unseen(self) -> Iterator[Callable[[str, bytes | None], int | None]]:
        """Yield a function that appends a value to a topic's partition 0, and gives its offset.

        All of them are then aborted, so no reader of committed records sees any.
        Raises KafkaException.
        """

        def append(topic: str, value: bytes | None) -> int | None:
            reports: list[tuple[KafkaError | None, Message]] = []
            self._producer.produce(topic, value, ROLL_KEY, 0, lambda *one: reports.append(one))
            self._flush()
            [(error, message)] = reports
            if error:
                try:
                    self._end()  # Kafka refuses it now, and only that names the cause
                except KafkaException as failure:
                    error = failure.args[0]
                raise failure_of(error.code(), f"cannot write to {topic}: {error.str()}")
            return message.offset()

        with self._open_until_failure():
            self._producer.begin_transaction()
            yield append
            self._retry(self._producer.abort_transaction)

    def poll(self) -> None:
        """Serve the producer's logs between commits. Raises KafkaException for a fatal error."""
        with self._open_until_failure():
            self._producer.poll(0)

    def close(self) -> None:
        """Drop the producer and its unsent records, without waiting for the broker."""
        if not self.is_open:
            return
        self.is_open = False
        self._producer.purge(blocking=False)
        with suppress(KafkaException), _unwrapped():
            self._producer.poll(0)
        del self._producer

    @contextmanager
    def _open_until_failure(self) -> Iterator[None]:
        self.open()
        try:
            with _unwrapped():
                yield
        except KafkaException:
            self.close()
            raise

    def _produce(self, batch: CommitBatch) -> None:
        for topic, records in batch.sharded.items():
            self._produce_sharded(topic, records)
        self._produce_vectors(batch)
        topic = self._topics.dead_letters
        for letter in batch.dead_letters:
            for key, value, headers in letter.parts():
                partition = 0  # keeps the parts of one letter in order
                self._producer.produce(topic, value, key, partition, headers=headers)

    def _produce_sharded(self, topic: str, records: Records) -> None:
        shards, keys, values = records
        callbacks: list[object] = [None] * len(shards)
        for last in dict(zip(shards, count())).values():
            callbacks[last] = self._note_end
        self._produce_columns(topic, values, keys, shards, callbacks)

    def _produce_vectors(self, batch: CommitBatch) -> None:
        for topic, keys, values, headers in batch.vectors:
            partitions = map(murmur2, keys, repeat(self._output_partitions[topic]))
            unset = repeat(None), repeat(None), repeat(0)  # two callbacks and the timestamp
            self._produce_columns(topic, values, keys, partitions, *unset, repeat(headers))

    def _produce_columns(self, topic: str, *columns: Iterable[Any]) -> None:
        """Loop in C: a loop in Python would take as long again as `produce` itself."""
        deque(map(self._producer.produce, repeat(topic), *columns), maxlen=0)

    def _note_end(self, error: KafkaError | None, message: Message) -> None:
        offset = message.offset()
        # A retried batch may come back without offsets; the copy on disk then simply trails.
        if error is None and offset is not None and offset >= 0:
            self._ends[partition_of(message)] = offset + 1

    def _flush(self) -> None:
        """Wait for as long as records keep leaving, as they do slowly under a quota."""
        before, deadline = 0, 0.0
        while unsent := self._producer.flush(1.0):
            self._beat()
            if unsent != before:
                before, deadline = unsent, time.monotonic() + STAGE_TIMEOUT
            elif time.monotonic() > deadline:
                raise failure_of(KafkaError._TIMED_OUT, "the broker takes no records")

    def _send_offsets(self, offsets: list[TopicPartition], generation: Any) -> None:
        """Call from a thread that can be left behind to end later; see AGAINST_HANGS."""
        send = self._producer.send_offsets_to_transaction
        outcome: SimpleQueue[Exception | None] = SimpleQueue()

        def call() -> None:
            try:
                send(offsets, generation, OFFSETS_TIMEOUT)
            except Exception as error:
                outcome.put(error)
            else:
                outcome.put(None)

        threading.Thread(target=call, name="send-offsets", daemon=True).start()
        try:
            error = outcome.get(timeout=OFFSETS_TIMEOUT)
        except Empty:
            raise failure_of(
                KafkaError._TIMED_OUT, "the group's coordinator takes no offsets"
            ) from None
        if error:
            raise error

    def _end(self) -> None:
        self._retry(self._producer.commit_transaction)

    def _retry(self, call: Callable[[float], None]) -> None:
        """Resume a call that timed out, a second at a time."""
        deadline = time.monotonic() + STAGE_TIMEOUT
        while True:
            self._beat()
            try:
                return call(1.0)
            except KafkaException as error:
                if not error.args[0].retriable() or time.monotonic() > deadline:
                    raise


@contextmanager
def _unwrapped() -> Iterator[None]:
    """confluent-kafka turns a fatal error into a SystemError if a callback runs after it."""
    try:
        yield
    except SystemError as error:
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KafkaException):
            raise cause from None
        raise
