"""The counts that the model keeps: each distinct tuple, or cell, with its summed weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.jit import inline_routine, lean_kernel
from edgewake.core.native.rng import scramble
from edgewake.core.native.string_table import Slots
from edgewake.core.tensor.factors import grow

CHUNK = 64  # rows to a record

Weights = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Chunked:
    """Arrays of `size` rows each, which are stored in chunks. `unsaved` has a flag for each."""

    def __init__(self, *arrays: NDArray[Any]) -> None:
        self.arrays, self.size = arrays, 0
        self.unsaved = np.zeros(0, np.bool_)
        self.row_bytes = sum(one.itemsize * int(np.prod(one.shape[1:])) for one in arrays)

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK)

    def reserve(self, size: int) -> None:
        for array in self.arrays:
            grow(array, size)
        grow(self.unsaved, size // CHUNK + 1)

    def outdate(self) -> None:
        self.unsaved[: self.chunks] = True

    def pack(self, chunk: int) -> bytes:
        """Return no bytes for a chunk past the end."""
        rows = slice(chunk * CHUNK, min((chunk + 1) * CHUNK, self.size))
        return b"".join(array[rows].tobytes() for array in self.arrays)

    def unpack(self, chunk: int, value: bytes) -> None:
        start, count, at = chunk * CHUNK, len(value) // self.row_bytes, 0
        self.size = max(self.size, start + count)
        self.reserve(self.size)
        for array in self.arrays:
            rows = array[start : start + count]
            rows.ravel()[:] = np.frombuffer(value, array.dtype, rows.size, at)
            at += rows.nbytes


class Cells(Chunked):
    """Cell n has `weights[n]` at the nodes `slots[n]`. They lie in the order in which they came.

    A cell whose node has left has the slots -1 and no weight, until `take_lowest` drops it.
    """

    def __init__(self, order: int) -> None:
        self.slots, self.weights = np.zeros((0, order), np.int32), np.zeros(0)
        super().__init__(self.slots, self.weights)
        self._index = np.zeros(0, np.int32)  # open addressing: a cell's number plus one, or 0

    def add(self, entries: Slots, weights: Weights) -> None:
        """Count entries, given as a row of slots for each mode."""
        self.reserve(most := self.size + len(weights))
        if 3 * most > 2 * len(self._index):
            self._index = np.zeros(1 << (most * 3 // 2).bit_length(), np.int32)
            _index_all(self._index, self.slots[: self.size])
        tuples = np.ascontiguousarray(entries.T)
        kept = self._index, self.slots, self.weights, self.unsaved
        self.size = _count(*kept, self.size, tuples, weights)

    def remove(self, leaving: Flags) -> None:
        """Empty the cells of the nodes that are flagged, by slot."""
        _empty(self.slots[: self.size], self.weights, self.unsaved, leaving)

    def take_lowest(self, scores: Weights, count: int) -> tuple[Slots, Weights]:
        """Remove and return `count` cells. Of those with the same score, the oldest go."""
        slots, weights = self.slots[: self.size], self.weights[: self.size]
        bar = np.partition(scores, count - 1)[count - 1]
        low = scores < bar
        low[np.flatnonzero(scores == bar)[: count - np.count_nonzero(low)]] = True
        taken = slots.compress(low, axis=0), weights[low]
        self.outdate()
        self.size -= count
        slots[: self.size], weights[: self.size] = slots.compress(~low, axis=0), weights[~low]
        slots[self.size :] = -1
        self._index = self._index[:0]
        return taken


@inline_routine
def _probe(index: Slots, slots: Slots, wanted: Slots) -> int:
    """Return the place in the index that has a tuple's cell, or the empty one where it belongs."""
    state = 0
    for slot in wanted:
        state = state * 0x100000001B3 + slot
    place = scramble(state) & (len(index) - 1)
    while index[place]:
        cell, same = slots[index[place] - 1], True
        for mode in range(len(wanted)):
            same &= cell[mode] == wanted[mode]
        if same:
            break
        place = (place + 1) & (len(index) - 1)
    return place


@lean_kernel
def _index_all(index: Slots, slots: Slots) -> None:
    for cell in range(len(slots)):
        index[_probe(index, slots, slots[cell])] = cell + 1


@lean_kernel
def _count(
    index: Slots,
    slots: Slots,
    weights: Weights,
    unsaved: Flags,
    size: int,
    tuples: Slots,
    amounts: Weights,
) -> int:
    for entry in range(len(tuples)):
        place = _probe(index, slots, tuples[entry])
        if not index[place]:
            for mode in range(tuples.shape[1]):
                slots[size, mode] = tuples[entry, mode]
            weights[size] = 0.0
            size += 1
            index[place] = size
        weights[index[place] - 1] += amounts[entry]
        unsaved[(index[place] - 1) // CHUNK] = True
    return size


@lean_kernel
def _empty(slots: Slots, weights: Weights, unsaved: Flags, leaving: Flags) -> None:
    for cell in range(len(slots)):
        named = False
        for mode in range(slots.shape[1] if slots[cell, 0] >= 0 else 0):
            named |= leaving[slots[cell, mode]]
        if named:
            for mode in range(slots.shape[1]):
                slots[cell, mode] = -1
            weights[cell], unsaved[cell // CHUNK] = 0.0, True
