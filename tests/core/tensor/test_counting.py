"""The model with kept counts: streams in any order, the cap, the gaps and erasure."""

import numpy as np
import pytest

from edgewake.core import TensorModel
from edgewake.core.tensor.als import Als
from edgewake.core.tensor.counting import GAP_PASSES, REVISITS
from edgewake.core.tensor.worker_model import WorkerTensorModel
from tests.core.invariants import Topics
from tests.core.tensor.tensor_streams import MODES, dense, draw, error, factors_of, planted

SIZE = 40


def bursts(weights, count=6_000):
    """Each component has ids of its own, and all its tuples in one stretch of the stream."""
    parts = [
        draw(dense(planted(size=5, rank=1, seed=at)), int(count * weight), seed=at) + 5 * at
        for at, weight in enumerate(weights)
    ]
    return np.hstack(parts)


def counted(columns, size=SIZE):
    tensor = np.zeros((size,) * len(columns))
    np.add.at(tensor, tuple(columns), 1 / columns.shape[1])
    return tensor


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("max_cells", [64, 10_000])
def test_a_stream_in_bursts_is_fitted_where_plain_steps_fail(seed, max_cells):
    columns = bursts([1, 1, 1, 1])
    model, plain = (
        TensorModel(MODES[:3], rank=4, seed=seed, step_entries=500, max_cells=cap)
        for cap in (max_cells, 0)
    )
    for one in (model, plain):
        one.learn(columns)
    assert error(model, counted(columns)) < 0.1 < 0.5 < error(plain, counted(columns))


def test_late_strong_components_replace_early_weak_ones():
    columns = bursts([0.1, 0.1, 1, 1])
    model = TensorModel(MODES[:3], rank=2, step_entries=500)
    model.learn(columns)
    assert np.abs(model.vectors("user", range(10))).max() < 1e-3
    assert error(model, counted(columns)) < 0.2


@pytest.mark.parametrize("order", [3, 5])
def test_a_pass_with_a_summary_equals_dense_hals(order):
    size, rank, random = 4, 3, np.random.default_rng(0)
    places = random.integers(size, size=(order, 200))
    start, summary = random.random((2, order, size, rank)) * 0.2
    members = list(np.arange(order * size, dtype=np.int32).reshape(order, size))
    als = Als(members, order * size, 1, rank, True, 1e-12)
    als.rows[:, :rank], als.rows[:, als.summary] = np.vstack(start), np.vstack(summary)
    cells = (places.T + size * np.arange(order)).astype(np.int32, order="C")
    mixes = als.fit(cells, np.ones(200), 200.0)

    tensor = counted(places, size) + dense(summary)
    for mode, factor in enumerate(start):
        others = [other for other in range(order) if other != mode]
        product = np.prod([start[other].T @ start[other] for other in others], axis=0)
        operands = [part for other in others for part in (start[other], [other, 9])]
        pull = np.einsum(tensor, list(range(order)), *operands, [mode, 9])
        for r in [*range(rank)] * 2:
            factor[:, r] += (pull[:, r] - factor @ product[:, r]) / (product[r, r] + 1e-12)
            factor[:, r] = factor[:, r].clip(0)
    np.testing.assert_allclose(als.rows[:, :rank], np.vstack(start), atol=1e-4)
    weighed = dense([als.rows[slots] @ mix for slots, mix in zip(members, mixes, strict=True)])
    assert np.linalg.norm(weighed - tensor) <= 1.0001 * np.linalg.norm(dense(start) - tensor)


def test_the_cells_keep_to_their_cap_and_the_passes_to_their_pay(monkeypatch):
    model, costs = TensorModel(MODES[:3], rank=2, step_entries=100, max_cells=1000), []
    sals, refit = model._sals, model._sals._refit
    monkeypatch.setattr(sals, "_refit", lambda: (costs.append(sals._cost()), refit()))
    for part in np.random.default_rng(0).integers(100, size=(100, 3, 150)):
        model.learn(part)
        assert sals.cells.size <= 1000
    assert 0 < sum(costs) <= REVISITS * 15_000


def test_gaps_improve_the_fit_until_their_budget_is_spent():
    columns = draw(dense(planted(size=SIZE, rank=8)), 5_000)
    idle, busy = (TensorModel(MODES[:3], rank=8, gap_steps=steps) for steps in (None, 0))
    for model in (idle, busy):
        model.learn(columns)
    passes = idle._sals.passes
    assert (idle.train(1) > 0, idle.train(10**9) > 0, idle.train(10**9)) == (True, True, 0)
    assert idle._sals.passes - passes <= GAP_PASSES
    assert busy.train(10**9) == 0
    assert error(idle, counted(columns)) < error(busy, counted(columns))
    assert min(factor.min() for factor in factors_of(idle, SIZE)) >= 0


def test_what_plain_steps_had_learned_stays_through_the_passes_that_follow():
    """So it is with a state of formats 1 and 2, whose signs may be flipped in pairs."""
    old, new = np.split(bursts([1, 1]), 2, axis=1)
    settings = {"modes": MODES[:3], "rank": 2, "step_entries": 100, "drift": 0.05}
    topics = Topics()
    plain = topics.restore(WorkerTensorModel(max_cells=0, **settings))
    plain.learn(old)
    for mode in ("user", "article"):
        plain._sals.nodes.rows[plain._find(mode, plain.ids(mode))] *= -1
    topics.commit(plain)
    model = topics.restore(WorkerTensorModel(**settings))
    for part in np.split(new, 20, axis=1):
        model.learn(part)
        model.train(10**9)
    assert error(model, counted(np.hstack((old, new)))) < 0.1


@pytest.mark.parametrize("max_cells", [16, 10_000])
@pytest.mark.parametrize("mode", range(3))
def test_no_pass_brings_an_erased_id_back_or_gives_its_tuples_to_the_next(mode, max_cells):
    columns = bursts([1, 1])
    model = TensorModel(MODES[:3], rank=3, step_entries=500, max_cells=max_cells)
    model.learn(columns)
    busiest = np.bincount(columns[mode]).argmax()
    model.erase(MODES[mode], [busiest, "unknown", busiest])
    assert str(busiest) not in model.ids(MODES[mode])
    model.learn([[39]] * 3)  # one of these takes its slot
    assert model.train(10**9)
    kept = columns[:, columns[mode] != busiest]
    assert error(model, counted(kept) * kept.shape[1] / columns.shape[1]) < 0.2
    assert np.abs(dense(factors_of(model, SIZE))).take(39, mode).sum() < 1e-3


def test_forgetting_goes_on_past_the_range_of_a_float():
    model = TensorModel(MODES[:3], rank=1, step_entries=4, min_step_size=0.9)
    for id_ in range(5):
        model.learn([[id_] * 400] * 3)
    assert dense(factors_of(model, 5))[4, 4, 4] == pytest.approx(1, abs=0.1)
