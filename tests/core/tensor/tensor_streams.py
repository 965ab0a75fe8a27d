"""Synthetic streams for the tensor model, and its factors as dense arrays."""

import numpy as np

from edgewake.core import TensorModel

MODES = ["user", "article", "region", "device", "hour"]


def planted(order=3, size=12, rank=3, seed=0):
    """Return factors whose tensor is a distribution: a mixture of `rank` products."""
    random = np.random.default_rng(seed)
    factors = [random.dirichlet(np.full(size, 0.2), rank).T for _ in range(order)]
    return [factors[0] / rank, *factors[1:]]


def dense(factors):
    operands = [part for mode, factor in enumerate(factors) for part in (factor, [mode, 9])]
    return np.einsum(*operands, list(range(len(factors))))


def draw(tensor, count, seed=0):
    """Return a column of ids for each mode."""
    cells = np.random.default_rng(seed).choice(tensor.size, count, p=tensor.ravel())
    return np.array(np.unravel_index(cells, tensor.shape))


def factors_of(model: TensorModel, size):
    return [model.vectors(mode, range(size)).astype(float) for mode in model.modes]


def error(model: TensorModel, tensor):
    """Return the model's distance from a tensor, as a share of the tensor's norm."""
    learned = dense(factors_of(model, len(tensor)))
    return np.linalg.norm(learned - tensor) / np.linalg.norm(tensor)


def texts(count, seed=0, words=300):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 40, count)
    return [" ".join(f"w{int(words * x**3)}" for x in random.random(n)) for n in lengths]
