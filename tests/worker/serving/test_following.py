"""The client never looks fresh when it is not, and no stray record stops it. On real Kafka."""

import itertools
import json
import subprocess
import sys
import time
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from confluent_kafka.admin import NewPartitions
from structlog.testing import capture_logs

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.client import Recommender
from edgewake.worker.kafka.topics import describe
from edgewake.worker.serving import follower as following
from edgewake.worker.serving import reading
from tests.support.paused_client import EAGER_CLEANING, check_a_paused_client_forgets
from tests.support.publisher import DST, SRC, Publisher, ids
from tests.support.topic_configs import set_config
from tests.support.waiting import wait_until

ALL = {"dst": len(DST), "src": len(SRC)}


def test_paused_past_the_tombstones_retention_it_forgets_an_erased_vector(deploy):
    deployment = deploy()
    check_a_paused_client_forgets(deployment, Publisher(deployment, EAGER_CLEANING))


def test_after_a_suspension_it_reads_anew_only_if_tombstones_may_be_gone(deploy, monkeypatch):
    deployment, asleep = deploy(), []
    publisher, (topic,) = Publisher(deployment), deployment.topics.outputs
    clocks = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() + sum(asleep))
    monkeypatch.setattr(reading, "time", clocks)

    def readings_after_an_hour(node):
        with following._no_fork:  # holds the client's thread
            publisher.commit(dst={node: None})
            deployment.records(topic)  # a commit's markers come later, and end the transaction
            asleep.append(3600)
            assert client.staleness >= 3600
        client.wait_until_fresh()
        assert not client.has("dst", node)
        return sum("anew" in line["event"] for line in logs)

    with Recommender(deployment.settings) as client, capture_logs() as logs:
        client.wait_until_caught_up()
        assert readings_after_an_hour("tea") == 0
        set_config(deployment, topic, "delete.retention.ms", "60000")
        assert readings_after_an_hour("coffee") == 1


def test_a_retention_too_short_for_a_first_reading_is_named(deploy, monkeypatch):
    settings = Publisher(deploy(), {"delete.retention.ms": "60000"}).settings
    racing = SimpleNamespace(monotonic=time.monotonic, time=itertools.count(0, 100).__next__)
    monkeypatch.setattr(reading, "time", racing)
    with Recommender(settings) as client, pytest.raises(EdgewakeError, match="retention"):
        client.wait_until_caught_up()


def test_it_answers_from_the_old_vectors_until_a_recreated_topic_is_filled(deploy, monkeypatch):
    monkeypatch.setattr(following, "CONNECT_TIMEOUT", 0.0)
    deployment = deploy()
    Publisher(deployment)
    (topic,) = deployment.topics.outputs
    with Recommender(deployment.settings) as client:
        client.wait_until_caught_up()
        assert ids(client.recommend(k=1)) == ["bike"]
        deployment.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: "does not exist" in str(client._trouble), "the topic to be missed")
        deleted_at = time.monotonic()
        publisher = Publisher(deployment, src={"cy": [1, 0]}, dst={})
        wait_until(client._reading.is_whole, "the new topic to be read")
        assert time.monotonic() - deleted_at < client.staleness
        assert client.counts() == ALL
        publisher.commit(dst={"tea": [2, 0]})
        client.wait_until_fresh()
        assert client.counts() == {"dst": 1, "src": 1}
        assert client.recommend() == [("tea", 2)]


def test_it_notices_a_topic_that_was_recreated_unseen_and_is_as_long(deploy):
    deployment = deploy()
    Publisher(deployment)
    (topic,) = deployment.topics.outputs
    with Recommender(deployment.settings) as client:
        client.wait_until_caught_up()
        with following._no_fork:
            deployment.admin.delete_topics([topic])[topic].result()
            wait_until(lambda: not describe(deployment.admin, [topic]), "the topic to go")
            Publisher(deployment, src={"ann": SRC["bob"], "bob": SRC["ann"]})
        client.wait_until_fresh()
        assert client.recommend("bob", 1) == [("coffee", 6)]


def test_it_reads_a_new_partition(deploy):
    deployment = deploy()
    publisher, (topic,) = Publisher(deployment), deployment.topics.outputs
    with Recommender(deployment.settings) as client:
        client.wait_until_caught_up()
        deployment.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
        wait_until(lambda: len(deployment.spans(topic)) == 3, "the new partition")
        publisher.send([publisher.record("cake", DST["tea"]), (b"dst:tea", None)], partition=2)
        client.wait_until_caught_up(patience=20)
        assert ids(client.recommend("ann", 2)) == ["coffee", "cake"]


def test_behind_an_open_transaction_it_answers_and_grows_stale(deploy):
    publisher = Publisher(deploy())
    with Recommender(publisher.settings) as client:
        client.wait_until_caught_up()
        transaction = publisher.begin(dst=DST)
        publisher.send([(b"dst:coffee", None)], partition=0)
        publisher.send([(b"dst:coffee", None)], partition=1)
        sent_at = time.monotonic()
        with Recommender(publisher.settings) as late:
            for one in (late, client):
                one.wait_until_caught_up()
                assert one.has("dst", "coffee")
                assert time.monotonic() - sent_at < one.staleness < float("inf")
        with pytest.raises(EdgewakeError, match="transaction"):
            client.wait_until_fresh(patience=0.2)
        transaction.abort_transaction(30)
        client.wait_until_fresh()
        assert not client.has("dst", "coffee")


FORKING = """
import ctypes, gc, os, signal, sys
from edgewake.worker.client import Recommender, Settings
from edgewake.worker.kafka.clients import make_producer

settings = Settings(brokers=sys.argv[1], name=sys.argv[2])
client = Recommender(settings)
client.wait_until_caught_up()

def erase(node):
    producer = make_producer(settings)
    for partition in (0, 1):
        producer.produce(f"{settings.name}-vectors", None, f"dst:{node}", partition)
    producer.flush()
    client.wait_until_caught_up(20)
    print(client.counts()["dst"], flush=True)

searching = client.current().lock  # as if another thread were in a query
for node, closes in (("tea", True), ("coffee", False)):
    searching.__enter__()
    if not os.fork():
        signal.alarm(60)  # so that a child that hangs does not outlive the test
        assert client.caught_up and client.recommend("ann")
        erase(node)
        gc.collect()
        if closes:
            client.close()
        sys.exit()
    searching.__exit__()
    assert os.wait()[1] == 0
erase("bike")

if not ctypes.PyDLL(None).fork():  # as uWSGI does
    signal.alarm(60)
    client.close()
    try:
        client.recommend("ann")
    except Exception as error:
        print(client.caught_up, error, flush=True)
    os._exit(0)
os.wait()
client.close()
"""


def test_it_goes_on_in_both_processes_after_a_fork_and_each_can_end(deploy):
    settings = Publisher(deploy()).settings
    command = [sys.executable, "-c", FORKING, settings.brokers, settings.name]
    *counts, unhooked = subprocess.check_output(command, text=True, timeout=90).splitlines()
    assert counts == ["3", "2", "1"]
    assert unhooked.startswith("False the process was forked")


def strays(publisher):
    key, value = publisher.record("tea", [9] * 8)

    def changed(**fields):
        return key, msgpack.packb(msgpack.unpackb(value) | fields)

    return [
        publisher.record("tea", [9, 9]),
        publisher.record("short", [9, 9]),
        (None, value),
        (None, None),
        (b"hello", b"world"),
        (b"\xff", None),
        (key, b""),
        (key, b"\xc1 garbage"),
        (b"dst:other", value),
        (b"src:tea", value),
        changed(vector=np.float32([np.nan] * 8).tobytes()),
        changed(vector=b""),
        changed(vector=b"odd"),
        changed(ts=float("inf")),
        changed(related=["bike"], weights=b""),
        changed(related=["bike"], weights=np.float32([np.inf]).tobytes()),
    ]


def test_strays_are_skipped_and_counted_also_when_they_come_first(deploy, tmp_path):
    deployment = deploy()
    # A topic refuses a record without a key only while it is compacted.
    publisher = Publisher(deployment, {"cleanup.policy": "delete"}, src={}, dst={})
    publisher.send(records := strays(publisher))
    with Recommender(deployment.settings) as client:
        client.wait_until_caught_up()
        publisher.commit(src=SRC, dst=DST)
        publisher.send(records)
        client.wait_until_caught_up()
        assert client.skipped == 2 * len(records)
        assert client.counts() == ALL
        assert client.recommend("ann", 2) == [("coffee", 6), ("tea", 2)]
    asked = deployment.spawn("recommend", "ann", "--json", "--top", 1)
    exported = deployment.spawn("export", tmp_path / "vectors.npz")
    for command in (asked, exported):
        assert command.wait() == 0, command.stderr
        assert [line["count"] for line in command.logs("skipped")] == [2 * len(records)]
    assert [(one["id"], one["score"]) for one in json.loads(asked.stdout)] == [("coffee", 6)]
    assert "4 dst and 2 src" in exported.stdout


def test_a_wrong_format_is_named_for_as_long_as_no_record_decodes(deploy):
    publisher = Publisher(deploy(), src={}, dst={})
    with Recommender(publisher.settings) as client:
        publisher.send([(b"dst:tea", b"a stray proves nothing")])
        client.wait_until_caught_up()
        value = {"id": "tea", "role": "dst", "vector": DST["tea"], "ts": 0}
        publisher.send([(b"dst:tea", json.dumps(value))])
        for call in (client.wait_until_caught_up, client.recommend):
            with pytest.raises(EdgewakeError, match=r"have the format json.*`output_format`"):
                call()
        publisher.commit(src=SRC, dst=DST)
        wait_until(lambda: client.caught_up and client.counts() == ALL, "the vectors")
