"""Offsets that expire, are reset or are lost, and state that does not fit."""

from itertools import islice

import msgspec
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from edgewake.schemas.stored.manifest import MANIFEST_KEY
from edgewake.schemas.stored.migrations import FORMAT
from edgewake.worker.kafka.clients import make_producer
from edgewake.worker.kafka.topics import describe
from tests.support.click_stream import clicks
from tests.support.faulty import NO_EVICTION
from tests.support.promises import check_promises

EVENTS = list(islice(clicks(), 900))


@pytest.fixture
def stopped(deploy):
    """A deployment that has learned 300 events, and whose group is empty."""
    deployment = deploy()
    deployment.send(EVENTS[:300])
    worker = deployment.start(static=False)
    deployment.wait_until_caught_up()
    worker.stop()
    return deployment


def refusal(deployment, **settings) -> str:
    """Start a worker that must stop without writing any state, and return its last line."""
    before = deployment.spans(deployment.topics.shared)
    worker = deployment.start(static=False, **settings)
    assert worker.wait() == 1
    assert deployment.spans(deployment.topics.shared) == before
    assert "Traceback" not in worker.stderr
    return worker.stderr.splitlines()[-1]


def set_offset(deployment, offset: int) -> None:
    offsets = [TopicPartition(deployment.topics.input, 0, offset)]
    request = ConsumerGroupTopicPartitions(deployment.name, offsets)
    answer = deployment.admin.alter_consumer_group_offsets([request])[deployment.name].result()
    assert not answer.topic_partitions[0].error


def delete_input_below(deployment, offset: int) -> None:
    """Move the log's start, as retention does."""
    asked = deployment.admin.delete_records([TopicPartition(deployment.topics.input, 0, offset)])
    assert [answer.result().low_watermark for answer in asked.values()] == [offset]


def delete(deployment, topic: str) -> None:
    deployment.admin.delete_topics([topic])[topic].result()
    deployment.wait_until(lambda: not describe(deployment.admin, [topic]), f"{topic} to go")


def test_a_worker_whose_group_offsets_are_gone_resumes_from_its_state(stopped):
    stopped.delete_group()
    stopped.lose_disk("a")
    stopped.send(EVENTS[300:])
    assert stopped.lag(stopped.topics.input) == len(EVENTS)

    stopped.start()

    check_promises(stopped)


@pytest.mark.parametrize("offset", [0, 600])
def test_an_offset_reset_from_outside_stops_the_worker_until_it_is_put_back(stopped, offset):
    stopped.send(EVENTS[300:])
    set_offset(stopped, offset)

    line = refusal(stopped)

    assert f"has offset {offset}" in line
    assert "is at 300" in line
    set_offset(stopped, 300)
    stopped.start()
    check_promises(stopped)


def test_an_offset_lost_to_retention_stops_the_worker_until_the_gap_is_accepted(stopped):
    stopped.send(EVENTS[300:])
    delete_input_below(stopped, 500)

    line = refusal(stopped)

    assert "offsets 300 to 499" in line
    assert "--accept-gap" in line
    stopped.start(accept_gap=True)
    del stopped.sent[300:500]
    check_promises(stopped)


def test_a_running_worker_that_retention_overtakes_stops_instead_of_idling(deploy):
    deployment = deploy(kafka=NO_EVICTION | {"max.partition.fetch.bytes": "1000"})
    deployment.send(EVENTS[:300])
    worker = deployment.start()
    deployment.wait_until_caught_up()
    worker.pause()
    for start in range(300, 900, 100):  # more batches than the fetch under way can bring
        deployment.send(EVENTS[start : start + 100])
    delete_input_below(deployment, 800)

    worker.wake()

    assert worker.wait() == 1
    assert "were deleted before being read" in worker.stderr.splitlines()[-1]


def test_a_recreated_input_stops_the_worker_until_the_gap_is_accepted(stopped):
    delete(stopped, stopped.topics.input)
    stopped.create_topic(stopped.topics.input, 1)
    stopped.refresh_input()
    stopped.send(EVENTS[300:])

    assert f"{stopped.topics.input} was recreated" in refusal(stopped)
    stopped.start(accept_gap=True)
    check_promises(stopped)


@pytest.mark.parametrize("kind", ["changelog", "mailbox", "vectors"])
def test_a_recreated_topic_of_the_deployment_stops_the_worker(stopped, kind):
    delete(stopped, f"{stopped.name}-{kind}")
    stopped.lose_disk("a")

    assert f"{stopped.name}-{kind} was recreated" in refusal(stopped)


def test_a_topic_deleted_under_a_running_worker_stops_it(deploy):
    deployment = deploy()
    worker = deployment.start()
    deployment.wait_until(worker.commits, "the first commit")

    delete(deployment, deployment.topics.changelog)

    assert worker.wait() == 1
    assert f"{deployment.topics.changelog} was deleted" in worker.stderr.splitlines()[-1]


def test_fixed_settings_cannot_change(stopped):
    assert "seed=0, not 7" in refusal(stopped, seed=7)


def test_state_of_a_later_format_stops_the_worker(stopped):
    producer = make_producer(stopped.settings)
    manifest = msgspec.msgpack.encode({"format": FORMAT + 1})
    producer.produce(stopped.topics.shared, manifest, MANIFEST_KEY, 0)
    assert producer.flush(60) == 0

    assert f"format {FORMAT + 1}" in refusal(stopped)
