"""States that the first release wrote open whole, from Kafka or from a disk, and learn on."""

import json
import re

import numpy as np
import pytest

from tests.compatibility.frozen_state import FrozenState
from tests.compatibility.model_contents import contents
from tests.support.click_stream import edges_after

LONE_WORKERS = ("default", "paper", "undirected", "tensor")
STATES = (*LONE_WORKERS, "group", "replay")

# Without gap steps a lone worker's model does not depend on timing. Kafka's client logs its reads.
WATCHED = {"gap_steps": 0, "kafka": {"debug": "fetch"}}
LATER = 1_700_100_000  # than any frozen event


def committed(deployment):
    """The state in Kafka, as today's code loads it."""
    return deployment.snapshot().learner.state


def assert_as_released(deployment, state):
    loaded = committed(deployment)
    found, expected = contents(loaded.model), state.expected
    assert loaded.counts() == expected["inspect"]["counts"]
    assert found["edges"] == expected["edges"]
    assert found["vectors"].keys() == expected["vectors"].keys()
    for role, vectors in expected["vectors"].items():
        assert found["vectors"][role].keys() == vectors.keys()
        rows = [
            [np.frombuffer(of[node], "<f4") for node in vectors]
            for of in (found["vectors"][role], vectors)
        ]
        # Vectors are computed from the stored rows, and another CPU may round differently.
        np.testing.assert_allclose(*rows, rtol=1e-5, atol=1e-6 * np.abs(rows[1]).max())


def both_ways(events):
    for event in events:
        yield event
        if event.get("src") != event.get("dst"):
            yield event | {"src": event.get("dst"), "dst": event.get("src")}


def assert_has_edges_of(events, deployment, state):
    events = both_ways(events) if state.settings.get("undirected") else events
    found = contents(committed(deployment).model)["edges"]
    assert {(src, dst): count for src, dst, count in found} == edges_after(events)


def changelogs_read_whole(worker):
    """The partitions of the changelog that a worker fetched from their first offset."""
    return set(
        map(int, re.findall(r"Fetch topic \S+-changelog \[(\d+)\] at offset 0\b", worker.stderr))
    )


def latest(deployment, topic):
    """The value of each key of a compacted topic, without the deleted ones."""
    records = deployment.records(f"{deployment.name}-{topic}")
    values = {record.key(): record.value() for record in records}
    return {key: value for key, value in values.items() if value is not None}


def later_events(state):
    """Events for old nodes, and for one new src or user."""
    role = "user" if state.name == "tensor" else "src"
    old = [event for event in state.events() if "op" not in event][-70:]
    return [event | {"ts": LATER} for event in [*old, old[0] | {role: "newcomer"}]]


@pytest.mark.parametrize("name", STATES)
def test_nodes_edges_counts_and_vectors_are_the_releases(deploy, name):
    state = FrozenState(name)
    assert_as_released(state.lay_out(deploy), state)


@pytest.mark.parametrize("name", ["paper", "tensor"])
def test_the_digest_is_the_releases_where_the_rows_are(deploy, name):
    """The default preset's rows have grown since, and a digest covers whole rows."""
    state = FrozenState(name)
    assert committed(state.lay_out(deploy)).digest() == state.expected["inspect"]["digest"]


@pytest.mark.parametrize("name", LONE_WORKERS)
def test_a_worker_learns_on_alike_from_kafka_and_from_its_disk(deploy, name):
    state, digests = FrozenState(name), []
    counts, events = state.expected["inspect"]["counts"], later_events(state)
    for disks in (False, True):
        deployment = state.lay_out(deploy, disks, **WATCHED)
        worker = deployment.start()
        assert counts.items() <= worker.wait_for_log("restored").items()
        assert_as_released(deployment, state)
        opened = committed(deployment).digest()

        deployment.send(events)
        deployment.wait_until_caught_up()
        worker.stop()

        assert changelogs_read_whole(worker) == (set() if disks else {0})
        if name == "tensor":
            assert committed(deployment).counts() == counts | {"user": counts["user"] + 1}
            assert b"user:newcomer" in latest(deployment, "vectors-user")
        else:
            assert_has_edges_of(state.events() + events, deployment, state)
            assert b"src:newcomer" in latest(deployment, "vectors")
        digests.append(committed(deployment).digest())
    assert digests[0] == digests[1] != opened


@pytest.mark.parametrize("disks", [False, True], ids=["kafka", "disks"])
def test_a_group_applies_its_unread_messages_and_ends_its_erasure(deploy, disks):
    state = FrozenState("group")
    erased, events = state.events()[-1]["dst"], later_events(state)
    events = [event for event in events if event["dst"] != erased]
    deployment = state.lay_out(deploy, disks, **WATCHED)
    workers = [deployment.start("a"), deployment.start("b")]
    for worker in workers:
        worker.wait_for_log("restored")
    deployment.wait_until_caught_up()
    assert_has_edges_of(state.events(), deployment, state)

    deployment.send(events)
    deployment.wait_until_caught_up()
    deployment.wait_until(
        lambda: not any(key.startswith(b"g") for key in latest(deployment, "changelog")),
        "the pending erasure to be acknowledged",
    )
    for worker in workers:
        worker.stop()

    assert_has_edges_of(state.events() + events, deployment, state)
    assert erased not in committed(deployment).model.ids("dst")
    assert f"dst:{erased}".encode() not in latest(deployment, "vectors")
    # The first worker to join may hold both shards for a moment, and so reads the other's.
    for shard, worker in enumerate(workers):
        assert (shard in changelogs_read_whole(worker)) != disks


def test_the_frozen_group_has_every_kind_of_unfinished_work():
    state = FrozenState("group")
    read = state.expected["inspect"]["mailboxes"][1]["offset"]
    unread = [(key, value) for at, key, value, _ in state.topics["mailbox"][1] if at >= read]
    kinds = {value[0] if key == b"model" else key for key, value in unread}
    assert kinds == {b"events", 0, 1}  # forwarded events, row deltas, removals
    assert any(key[:1] == b"g" and value for _, key, value, _ in state.topics["changelog"][0])


def test_an_unfinished_replay_resumes_alike_from_kafka_and_from_its_disk(deploy):
    state, digests = FrozenState("replay"), []
    assert state.expected["inspect"]["events"] < len(state.events())
    for disks in (False, True):
        deployment = state.lay_out(deploy, disks, kafka=WATCHED["kafka"])
        replay = deployment.command("replay", state_dir=deployment.disk().parent)
        assert state.expected["inspect"]["counts"].items() <= replay.logs("restored")[0].items()
        assert changelogs_read_whole(replay) == (set() if disks else {0})
        assert_has_edges_of(state.events(), deployment, state)
        digests.append(committed(deployment).digest())
    assert digests[0] == digests[1]
    report = json.loads(deployment.command("inspect", "--json").stdout)
    assert (report["replay"], report["dead_letters"]) == ("finished", 1)
    assert report["events"] == len(state.events())


def test_run_refuses_the_unfinished_replay(deploy):
    deployment = FrozenState("replay").lay_out(deploy)
    assert "is not finished" in deployment.command("run", code=1).stderr
