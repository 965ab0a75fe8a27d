"""A feed on a real broker, with no model behind it."""

import json
import time
from contextlib import closing

from structlog.testing import capture_logs

from edgewake.worker.commit import UncommittedInput
from edgewake.worker.consume import feed as feeding
from edgewake.worker.consume.feed import Feed, Taken
from edgewake.worker.kafka.clients import make_producer
from tests.support.waiting import wait_until


def open_feed(deployment, bounded=False, clock=time):
    spans = deployment.spans(deployment.topics.input)
    inputs = {number: span for (_, number), span in spans.items()}
    return closing(Feed(deployment.settings, inputs, {}, bounded, clock))


def click(ts, **more):
    return json.dumps({"src": "u", "dst": "a", "ts": ts, **more})


def turn_until(feed, condition, what):
    """Read and take until `condition` holds of the events so far, and return them."""
    events = []

    def turn():
        feed.read(0.05)
        events.extend(feed.take().events)
        return condition(events)

    wait_until(turn, what, pause=0)
    return events


def test_a_commits_delay_counts_from_its_oldest_record_in_any_partition_or_batch(deploy):
    deployment = deploy(partitions=2)
    producer, now = make_producer(deployment.settings), int(time.time())
    for ts, (partition, age) in enumerate([(0, 5), (1, 3), (1, 90), (0, 1)]):
        stamp = (now - age) * 1000
        producer.produce(deployment.topics.input, click(ts), partition=partition, timestamp=stamp)
    assert producer.flush(30) == 0
    uncommitted = UncommittedInput()
    uncommitted.add(Taken([], [], 1), now - 10)
    with open_feed(deployment, bounded=True) as feed:
        while feed.lag().records:
            feed.read(0.05)
            uncommitted.add(feed.take(), feed.timestamp)
    assert uncommitted.oldest_timestamp == now - 90


def test_records_that_gather_are_read_by_the_end_of_the_timeout(deploy, monkeypatch):
    monkeypatch.setattr(feeding, "GATHER", 3_600)
    deployment = deploy()
    with open_feed(deployment) as feed:
        for ts in (1, 2):
            deployment.send([click(ts).encode()])
            assert turn_until(feed, len, "the event")[0].ts == ts


def test_the_records_behind_an_open_transaction_are_reported_and_hold_nothing_back(
    deploy, monkeypatch
):
    monkeypatch.setattr(feeding, "REVIEW_EVERY", 0.05)
    deployment = deploy(partitions=2)
    topic, plain = deployment.topics.input, make_producer(deployment.settings)
    stalled = make_producer(deployment.settings, {"transactional.id": deployment.name})
    stalled.init_transactions()
    stalled.begin_transaction()
    stalled.produce(topic, click(0), partition=0)
    assert stalled.flush(30) == 0
    for ts in range(1, 5_000):
        plain.produce(topic, click(ts), partition=0)
    plain.produce(topic, click(9_000), partition=1)
    assert plain.flush(30) == 0

    with open_feed(deployment) as feed, capture_logs() as logs:
        events = turn_until(feed, lambda _: "transaction open" in str(logs), "the warning")
        assert [event.ts for event in events] == [9_000]
        assert feed.lag().records == 5_000
        assert feed.lag().seconds > 0
        assert not feed.is_behind()
        stalled.commit_transaction()
        events = turn_until(feed, lambda _: feed.lag() == (0, 0), "the lag to end")
        assert [event.ts for event in events] == list(range(5_000))


def test_full_buffers_are_fetched_again_with_no_record_lost_or_repeated(deploy, monkeypatch):
    monkeypatch.setattr(feeding, "BUFFER_BYTES", 100_000)
    deployment = deploy(partitions=4)
    producer = make_producer(deployment.settings, {"compression.type": "zstd"})
    for ts in range(160):
        for value in (click(ts), b"x" * 20_000):
            producer.produce(deployment.topics.input, value, partition=ts % 4)
    assert producer.flush(30) == 0
    events, letters = [], []
    with open_feed(deployment, bounded=True) as feed:
        while feed.lag().records:
            feed.read(0.05)
            taken = feed.take()
            assert sum(letter.size() for letter in taken.dead_letters) < 4 * 125_000
            events += taken.events
            letters += [(one.message.partition(), one.message.offset()) for one in taken[1]]
    assert [event.ts for event in events] == list(range(160))
    assert sorted(letters) == [(n, offset) for n in range(4) for offset in range(1, 80, 2)]
