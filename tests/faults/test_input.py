"""An input topic with runs of bad records, large ones, or a partition that has no leader."""

import json
import re
import time
from contextlib import closing
from itertools import islice
from operator import itemgetter
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic
from prometheus_client import REGISTRY

from edgewake.worker.consume import feed as feeding
from edgewake.worker.consume.decoders import FLAT_HEADER
from edgewake.worker.kafka.clients import make_producer
from edgewake.worker.kafka.offsets import OffsetReader, Span
from edgewake.worker.kafka.topics import create_topics
from tests.support.click_stream import clicks
from tests.support.promises import check_promises, edges_of
from tests.support.waiting import wait_until

BAD_RUN = [b"not json"] * 2_500


@pytest.fixture(scope="module")
def cluster(start_cluster):
    return start_cluster()


def counts(deployment):
    totals = [manifest.record_counts for manifest in deployment.snapshot().manifests.values()]
    return sum(one.events for one in totals), sum(one.dead_letters for one in totals)


def test_a_proven_mapping_goes_on_through_a_run_of_bad_records_also_after_a_restart(deploy):
    deployment, stream = deploy(), clicks()
    deployment.send(islice(stream, 1_000))
    worker = deployment.start()
    deployment.wait_until_caught_up()
    deployment.send(BAD_RUN)
    deployment.wait_until_caught_up()
    worker.kill()

    deployment.send(BAD_RUN)
    for strict in ({"max_bad_share": 0.95}, {"src_field": "user"}):
        stopped = deployment.start(**strict)
        assert stopped.wait() == 1
        assert "records are bad" in stopped.stderr
    deployment.start()
    deployment.wait_until_caught_up()
    deployment.send(islice(stream, 10))
    check_promises(deployment)
    assert counts(deployment) == (1_010, 2 * len(BAD_RUN))


def test_records_from_send_do_not_prove_a_mapping(deploy):
    deployment = deploy(src_field="usr")
    producer = make_producer(deployment.settings)
    for event in islice(clicks(), 1_000):
        producer.produce(deployment.topics.input, json.dumps(event), headers=[FLAT_HEADER])
    assert producer.flush(30) == 0
    worker = deployment.start()
    deployment.wait_until_caught_up()
    deployment.send([b'{"user": "u", "dst": "a"}'] * 2_500)
    assert worker.wait() == 1
    assert "check the setting `src_field`" in worker.stderr


def test_a_record_of_many_events_is_learned_whole_and_once_through_a_crash(deploy):
    constants = {"consume.feed.BATCH": 2, "schedule.MOST_BYTES": 1}
    given = {"explode": "items", "src_field": "key()", "dst_field": "items.sku", "ts_field": ""}
    deployment = deploy(partitions=2, constants=constants, **given)
    orders = [
        {"user": f"u{n}", "type": "buy", "items": [{"sku": f"a{i}"} for i in range(n % 7)]}
        for n in range(40)
    ]
    broken = {"user": "v", "items": [{"sku": "a1"}, {}]}
    deployment.send(orders[:10], key=itemgetter("user"))
    worker = deployment.start()
    deployment.wait_until_caught_up()
    deployment.hold_in_commit("a", "flushed", [broken, *orders[10:]], key=itemgetter("user"))
    worker.kill()
    deployment.release("a", "flushed")
    worker = deployment.start()
    deployment.wait_until_caught_up()
    worker.stop()

    edges = {(order["user"], item["sku"]): 1 for order in orders for item in order["items"]}
    assert edges_of(deployment.snapshot()) == edges
    assert counts(deployment) == (len(edges), 1)


@pytest.mark.on_demand
def test_a_burst_of_large_compressed_records_is_read_in_bounded_memory(deploy):
    records = 6_000
    deployment = deploy(partitions=32, kafka={"transaction.timeout.ms": "60000"})
    producer = make_producer(deployment.settings, {"compression.type": "zstd"})
    padding = "x" * 500 * 1024
    for number in range(records):
        record = {"src": f"u{number}", "ts": number, "padding": padding}
        good = {"dst": "a"} if number // 32 % 2 else {}
        producer.produce(deployment.topics.input, json.dumps(record | good), partition=number % 32)
        if number % 200 == 0:
            producer.flush(30)
    assert producer.flush(30) == 0

    worker = deployment.start()
    deployment.wait_until_caught_up()

    [peak] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{worker.pid}/status").read_text())
    print(f"peak memory: {int(peak) // 1024} MiB")
    assert int(peak) // 1024 < 1_536
    good = sum(number // 32 % 2 for number in range(records))
    assert counts(deployment) == (good, records - good)
    assert not worker.logs("dropping memory") + worker.logs("keeping the model")


@pytest.mark.on_demand
def test_a_partition_with_no_leader_stops_a_replay_but_not_a_live_worker(cluster, deploy):
    topic = "one-replica"
    live, replayed, reference = (deploy(cluster.address, topic=topic, shards=1) for _ in range(3))
    create_topics(live.admin, [NewTopic(topic, 3, replica_assignment=[[1], [2], [3]])])
    producer, stream = make_producer(live.settings), clicks()

    def send(count):
        for number, event in enumerate(islice(stream, count)):
            producer.produce(topic, json.dumps(event), partition=number % 3)
        assert producer.flush(60) == 0

    def wait_for_events(count):
        def committed():
            with closing(OffsetReader(live.settings)) as reader:
                return sum(one.offset for one in reader.committed((topic, n) for n in range(3)))

        live.wait_until(lambda: committed() >= count, f"{count} events", pause=0.5)

    send(300)
    worker = live.start()
    wait_for_events(300)
    worker.stop()
    send(6_000)

    with cluster.without(cluster.nodes[3], kill=False):
        worker, replay = live.start(), replayed.start_replay()
        stuck = worker.wait_for_log("waiting for an input partition")
        assert (stuck["partition"], stuck["cause"]) == (2, "it has no leader")
        wait_for_events(4_300)
        live.wait_until(lambda: f"2 of {topic} has no leader" in replay.stderr, "the cause")
    wait_for_events(6_300)
    assert replay.wait() == 0
    reference.command("replay")
    assert replayed.digest() == reference.digest()
    assert counts(live) == (6_300, 0)


@pytest.mark.on_demand
def test_a_leader_that_goes_in_a_backlog_holds_only_its_own_partition(cluster, deploy, monkeypatch):
    monkeypatch.setattr(feeding, "BUFFER_BYTES", 100_000)
    topic, each = "backlog", 20_000
    deployment = deploy(cluster.address, topic=topic)
    create_topics(deployment.admin, [NewTopic(topic, 3, replica_assignment=[[1], [2], [3]])])
    producer, events = make_producer(deployment.settings), []
    for ts in range(3 * each):
        producer.produce(topic, json.dumps({"src": ts % 3, "dst": "a", "ts": ts}), partition=ts % 3)
    assert producer.flush(60) == 0

    def turn_until(condition, what):
        def turn():
            feed.read(0.05)
            events.extend(feed.take().events)
            return condition()

        wait_until(turn, what, pause=0)

    inputs = dict.fromkeys(range(3), Span(0, each))
    with closing(feeding.Feed(deployment.settings, inputs, {}, False, time)) as feed:
        turn_until(lambda: events, "the first events")
        with cluster.without(cluster.nodes[3], kill=False):
            turn_until(lambda: feed.positions()[0] == feed.positions()[1] == each, "the other two")
            assert feed.lag().records == each - feed.positions()[2] > 0
            assert feed.lag().seconds > 0
            assert REGISTRY.get_sample_value("edgewake_stuck_partitions") == 1
        turn_until(lambda: feed.lag() == (0, 0), "the third")
    assert sorted(event.ts for event in events) == list(range(3 * each))
