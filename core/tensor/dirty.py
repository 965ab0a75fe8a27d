"""What has happened to the nodes since the last commit."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.string_table import Slots
from edgewake.core.tensor.factors import grow


class SlotSet:
    """A set of slots, which takes a step's entries many times faster than Python's."""

    def __init__(self) -> None:
        self._flags, self._count = np.zeros(0, np.bool_), 0

    def __len__(self) -> int:
        return self._count

    def add(self, slots: Slots) -> None:
        grow(self._flags, int(slots.max(initial=0)) + 1)
        self._count += _flag(self._flags, slots)

    def in_order(self) -> NDArray[np.intp]:
        return np.flatnonzero(self._flags)


@dataclass
class DirtyNodes:
    named: SlotSet = field(default_factory=SlotSet)  # by an event
    stored: SlotSet = field(default_factory=SlotSet)  # whose rows were written
    left: dict[int, str] = field(default_factory=dict)  # by slot, the first key that left it
    entries: int = 0
    evicted: int = 0
    moved: bool = False  # whether every row may read differently, as it does after any entry
    erased: bool = False


@lean_kernel
def _flag(flags: NDArray[np.bool_], slots: Slots) -> int:
    added = 0
    for slot in slots:
        added += not flags[slot]
        flags[slot] = True
    return added
