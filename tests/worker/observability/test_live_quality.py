"""Live ranking quality: fair to both sides, rare, and harmless to the model."""

from itertools import islice, repeat

import numpy as np
import pytest

from edgewake.core import EdgeModel
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.observability.quality import WINDOW, LiveQuality
from tests.core.edge.replication.memory_group import A, B, Group
from tests.support.broker import free_port
from tests.support.click_stream import clicks
from tests.support.programs import fetch


class Oracle:
    """Scores `a7` first for `u7`, knows no src that starts with `new`, and counts its work."""

    def __init__(self):
        self.rows_read = 0

    def src_vectors(self, ids):
        known = [[not name.startswith("new")] for name in ids]
        return self.dst_vectors(ids) * np.array(known)

    def dst_vectors(self, ids):
        self.rows_read += len(ids)
        return np.eye(10, dtype=np.float32)[[int(name[-1]) for name in ids]]

    def score_table(self, src, dst):
        return self.src_vectors(src) @ self.dst_vectors(dst).T


def watch(model, src, dst, batch=100):
    return read(model, src, dst, batch).mrr


def read(model, src, dst, batch):
    quality, events = LiveQuality(0, model), [*map(EdgeEvent, src, dst, repeat(0.0))]
    for start in range(0, len(src), batch):
        quality.observe(events[start : start + batch])
    return quality.read()


def names(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]


def test_nothing_is_reported_until_trending_has_had_time_to_count():
    assert watch(Oracle(), ["u1"] * 2_000, ["a1"] * 2_000) == {}
    assert watch(Oracle(), ["u1"] * 2_100, ["a1"] * 2_100) == {"model": 1, "trending": 1}


def test_each_side_earns_the_mrr_of_its_own_ranking():
    numbers = np.random.default_rng(0).choice(3, 200_000, p=[0.6, 0.3, 0.1])
    mrr = watch(Oracle(), names("u", numbers), names("a", numbers))
    assert mrr == {"model": 1, "trending": pytest.approx(0.6 + 0.3 / 2 + 0.1 / 3, abs=0.03)}


def test_a_model_that_tells_users_apart_covers_more_than_trending():
    numbers = np.random.default_rng(0).integers(100, size=50_000)
    coverage = read(Oracle(), names("u", numbers), names("a", numbers), 100).coverage
    assert coverage["model"] == 1
    assert 0.1 <= coverage["trending"] < 0.9


def test_each_worker_of_a_group_reports_both_figures(deploy):
    deployment, events = deploy(partitions=2), clicks(users=20, items=2000)
    addresses = [f"127.0.0.1:{free_port()}" for _ in "ab"]
    for name, address in zip("ab", addresses, strict=True):
        deployment.start(name, http=address)

    def both_report():
        deployment.send(islice(events, 300), key=None)
        pages = [fetch(f"http://{address}/metrics") or "" for address in addresses]
        lines = (
            "edgewake_shards 1.0",
            *(f'quality_{x}{{ranker="model"}} 0.' for x in ("mrr", "coverage")),
        )
        return all(line in page for page in pages for line in lines)

    deployment.wait_until(both_report, "the quality of both workers", pause=0.3)


def test_a_dst_that_is_new_in_the_batch_is_a_miss_for_both():
    numbers = [1] * 2_000 + [2] * 2_000
    mrr = watch(Oracle(), names("u", numbers), names("a", numbers), batch=2_000)
    assert mrr == {"model": 0, "trending": 0}


def test_a_src_that_the_model_does_not_know_counts_for_neither():
    assert watch(Oracle(), ["new1"] * 10_000, ["a1"] * 10_000) == {}


def test_the_average_follows_a_model_that_goes_wrong():
    numbers = np.arange(1_500_000) % 2
    wrong = np.where(np.arange(len(numbers)) < 500_000, numbers, 1 - numbers)
    assert watch(Oracle(), names("u", wrong), names("a", numbers))["model"] < 0.6


@pytest.mark.parametrize("batch", [2_000, 20_000])
def test_a_large_catalogue_is_sampled_less_often(batch):
    model, numbers = Oracle(), range(200_000)
    watch(model, names("u", numbers), names("a", numbers), batch)
    assert WINDOW < model.rows_read < len(numbers) / 7


def test_a_dst_that_is_erased_at_its_home_is_forgotten_there_and_on_other_workers():
    group = Group(A, B)
    qualities = [LiveQuality(0, group.models[one]) for one in (A, B)]
    erased, kept = group.id_in(0, "erased"), group.id_in(0, "kept")
    for shard, quality in enumerate(qualities):
        events = [EdgeEvent(group.id_in(shard, "u"), dst, 1.0) for dst in (erased, kept)]
        quality.observe(events)
        group.models[shard,].apply(events)
    group.settle()

    group.models[A].apply([EdgeEvent("", erased, 2.0, op="erase")])
    group.settle()

    for quality in qualities:
        quality.read()
        held = repr(vars(quality))
        assert (erased in held, kept in held) == (False, True)


def test_watching_leaves_no_trace_in_the_model():
    numbers = np.random.default_rng(0).integers(50, size=(2, 3_000))
    src, dst = names("u", numbers[0]), names("a", numbers[1])
    model = EdgeModel()
    model.learn(src, dst, range(len(src)))
    before = model.digest()
    assert watch(model, src, dst)["model"] > 0
    assert model.digest() == before
