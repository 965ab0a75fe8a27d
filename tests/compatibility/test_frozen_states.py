"""States that earlier releases wrote open whole, from Kafka or from a disk, and learn on."""

import json
import re

import msgpack
import numpy as np
import pytest
import zstandard

from edgewake.core import EdgeModel, TensorModel
from edgewake.schemas.stored.migrations import FORMAT
from tests.compatibility.frozen_state import MANIFEST_KEY, FrozenState
from tests.compatibility.model_contents import contents, teach
from tests.support.click_stream import edges_after
from tests.support.promises import check_promises

LONE_WORKERS = ("default-1", "paper-1", "undirected-1", "tensor-1", "journal-2", "tensor-2")
GROUPS, REPLAYS = ("group-1", "group-2"), ("replay-1", "replay-2")
WITH_SNAPSHOTS = ("journal-2", "tensor-2")

# Without gap steps a lone worker's model does not depend on timing. Kafka's client logs its reads.
WATCHED = {"gap_steps": 0, "kafka": {"debug": "fetch"}}
LATER = 1_700_100_000  # than any frozen event
JOURNAL_DRIFT = 0.25  # the dst are at 0.15, and at 0.35 if the journal is left out


@pytest.fixture
def state(request):
    name, version = request.param.split("-")
    return FrozenState(name, int(version))


def for_states(*names):
    """Give a test each of these as `state`. A name ends with the format."""
    return pytest.mark.parametrize("state", names, indirect=True)


def committed(deployment):
    """The state in Kafka, as today's code loads it."""
    return deployment.snapshot().model


def assert_holds(model, expected, learned_again=False):
    found = contents(model)
    assert found["edges"] == expected["edges"]
    assert found["vectors"].keys() == expected["vectors"].keys()
    for role, vectors in expected["vectors"].items():
        assert found["vectors"][role].keys() == vectors.keys()
        rows, released = (
            np.array([np.frombuffer(of[node], "<f4") for node in vectors])
            for of in (found["vectors"][role], vectors)
        )
        if learned_again:  # by today's scorer, so only the embeddings of dst stay alike
            rows, released = (one[:, : model.dim // 4] for one in (rows, released))
            drift = np.linalg.norm(rows - released) / np.linalg.norm(released)
            assert role == "src" or drift < JOURNAL_DRIFT
        else:  # vectors are computed from the stored rows, and another CPU may round differently
            np.testing.assert_allclose(rows, released, 1e-5, 1e-6 * np.abs(released).max())


def assert_as_released(deployment, state):
    loaded = committed(deployment)
    assert loaded.counts() == state.expected["inspect"]["counts"]
    assert_holds(loaded, state.expected, learned_again=state.name == "journal")


def both_ways(events):
    for event in events:
        yield event
        if event.get("src") != event.get("dst"):
            yield event | {"src": event.get("dst"), "dst": event.get("src")}


def assert_has_edges_of(events, deployment, state):
    """Only in a group are the events that the release applied not simply the first."""
    events = list(both_ways(events) if state.settings.get("undirected") else events)
    found = {(src, dst): count for src, dst, count in contents(committed(deployment))["edges"]}
    expected = edges_after(events, state.applied)
    if state.name == "group":
        either = [edges_after(events, released) for released in range(0, len(events), 20)]
        expected |= {
            edge: n for edge, n in found.items() if any(one.get(edge) == n for one in either)
        }
    assert found == expected


def changelogs_read(worker, state):
    """The partitions of the changelog from which a worker fetched frozen records."""
    fetches = re.findall(r"Fetch topic \S+-changelog \[(\d+)\] at offset (\d+)", worker.stderr)
    return {int(n) for n, at in fetches if int(at) < len(state.topics["changelog"][int(n)])}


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


def stored_manifest(state):
    [value] = [value for _, key, value, _ in state.topics["shared"][0] if key == MANIFEST_KEY]
    return msgpack.unpackb(value, strict_map_key=False)


def assert_has_learned(events, deployment, state):
    """Check the state and the output, after `later_events`."""
    if state.name == "tensor":
        counts = state.expected["inspect"]["counts"]
        assert committed(deployment).counts() == counts | {"user": counts["user"] + 1}
        assert b"user:newcomer" in latest(deployment, "vectors-user")
    else:
        assert_has_edges_of(state.events() + events, deployment, state)
        newcomer = latest(deployment, "vectors")[b"src:newcomer"]
        assert b"shortlist" not in newcomer  # until the operator says so


@for_states(*LONE_WORKERS, *GROUPS, *REPLAYS)
def test_nodes_edges_counts_and_vectors_are_the_releases(deploy, state):
    assert_as_released(state.lay_out(deploy), state)


@for_states("paper-1", "tensor-1", "tensor-2")
def test_the_digest_is_the_releases_where_the_rows_are(deploy, state):
    """The default preset's rows differ between releases, and a digest covers whole rows."""
    assert committed(state.lay_out(deploy)).digest() == state.expected["inspect"]["digest"]


@for_states(*LONE_WORKERS)
def test_a_worker_learns_on_alike_from_kafka_and_from_its_disk(deploy, state):
    counts, events, digests = state.expected["inspect"]["counts"], later_events(state), []
    shards = set(range(state.expected["inspect"]["shards"]))
    for disks in (False, True):
        deployment = state.lay_out(deploy, disks, **WATCHED)
        worker = deployment.start()
        assert counts.items() <= worker.wait_for_log("restored").items()
        assert_as_released(deployment, state)
        opened = committed(deployment).digest()

        deployment.send(events, key=lambda _: "one partition, for one order")
        deployment.wait_until_caught_up()
        worker.stop()

        assert changelogs_read(worker, state) == (set() if disks else shards)
        assert_has_learned(events, deployment, state)
        digests.append(committed(deployment).digest())
    assert digests[0] == digests[1] != opened


@for_states("journal-2")
def test_a_worker_with_the_same_settings_goes_on_from_the_open_journal(deploy, state):
    """With other settings, as above, it first puts the journal into a checkpoint."""
    manifest = stored_manifest(state)
    (first, end, _, is_open), (_, _, blocks_offset, *_) = manifest["journal"], manifest["private"]
    assert is_open
    assert end > first + 1
    assert blocks_offset > 0
    deployment = state.lay_out(deploy, disks=True)
    deployment.sent += state.events()
    deployment.send(later_events(state))
    worker = deployment.start()
    check_promises(deployment, state.applied)
    worker.stop()
    assert {one.format for one in deployment.snapshot().manifests.values()} == {FORMAT}


@pytest.mark.parametrize("disks", [False, True], ids=["kafka", "disks"])
@for_states(*GROUPS)
def test_a_group_applies_its_unread_messages_and_ends_its_erasures(deploy, state, disks):
    before = state.events() + state.erased
    erasures = [state.events()[-1], *state.erased]
    erased = {f"{role}:{one[role]}" for one in erasures for role in ("src", "dst") if role in one}
    events = [
        one
        for one in later_events(state)
        if not erased & {f"src:{one['src']}", f"dst:{one['dst']}"}
    ]
    deployment = state.lay_out(deploy, disks, **WATCHED)
    workers = [deployment.start("a"), deployment.start("b")]
    for worker in workers:
        worker.wait_for_log("restored")
    deployment.wait_until_caught_up()
    assert_has_edges_of(before, deployment, state)

    deployment.send(events)
    deployment.wait_until_caught_up()
    deployment.wait_until(
        lambda: not any(key.startswith(b"g") for key in latest(deployment, "changelog")),
        "the pending erasure to be acknowledged",
    )
    for worker in workers:
        worker.stop()

    assert_has_edges_of(before + events, deployment, state)
    model = committed(deployment)
    assert not erased & {f"{role}:{node}" for role in ("src", "dst") for node in model.ids(role)}
    assert not erased & {key.decode() for key in latest(deployment, "vectors")}
    # The first worker to join may hold both shards for a moment, and so reads the other's.
    by_a, by_b = (changelogs_read(worker, state) for worker in workers)
    assert (0 not in by_a and 1 not in by_b) if disks else by_a | by_b == {0, 1}


def unread_messages(state, shard):
    read = state.expected["inspect"]["mailboxes"][shard]["offset"]
    return [(key, value) for at, key, value, _ in state.topics["mailbox"][shard] if at >= read]


@for_states("group-1")
def test_the_group_of_format_1_has_every_kind_of_unfinished_work(state):
    kinds = {value[0] if key == b"model" else key for key, value in unread_messages(state, 1)}
    assert kinds == {b"events", 0, 1}  # forwarded events, row deltas, removals
    assert any(key[:1] == b"g" and value for _, key, value, _ in state.topics["changelog"][0])


@for_states("group-2")
def test_the_group_of_format_2_has_every_kind_of_unfinished_work(state):
    unread = unread_messages(state, 0)
    kinds = {zstandard.decompress(value)[0] if key == b"zstd" else key for key, value in unread}
    assert kinds == {b"events", b"erase", 1, 3, 4}  # and removals, row deltas, visitors' histories


@for_states(*REPLAYS)
def test_an_unfinished_replay_resumes_alike_from_kafka_and_from_its_disk(deploy, state, tmp_path):
    events, files, digests = state.filed or state.events(), [], []
    assert 0 < state.expected["inspect"]["events"] < len(events)
    if state.filed:
        assert stored_manifest(state)["replay"]["cut"]["ties"]
        files = [state.write_file(name, tmp_path) for name in ("clicks.csv", "tags.csv")]
        files += ["--weight-field", ""]
    for disks in (False, True):
        deployment = state.lay_out(deploy, disks, kafka=WATCHED["kafka"])
        replay = deployment.command("replay", *files, state_dir=deployment.disk().parent)
        assert state.expected["inspect"]["counts"].items() <= replay.logs("restored")[0].items()
        assert changelogs_read(replay, state) == (set() if disks else {0})
        assert_has_edges_of(events, deployment, state)
        digests.append(committed(deployment).digest())
    assert digests[0] == digests[1]
    assert ("unsold" in committed(deployment).ids("dst")) == bool(files)  # it has only tags

    worker = deployment.start()
    worker.wait_for_log("restored")
    deployment.wait_until_caught_up()
    worker.stop()
    assert_has_edges_of(state.events(), deployment, state)
    report = json.loads(deployment.command("inspect", "--json").stdout)
    assert (report["replay"], report["dead_letters"]) == ("finished", 0 if files else 1)
    assert report["events"] == len(state.events())


@for_states(*REPLAYS)
def test_run_refuses_the_unfinished_replay(deploy, state):
    assert "is not finished" in state.lay_out(deploy).command("run", code=1).stderr


@pytest.mark.parametrize("made_by", ["backup", "saved"])
@for_states(*WITH_SNAPSHOTS)
def test_a_snapshot_loads_whole_and_learns_on(state, made_by, tmp_path):
    kind = TensorModel if state.name == "tensor" else EdgeModel
    model = kind.load(state.write_file(f"{made_by}.snapshot", tmp_path))
    expected = state.saved if made_by == "saved" else state.expected
    assert_holds(model, expected)

    teach(model, later_events(state))
    role = "user" if kind is TensorModel else "src"
    assert set(model.ids(role)) >= {*expected["vectors"][role], "newcomer"}
    if kind is EdgeModel:
        edges = {(src, dst): count for src, dst, count in contents(model)["edges"]}
        assert edges == edges_after(state.events() + later_events(state), len(state.events()))


@pytest.mark.parametrize("made_by", ["backup", "saved"])
@for_states(*WITH_SNAPSHOTS)
def test_a_snapshot_is_restored_whole_on_another_topic(deploy, state, made_by, tmp_path):
    deployment = deploy()
    deployment.command("restore", state.write_file(f"{made_by}.snapshot", tmp_path))
    assert_holds(committed(deployment), state.saved if made_by == "saved" else state.expected)


@for_states(*WITH_SNAPSHOTS)
def test_a_backup_that_is_restored_on_its_topic_goes_on_from_its_offsets(deploy, state, tmp_path):
    deployment, backup = state.lay_out_backup(deploy, tmp_path)
    # A cut by time, as on another topic, would pass over these.
    events = [event | {"ts": state.events()[0]["ts"]} for event in later_events(state)]
    deployment.send(events)
    deployment.command("restore", backup)
    assert_holds(committed(deployment), state.expected)

    worker = deployment.start()
    worker.wait_for_log("restored")
    deployment.wait_until_caught_up()
    worker.stop()
    assert_has_learned(events, deployment, state)
    counted = sum(one.record_counts.events for one in deployment.snapshot().manifests.values())
    assert counted == len(state.events() + events)
