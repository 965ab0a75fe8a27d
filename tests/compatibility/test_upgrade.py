"""The move from format 1: beside members of the first release, and through crashes.

A bare consumer stands in for an old worker here. test_rolling_upgrade.py runs the real one.
"""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgewake.schemas.stored.migrations import FORMAT
from edgewake.worker.kafka.clients import make_consumer
from tests.compatibility.frozen_state import FrozenState
from tests.support.broker import free_port
from tests.support.faulty import FaultyDeployment
from tests.support.programs import fetch
from tests.support.promises import check_no_garbage, check_promises
from tests.support.traps import CHECKPOINT_STAGES, COMMIT_STAGES, MID_CHECKPOINT
from tests.support.waiting import eventually

WAITING = "waiting until no worker of the earlier release remains"
LATER = 1_700_100_000  # than any frozen event


@pytest.fixture
def deploy(broker, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **given: stack.enter_context(
            FaultyDeployment(broker.address, tmp_path, **given)
        )


def lay_out(deploy, name, disks=True, **settings):
    state = FrozenState(name)
    deployment = state.lay_out(deploy, disks, **settings)
    deployment.sent += state.events()
    return deployment


def later_events(count):
    return [{"src": f"u{n % 50}", "dst": f"new{n % 7}", "ts": LATER + n} for n in range(count)]


@contextlib.contextmanager
def old_member(deployment, instance_id):
    """Joins as the first release does. On leaving it stays a member for its session."""
    joins_as = {"partition.assignment.strategy": "range", "group.instance.id": instance_id}
    assigned, done = threading.Event(), threading.Event()

    def poll():
        with contextlib.closing(make_consumer(deployment.settings, joins_as)) as consumer:
            consumer.subscribe([deployment.topics.mailbox], on_assign=lambda *_: assigned.set())
            while not done.is_set():
                consumer.poll(0.1)

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            deployment.wait_until(assigned.is_set, "the old member to join")
            yield
        finally:
            done.set()
        polling.result()


def written(deployment):
    topics = deployment.topics
    own = (topics.changelog, topics.shared, topics.mailbox, *topics.outputs)
    return [deployment.spans(topic) for topic in own]


def formats(deployment):
    return {manifest.format for manifest in deployment.manifests().values()}


@pytest.mark.parametrize("old_one", ["is replaced", "goes away"])
def test_a_new_worker_is_ready_and_writes_nothing_until_no_old_member_remains(deploy, old_one):
    # A replaced member must not have to time out first.
    session = {"session.timeout.ms": "300000"} if old_one == "is replaced" else {}
    deployment, http = lay_out(deploy, "group", kafka=session), f"127.0.0.1:{free_port()}"
    deployment.send(later_events(100))
    before = written(deployment)
    with old_member(deployment, "a"):
        deployment.start("b", http=http).wait_for_log(WAITING)
        deployment.wait_until(lambda: fetch(f"http://{http}/ready"), "b to be ready")
        assert "edgewake_awaiting_upgrade 1.0" in fetch(f"http://{http}/metrics")
        deployment.processes[-1].stop()
        deployment.start("b", http=http).wait_for_log(WAITING)
        assert json.loads(deployment.command("inspect", "--json").stdout)["format"] == 1
        assert written(deployment) == before
    if old_one == "is replaced":
        deployment.start("a")

    check_promises(deployment)
    assert formats(deployment) == {FORMAT}
    assert "edgewake_awaiting_upgrade 0.0" in fetch(f"http://{http}/metrics")


def test_an_old_member_that_comes_after_the_upgrade_holds_nobody_up(deploy):
    deployment = lay_out(deploy, "default")
    worker = deployment.start("a")
    deployment.wait_until(lambda: formats(deployment) == {FORMAT}, "the upgrade")
    with old_member(deployment, "b"):  # which stands by, as there is one shard
        worker.kill()
        worker = deployment.start("a")
        deployment.send(later_events(100))
        check_promises(deployment)
    assert not worker.logs(WAITING)


def test_another_dim_is_refused_before_the_worker_is_ready(deploy):
    deployment = lay_out(deploy, "group")
    before = written(deployment)
    with old_member(deployment, "a"):
        worker = deployment.start("b", dim=256)
        assert worker.wait() == 1
    assert "made with dim=128, not 256" in worker.stderr
    assert not worker.logs(WAITING)
    assert written(deployment) == before


@pytest.fixture(scope="module")
def undisturbed(broker, tmp_path_factory):
    """The digest after an upgrade with no crash."""
    folder = tmp_path_factory.mktemp("calm")
    with lay_out(
        lambda **given: FaultyDeployment(broker.address, folder, **given), "default", gap_steps=0
    ) as deployment:
        deployment.send(later_events(200))
        deployment.start()
        return check_promises(deployment).learner.state.digest()


@pytest.mark.parametrize("disk", ["kept", "lost"])
def test_kills_in_the_first_commits_after_the_upgrade_leave_no_trace(deploy, undisturbed, disk):
    deployment, events = lay_out(deploy, "default", gap_steps=0), later_events(200)
    for n, stage in enumerate(COMMIT_STAGES):
        deployment.set_trap("a", stage)
        deployment.send(events[25 * n : 25 * (n + 1)])
        worker = deployment.start()
        deployment.wait_until_trapped("a", stage)
        worker.kill()
        if disk == "lost":
            deployment.lose_disk("a")
    deployment.send(events[25 * len(COMMIT_STAGES) :])
    deployment.start()

    assert check_promises(deployment).learner.state.digest() == undisturbed
    assert formats(deployment) == {FORMAT}


@pytest.mark.parametrize("disk", ["kept", "lost"])
def test_kills_while_format_1_is_written_again_and_deleted_leave_no_trace(
    deploy, undisturbed, disk
):
    deployment = lay_out(deploy, "default", gap_steps=0)
    deployment.constants = {"state.checkpoints.SLICE": 20}
    for stage in CHECKPOINT_STAGES:
        deployment.set_trap("a", stage)
        worker = deployment.start()
        deployment.wait_until_trapped("a", stage)
        worker.kill()
        assert deployment.manifests()[0].private.over_format_1 == (stage == MID_CHECKPOINT)
        if disk == "lost":
            deployment.lose_disk("a")
    deployment.send(later_events(200))
    deployment.start()

    assert check_promises(deployment).learner.state.digest() == undisturbed
    eventually(lambda: check_no_garbage(deployment))
