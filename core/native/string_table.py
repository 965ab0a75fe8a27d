"""From byte strings to slots and back. A dict would take thrice the time and memory."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.rng import scramble
from edgewake.core.native.structs import Array, Struct, resized

Slots = NDArray[np.int32]

# A size of 0 means that the slot holds no string. The edge model stores hashes in its records.
_ENTRY = np.dtype([("hash", "i8"), ("start", "i8"), ("size", "i4"), ("namespace", "i4")])
_SCALARS = np.dtype([("top", "i8"), ("free", "i8"), ("text", "i8")])


@dataclass(eq=False)
class StringTable(Struct):
    """Gives each string the lowest free slot. The empty string gets none, which reads as -1.

    Equal strings in different namespaces have the same hash, and different slots.

    >>> table = StringTable()
    >>> slots, new = table.admit(ByteStrings.of_bytes([b"a", b"b", b"a"]))
    >>> slots.tolist(), table.of(new).to_text()
    ([0, 1, 0], ['a', 'b'])
    """

    scalars: Array = field(default_factory=lambda: np.zeros(1, _SCALARS))
    entries: Array = field(default_factory=lambda: np.zeros(0, _ENTRY))  # by slot
    text: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    # Open addressing by hash, with linear probing: slot + 1, or 0.
    cells: Array = field(default_factory=lambda: np.zeros(1, np.int32))
    # A stack of the free slots below `top`, with the lowest last.
    free: Array = field(default_factory=lambda: np.zeros(0, np.int32))

    @property
    def top(self) -> int:
        """No slot from here on was ever used."""
        return int(self.scalars["top"][0])

    def __len__(self) -> int:
        """Count the slots that are not free."""
        return self.top - int(self.scalars["free"][0])

    def find(self, strings: ByteStrings, namespace: int = 0) -> Slots:
        """Return the strings' slots, with -1 for an unknown one."""
        slots = np.empty(len(strings.sizes), np.int32)
        _find_all(self, namespace, strings, slots)
        return slots

    def find_hashed(self, hashes: Array, namespace: int = 0) -> Slots:
        """Do as `find`, by the strings' hashes."""
        slots = np.empty(len(hashes), np.int32)
        _find_hashed(self, namespace, hashes, slots)
        return slots

    def admit(self, strings: ByteStrings) -> tuple[Slots, Slots]:
        """Add strings to namespace 0. Return their slots, and those of them that are new."""
        count, size = len(strings.sizes), int(strings.sizes.sum())
        if not self.fits(count, size):
            capacity = max(len(self.entries), len(self) + len(self) // 2 + count)
            self.rebuild(capacity, self.text_size() * 3 // 2 + 2 * size)
        slots, new = np.empty((2, count), np.int32)
        return slots, new[: _intern_all(self, strings, slots, new)]

    def restore(self, strings: ByteStrings, slots: Slots, top: int) -> None:
        """Fill an empty table, with each string in the slot given."""
        self.rebuild(top, int(strings.sizes.sum()))
        self.scalars["top"] = top
        self._set_free(slots)
        self.admit(strings)
        self.reclaim()

    def of(self, slots: Array) -> ByteStrings:
        """Return the strings in some slots, valid until the table next changes."""
        entries = self.entries
        return ByteStrings(
            self.text, entries["start"][slots], entries["size"][slots].astype(np.int64)
        )

    def in_use(self, slots: NDArray[np.integer[Any]] | None = None) -> Slots:
        """Keep the slots that hold a string; by default, out of all."""
        slots = np.arange(self.top) if slots is None else slots
        return np.asarray(slots[self.entries["size"][slots] > 0], np.int32)

    def erase(self, slots: Array) -> None:
        """Drop strings, and overwrite their bytes. Their slots are not free until `reclaim`."""
        _erase_all(self, slots.astype(np.int32))

    def reclaim(self) -> None:
        """Free every slot that holds no string."""
        self._set_free(np.flatnonzero(self.entries["size"][: self.top] == 0))

    def remove(self, slots: Slots) -> None:
        """Erase strings, and free their slots at once."""
        self.erase(slots)
        self._set_free(np.union1d(self.free[: self.scalars["free"][0]], slots))

    def fits(self, count: int, size: int) -> bool:
        """Say whether `count` new strings, of `size` bytes in all, fit without a `rebuild`."""
        top, free, text = self.scalars.item()
        return bool(top - free + count <= len(self.entries) and text + size <= len(self.text))

    def text_size(self) -> int:
        """Count the bytes of all strings."""
        return int(self.entries["size"].sum())

    def rebuild(self, capacity: int, text_capacity: int) -> None:
        """Resize to `capacity` slots, and pack the strings into `text_capacity` bytes."""
        slots = self.in_use()
        packed = join(self.of(slots))
        self.entries, self.text = (
            resized(self.entries, capacity),
            resized(packed.data, text_capacity),
        )
        self.entries["start"][slots], self.scalars["text"] = packed.starts, len(packed.data)
        self.cells = np.zeros(1 << (capacity * 3 // 2).bit_length(), np.int32)
        _index_all(self, slots)

    def _set_free(self, in_order: Array) -> None:
        self.free, self.scalars["free"] = in_order[::-1].astype(np.int32), len(in_order)


@inline_routine
def _hash(string: Array) -> int:
    state = np.uint64(0xCBF29CE484222325)  # FNV-1a
    for i in range(len(string)):
        state = (state ^ np.uint64(string[i])) * np.uint64(0x100000001B3)
    return scramble(state)


@inline_routine
def _probe(table: StringTable, namespace: int, hashed: int, string: Array) -> int:
    """Return the cell that holds a string's slot, or the empty one where it belongs."""
    mask = len(table.cells) - 1
    cell = hashed & mask
    while table.cells[cell]:
        entry = table.entries[table.cells[cell] - 1]
        if entry.hash == hashed and entry.namespace == namespace and entry.size == len(string):
            same = 0
            while same < len(string) and table.text[entry.start + same] == string[same]:
                same += 1
            if same == len(string):
                break
        cell = (cell + 1) & mask
    return cell


@routine
def find_in(table: StringTable, namespace: int, slot: int) -> int:
    """Return the slot that a slot's string has in another namespace, or -1."""
    entry = table.entries[slot]
    string = table.text[entry.start : entry.start + entry.size]
    other: int = table.cells[_probe(table, namespace, entry.hash, string)] - 1
    return other


@inline_routine
def intern(table: StringTable, namespace: int, string: Array) -> tuple[int, bool]:
    """Return a string's slot, and whether it is new. It must fit: see `StringTable.fits`."""
    hashed = _hash(string)
    cell = _probe(table, namespace, hashed, string)
    if table.cells[cell] or len(string) == 0:
        return table.cells[cell] - 1, False
    used = table.scalars[0]
    if used.free:
        used.free -= 1
        slot = table.free[used.free]
    else:
        slot = used.top
        used.top += 1
    entry = table.entries[slot]
    entry.hash, entry.start, entry.size, entry.namespace = hashed, used.text, len(string), namespace
    for i in range(len(string)):
        table.text[used.text + i] = string[i]
    used.text += len(string)
    table.cells[cell] = slot + 1
    return slot, True


@lean_kernel
def _find_all(table: StringTable, namespace: int, strings: ByteStrings, slots: Slots) -> None:
    for i in range(len(slots)):
        string = strings.data[strings.starts[i] : strings.starts[i] + strings.sizes[i]]
        slots[i] = table.cells[_probe(table, namespace, _hash(string), string)] - 1


@lean_kernel
def _find_hashed(table: StringTable, namespace: int, hashes: Array, slots: Slots) -> None:
    mask = len(table.cells) - 1
    for i in range(len(slots)):
        cell = hashes[i] & mask
        while table.cells[cell]:
            entry = table.entries[table.cells[cell] - 1]
            if entry.hash == hashes[i] and entry.namespace == namespace:
                break
            cell = (cell + 1) & mask
        slots[i] = table.cells[cell] - 1


@lean_kernel
def _intern_all(table: StringTable, strings: ByteStrings, slots: Slots, new: Slots) -> int:
    added = 0
    for i in range(len(slots)):
        string = strings.data[strings.starts[i] : strings.starts[i] + strings.sizes[i]]
        slots[i], is_new = intern(table, 0, string)
        new[added] = slots[i]
        added += is_new
    return added


@inline_routine
def _cell_holding(table: StringTable, slot: int, value: int) -> int:
    """Return the first cell with a value, on the path that a slot's hash probes."""
    mask = len(table.cells) - 1
    cell: int = table.entries[slot].hash & mask
    while table.cells[cell] != value:
        cell = (cell + 1) & mask
    return cell


@lean_kernel
def _index_all(table: StringTable, slots: Slots) -> None:
    for slot in slots:
        table.cells[_cell_holding(table, slot, 0)] = slot + 1


@lean_kernel
def _erase_all(table: StringTable, slots: Slots) -> None:
    """Empty each slot's cell, and place again the strings that had probed past it."""
    cells, mask = table.cells, len(table.cells) - 1
    for slot in slots:
        entry = table.entries[slot]
        if entry.size == 0:
            continue
        cell = _cell_holding(table, slot, slot + 1)
        for at in range(entry.start, entry.start + entry.size):
            table.text[at] = 0
        cells[cell] = entry.hash = entry.size = 0
        cell = (cell + 1) & mask
        while cells[cell]:
            other, cells[cell] = cells[cell] - 1, 0
            cells[_cell_holding(table, other, 0)] = other + 1
            cell = (cell + 1) & mask
