"""A group member's latest removes and merges, which decide the fate of an add that comes back.

An entry is one of three, and holds no id:

    a remove    key: the hash of the pair
    a merge     key: the visitor's hash     heir: the user's shard
    a receipt   key: the merge's ticket     heir: the user's hash
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.rng import scramble_pair
from edgewake.core.native.structs import Array, Struct

SIZE = 1 << 14  # far more than a worker notes while a message goes to a home and back

_ENTRY = np.dtype([("key", "i8"), ("stamp", "i8"), ("heir", "i8"), ("shard", "i8")])


@dataclass(eq=False)
class Recent(Struct):
    """`shard` is the home of an entry's src, where it is stored."""

    scalars: Array
    ring: Array  # the latest of `noted` entries; empty on a worker that was always alone

    def note(self, shard: int, key: int, stamp: int, heir: int) -> None:
        if len(self.ring):
            self.ring[self.scalars["noted"][0] % SIZE] = key, stamp, heir, shard
            self.scalars["noted"] += 1

    def take_unstored(self) -> Array:
        noted, stored = self.scalars.item()
        self.scalars["stored"] = noted
        return self.ring.take(np.arange(max(stored, noted - SIZE), noted) % SIZE)

    def load(self, keys: Array, stamps: Array, heirs: Array) -> None:
        """Keep the latest. Even a lone worker may find adds that came back to its predecessors."""
        loaded = np.zeros(SIZE + len(keys), _ENTRY)
        loaded[: len(self.ring)] = self.ring
        loaded["key"][SIZE:], loaded["stamp"][SIZE:], loaded["heir"][SIZE:] = keys, stamps, heirs
        self.ring = loaded[np.argsort(loaded["stamp"])[-SIZE:]]

    def join_group(self) -> None:
        self.ring = np.zeros(SIZE, _ENTRY)

    def receipts(self, tickets: Array) -> Array:
        """Return each ticket's receipt, with a stamp of 0 if there is none."""
        none = np.zeros(len(tickets), np.int64)
        return self.trace(tickets.copy(), none, none)[1]

    def trace(self, src: Array, dst: Array, stamps: Array) -> tuple[Array, Array]:
        """Say of each edge, by the hashes of its ends, whether it was removed after a stamp.

        Also return the first merge of its src after that stamp, or zeros.
        """
        removed, merges = np.empty(len(src), bool), np.zeros(len(src), _ENTRY)
        _trace(self, src, dst, stamps, removed, places := np.empty(len(src), np.int64))
        merges[places >= 0] = self.ring[places[places >= 0]]
        return removed, merges


def ticket_of(visitor: Any, stamp: Any) -> Any:
    """Name a merge by its visitor's hash and its stamp; or several, given arrays."""
    return visitor ^ stamp


def new_recent() -> Recent:
    return Recent(np.zeros(1, [("noted", "i8"), ("stored", "i8")]), np.zeros(0, _ENTRY))


@routine
def note_removal(recent: Recent, shard: int, src_key: int, dst_key: int, stamp: int) -> None:
    now = recent.scalars[0]
    entry, now.noted = recent.ring[now.noted % SIZE], now.noted + 1
    entry.key, entry.stamp = scramble_pair(src_key, dst_key), stamp
    entry.heir, entry.shard = 0, shard


@routine
def _first_after(ring: Array, key: int, stamp: int) -> int:
    found = -1
    for i in range(len(ring)):
        if ring[i].key == key and ring[i].stamp > stamp:
            found = i if found < 0 or ring[i].stamp < ring[found].stamp else found
    return found


@lean_kernel
def _trace(
    recent: Recent, src: Array, dst: Array, stamps: Array, removed: Array, merges: Array
) -> None:
    ring = recent.ring
    for i in range(len(src)):
        merge = merges[i] = _first_after(ring, src[i], stamps[i])
        removal = _first_after(ring, scramble_pair(src[i], dst[i]), stamps[i])
        removed[i] = removal >= 0 and (merge < 0 or ring[removal].stamp < ring[merge].stamp)
