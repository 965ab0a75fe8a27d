"""An erased node's past is not learned or published again, by any later deployment."""

import json
from itertools import islice

import pytest

from edgewake.schemas.erasures import node_hash
from edgewake.worker.kafka.topics import delete_topics
from edgewake.worker.store.erasure_list import list_topic, read_list
from tests.support.click_stream import FIRST_TIME, clicks, edges_after
from tests.support.promises import edges_of

LATER = FIRST_TIME + 1_000


def ever_published(deployment):
    """Every key on the output, those of tombstones too."""
    return {record.key().decode() for record in deployment.records(deployment.topics.outputs[0])}


def without(events, *ids):
    return [one for one in events if not {one.get("src"), one.get("dst")} & set(ids)]


def wait_until_listed(deployment, count):
    deployment.wait_until(lambda: len(read_list(deployment.settings)) >= count, "the list")


def write_lines(path, events):
    path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return path


@pytest.mark.parametrize("workers", ["a", "ab"])
def test_what_the_command_erased_stays_gone_in_replays_new_workers_and_restores(
    deploy, tmp_path, workers
):
    old, events = deploy(partitions=2), list(islice(clicks(users=30), 600))
    visit = {"src": "anon", "dst": "a2", "ts": LATER}
    old.send([*events, visit, {"op": "merge", "src": "u7", "visitor": "anon", "ts": LATER}])
    running = old.start_group(workers, static=False)
    old.wait_until_caught_up()
    old.command("backup", tmp_path / "before")
    receipt = json.loads(old.command("erase", "src", "u7", "u8", "u77", "--json").stdout)
    assert (receipt["erased"], receipt["not_found"]) == (["u7", "u8"], ["u77"])
    assert receipt["listed_in"] == list_topic(old.settings)
    assert any(old.topics.dead_letters in place for place in receipt["not_reached"])
    assert "Erased 1 of 1 dst" in old.command("erase", "dst", "a1").stdout
    old.send([comeback := {"src": "u8", "dst": "a3", "ts": FIRST_TIME}])
    old.wait_until_caught_up()
    old.command("backup", tmp_path / "after")
    for worker in running:
        worker.stop()
    old.command("delete", "--yes")

    expected = edges_after([*without(events, "u7", "u8", "a1"), comeback])
    for command in (
        ["replay"],
        [],
        ["restore", tmp_path / "before"],
        ["restore", tmp_path / "after"],
    ):
        new = deploy(topic=old.topics.input)
        if command:
            new.command(*command)
        if tmp_path / "after" not in command:
            new.start()
            new.wait_until_caught_up()
        assert edges_of(new.snapshot()) == expected, command
        assert not {"src:u7", "dst:a1"} & ever_published(new), command
        new.close()


def test_an_erasure_between_a_backfill_and_its_first_run_is_applied(deploy):
    live, events = deploy(partitions=2), list(islice(clicks(users=30), 300))
    live.send(events)
    live.start()
    new = deploy(topic=live.topics.input)
    new.command("replay")
    live.wait_until_caught_up()
    assert f"the deployment {new.name}" in live.command("erase", "dst", "a0", "a1", "a2").stdout

    new.start_group("ab")
    expected = edges_after(without(events, "a0", "a1", "a2"))
    new.wait_until(lambda: edges_of(new.snapshot()) == expected, "the erasures")


def test_an_event_that_erases_gets_past_a_filter_and_outlives_its_topic(deploy, tmp_path):
    mapping = {"filter": "type == 'view'", "src_field": "user", "op_field": "type"}
    old, events = deploy(partitions=2, ops={"view": "add"}, **mapping), list(islice(clicks(), 300))
    gone = events[0]["src"]
    records = [
        {"type": "view", "user": one["src"], "dst": one["dst"], "ts": one["ts"]} for one in events
    ]
    old.send(records, key=None)
    worker = old.start()
    old.wait_until_caught_up()
    old.send([{"op": "erase", "src": gone, "ts": 0}])  # its node's last event is later
    wait_until_listed(old, 1)
    worker.stop()
    assert [one.node for one in read_list(old.settings)] == [node_hash("src", gone)]
    assert edges_of(old.snapshot()) == edges_after(without(events, gone))

    # A worker lists what the list lacks, even from a checkpoint.
    delete_topics(old.admin, [list_topic(old.settings)])
    old.wait_until(lambda: not old.spans(list_topic(old.settings)), "the list to go")
    worker = old.start()
    wait_until_listed(old, 1)
    worker.stop()

    old.command("erasures", tmp_path / "list")
    elsewhere, comeback = deploy(), {"src": gone, "dst": "a3", "ts": LATER}
    elsewhere.send(events[:100])
    history = write_lines(tmp_path / "history.jsonl", [*events, comeback])
    elsewhere.command("replay", history, "--erasures", tmp_path / "list")
    assert edges_of(elsewhere.snapshot()) == edges_after([*without(events, gone), comeback])


def test_a_restore_that_finds_no_list_says_so_or_takes_an_exported_one(deploy, tmp_path):
    old, events = deploy(), list(islice(clicks(users=30), 200))
    old.send(events)
    old.start()
    old.wait_until_caught_up()
    old.command("backup", tmp_path / "backup")
    old.command("erase", "src", "u7")
    old.command("erasures", tmp_path / "list")

    other_topic, told, given = deploy(), deploy(), deploy()
    assert "No list" not in other_topic.command("restore", tmp_path / "backup").stdout
    delete_topics(old.admin, [list_topic(old.settings)])
    old.wait_until(lambda: not old.spans(list_topic(old.settings)), "the list to go")
    assert "0 days ago" in told.command("restore", tmp_path / "backup").stdout
    given.command("restore", tmp_path / "backup", "--erasures", tmp_path / "list")
    assert ["src:u7" in ever_published(one) for one in (other_topic, told, given)] == [0, 1, 0]


@pytest.mark.parametrize("flags", [[], ["--cut", LATER + 100]], ids=["by identity", "by a cut"])
def test_the_topics_erasures_take_the_past_out_of_files_and_leave_the_future(
    deploy, tmp_path, flags
):
    deployment, events = deploy(partitions=2), list(islice(clicks(users=30), 300))
    ahead = {"src": "u8", "dst": "a5", "ts": LATER + 50}
    deployment.send(
        [ahead, *({"op": "erase", "src": one, "ts": LATER + 2} for one in ("anon", "u7", "u8"))]
    )
    visit = [
        {"src": "anon", "dst": "secret", "ts": LATER},
        {"op": "merge", "src": "u1", "visitor": "anon", "ts": LATER + 1},
    ]
    comeback = {"src": "u7", "dst": "a3", "ts": LATER + 3}
    history = write_lines(tmp_path / "history.jsonl", [*events, *visit, comeback, ahead])

    deployment.command("replay", history, *flags)
    deployment.start()
    deployment.wait_until_caught_up()
    assert edges_of(deployment.snapshot()) == edges_after([*without(events, "u7", "u8"), comeback])
    assert not {"src:anon", "dst:secret", "src:u8"} & ever_published(deployment)


def test_an_interrupted_replay_keeps_to_the_list_that_it_began_with(deploy):
    live = deploy()
    live.send(islice(clicks(users=30), 2_000))
    live.start()
    live.wait_until_caught_up()
    live.command("erase", "src", "u7")
    calm, interrupted = deploy(topic=live.topics.input), deploy(topic=live.topics.input)
    calm.command("replay")
    interrupted.constants = {"consume.feed.BATCH": 100, "schedule.MOST_BYTES": 1}
    interrupted.set_trap("a", "committed")
    replay = interrupted.start_replay()
    interrupted.wait_until_trapped("a", "committed")
    replay.kill()
    assert interrupted.manifests()[0].positions[0] < 2_000

    live.command("erase", "src", "u8")
    interrupted.command("replay")
    assert interrupted.digest() == calm.digest()


def test_a_tensor_erases_in_any_mode_and_no_backfill_brings_the_id_back(deploy, tmp_path):
    settings = {"model": "tensor", "modes": ["user", "page", "hour"], "rank": 3}
    old = deploy(partitions=2, **settings)
    events = [
        {"user": f"user-{n % 7}", "page": f"p{n % 5}", "ts": FIRST_TIME + n} for n in range(300)
    ]
    old.send(events, key=None)
    worker = old.start()
    old.wait_until_caught_up()
    old.command("backup", tmp_path / "before")
    assert "are user, page, hour, not 'src'" in old.command("erase", "src", "u", code=1).stderr
    receipt = json.loads(old.command("erase", "user", "user-1", "user-2", "p1", "--json").stdout)
    assert (receipt["erased"], receipt["not_found"]) == (["user-1", "user-2"], ["p1"])
    comeback = {"user": "user-2", "page": "p0", "ts": LATER}
    old.send([{"op": "erase", "page": "p3", "ts": LATER}, comeback], key=lambda _: "in order")
    wait_until_listed(old, 4)
    old.wait_until_caught_up()
    worker.kill()  # so only the journal has the erasures

    def assert_erased(deployment):
        model = deployment.snapshot().model
        assert sorted(model.ids("user")) == [f"user-{n}" for n in (0, 2, 3, 4, 5, 6)]
        assert sorted(model.ids("page")) == ["p0", "p1", "p2", "p4"]
        assert len(list(model.erasures)) == 4

    assert_erased(old)
    last = {one.key(): one.value() for one in old.records(old.topics.outputs[0])}
    assert (last[b"user:user-1"], last[b"page:p3"]) == (None, None)
    history = write_lines(tmp_path / "history.jsonl", events)
    for command in (["replay"], ["replay", history], ["restore", tmp_path / "before"]):
        new = deploy(topic=old.topics.input, **settings)
        new.command(*command)
        if command[0] == "restore":
            new.start()
            new.wait_until_caught_up()
        assert_erased(new)
        assert not {"user:user-1", "page:p3"} & ever_published(new), command
        new.close()


def test_an_erased_word_leaves_all_three_modes_and_later_replays(deploy):
    old = deploy(model="tensor", text="text")
    old.send([{"text": "ask Müller about it"}, {"text": "a fine film"}] * 50, key=None)
    old.start()
    old.wait_until_caught_up()
    assert "single words" in old.command("erase", "first", "a b", code=1).stderr
    assert "Erased 1 of 1 second" in old.command("erase", "second", "MÜLLER").stdout
    assert "müller" not in old.snapshot().model.ids("third")
    new = deploy(topic=old.topics.input, model="tensor", text="text")
    new.command("replay")
    assert {key.partition(":")[2] for key in ever_published(new)} == {"a", "fine", "film"}
