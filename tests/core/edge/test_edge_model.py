import copy

import numpy as np
import pytest
from confluent_kafka import murmur2

from edgewake.core import EdgeModel
from edgewake.core.edge.graph.clock import BUDGET_EVENTS
from edgewake.core.edge.graph.nodes import DST, SRC
from edgewake.core.edge.training.kernels import apply_events
from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.native.byte_strings import encode
from edgewake.core.protocol import Ownership
from tests.core.edge.edge_streams import club_auc, clubs, edges_of, fields, stream_of, vectors_of
from tests.core.invariants import Topics

each_preset = pytest.mark.parametrize("preset", ["paper", "default"])


def score(model, src, dst):
    return float(model.src_vectors([src])[0] @ model.dst_vectors([dst])[0])


@each_preset
def test_it_learns_who_likes_what(preset):
    model = EdgeModel(preset=preset)
    model.learn(*clubs(6000)[:3])
    assert club_auc(model.src_vectors, model.dst_vectors) > 0.95


def test_a_step_of_the_paper_is_its_equation_4():
    still, model = (EdgeModel(preset="paper", steps=1) for _ in range(2))
    still.learn(["u"], ["a"], [0], [0])
    model.learn(["u"], ["a"], [0], [2])
    u, v = still.src_vectors(["u"])[0], still.dst_vectors(["a"])[0]
    pull = 2 * 0.05 * min(1 - u @ v, 1)
    np.testing.assert_allclose(model.src_vectors(["u"])[0], u + pull * v, atol=1e-6)
    np.testing.assert_allclose(model.dst_vectors(["a"])[0], v + pull * u, atol=1e-6)


@each_preset
def test_a_removed_edge_is_trained_down_and_dropped(preset):
    model = EdgeModel(preset=preset)
    model.learn(*clubs(3000)[:3])
    model.learn(["u0"], ["a0"], [3000])
    before = score(model, "u0", "a0")
    model.remove(["u0", "nobody"], ["a0", "nothing"], [3001, 3001])
    assert score(model, "u0", "a0") < before
    assert ("u0", "a0") not in edges_of(model)
    assert "nobody" not in model.ids("src")


def test_repeats_add_to_the_count_and_an_integer_is_its_digits():
    model = EdgeModel()
    model.learn([42, "42", np.uint64(2**64 - 1)], np.array([7, 7, 42]), [0, 1, 2])
    assert edges_of(model) == {("42", "7"): 2, (str(2**64 - 1), "42"): 1}


def test_an_undirected_edge_goes_both_ways_and_a_self_loop_once():
    both, directed = EdgeModel(undirected=True), EdgeModel()
    both.learn(["a", "é", "b"], ["b", "é", "c"], [0, 1, 2], [1, 2, 3])
    directed.learn([*"abébc"], [*"baécb"], [0, 0, 1, 2, 2], [1, 1, 2, 3, 3])
    assert edges_of(both) == edges_of(directed)
    np.testing.assert_equal(vectors_of(both), vectors_of(directed))
    both.erase("dst", ["b"])
    assert edges_of(both) == {("é", "é"): 1}
    assert sorted(both.ids("src")) == sorted(both.ids("dst")) == ["a", "c", "é"]


def test_reading_changes_nothing_and_an_unknown_id_is_zeros():
    model = EdgeModel()
    assert model.dst_vectors([]).shape == (0, model.dim)
    model.learn(["u"], ["a"], [0])
    digest, rows = model.digest(), model.src_vectors(["a", "u", ""])
    assert rows.dtype == np.float32
    assert rows.any(axis=1).tolist() == [False, True, False]
    assert (model.digest(), model.ids("src")) == (digest, ["u"])


def test_only_events_refill_the_gap_s_budget_and_its_stock_is_capped():
    model = EdgeModel(gap_steps=2)
    model.learn(*clubs(3 * BUDGET_EVENTS)[:3])
    assert [model.train(5), model.train(10**9), model.train(5)] == [5, 2 * BUDGET_EVENTS - 5, 0]
    model.learn(["u1"], ["a1"], [0])
    assert model.train(5) == 2


@each_preset
def test_huge_weights_and_a_src_with_half_the_traffic_wreck_nothing(preset):
    model, stream = EdgeModel(preset=preset), clubs(16_000)
    stream.src[::2] = ["flood"] * 8000
    model.learn(*stream[:3], np.where(np.arange(16_000) % 50 == 1, 1e300, 1))
    assert np.isfinite(list(vectors_of(model).values())).all()
    assert club_auc(model.src_vectors, model.dst_vectors) > 0.9


def test_a_deep_copy_learns_apart_from_its_original():
    model = EdgeModel()
    model.learn(*clubs(500)[:3])
    twin, digest = copy.deepcopy(model), model.digest()
    twin.learn(*clubs(500, seed=1)[:3])
    assert model.digest() == digest
    model.learn(*clubs(500, seed=1)[:3])
    assert model.digest() == twin.digest()


def test_a_node_s_shard_is_the_partition_that_java_gives_its_id():
    ids = [letter * size for letter in "aé🙂" for size in range(1, 40)]
    model = Topics().restore(WorkerEdgeModel(Ownership(97, tuple(range(97))), drift=1))
    model.apply(stream_of(ids, ids).events())
    g = model._graph
    shards = g.nodes.info["shard"][g.ids.find(encode(ids), SRC)]
    assert shards.tolist() == [murmur2(name.encode(), 97) for name in ids]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["u", "v"], ["a"], [0, 1]), "one length"),
        ((["u"], ["a"], 0), "one length"),
        (("uv", "ab", [0, 1]), "not one string"),
        ((["u", 1.5], ["a", "b"], [0, 1]), "not float"),
        ((["u", None], ["a", "b"], [0, 1]), "not NoneType"),
        ((["u", ""], ["a", "b"], [0, 1]), "from 1 to 512 bytes"),
        ((["u", "v"], ["a", "é" * 257], [0, 1]), "from 1 to 512 bytes"),
        ((["u", "v"], ["a", "b"], [0, np.nan]), "ts must be finite"),
        ((["u", "v"], ["a", "b"], [0, 1], [1, np.inf]), "weight"),
        ((["u", "v"], ["a", "b"], [0, 1], [1, -1]), "weight"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(arguments, cause):
    model = EdgeModel()
    with pytest.raises(ValueError, match=cause):
        model.learn(*arguments)
    assert model.digest() == EdgeModel().digest()


@pytest.mark.parametrize(
    "setting", [{"preset": "best"}, {"steps": 0}, {"seed": -1}, {"node_ttl": 0}, {"max_edges": 1.5}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        EdgeModel(**setting)


def test_the_digest_leaves_out_the_gap_s_budget():
    with_budget, without = (EdgeModel(preset="paper", gap_steps=steps) for steps in (5, 0))
    for model in (with_budget, without):
        model.learn(*clubs(100)[:3])
    assert with_budget.digest() == without.digest()
    assert (with_budget.train(10), without.train(10)) == (10, 0)
    assert with_budget.digest() != without.digest()


def test_a_dst_ages_when_it_is_chosen_and_not_when_its_twin_acts():
    model = EdgeModel()
    model.learn(["u", "u"], ["chosen", "active"], [0, 0])
    model.learn(["v"] * 48, ["other"] * 48, np.zeros(48))
    model.learn(["u", "active"], ["chosen", "other"], [0, 0])
    g = model._graph
    slots = g.ids.find(encode(["chosen", "active"]), DST)
    assert g.nodes.info["tick"][slots].tolist() == [51, 2]
    # The first visit was 50 events before, which is the shortest half-life. The second counts half.
    fastest = fields(model, DST, ["chosen"])["counts"][0, 0]
    assert fastest == pytest.approx(0.5 + 0.5)


def test_rows_of_another_width_need_no_compiling():
    EdgeModel(preset="paper").learn(["u"], ["a"], [0])
    compiled = len(apply_events.signatures)
    wide = EdgeModel(preset="default", dim=256)
    wide.learn(["u"], ["a"], [0])
    assert wide.dst_vectors(["a"])[0, 255]
    assert len(apply_events.signatures) == compiled


def test_a_vector_that_a_batch_makes_only_once_is_the_one_that_each_event_would_make():
    """The last event of a src may be a duplicate, or weigh nothing, and so make no vector."""
    random = np.random.default_rng(0)
    src, dst, ts = random.integers(60, size=600), random.integers(40, size=600), np.arange(600)
    weight = random.choice([0, 1e-30, 1, 1, 5], 600)
    twice = np.repeat(np.arange(600), random.integers(1, 3, 600))
    events = [column[twice] for column in (src, dst, ts, weight)]
    whole, apart = EdgeModel(), EdgeModel()
    whole.learn(*events)
    for at in range(len(twice)):
        apart.learn(*(column[at : at + 1] for column in events))
    assert whole.digest() == apart.digest()
