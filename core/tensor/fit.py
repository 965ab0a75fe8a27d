"""How much of some events' tensor a model explains."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import encode
from edgewake.core.native.string_table import StringTable
from edgewake.core.tensor.factors import Matrix
from edgewake.core.tensor.model import TensorModel
from edgewake.core.tensor.words import triplets

_BLOCK = 1 << 16  # entries at a time, so that memory does not grow with entries times rank


class Tensor(NamedTuple):
    """A sparse tensor that sums to 1: `values[n]` is at `places[mode, n]` in each mode."""

    places: NDArray[np.int64]
    values: NDArray[np.float64]


class Numbering:
    """Gives the ids of events their places in each of a model's modes."""

    def __init__(self, model: TensorModel) -> None:
        self._model, self._tables = model, [StringTable() for _ in model.modes]

    def entries(self, events: Sequence[Any]) -> Tensor:
        """Return each tuple or triplet of one or more events, with its share of their weight."""
        places, weights = map(np.hstack, zip(*self._entries(events), strict=True))
        return Tensor(places, weights / weights.sum())

    def ids(self) -> list[list[str]]:
        return [table.of(table.in_use()).to_text() for table in self._tables]

    def factors(self) -> list[Matrix]:
        """Return the model's rows, by place."""
        by_mode = zip(self._model.modes, self.ids(), strict=True)
        return [self._model.vectors(mode, ids).astype(np.float64) for mode, ids in by_mode]

    def _entries(self, events: Sequence[Any]) -> Iterator[Tensor]:
        weights, tables = np.array([event.weight for event in events]), self._tables
        if hasattr(events[0], "text"):
            for found in triplets([event.text for event in events], self._model.stops):
                words, places = found.to_words()
                columns = [ids.admit(words)[0][at] for ids, at in zip(tables, places, strict=True)]
                yield Tensor(np.array(columns), weights[found.owners])
        else:
            by_mode = zip(zip(*(event.ids for event in events), strict=True), tables, strict=True)
            yield Tensor(np.array([ids.admit(encode(one))[0] for one, ids in by_mode]), weights)


def summed(entries: Tensor) -> Tensor:
    """Add up the entries of each cell."""
    order = np.lexsort(entries.places)
    places = entries.places[:, order]
    starts = np.flatnonzero(np.diff(places, prepend=-1).any(axis=0))
    return Tensor(places[:, starts], np.add.reduceat(entries.values[order], starts))


def values_at(places: NDArray[np.int64], factors: Sequence[Matrix]) -> NDArray[np.float64]:
    values = np.empty(places.shape[1])
    for start in range(0, len(values), _BLOCK):
        block = slice(start, start + _BLOCK)
        rows = [factor[at] for factor, at in zip(factors, places[:, block], strict=True)]
        values[block] = np.prod(rows, axis=0).sum(axis=1)
    return values


def square_norm(factors: Sequence[Matrix]) -> float:
    return float(np.prod([factor.T @ factor for factor in factors], axis=0).sum())


def explained(tensor: Tensor, factors: Sequence[Matrix], square: float | None = None) -> float:
    """Return 1 - |X - model|^2 / |X|^2, zeros included. A model of all zeros scores 0.

    `square` is |model|^2, if `factors` have only some of its rows.
    """
    inner = tensor.values @ values_at(tensor.places, factors)
    square = square_norm(factors) if square is None else square
    return float((2 * inner - square) / (tensor.values @ tensor.values))
