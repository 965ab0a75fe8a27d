"""Disks that are lost, stale or corrupt."""

import shutil
from itertools import islice
from pathlib import Path

import pytest

from tests.support import damage
from tests.support.cleaning import compact_eagerly, wait_until_cleaned
from tests.support.click_stream import clicks
from tests.support.promises import check_promises


def test_a_member_that_lost_its_disk_rebuilds_it_from_the_changelog(deploy):
    deployment, events = deploy(partitions=4), clicks(removals=0.1)
    _, b = deployment.start_group("ab")
    with deployment.under_load(events):
        deployment.hold_in_commit("b", "stored")
        b.kill()
        deployment.lose_disk("b")
        assert deployment.start("b").wait_for_log("restored")["edges"] > 0

    check_promises(deployment)


def test_a_disk_from_an_earlier_assignment_is_brought_up_to_date(deploy):
    deployment, events = deploy(partitions=4), clicks(removals=0.2)
    deployment.send(islice(events, 1_000))
    a = deployment.start("a", static=False)
    deployment.wait_until_caught_up()
    a.stop()

    others = deployment.start_group("bc", static=False)
    deployment.send([*islice(events, 300), {"op": "erase", "src": "u1"}])
    deployment.wait_until_caught_up()
    for worker in others:
        worker.stop()
    assert "u1" not in deployment.start("a", static=False).memory()["src"]
    deployment.send(islice(events, 1_000))

    check_promises(deployment)


def test_an_old_disk_that_missed_cleaned_tombstones_brings_nobody_back(deploy):
    deployment, events = deploy(), clicks()
    compact_eagerly(deployment, shards=1)
    deployment.send([{"src": "leaver", "dst": "withdrawn", "ts": next(events)["ts"]}])
    worker = deployment.start()
    deployment.wait_until_caught_up()
    worker.stop()
    shutil.copytree(deployment.disk(), old := deployment.folder / "old")

    worker = deployment.start()
    deployment.send([{"op": "erase", "src": "leaver"}, {"op": "erase", "dst": "withdrawn"}])
    deployment.wait_until_caught_up()
    with deployment.under_load(events):
        state = [deployment.topics.changelog, deployment.topics.shared]
        wait_until_cleaned(deployment, state, lambda record: record.value() is None)
    worker.stop()
    deployment.lose_disk("a")
    shutil.copytree(old, deployment.disk())
    worker = deployment.start()

    memory = worker.memory()
    assert "leaver" not in memory["src"]
    assert "withdrawn" not in memory["dst"]
    check_promises(deployment)


@pytest.mark.parametrize(
    ("corrupt", "is_set_aside"),
    [
        (damage.garble_the_pointer_to_the_manifest, True),
        (damage.garble_a_table, True),
        (damage.delete_the_tables, True),
        (damage.garble_the_write_ahead_log, False),  # RocksDB stops there, so the copy only trails
    ],
)
def test_a_corrupt_rocksdb_is_rebuilt_from_the_changelog(deploy, corrupt, is_set_aside):
    deployment, events = deploy(), clicks(removals=0.1)
    for _ in range(2):  # opening it again turns the first run's log into a table
        deployment.send(islice(events, 500))
        worker = deployment.start()
        deployment.wait_until_caught_up()
        worker.kill()

    corrupt(deployment.disk())
    deployment.send(islice(events, 500))
    worker = deployment.start()

    check_promises(deployment)
    aside = [Path(line["set_aside"]) for line in worker.logs("RocksDB is corrupt")]
    assert len(aside) == is_set_aside
    assert all((folder / "CURRENT").exists() for folder in aside)


def test_a_disk_of_other_topics_stops_the_worker_and_is_left_as_it_is(deploy):
    first, second = deploy(), deploy()
    first.send(islice(clicks(), 100))
    worker = first.start()
    first.wait_until_caught_up()
    worker.stop()
    shutil.copytree(first.disk(), second.disk())

    worker = second.start()

    assert worker.wait() == 1
    assert "holds the state of other topics" in worker.stderr
    assert not list(second.disk().glob("corrupt-*"))
