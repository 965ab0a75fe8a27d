"""Real workers of earlier releases, stopped and replaced under traffic; and their charts.

These need the repository's history: `pytest -m on_demand tests/compatibility`. To skip installing
the release of format 1, set TEST_RELEASE_VENV_1 to a virtual environment that has it; likewise 2.
"""

import os
from itertools import islice
from pathlib import Path
from unittest import mock

import pytest

from edgewake.schemas.stored.migrations import FORMAT
from tests.compatibility.release import COMMITS, installed_release, unpack_source
from tests.compatibility.test_upgrade import formats, written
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
RELEASED_VALUES = {key: value for key, value in EVERYTHING_ON.items() if key != "serve"}


@pytest.fixture(scope="module", params=COMMITS, ids="format {}".format)
def old_format(request):
    return request.param


@pytest.fixture(scope="module")
def old_python(old_format):
    venv = os.environ.get(f"TEST_RELEASE_VENV_{old_format}")
    with installed_release(Path(venv) if venv else None, COMMITS[old_format]) as python:
        yield python


class Rollout(FaultyDeployment):
    """A deployment that can also start workers of an earlier release."""

    def __init__(self, *arguments, old_python, **settings):
        super().__init__(*arguments, kafka=NO_EVICTION, **settings)
        self._old_python = old_python

    def start_old(self, worker):
        kernels = {"NUMBA_CACHE_DIR": str(self._old_python.parents[1] / "kernels")}

        def old_process(arguments, folder, env):
            return Process(arguments, folder, env | kernels, self._old_python)

        with mock.patch.object(self, "process_class", old_process):
            return self.start(worker)


@pytest.mark.parametrize("names", ["a", "ab"], ids=["lone", "group"])
def test_new_workers_lose_nothing_of_the_old_ones_which_then_refuse_the_state(
    broker, tmp_path, old_format, old_python, names
):
    with Rollout(broker.address, tmp_path, partitions=4, old_python=old_python) as deployment:
        old = [deployment.start_old(name) for name in names]
        deployment.wait_for_owners(len(names))
        # Keyed by dst, so that forwarded events wait in the mailboxes.
        with deployment.under_load(clicks(), key=lambda event: event["dst"]):
            deployment.wait_for_progress(500)
            for worker in old:
                worker.stop()
            assert formats(deployment) == {old_format}
            for name in names[1:]:  # so that one state comes from a disk, and one from Kafka
                deployment.lose_disk(name)
            new = [deployment.start(name) for name in names]
            deployment.wait_for_progress()
        check_promises(deployment)
        assert formats(deployment) == {FORMAT}
        for worker in new:
            worker.stop()

        before, too_late = written(deployment), deployment.start_old("a")
        assert too_late.wait() == 1
        assert f"has format {FORMAT} and this release reads format {old_format}" in too_late.stderr
        assert written(deployment) == before
        for name in names:
            deployment.start(name)
        deployment.send(islice(clicks(seed=1), 100))
        check_promises(deployment)


@pytest.mark.parametrize("values", [{}, RELEASED_VALUES], ids=["defaults", "everything on"])
def test_the_charts_upgrade_rolls_the_pods_and_changes_no_immutable_field(
    tmp_path, old_format, values
):
    unpack_source(tmp_path, COMMITS[old_format])
    old, new = render("news", values, tmp_path / "helm"), render("news", values)

    def fixed(manifests):
        spec = manifests["StatefulSet"]["spec"]
        names = {kind: manifest["metadata"]["name"] for kind, manifest in manifests.items()}
        return names, manifests["Service"]["spec"], {k: spec[k] for k in spec.keys() - MUTABLE}

    def image(manifests):
        return manifests["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["image"]

    assert fixed(new) == fixed(old)
    assert image(new) != image(old)
