"""A factor as stored rows times a lazy scale, so that shrinking every row costs rank^3.

    row i = stored[i] @ carries[era - eras[i]] @ scale

Storing a row divides it by `scale`, which is safe only while `scale` is well conditioned. Once it
is not, a new era opens: the scale moves into the carries and starts again from the identity. No
row is rewritten for that. Rows older than `KEPT_ERAS` read as zero.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

KEPT_ERAS = 8
NEVER = -1  # the era of a row that no step has stored
NEGLIGIBLE = 1e-20
_MAX_SHRINK = 1e12
_MAX_CONDITION = 100.0  # float32 rows keep five digits through a scale like this


class Factor(NamedTuple):
    """All of a factor but its rows. `gram` is U'U; `carries[0]` is the identity."""

    gram: Matrix
    scale: Matrix
    carries: Matrix
    era: int


def zero_factor(rank: int) -> Factor:
    return Factor(np.zeros((rank, rank)), np.eye(rank), np.eye(rank)[None], 0)


def read_rows(factor: Factor, stored: Matrix, eras: NDArray[np.int32]) -> Matrix:
    """Return the true values of stored rows."""
    rows = stored @ factor.scale
    if factor.era:
        ages = factor.era - eras
        rows[ages >= len(factor.carries)] = 0.0
        for age in range(1, len(factor.carries)):
            old = np.flatnonzero(ages == age)
            rows[old] = stored[old] @ (factor.carries[age] @ factor.scale)
    return rows


def stored_form(factor: Factor, rows: Matrix) -> Matrix:
    """Return what to store in the factor's present era, so that it reads as `rows`."""
    return rows @ np.linalg.inv(factor.scale)


def multiply(factor: Factor, matrix: Matrix) -> Factor:
    """U <- U @ matrix, for every row at once."""
    return factor._replace(gram=matrix.T @ factor.gram @ matrix, scale=factor.scale @ matrix)


def replace_rows(factor: Factor, old: Matrix, new: Matrix) -> Factor:
    """Bring the Gram matrix up to date with rows that change from `old` to `new`."""
    change = (new + old).T @ (new - old)  # one product for new'new - old'old, once symmetric
    gram = factor.gram + change
    return factor._replace(gram=(gram + gram.T) / 2)


def needs_new_era(factor: Factor) -> bool:
    lengths = np.linalg.norm(factor.scale, axis=1)
    if lengths.min() < 1 / _MAX_SHRINK or lengths.max() > _MAX_SHRINK:
        return True
    if np.count_nonzero(factor.scale) == len(lengths):  # diagonal, as always in second order
        return False
    return bool(np.linalg.cond(factor.scale / lengths[:, None]) > _MAX_CONDITION)


def open_era(factor: Factor) -> Factor:
    """Move the scale into the carries, and drop those that are too old or have faded."""
    identity = np.eye(len(factor.scale))
    carries = [identity, *(factor.carries @ factor.scale)][:KEPT_ERAS]
    while np.abs(carries[-1]).max() < NEGLIGIBLE:
        carries.pop()
    return Factor(factor.gram, identity, np.array(carries), factor.era + 1)
