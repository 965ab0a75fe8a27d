"""Counts the keys and values that a deployment writes to its state and mailbox topics."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from benchmarks.speed.timed_deployment import Deployment, in_background, wait_until
from benchmarks.speed.traffic import BATCH, ended, open_reader

Offsets = dict[tuple[str, int], int]


@contextmanager
def counting_state(deployment: Deployment) -> Iterator[Counter[str]]:
    """Yield the bytes written during the block, by topic; they are complete after it.

    It reads each record before its commit, as a worker may delete it soon after. Raises
    KafkaException if one was deleted unread.
    """
    written: Counter[str] = Counter()
    topics = deployment.state_topics()
    reader = open_reader(deployment.brokers, topics, from_start=False, isolation="read_uncommitted")
    reached = _ends(deployment, partitions := reader.assignment())
    starts, ends = dict(reached), {}

    def count() -> None:
        for message in reader.consume(BATCH, 0.1):
            partition = message.topic(), message.partition()
            reached[partition] = offset = message.offset()
            if message.error():
                ended(message)
            elif starts[partition] <= offset < ends.get(partition, math.inf):
                written[message.topic()] += len(message.key() or b"") + len(message)

    with closing(reader), in_background(count, 0) as counting:
        yield written
        ends.update(_ends(deployment, partitions))
        wait_until(lambda: counting.done() or all(reached[one] >= ends[one] for one in ends), 0.02)


def _ends(deployment: Deployment, partitions: list[TopicPartition]) -> Offsets:
    answers = deployment.admin.list_offsets(dict.fromkeys(partitions, OffsetSpec.latest()))
    return {(one.topic, one.partition): answer.result().offset for one, answer in answers.items()}
