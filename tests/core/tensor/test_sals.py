"""Plain steps against dense arithmetic, and what holds with kept counts too."""

import numpy as np
import pytest

from edgewake.core import TensorModel
from edgewake.core.tensor.factors import KEPT_ERAS
from edgewake.core.tensor.fit import Tensor, explained
from edgewake.core.tensor.step import DAMPING, MAX_SHRINK
from tests.core.tensor.tensor_streams import MODES, dense, draw, error, factors_of, planted


def tensor_of(columns, size, weights=1.0):
    tensor = np.zeros((size,) * len(columns))
    np.add.at(tensor, tuple(columns), weights)
    return tensor / tensor.sum()


def dense_step(factors, tensor, optimizer, eta, l2):
    """One step as the formulas have it, on every row and every cell."""
    order, identity = len(factors), np.eye(factors[0].shape[1])
    for mode in range(order):
        others = [other for other in range(order) if other != mode]
        product = np.prod([factors[other].T @ factors[other] for other in others], axis=0)
        operands = [part for other in others for part in (factors[other], [other, 9])]
        pull = np.einsum(tensor, list(range(order)), *operands, [mode, 9])
        hessian = product + l2 * identity
        if optimizer == "first":
            size = min(eta, MAX_SHRINK / np.linalg.norm(hessian, 2))
            factors[mode] = factors[mode] - size * (factors[mode] @ hessian - pull)
        else:
            hessian += DAMPING * eta * product * identity
            factors[mode] = (1 - eta) * factors[mode] + eta * pull @ np.linalg.inv(hessian)
    if optimizer == "first":
        return factors
    lengths = np.linalg.norm(factors, axis=1, keepdims=True)
    return list(factors / lengths * lengths.prod(axis=0) ** (1 / order))


@pytest.mark.parametrize("order", [3, 5])
@pytest.mark.parametrize(("optimizer", "eta"), [("second", 0.5), ("first", 1e4)])
def test_lazy_updates_equal_dense_updates(order, optimizer, eta):
    size, entries, l2 = 6, 300, 1e-6
    tensor = dense(planted(order, size - 1))
    settings = {"optimizer": optimizer, "step_size": eta, "min_step_size": eta, "l2": l2}
    model = TensorModel(MODES[:order], rank=3, step_entries=entries, **settings)
    model.learn(draw(tensor, 20 * entries))
    expected = factors_of(model, size)
    for step in range(1, 100):
        columns = draw(tensor, entries, seed=step)
        if step % 45 == 1:
            columns[0, :30] = size - 1  # a row that then lies untouched for whole eras
        model.learn(columns)
        expected = dense_step(expected, tensor_of(columns, size), optimizer, eta, l2)
        np.testing.assert_allclose(factors_of(model, size), expected, atol=2e-4)
    assert model._sals.factors[0].era >= 2


def test_a_first_order_row_outlives_every_kept_era():
    """The weak components' part of a row shrinks so slowly that the row must be rewritten."""
    settings = {"optimizer": "first", "step_size": 1e6, "min_step_size": 1e6, "step_entries": 50}
    model = TensorModel(MODES[:3], rank=3, **settings)
    skewed = planted(size=6)
    tensor = dense([skewed[0] * [2.7, 0.25, 0.05], *skewed[1:]])
    model.learn(draw(tensor, 1000))
    columns = draw(tensor, 50, seed=1)
    columns[0, :5] = 6
    model.learn(columns)
    row, born = model.vectors("user", [6])[0].astype(float), model._sals.factors[0].era
    expected = factors_of(model, 7)
    for step in range(1000):
        columns = draw(tensor, 50, seed=step + 2)
        model.learn(columns)
        row = dense_step(expected, tensor_of(columns, 7), "first", 1e6, 1e-12)[0][6]
        expected = factors_of(model, 7)
        np.testing.assert_allclose(expected[0][6], row, atol=1e-3 * np.abs(row).max())
        if model._sals.factors[0].era > born + KEPT_ERAS:
            break
    assert model._sals.factors[0].era > born + KEPT_ERAS
    assert np.abs(row).max() > 1e-15


@pytest.mark.parametrize("order", [3, 4])
@pytest.mark.parametrize(("optimizer", "step_size"), [("second", 3.0), ("first", 1e5)])
def test_a_planted_tensor_is_recovered(order, optimizer, step_size):
    """Every step sees every cell, weighted by its value, so that no sampling noise remains."""
    factors = planted(order, size=6)
    tensor = dense(factors)
    cells = np.indices(tensor.shape).reshape(order, -1)
    settings = {"optimizer": optimizer, "step_size": step_size, "step_entries": tensor.size}
    model = TensorModel(MODES[:order], rank=3, **settings)
    for _ in range(300):
        model.learn(cells.tolist(), weights=tensor.ravel() + 1e-30)
    assert error(model, tensor) < 0.02
    for true, learned in zip(factors, factors_of(model, 6), strict=True):
        true, learned = (one / np.linalg.norm(one, axis=0) for one in (true, learned))
        assert np.abs(true.T @ learned).max(axis=1).min() > 0.995


def test_the_summed_loss_of_samples_differs_from_the_full_loss_by_a_constant():
    size, random = 6, np.random.default_rng(0)
    samples = [tensor_of(random.integers(size, size=(3, 20)), size) for _ in range(15)]
    full = np.mean(samples, axis=0)

    def loss(tensor, factors):
        sparse = Tensor(np.array(tensor.nonzero()), tensor[tensor != 0])
        return (1 - explained(sparse, factors)) * (tensor**2).sum()

    for _ in range(5):
        factors = list(random.normal(0, 0.3, (3, size, 4)))
        assert loss(full, factors) == pytest.approx(((full - dense(factors)) ** 2).sum())
        gap = np.mean([loss(sample, factors) for sample in samples]) - loss(full, factors)
        assert gap == pytest.approx(np.var(samples, axis=0).sum())


@pytest.mark.parametrize("max_cells", [0, 100, 10_000])
def test_a_decaying_step_converges_and_a_constant_one_tracks_drift(max_cells):
    def errors(min_step_size, seed):
        before, after = dense(planted(seed=seed)), dense(planted(seed=seed + 1))
        settings = {"min_step_size": min_step_size, "max_cells": max_cells}
        model = TensorModel(MODES[:3], rank=3, step_entries=300, **settings)
        model.learn(draw(before, 60_000))
        settled = error(model, before)
        model.learn(draw(after, 9_000))
        return settled, error(model, after)

    decaying, constant = (
        np.median([errors(floor, seed) for seed in range(3)], axis=0) for floor in (0.0, 0.2)
    )
    assert decaying[0] < constant[0] / 2
    assert constant[1] < decaying[1] / 2


@pytest.mark.parametrize("order", [3, 4])
@pytest.mark.parametrize("max_cells", [0, 10_000])
def test_components_start_again_when_every_id_is_replaced(order, max_cells):
    tensor = dense(planted(order, rank=1))
    model = TensorModel(
        MODES[:order], rank=1, step_entries=500, min_step_size=0.2, max_cells=max_cells
    )
    model.learn(draw(tensor, 10_000) + 100)
    model.learn(draw(tensor, 40_000))
    assert error(model, tensor) < 0.1


def test_a_heavier_step_counts_for_more():
    model = TensorModel(MODES[:3], rank=1, step_entries=10)
    model.learn([[0] * 1000] * 3)
    model.learn([[0] * 10, [0] * 10, [1] * 10], weights=[30] * 10)
    heavy = dense(factors_of(model, 2))[0, 0, 1]
    model.learn([[0] * 10, [0] * 10, [2] * 10], weights=[1] * 10)
    assert heavy > 10 * dense(factors_of(model, 3))[0, 0, 2] > 0


@pytest.mark.parametrize("max_cells", [0, 10_000])
def test_the_l2_penalty_shrinks_the_factors(max_cells):
    columns, norms = draw(dense(planted()), 20_000), []
    for l2 in (1e-12, 1e-3, 1e-2):
        model = TensorModel(MODES[:3], rank=3, step_entries=500, l2=l2, max_cells=max_cells)
        model.learn(columns)
        norms.append(np.linalg.norm(factors_of(model, 12)))
    assert norms[0] > 1.01 * norms[1] > 1.02 * norms[2]


@pytest.mark.parametrize("optimizer", ["second", "first"])
def test_gram_matrices_stay_true_through_eras_and_evictions(optimizer):
    floor = {"second": 0.8, "first": 1e5}[optimizer]
    settings = {"optimizer": optimizer, "min_step_size": floor, "step_entries": 40, "max_cells": 0}
    model = TensorModel(MODES[:3], rank=4, max_nodes=300, **settings)
    model.learn((500 * np.random.default_rng(0).random((3, 20_017)) ** 6).astype(int))
    assert model._sals.factors[0].era > KEPT_ERAS
    for mode, factor in enumerate(factors_of(model, 500)):
        gram = factor.T @ factor
        np.testing.assert_allclose(model._sals.gram(mode), gram, atol=1e-3 * gram.max())


@pytest.mark.parametrize("settings", [{}, {"max_cells": 0}, {"optimizer": "first"}])
@pytest.mark.parametrize("order", [3, 8])
def test_factors_stay_finite_on_one_tuple_with_wild_weights(settings, order):
    model = TensorModel(list("abcdefgh"[:order]), step_entries=3, **settings)
    weights = 10.0 ** np.random.default_rng(0).integers(-300, 300, 300)
    model.learn([[0] * 300] * order, weights=weights)
    assert dense(factors_of(model, 1)).item() == pytest.approx(1, abs=0.15)
