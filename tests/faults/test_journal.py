"""The journal and its checkpoints, through kills and changes of owner."""

import json
from itertools import islice

import pytest

from tests.support.click_stream import clicks
from tests.support.faulty import NO_EVICTION, SMALL_CHECKPOINTS
from tests.support.promises import check_no_garbage, check_promises
from tests.support.traps import CHECKPOINT_STAGES, FINISHING_LOAD, FULL, MID_CHECKPOINT
from tests.support.waiting import eventually

WAITING = "waiting for the owner of shard 0"


def crash_with_open_journal(deployment, events, **settings):
    """Return the model that the killed worker had in memory."""
    worker = deployment.start("a", static=False, **settings)
    deployment.wait_until(worker.commits, "the commit that opens the journal")
    deployment.send(events)
    deployment.wait_until_caught_up()
    memory = worker.memory()
    worker.kill()
    assert deployment.manifests()[0].journal.numbers
    return memory


@pytest.mark.parametrize("disk", ["kept", "lost"])
def test_kills_at_each_stage_of_a_checkpoint_leave_no_trace_and_no_garbage(deploy, disk):
    deployment = deploy(gap_steps=0, shards=2, constants=SMALL_CHECKPOINTS)
    with deployment.under_load(clicks(users=1_000, removals=0.1)):
        for stage in CHECKPOINT_STAGES:
            deployment.set_trap("a", stage)
            worker = deployment.start()
            deployment.wait_until_trapped("a", stage)
            worker.kill()
            if disk == "lost":
                deployment.lose_disk("a")
    deployment.constants = {}
    deployment.start()
    calm = deploy(gap_steps=0, shards=2)
    calm.send(deployment.sent)
    calm.start()

    assert len({check_promises(one).model.digest() for one in (deployment, calm)}) == 1
    eventually(lambda: check_no_garbage(deployment))


def test_a_restore_deletes_the_blocks_of_an_abandoned_checkpoint(deploy):
    deployment = deploy(constants={"store.checkpoints.SLICE": 5, "store.checkpoints.GAIN": 0})
    deployment.constants["store.checkpoints.JOURNAL_SECONDS"] = 1e-6
    worker = deployment.start()
    deployment.wait_until(worker.commits, "the commit that opens the journal")
    deployment.hold_in_commit("a", MID_CHECKPOINT, islice(clicks(), 500))
    worker.kill()
    with pytest.raises(AssertionError):
        check_no_garbage(deployment)

    deployment.constants = {}
    deployment.wait_until(deployment.start().commits, "a commit")

    check_promises(deployment)
    check_no_garbage(deployment)


def test_two_workers_take_the_place_of_a_lone_one_that_crashed(deploy):
    deployment, events = deploy(partitions=4), clicks(removals=0.1)
    crash_with_open_journal(deployment, islice(events, 1_000))
    deployment.send(islice(events, 500))

    deployment.constants = {"store.checkpoints.SLICE": 1, "store.checkpoints.GAIN": 0}
    for stage in (FINISHING_LOAD, MID_CHECKPOINT):  # only at the first can it join a rebalance
        deployment.set_trap("b", stage)
    b = deployment.start("b")
    deployment.wait_until_trapped("b", FINISHING_LOAD)
    c = deployment.start("c")
    c.wait_for_log(WAITING)
    deployment.release("b", FINISHING_LOAD)
    deployment.wait_until_trapped("b", MID_CHECKPOINT)
    b.kill()
    assert not c.logs("restored")
    deployment.constants = {}
    deployment.start("b")
    deployment.wait_for_owners(2)

    check_promises(deployment)


def test_a_journal_is_run_under_the_settings_that_it_was_written_with(deploy):
    deployment = deploy(gap_steps=0)
    before = crash_with_open_journal(deployment, islice(clicks(), 1_000), steps=5, max_degree=3)

    worker = deployment.start("a", static=False)

    assert worker.memory() == before
    assert worker.logs("closing the journal")


def test_a_lone_worker_writes_to_one_shard_between_checkpoints(deploy):
    deployment, events = deploy(partitions=2, shards=16), clicks()
    worker = deployment.start()
    deployment.wait_until(worker.commits, "the first commit")
    state = [deployment.topics.changelog, deployment.topics.shared]
    before = {one: span for topic in state for one, span in deployment.spans(topic).items()}

    deployment.send(islice(events, 1_000))
    check_promises(deployment)

    after = {one: span for topic in state for one, span in deployment.spans(topic).items()}
    assert {
        shard for (topic, shard), span in after.items() if span.end > before[topic, shard].end + 1
    } == {0}
    quick, whole = (
        json.loads(deployment.command("inspect", "--json", *flags).stdout)
        for flags in (["--quick"], [])
    )
    assert whole["digest"]
    assert quick == whole | {"digest": None}


def test_a_group_takes_full_checkpoints_while_it_learns(deploy):
    deployment = deploy(partitions=2, kafka=NO_EVICTION, constants=SMALL_CHECKPOINTS)
    _, b = deployment.start_group("ab")
    with deployment.under_load(clicks(removals=0.1)):
        deployment.hold_in_commit("b", FULL)
        b.kill()
        deployment.lose_disk("b")
        deployment.start("b")
        deployment.wait_for_progress(300)

    assert all(one.shared.first > 1 for one in check_promises(deployment).manifests.values())
    eventually(lambda: check_no_garbage(deployment))


def test_a_dst_is_published_once_in_each_interval_and_its_last_change_always(deploy):
    deployment = deploy(publish_interval=2)
    worker = deployment.start()
    with deployment.under_load(event | {"dst": "hot"} for event in clicks()):
        deployment.wait_until(lambda: len(worker.commits()) > 30, "some commits")
    check_promises(deployment)

    [output] = deployment.topics.outputs
    times = [one.timestamp()[1] for one in deployment.records(output) if one.key() == b"dst:hot"]
    assert len(times) > 1
    assert (times[-1] - times[0]) / (len(times) - 1) > 1_500
