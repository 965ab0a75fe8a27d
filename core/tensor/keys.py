"""From keys to slots and back, in arrays: a dict of strings takes thrice the time and memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import Spans, join
from edgewake.core.native.jit import lean_kernel, routine

Slots = NDArray[np.int32]

_NONE = np.zeros(0, np.int32)


class _Index(NamedTuple):
    table: Slots  # open addressing; holds a slot plus one
    text: NDArray[np.uint8]
    starts: NDArray[np.int64]  # by slot
    sizes: NDArray[np.int32]  # by slot; 0 for a free one


class Keys:
    """Gives each key, a non-empty byte string, the lowest slot that is free."""

    def __init__(self) -> None:
        self.top = 0  # no slot from here on was ever used
        self._free = _NONE  # sorted
        self._text_end = 0
        self._index = _Index(
            np.zeros(16, np.int32), np.zeros(0, np.uint8), np.zeros(0, np.int64), _NONE.copy()
        )

    def __len__(self) -> int:
        return self.top - len(self._free)

    def find(self, keys: Spans) -> Slots:
        """Return the keys' slots, with -1 for an unknown key."""
        slots = np.empty(len(keys.sizes), np.int32)
        _look_up(self._index, keys, _NONE, 0, slots)
        return slots

    def admit(self, keys: Spans) -> tuple[Slots, Slots]:
        """Return the keys' slots, and those of them that are new."""
        count = len(keys.sizes)
        vacant = np.append(self._free[:count], np.arange(count, dtype=np.int32) + self.top)
        slots, added = self._add(keys, vacant[:count])
        self.top += max(added - len(self._free), 0)
        self._free = self._free[added:]
        return slots, vacant[:added]

    def restore(self, keys: Spans, slots: Slots, top: int) -> None:
        """Fill an empty table."""
        self.top = top
        self._add(keys, slots)
        self._free = np.flatnonzero(self._index.sizes[:top] == 0).astype(np.int32)

    def remove(self, slots: Slots) -> None:
        _remove(self._index, slots)
        self._free = np.union1d(self._free, slots)

    def in_use(self, slots: NDArray[np.integer[Any]] | None = None) -> Slots:
        """Keep the slots that hold a key; by default, out of all."""
        slots = np.arange(self.top) if slots is None else slots
        return np.asarray(slots[self._index.sizes[slots] > 0], np.int32)

    def of(self, slots: Slots) -> Spans:
        """Return the keys in some slots, valid until the table next changes."""
        _, text, starts, sizes = self._index
        return Spans(text, starts[slots], sizes[slots].astype(np.int64))

    def _add(self, keys: Spans, vacant: Slots) -> tuple[Slots, int]:
        self._reserve(int(vacant.max(initial=-1)) + 1, int(keys.sizes.sum()))
        slots = np.empty(len(keys.sizes), np.int32)
        added, self._text_end = _look_up(self._index, keys, vacant, self._text_end, slots)
        return slots, added

    def _reserve(self, top: int, new_bytes: int) -> None:
        top = max(top, self.top)
        grow(self._index.starts, top)
        grow(self._index.sizes, top)
        if self._text_end + new_bytes > len(self._index.text):  # drops the removed keys' bytes
            slots = self.in_use()
            kept = join(self.of(slots))
            self._text_end, self._index.starts[slots] = len(kept.data), kept.starts
            text = np.pad(kept.data, (0, len(kept.data) // 2 + 2 * new_bytes))
            self._index = self._index._replace(text=text)
        if 2 * top > len(self._index.table):
            self._index = self._index._replace(table=np.zeros(2 << top.bit_length(), np.int32))
            _index_all(self._index, self.in_use())


def grow(array: NDArray[Any], count: int) -> None:
    """Lengthen an array with zeros, in place, to hold `count` items. No view of it may be alive."""
    if count > len(array):
        # Reallocation remaps pages where a copy would hold the factors twice.
        array.resize((count + count // 16 + 64, *array.shape[1:]), refcheck=False)


@routine
def _home(table: Slots, text: NDArray[np.uint8], start: int, size: int) -> int:
    code = size
    for at in range(start, start + size):
        code = (code ^ int(text[at])) * 1099511628211  # as in FNV-1a
    return ((code ^ code >> 32) * 1099511628211 >> 24) & (len(table) - 1)


@routine
def _probe(index: _Index, text: NDArray[np.uint8], start: int, size: int) -> int:
    """Return the cell that holds a key's slot, or the empty one where it belongs."""
    cell = _home(index.table, text, start, size)
    while index.table[cell]:
        slot = index.table[cell] - 1
        if index.sizes[slot] == size:
            same, other = 0, index.starts[slot]
            while same < size and text[start + same] == index.text[other + same]:
                same += 1
            if same == size:
                break
        cell = (cell + 1) & (len(index.table) - 1)
    return cell


@lean_kernel
def _look_up(index: _Index, keys: Spans, vacant: Slots, end: int, slots: Slots) -> tuple[int, int]:
    """Give unknown keys the `vacant` slots. Return how many took one, and the text's new end."""
    added = 0
    for key in range(len(slots)):
        start, size = keys.starts[key], keys.sizes[key]
        cell = _probe(index, keys.data, start, size)
        if not index.table[cell] and added < len(vacant):
            slot = vacant[added]
            index.table[cell], index.starts[slot], index.sizes[slot] = slot + 1, end, size
            for at in range(size):
                index.text[end + at] = keys.data[start + at]
            added, end = added + 1, end + size
        slots[key] = index.table[cell] - 1
    return added, end


@lean_kernel
def _index_all(index: _Index, slots: Slots) -> None:
    for slot in slots:
        index.table[_probe(index, index.text, index.starts[slot], index.sizes[slot])] = slot + 1


@lean_kernel
def _remove(index: _Index, slots: Slots) -> None:
    """Empty each slot's cell, and place again the keys that had probed past it."""
    table, text, starts, sizes = index
    for slot in slots:
        cell = _probe(index, text, starts[slot], sizes[slot])
        table[cell] = sizes[slot] = 0
        cell = (cell + 1) & (len(table) - 1)
        while table[cell]:
            other, table[cell] = table[cell] - 1, 0
            table[_probe(index, text, starts[other], sizes[other])] = other + 1
            cell = (cell + 1) & (len(table) - 1)
