"""The table of ids that a tensor model knows, with their stored rows."""

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.jit import lean_kernel
from edgewake.core.tensor.factor import NEVER, Matrix

Slots = NDArray[np.int32]

_EVICTION_SAMPLE = 4


class Nodes(dict[str, int]):
    """Maps a key to its slot; indexing by a new key adds it, in the lowest free slot.

    A node has `width` rows: a word has one in each mode, any other id has one in its own mode.
    """

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.names: list[str] = []  # by slot; a free slot has an empty name
        self.free: list[int] = []  # a heap
        self.by_initial: Counter[str] = Counter()  # a key starts with its mode, unless a word
        self.hand = 0  # where the search for nodes to evict goes on
        self.rows = np.zeros((0, width, rank), np.float32)
        self.eras = np.zeros((0, width), np.int32)
        self.seen = np.zeros(0, np.uint32)  # the last step that trained the node
        self.ts = np.zeros(0, np.float64)  # the time of its latest event

    def __missing__(self, key: str) -> int:
        if self.free:
            slot = heapq.heappop(self.free)
            self.names[slot] = key
        else:
            slot = len(self.names)
            self.names.append(key)
        self[key] = slot
        self.by_initial[key[0]] += 1
        return slot

    def admit(self, keys: Iterable[str], count: int) -> Slots:
        """Return the slots of `count` keys, adding the new ones with rows of zeros."""
        slots = np.fromiter(map(self.__getitem__, keys), np.int32, count)
        self.reserve(len(self.names))
        return slots

    def reserve(self, count: int) -> None:
        held = len(self.ts)
        if count > held:
            for array in (self.rows, self.eras, self.seen, self.ts):
                grow(array, count)
            self.eras[held:] = NEVER

    def fetch(self, slots: Slots, column: int) -> tuple[Matrix, NDArray[np.int32]]:
        """Return one stored row of each node, and its era."""
        rows, eras = np.empty((len(slots), self.rows.shape[2])), np.empty(len(slots), np.int32)
        _gather(self.rows, self.eras, slots, column, rows, eras)
        return rows, eras

    def store(self, slots: Slots, column: int, rows: Matrix, era: int) -> None:
        _scatter(self.rows, self.eras, slots, column, rows, era)

    def stamp(self, entries: Slots, ts: NDArray[np.float64]) -> None:
        _keep_latest(
            self.ts, np.ascontiguousarray(entries), np.require(ts, requirements=["C", "W"])
        )

    def restore(self, names: list[str]) -> None:
        """Fill an empty table with keys by slot. The caller then fills the arrays."""
        self.names = names
        self.update((key, slot) for slot, key in enumerate(names) if key)
        self.by_initial.update(key[0] for key in self)
        self.free = [slot for slot, key in enumerate(names) if not key]
        self.reserve(len(names))

    def in_use(self, slots: Iterable[int]) -> Slots:
        return np.array([slot for slot in slots if self.names[slot]], np.int32)

    def stalest(self, count: int) -> Slots:
        """Pick `count` nodes to evict: the longest unseen among the next few under the hand."""
        sample: list[int] = []
        while len(sample) < min(_EVICTION_SAMPLE * count, len(self)):
            if self.names[self.hand]:
                sample.append(self.hand)
            self.hand = (self.hand + 1) % len(self.names)
        slots = np.array(sample, np.int32)
        return slots[np.argsort(self.seen[slots], kind="stable")[:count]]

    def remove(self, slots: Slots) -> None:
        for slot in slots.tolist():
            del self[self.names[slot]]
            self.by_initial[self.names[slot][0]] -= 1
            self.names[slot] = ""
            heapq.heappush(self.free, slot)
        self.rows[slots] = self.seen[slots] = self.ts[slots] = 0
        self.eras[slots] = NEVER


def grow(array: NDArray[Any], count: int) -> None:
    """Lengthen an array with zeros, in place, to hold `count` items. No view of it may be alive."""
    if count > len(array):
        # Reallocation remaps pages where a copy would hold the factors twice.
        array.resize((count + count // 16 + 64, *array.shape[1:]), refcheck=False)


# numpy's indexing by arrays takes several times as long as these loops, on rows this short.


@lean_kernel
def _gather(
    stored: NDArray[np.float32],
    stored_eras: NDArray[np.int32],
    slots: Slots,
    column: int,
    rows: Matrix,
    eras: NDArray[np.int32],
) -> None:
    for place in range(len(slots)):
        eras[place] = stored_eras[slots[place], column]
        source, target = stored[slots[place], column], rows[place]
        for r in range(len(target)):
            target[r] = source[r]


@lean_kernel
def _scatter(
    stored: NDArray[np.float32],
    stored_eras: NDArray[np.int32],
    slots: Slots,
    column: int,
    rows: Matrix,
    era: int,
) -> None:
    for place in range(len(slots)):
        stored_eras[slots[place], column] = era
        source, target = rows[place], stored[slots[place], column]
        for r in range(len(target)):
            target[r] = source[r]


@lean_kernel
def _keep_latest(latest: NDArray[np.float64], entries: Slots, ts: NDArray[np.float64]) -> None:
    for mode in range(len(entries)):
        for entry in range(len(ts)):
            slot = entries[mode, entry]
            latest[slot] = max(latest[slot], ts[entry])
