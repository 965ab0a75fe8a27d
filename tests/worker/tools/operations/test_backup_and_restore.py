import re
import time
from itertools import islice

import numpy as np
import pytest

from edgewake.core import EdgeModel
from edgewake.worker.kafka.topics import delete_topics, describe
from edgewake.worker.serving.follower import read_published
from tests.core.edge.edge_streams import edges_of as edges_in
from tests.core.edge.edge_streams import vectors_of
from tests.support.click_stream import clicks, edges_after
from tests.support.promises import check_output_equals_state, check_promises, edges_of


def published(settings):
    return {
        (role, name): row
        for role, (ids, rows, *_) in read_published(settings).items()
        for name, row in zip(ids, rows, strict=True)
    }


def test_a_backup_of_a_busy_group_restores_to_one_that_learns_each_event_once(deploy, tmp_path):
    old, stream = deploy(partitions=3), clicks()
    workers = [old.start(name) for name in "ab"]
    old.send(islice(stream, 1000), key=None)
    old.wait_until_caught_up()
    backup = old.spawn("backup", tmp_path / "snapshot")
    while backup.returncode is None:
        old.send(islice(stream, 10), key=None)
        time.sleep(0.05)
    assert backup.wait() == 0, backup.stderr
    old.send(islice(stream, 300), key=None)
    for worker in workers:
        worker.kill()

    new = deploy(topic=old.topics.input, shards=2)
    assert "from the snapshot's offsets" in new.command("restore", tmp_path / "snapshot").stdout
    np.testing.assert_equal(
        published(new.settings), vectors_of(EdgeModel.load(tmp_path / "snapshot"))
    )
    assert "already" in new.command("restore", tmp_path / "snapshot").stdout
    new.sent = old.sent
    new.start()
    check_promises(new)


def test_a_restore_takes_another_topic_and_output_format(deploy, tmp_path):
    old, events = deploy(dim=64, publish_seen=5), list(islice(clicks(), 900))
    old.send(events[:600])
    old.command("replay")
    old.command("backup", tmp_path / "snapshot")
    new = deploy(partitions=2, output_format="json")
    new.send(events[400:])

    refused = new.command("restore", tmp_path / "snapshot", "--dim", 128, code=1)
    assert "dim=64" in refused.last_line
    refused = new.command("restore", tmp_path / "snapshot", code=1)
    assert "200 events" in refused.last_line
    cut = re.search(r"--cut ([\d.]+)", refused.last_line)[1]
    flags = new.command("restore", tmp_path / "snapshot", "--cut", cut).stdout.splitlines()[-1]
    assert all(one in flags for one in ("--dim 64", "--publish-seen 5", "--output-format json"))
    np.testing.assert_equal(published(new.settings), vectors_of(old.snapshot().model))
    new.start(dim=64)
    new.wait_until_caught_up()
    assert edges_of(new.snapshot()) == edges_after(events)


@pytest.mark.parametrize(("output_format", "lists"), [("msgpack", False), ("connect", True)])
def test_a_restore_keeps_the_choice_of_lists_with_no_flag(deploy, tmp_path, output_format, lists):
    old = deploy(output_format=output_format, publish_lists=lists)
    old.send(islice(clicks(), 100))
    old.command("replay")
    old.command("backup", tmp_path / "snapshot")
    new = deploy(topic=old.topics.input)
    flags = new.command("restore", tmp_path / "snapshot").stdout.splitlines()[-1]
    assert "publish-lists" not in flags
    assert {one.publish_lists for one in new.manifests().values()} == {lists}


def test_a_model_from_the_library_becomes_a_deployment(deploy, tmp_path):
    model, deployment = EdgeModel(), deploy()
    model.learn(["u1", "u2"], ["a1", "a2"], [1.0, 2.0])
    model.save(tmp_path / "snapshot")
    whole = (tmp_path / "snapshot").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-5])
    assert "cut short" in deployment.command("restore", tmp_path / "cut", code=1).last_line
    assert not deployment.spans(deployment.topics.shared)

    deployment.command("restore", tmp_path / "snapshot")
    np.testing.assert_equal(published(deployment.settings), vectors_of(model))
    assert edges_of(deployment.snapshot()) == edges_in(model)


def test_a_tensor_deployment_restores_to_the_same_digest(deploy, tmp_path):
    settings = {"model": "tensor", "modes": ["src", "dst", "day"], "rank": 3}
    old = deploy(**settings)
    old.send(one | {"day": int(one["ts"]) % 7} for one in islice(clicks(), 2500))
    old.command("replay")
    old.command("backup", tmp_path / "snapshot")
    new = deploy(topic=old.topics.input, **settings)
    new.command("restore", tmp_path / "snapshot")
    assert new.digest() == old.digest()
    assert published(new.settings).keys() == published(old.settings).keys()


@pytest.mark.parametrize("workers", ["a", "ab"])
def test_a_deleted_output_is_published_again_without_learning(deploy, workers):
    deployment = deploy(partitions=2)
    deployment.send(islice(clicks(), 1000))
    deployment.command("replay")
    edges = edges_of(deployment.snapshot())
    delete_topics(deployment.admin, list(deployment.topics.outputs))
    assert "--republish" in deployment.command("run", code=1).last_line

    running = [deployment.start(name, static=False, republish=True) for name in workers]
    count = len(set(sum(edges, ())))
    deployment.wait_until(
        lambda: (
            len({one.key() for one in deployment.records(deployment.topics.outputs[0])}) == count
        ),
        "every vector",
    )
    [output] = describe(deployment.admin, deployment.topics.outputs).values()
    deployment.wait_until(
        lambda: all(
            one.topic_ids[output.name] == str(output.topic_id)
            for one in deployment.manifests().values()
        ),
        "each shard to note that it has published all",
    )
    for worker in running:
        worker.stop()
    deployment.start().wait_for_log("restored")
    check_output_equals_state(deployment, state := deployment.snapshot())
    assert edges_of(state) == edges
