"""Real workers of the first release, replaced one by one under traffic; and its chart.

These need the repository's history: `pytest -m on_demand tests/compatibility`. To skip installing
the release, set TEST_RELEASE_VENV to a virtual environment that has it.
"""

import json
import os
from pathlib import Path

import pytest

from edgewake.schemas.stored.migrations import FORMAT
from tests.compatibility.release import installed_release, unpack_source
from tests.compatibility.test_upgrade import WAITING, formats
from tests.support.chart import EVERYTHING_ON, render
from tests.support.click_stream import clicks
from tests.support.faulty import NO_EVICTION, FaultyDeployment
from tests.support.process import Process
from tests.support.promises import check_promises

pytestmark = pytest.mark.on_demand

# All that Kubernetes lets an update change in a StatefulSet's `spec`.
MUTABLE = {
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
}


@pytest.fixture(scope="module")
def old_python():
    venv = os.environ.get("TEST_RELEASE_VENV")
    with installed_release(Path(venv) if venv else None) as python:
        yield python


class Rollout(FaultyDeployment):
    """Each worker has a disk, and at most one process, of either release."""

    def __init__(self, *arguments, old_python, static=True, **settings):
        super().__init__(*arguments, kafka=NO_EVICTION, **settings)
        self.workers = {}
        self._old_python, self._static, self._old = old_python, static, False

    def process_class(self, arguments, folder, env):
        if not self._old:
            return super().process_class(arguments, folder, env)
        kernels = {"NUMBA_CACHE_DIR": str(self._old_python.parents[1] / "kernels")}
        return Process(arguments, folder, env | kernels, self._old_python)

    def replace(self, worker, *, old, keep_disk=True):
        """Stop the worker's process, which must not have failed, and start another."""
        if worker in self.workers:
            self.workers[worker].stop()
        if not keep_disk:
            self.lose_disk(worker)
        self._old = old
        self.workers[worker] = self.start(worker, self._static)
        self._old = False
        return self.workers[worker]


def commits(deployment):
    return sum(manifest.commit for manifest in deployment.manifests().values())


def by_dst(event):
    """So that most events are forwarded, and wait in the mailboxes of the new workers."""
    return event["dst"]


@pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])
def test_a_group_is_rolled_forward_back_and_forward_again(broker, tmp_path, old_python, static):
    with Rollout(
        broker.address, tmp_path, partitions=4, old_python=old_python, static=static
    ) as group:
        group.replace("a", old=True).wait_for_log("restored")
        with group.under_load(clicks(), by_dst):
            for worker in "bc":
                group.replace(worker, old=True)
            group.wait_for_owners(3)
            group.wait_for_progress()

            group.replace("c", old=False).wait_for_log(WAITING)
            group.replace("b", old=False).wait_for_log(WAITING)
            if static:  # the last old worker restarts, and is a member all the while
                group.workers.pop("a").kill()
                group.replace("a", old=True).wait_for_log("restored")
            for worker in "cb":
                group.replace(worker, old=True).wait_for_log("restored")
            group.wait_for_progress()
            assert formats(group) == {1}

            group.replace("c", old=False).wait_for_log(WAITING)
            group.replace("b", old=False, keep_disk=False).wait_for_log(WAITING)
            before = commits(group)
            group.wait_until(lambda: commits(group) > before + 5, "the old worker to go on")
            assert formats(group) == {1}
            group.replace("a", old=False)
            group.wait_until(lambda: formats(group) == {FORMAT}, "the upgrade")
            group.wait_for_progress()
        check_promises(group)


@pytest.mark.parametrize("keep_disk", [True, False], ids=["disk", "kafka"])
def test_a_lone_worker_upgrades_and_the_old_release_then_refuses(
    broker, tmp_path, old_python, keep_disk
):
    with Rollout(broker.address, tmp_path, partitions=2, old_python=old_python) as lone:
        lone.replace("a", old=True).wait_for_log("restored")
        with lone.under_load(clicks(removals=0.05)):
            lone.wait_for_progress(500)
            worker = lone.replace("a", old=False, keep_disk=keep_disk)
            worker.wait_for_log("upgrading the state")
            lone.wait_for_progress()
        check_promises(lone)
        assert not worker.logs(WAITING)

        too_late = lone.replace("a", old=True)
        assert too_late.wait() == 1
        assert f"the state has format {FORMAT} and this release reads format 1" in too_late.stderr
        del lone.workers["a"]
        lone.replace("a", old=False).wait_for_log("restored")
        check_promises(lone)
        assert json.loads(lone.command("inspect", "--json").stdout)["format"] == FORMAT


@pytest.mark.parametrize("values", [{}, EVERYTHING_ON], ids=["defaults", "everything on"])
def test_the_charts_upgrade_rolls_the_pods_and_changes_no_immutable_field(tmp_path, values):
    unpack_source(tmp_path)
    old, new = render("news", values, tmp_path / "helm"), render("news", values)

    def fixed(manifests):
        spec = manifests["StatefulSet"]["spec"]
        names = {kind: manifest["metadata"]["name"] for kind, manifest in manifests.items()}
        return names, manifests["Service"]["spec"], {k: spec[k] for k in spec.keys() - MUTABLE}

    def image(manifests):
        return manifests["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["image"]

    assert fixed(new) == fixed(old)
    assert image(new) != image(old)
