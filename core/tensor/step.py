"""One step of stochastic ALS (Maehara, Hayashi and Kawarabayashi, AAAI 2016).

For the factor U of each mode in turn, with V and W the others:

    H          (V'V) * (W'W) + l2 I
    M[i]       the sum of x_ijk * (V[j] * W[k]) over the step's entries
    first      U <- U (I - eta H) + eta M
    second     U <- (1 - eta) U + eta M inv(H)

Only the rows that the entries name are read or written. The rest move with the lazy scale.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.jit import kernel
from edgewake.core.native.string_table import Slots
from edgewake.core.tensor.factors import NEGLIGIBLE, Factor, Matrix, multiply, replace_rows

Optimizer = Literal["first", "second"]

MAX_SHRINK = 0.9  # no step takes more than this share of a row, so the scale stays invertible
# Second order adds this share of H's diagonal, times eta. Else inv(H) turns the noise of large
# steps into pairs of huge components that cancel.
DAMPING = 0.1
MIN_DAMPING = 1e-5  # above the rounding of float32 rows, so that H stays positive definite
DEAD = 1e-9  # a component this weak starts again
START = 0.01  # a start this much weaker than the sample is soon overruled by the data


class Sample(NamedTuple):
    """A step's sparse tensor: entry n has `values[n]` at row `places[m, n]` of `slots[m]`."""

    slots: list[Slots]
    places: NDArray[np.int32]
    values: NDArray[np.float64]


class Block:
    """The factors, and for each the true values of the rows that a sample names."""

    def __init__(self, factors: list[Factor], rows: list[Matrix]) -> None:
        self.factors = list(factors)
        self.joined = np.concatenate(rows)  # one array, so that one kernel serves every order
        self.starts = np.cumsum([0, *map(len, rows)])
        self.rows = np.split(self.joined, self.starts[1:-1])


def make_sample(entries: Slots, weights: NDArray[np.float64]) -> Sample:
    """Turn entries, a row of slots for each mode, into a tensor that sums to 1."""
    places = np.empty(entries.shape, np.int32)
    slots = [_number_slots(entries[mode], places[mode]) for mode in range(len(entries))]
    return Sample(slots, places, weights / weights.sum())


def descend(block: Block, sample: Sample, optimizer: Optimizer, eta: float, l2: float) -> None:
    """Update each mode of the block in turn."""
    factors, rows = block.factors, block.rows
    rule = _first_order if optimizer == "first" else _second_order
    for mode in range(len(factors)):
        others = [factor.gram for other, factor in enumerate(factors) if other != mode]
        shrink, gain = rule(np.prod(others, axis=0), eta, l2)
        shrunk = rows[mode] @ shrink
        pull = _mttkrp(block.joined, block.starts, sample.places, sample.values, mode)
        np.add(shrunk, pull @ gain, out=rows[mode])
        factors[mode] = replace_rows(multiply(factors[mode], shrink), shrunk, rows[mode])


def fold_in(block: Block, sample: Sample, eta: float, l2: float) -> None:
    """Fit (1 - eta) * the model + eta * the sample, by a second-order step.

    A plain step takes 1 - eta from a component in each mode, and trusts the sample to give it back.
    Here later modes also make up for what the earlier ones have changed, so it is taken only once.
    """
    factors, rows, ratios = block.factors, block.rows, np.ones(block.joined.shape[1])
    for mode, factor in enumerate(factors):
        others = [one.gram for other, one in enumerate(factors) if other != mode]
        shrink, gain = _second_order(np.prod(others, axis=0), eta, l2)
        shrink, old = shrink * ratios, rows[mode].copy()
        pull = _mttkrp(block.joined, block.starts, sample.places, sample.values, mode) @ gain
        np.add(shrunk := old @ shrink, pull, out=rows[mode])
        factors[mode] = replace_rows(multiply(factor, shrink), shrunk, rows[mode])
        # Each old column, as a multiple of the new one. The bounds keep the scale invertible.
        overlap = (factor.gram * shrink).diagonal() + np.einsum("ir,ir->r", old, pull)
        squares = np.maximum(factors[mode].gram.diagonal(), NEGLIGIBLE)
        ratios *= (overlap / squares).clip(1 - MAX_SHRINK, 1 / (1 - MAX_SHRINK))


def _first_order(product: Matrix, eta: float, l2: float) -> tuple[Matrix, Matrix]:
    identity = np.eye(len(product))
    hessian = product + l2 * identity
    eta = min(eta, MAX_SHRINK / np.linalg.eigvalsh(hessian)[-1])
    return identity - eta * hessian, eta * identity


def _second_order(product: Matrix, eta: float, l2: float) -> tuple[Matrix, Matrix]:
    eta = min(eta, MAX_SHRINK)
    damping = max(DAMPING * eta, MIN_DAMPING)
    hessian = product + np.diag(l2 + damping * np.abs(product.diagonal()))
    return (1 - eta) * np.eye(len(product)), eta * np.linalg.inv(hessian)


def balance(block: Block) -> None:
    """Give each component the same length in every mode, which leaves the tensor as it is.

    Without this, second-order steps move length from one mode to another without end.
    """
    lengths = _lengths(block.factors)
    lengths[:, lengths.prod(axis=0) < DEAD] = 1.0
    shared = np.exp(np.log(lengths).mean(axis=0))
    for mode, ratios in enumerate(shared / lengths):
        block.factors[mode] = multiply(block.factors[mode], np.diag(ratios))
        block.rows[mode][:] = block.rows[mode] @ np.diag(ratios)  # faster than broadcasting


def restart_dead(block: Block, sample: Sample, seed: tuple[int, int]) -> None:
    """Start each dead component from random values on the sample's rows. At first all are dead."""
    factors, rows = block.factors, block.rows
    dead = _lengths(factors).prod(axis=0) < DEAD
    if not dead.any():
        return
    random = np.random.default_rng(seed)
    length = (START * np.linalg.norm(sample.values) / len(dead)) ** (1 / len(factors))
    for mode, old in enumerate(map(np.copy, rows)):
        start = random.random((len(old), dead.sum()))
        rows[mode][:, dead] = start * (length / np.linalg.norm(start, axis=0))
        factors[mode] = replace_rows(factors[mode], old, rows[mode])


def _lengths(factors: list[Factor]) -> Matrix:
    return np.sqrt(np.maximum([factor.gram.diagonal() for factor in factors], 0.0))


@kernel
def _mttkrp(
    rows: Matrix,
    starts: NDArray[np.int64],
    places: NDArray[np.int32],
    values: NDArray[np.float64],
    mode: int,
) -> Matrix:
    """M: the sample, unfolded along a mode, times the Khatri-Rao product of the other factors."""
    order, rank = len(places), rows.shape[1]
    sums = np.zeros((starts[mode + 1] - starts[mode], rank))
    product = np.ones(rank)  # of any modes past the third
    second, third = (mode + 1) % order, (mode + 2) % order
    for entry in range(len(values)):
        for further in range(3, order):
            other = (mode + further) % order
            row = rows[starts[other] + places[other, entry]]
            for r in range(rank):
                product[r] = row[r] if further == 3 else product[r] * row[r]
        value, total = values[entry], sums[places[mode, entry]]
        v = rows[starts[second] + places[second, entry]]
        w = rows[starts[third] + places[third, entry]]
        for r in range(rank):
            total[r] += value * v[r] * w[r] * product[r]
    return sums


@kernel
def _number_slots(slots: Slots, places: NDArray[np.int32]) -> Slots:
    """Return the distinct slots in order of appearance, and set each entry's place among them."""
    size = 16
    while size < 2 * len(slots):
        size *= 2
    table = np.zeros(size, np.int32)  # open addressing; holds a place plus one
    distinct = np.empty(len(slots), np.int32)
    count = 0
    for entry in range(len(slots)):
        cell = (slots[entry] * 2654435761 >> 8) & (size - 1)
        while table[cell] and distinct[table[cell] - 1] != slots[entry]:
            cell = (cell + 1) & (size - 1)
        if not table[cell]:
            distinct[count] = slots[entry]
            count += 1
            table[cell] = count
        places[entry] = table[cell] - 1
    return distinct[:count]
