"""The tensor model in real workers, on real Kafka."""

import json
from itertools import repeat

import numpy as np
import pytest

from edgewake.core.protocol import Ownership
from edgewake.schemas.mapping import Mapper
from edgewake.worker.model import make_model
from edgewake.worker.serving.follower import read_published
from tests.core.invariants import assert_published
from tests.core.tensor.tensor_streams import MODES
from tests.support.waiting import eventually

SHORT_SESSION = {"session.timeout.ms": "2000"}


def visits(count):
    ids = (300 * np.random.default_rng(0).random((count, 3)) ** 4).astype(int).tolist()
    return [dict(zip(MODES, row, strict=False)) | {"ts": at} for at, row in enumerate(ids)]


def undisturbed(settings, events):
    model = make_model(settings, Ownership())
    model.finish_load()
    model.apply(list(map(Mapper(settings).to_event, events, repeat(1e9))))
    return model


def test_a_standby_takes_over_from_a_killed_worker_and_ends_in_the_same_model(deploy):
    settings = {"model": "tensor", "modes": MODES[:3], "step_entries": 64, "max_nodes": 600}
    settings |= {"max_cells": 1_000, "gap_steps": 0}
    deployment, events = deploy(kafka=SHORT_SESSION, **settings), visits(6_000)
    deployment.send(events[:1_000])
    active = deployment.start("a")
    deployment.wait_until_caught_up()
    standby = deployment.start("b")

    def members():
        [group] = deployment.admin.describe_consumer_groups([deployment.name]).values()
        return len(group.result().members)

    deployment.wait_until(lambda: members() == 2, "the standby to join")
    deployment.send(events[1_000:2_000])
    deployment.wait_until_caught_up()
    assert not standby.logs("restored")

    events[4_000] = {"op": "erase", "region": 0, "ts": 4_000}
    deployment.send(events[2_000:5_000])
    active.kill()
    deployment.send([b'{"user": "no other mode"}', *events[5_000:]])
    standby.wait_for_log("restored")
    deployment.wait_until_caught_up()

    model = undisturbed(deployment.settings, events)
    assert deployment.digest() == model.digest()
    assert len(deployment.records(deployment.topics.dead_letters)) == 1
    vectors = {(m, id_): model.vectors(m, [id_])[0] for m in model.modes for id_ in model.ids(m)}
    assert len(vectors) < len({(mode, one.get(mode)) for one in events for mode in model.modes})

    def output_is_the_model():
        tables = read_published(deployment.settings).items()
        output = {(m, id_): t.rows[at] for m, t in tables for at, id_ in enumerate(t.ids)}
        assert_published(output, vectors)

    eventually(output_is_the_model)
    standby.stop()


def test_texts_go_from_a_file_to_readable_components(deploy, tmp_path):
    deployment = deploy(partitions=3, model="tensor", text="text", rank=2, step_entries=20)
    file = tmp_path / "reviews.txt"
    file.write_text("One of the\nA lot of\nOne of the!\n" * 200 + "Two of the\n" * 20)
    deployment.command("send", file)
    deployment.command("replay")

    components = json.loads(deployment.command("inspect", "--components", "--json").stdout)
    phrases = [" ".join(ids[0] for ids in one["top"].values()) for one in components]
    assert phrases == ["one of the", "a lot of"]

    assert components[0]["loadings"]["first"] == pytest.approx([0.95, 0.05], abs=0.01)
    keys = [record.key() for record in deployment.records(deployment.topics.outputs[0])]
    assert len(keys) == len(set(keys))  # a replay publishes once
    similar = json.loads(
        deployment.command("recommend", "one", "--similar", "first", "--json").stdout
    )
    assert [one["id"] for one in similar] == ["two", "a"]
    assert "use --similar with one of" in deployment.command("recommend", "one", code=1).stderr

    deployment.command("export", tmp_path / "factors.npz")
    saved = np.load(tmp_path / "factors.npz")
    rows = [
        saved[f"{mode}_vectors"][saved[f"{mode}_ids"].tolist().index(word)]
        for mode, word in (("first", "one"), ("second", "of"), ("third", "the"))
    ]
    assert abs(np.prod(rows, axis=0).sum() - 2 / 3) < 0.1
