"""One pass of non-negative ALS over kept cells, in which new components may replace weak ones.

The tensor to fit is the cells plus a *summary*: a CP tensor that stands for all other tuples. For
each mode in turn, with M and H as in a step, each column r of the factor U becomes

    U[:, r] <- max(0, U[:, r] + (M[:, r] - U @ H[:, r]) / H[r, r])

which is HALS (Cichocki and Phan, 2009). ALS alone would leave the components where the stream's
first tuples put them. So *candidates* start from cells that the model underrates, and are fitted
to the residual in the same pass. One that explains more than the weakest component takes its place.
"""

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.intrinsics import prefetch
from edgewake.core.native.jit import VECTORISE, kernel_with, lean_kernel
from edgewake.core.native.lanes import LANES, load, store
from edgewake.core.native.string_table import Slots
from edgewake.core.tensor.cells import Weights
from edgewake.core.tensor.factors import NEGLIGIBLE, Matrix

Rows = NDArray[np.float32]

DRAWS = 2048  # cells, among which the candidates' starts are chosen
MARGIN = 1.05  # by which a candidate must beat a component, so that two do not take turns
_LEAST_CANDIDATES = 4
_ROUNDS = 2  # over the columns, for each M
_RIDGE = 1e-5  # above the rounding of float32 rows
_LEAST_SHARE = 1e-15  # products of smaller numbers are denormal, and slow
_BLOCK, _AHEAD = 64, 12


class Als:
    """Fill in `rows`, whose columns are the `rank` components, the candidates and the summary.

    A node's row in a mode is number `slot * width + mode % width`. `members` has each mode's slots.
    """

    def __init__(
        self, members: list[Slots], top: int, width: int, rank: int, summarised: bool, l2: float
    ) -> None:
        self._members, self._top, self._width, self._rank, self._l2 = members, top, width, rank, l2
        self._fitted = -(-(rank + max(rank // 2, _LEAST_CANDIDATES)) // LANES) * LANES
        columns = self._fitted + rank * summarised
        self.rows: Rows = np.zeros((top * width, columns), np.float32)
        self.summary = slice(self._fitted, columns)
        self.grams = np.zeros((len(members), columns, columns))
        self._signs = np.zeros(columns)  # of each column in the residual
        self._signs[:rank], self._signs[self.summary] = -1, 1

    def numbers(self, mode: int, slots: Slots) -> Slots:
        return slots * self._width + mode % self._width

    def values_at(self, cells: Slots) -> Weights:
        """Return the sum of the components in each cell."""
        values = np.empty(len(cells))
        _values(self.rows, self._width, self._rank, cells, values)
        return values

    def start_candidates(
        self, cells: Slots, weights: Weights, total: float, random: np.random.Generator
    ) -> None:
        """Start each from one cell, most likely where the residual of its fibres is large.

        A fibre is the cells that differ in one mode only: the candidate's first M is one.
        """
        ends = np.cumsum(weights)
        if not len(ends) or ends[-1] < _LEAST_SHARE * total:
            return
        drawn = ends.searchsorted((np.arange(DRAWS) + random.random()) / DRAWS * ends[-1])
        drawn = drawn[weights[drawn] > _LEAST_SHARE * total]
        shares, modes = weights[drawn] / total, range(cells.shape[1])
        numbers = np.array([self.numbers(mode, cells[drawn, mode]) for mode in modes])
        residuals = shares + self.rows.take(numbers, axis=0).prod(axis=0) @ self._signs
        numbers, residuals, shares = (
            one[..., residuals > 0] for one in (numbers, residuals, shares)
        )
        energies = residuals**2 / shares  # as a cell is drawn by its share
        terms = numbers * random.integers(1 << 62, size=(len(numbers), 1))
        fibres = np.unique(terms.sum(axis=0) - terms, return_inverse=True)[1].reshape(terms.shape)
        sums = np.bincount(fibres.ravel(), np.tile(energies, len(numbers)))
        chances = 2 * np.log(sums[fibres].max(axis=0)) + random.gumbel(size=len(energies))
        for column in range(self._rank, self._fitted):
            if chances.max(initial=-np.inf) == -np.inf:
                break
            best = chances.argmax()
            self.rows[numbers[:, best], column] = residuals[best] ** (1 / len(numbers))
            chances[(fibres == fibres[:, best, None]).any(axis=0)] = -np.inf

    def fit(self, cells: Slots, weights: Weights, total: float) -> list[Matrix]:
        """Make the pass. Return for each mode the matrix that turns `rows` into its new factor."""
        rank, fitted, order = self._rank, self._fitted, len(self._members)
        numbers = [self.numbers(mode, slots) for mode, slots in enumerate(self._members)]
        for mode in range(1, order):
            self.grams[mode] = _gram(self.rows, numbers[mode])
        updates = np.array([*range(rank)] * _ROUNDS + [*range(rank, fitted)])
        for mode in range(order):
            sums = np.zeros((self._top, fitted), np.float32)
            _mttkrp(self.rows, self._width, cells, weights, 1 / total, mode, sums)
            product = np.delete(self.grams, mode, axis=0).prod(axis=0)[:fitted]
            curvature = product.diagonal()[:, None] + self._l2
            pulls = product * self._signs / curvature
            np.fill_diagonal(pulls, 0.0)
            rule = pulls.astype(np.float32), (1 / curvature[:, 0]).astype(np.float32), updates
            inner = _solve(self.rows, numbers[mode], sums, self._members[mode], *rule)
            self.grams[mode] = _gram(self.rows, numbers[mode])
        product = self.grams.prod(axis=0)[:fitted]
        penalty = np.diag(self._l2 * self.grams[-1].diagonal()[:fitted])
        inner += product[:, self.summary].sum(axis=1)
        chosen, strengths = _choose(product[:, :fitted] + penalty, inner, rank)

        lengths = np.sqrt(self.grams.diagonal(axis1=1, axis2=2)[:, chosen])
        shared = (strengths * lengths.prod(axis=0)) ** (1 / order)
        picks = np.eye(self.rows.shape[1])[:, chosen]
        return [picks * shared / np.maximum(own, NEGLIGIBLE) for own in lengths]


def _choose(product: Matrix, inner: Weights, rank: int) -> tuple[list[int], Weights]:
    """Pick `rank` columns and weigh them, given their inner products, and those with the tensor."""
    norms = np.maximum(np.sqrt(product.diagonal()), NEGLIGIBLE)
    cosines = product / norms / norms[:, None]
    np.fill_diagonal(cosines, 1 + _RIDGE)
    along, chosen = inner / norms, list(range(rank))
    for candidate in (rank + np.argsort(-norms[rank:], kind="stable")).tolist():
        trial = [*chosen, candidate]
        inverse = np.linalg.inv(cosines[trial][:, trial])
        worths = np.maximum(inverse @ along[trial], 0) ** 2 / inverse.diagonal()
        if worths[-1] > MARGIN * worths[:-1].min():
            chosen[worths[:-1].argmin()] = candidate
    strengths = np.linalg.solve(cosines[chosen][:, chosen], along[chosen]).clip(0) / norms[chosen]

    def explained(choice: tuple[list[int], Weights]) -> float:
        columns, weights = choice
        return float(weights @ (2 * inner[columns] - product[columns][:, columns] @ weights))

    return max((list(range(rank)), np.ones(rank)), (chosen, strengths), key=explained)


@lean_kernel
def _mttkrp(
    rows: Rows, width: int, cells: Slots, weights: Weights, scale: float, mode: int, sums: Rows
) -> None:
    order, stride, fitted = cells.shape[1], rows.shape[1], sums.shape[1]
    second, third = (mode + 1) % order, (mode + 2) % order
    of_second, of_third = second % width, third % width
    for cell in range(len(cells)):
        ahead = cells[min(cell + _AHEAD, len(cells) - 1)]
        prefetch(rows, (ahead[second] * width + of_second) * stride)
        prefetch(rows, (ahead[third] * width + of_third) * stride)
        prefetch(sums, ahead[mode] * fitted)
        share = weights[cell] * scale
        if share < _LEAST_SHARE:
            continue
        v = (cells[cell, second] * width + of_second) * stride
        w = (cells[cell, third] * width + of_third) * stride
        total = cells[cell, mode] * fitted
        for r in range(0, fitted, LANES):
            term = load(rows, v + r) * load(rows, w + r) * share
            for further in range(3, order):  # so these are tuples, and the width is 1
                term = term * load(rows, cells[cell, (mode + further) % order] * stride + r)
            store(sums, total + r, load(sums, total + r) + term)


@kernel_with(fastmath=VECTORISE)
def _values(rows: Rows, width: int, rank: int, cells: Slots, values: Weights) -> None:
    terms = np.empty(rank, np.float32)
    for cell in range(len(cells)):
        terms[:] = cells[cell, 0] >= 0
        for mode in range(cells.shape[1]):
            row = rows[max(cells[cell, mode], 0) * width + (mode if width > 1 else 0)]
            for r in range(rank):
                terms[r] *= row[r]
        values[cell] = terms.sum()


# These two turn a block of rows on its side, so that their inner loops run along it.


@kernel_with(fastmath=VECTORISE)
def _solve(
    rows: Rows,
    numbers: Slots,
    sums: Rows,
    slots: Slots,
    pulls: Rows,
    gains: Rows,
    updates: NDArray[np.int64],
) -> Weights:
    """Update the columns in the order of `updates`. Return each one's inner product with M."""
    fitted, columns = pulls.shape
    u, m = np.zeros((columns, _BLOCK), np.float32), np.zeros((fitted, _BLOCK), np.float32)
    new, inner = np.empty(_BLOCK, np.float32), np.zeros(fitted)
    for start in range(0, len(numbers), _BLOCK):
        count = min(_BLOCK, len(numbers) - start)
        for i in range(count):
            row, total = rows[numbers[start + i]], sums[slots[start + i]]
            for r in range(columns):
                u[r, i] = row[r]
            for r in range(fitted):
                m[r, i] = total[r]
        for r in updates:
            for i in range(_BLOCK):
                new[i] = gains[r] * m[r, i]
            for s in range(columns):
                pull = pulls[r, s]
                if pull != 0:
                    for i in range(_BLOCK):
                        new[i] += pull * u[s, i]
            for i in range(_BLOCK):
                u[r, i] = new[i] * (new[i] > np.float32(_LEAST_SHARE))
        for r in range(fitted):
            part = np.float32(0)
            for i in range(count):
                part += u[r, i] * m[r, i]
            inner[r] += part
        for i in range(count):
            row = rows[numbers[start + i]]
            for r in range(fitted):
                row[r] = u[r, i]
    return inner


@kernel_with(fastmath=VECTORISE)
def _gram(rows: Rows, numbers: Slots) -> Matrix:
    columns = rows.shape[1]
    u, gram = np.zeros((columns, 4 * _BLOCK), np.float32), np.zeros((columns, columns))
    for start in range(0, len(numbers), 4 * _BLOCK):
        count = min(4 * _BLOCK, len(numbers) - start)
        for i in range(count):
            row = rows[numbers[start + i]]
            for r in range(columns):
                u[r, i] = row[r]
        for r in range(columns):
            for s in range(r + 1):
                part = np.float32(0)
                for i in range(count):
                    part += u[r, i] * u[s, i]
                gram[r, s] = gram[s, r] = gram[r, s] + part
    return gram
