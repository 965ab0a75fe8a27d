"""The recent events that decide the fate of an edge that is still in the mail.

An entry names a node by its hash. `other` depends on its kind:

    REMOVAL     a src removed an edge           the dst's hash
    MERGER      a src was merged into a user    the user's shard
    RECEIPT     a src has absorbed a visitor    the merge's ticket
    DEPARTURE   a dst has left its home         its generation
    ERASURE     a dst was erased                the erasure's ticket

A receipt is open while the visitor's adds may follow, and an erasure until its home closes it.
`replication.markers` finds when the other entries go.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgewake.core.edge.graph.clock import EventClock
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.structs import Array, Struct, resized

NOTHING, REMOVAL, MERGER, RECEIPT, DEPARTURE, ERASURE = range(6)

ENTRY = np.dtype(
    [
        ("node", "i8"),
        ("stamp", "i8"),
        ("other", "i8"),
        ("shard", "i4"),  # where it is stored: a src's home, or any that heard of the dst's end
        ("kind", "u1"),
        ("stored", "?"),
        ("marked", "?"),
    ],
    align=True,
)
_SCALARS = np.dtype(
    [
        ("count", "i8"),
        ("receipts", "i8"),
        ("racing", "?"),  # any src's edges may be in the mail, not only those behind a receipt
        ("changed", "?"),  # since entries were last marked
    ],
    align=True,
)


@dataclass(eq=False)
class Recent(Struct):
    """A worker that was always alone has no entries."""

    scalars: Array
    clock: EventClock
    entries: Array  # `count` of them, in the order of their stamps, and room for more
    dropped: Array  # whose records are yet to be deleted

    def kept(self) -> Array:
        return self.entries[: self.scalars["count"][0]]

    def reserve(self, count: int = 1) -> bool:
        """Make room for more entries. Say whether the array had to grow."""
        if full := len(self.kept()) + count > len(self.entries):
            self.entries = resized(self.entries, 2 * (len(self.entries) + count))
        return full

    def load(self, entries: Array) -> None:
        entries = np.concatenate((self.kept(), entries))
        self._keep(entries[np.argsort(entries["stamp"], kind="stable")])

    def note(self, kind: int, shard: int, nodes: Array, others: Array | int) -> Array:
        """Add and return an entry for each of some distinct nodes."""
        now, clock, count = self.scalars[0], self.clock.scalars[0], len(nodes)
        self.reserve(count)
        new = self.entries[now["count"] :][:count]
        if count:
            clock["stamp"] += 1
            new["kind"], new["shard"], new["stamp"] = kind, shard, clock["stamp"]
            new["node"], new["other"] = nodes, others
            now["count"], now["changed"] = now["count"] + count, True
            now["receipts"] += count * (kind == RECEIPT)
        return new

    def expects(self, src: int) -> bool:
        """Say whether an add of this src may yet come back."""
        now = self.scalars[0]
        return bool(now["racing"] or (now["receipts"] and src in self._of(RECEIPT)["node"]))

    def have_departed(self, dst: Array, generations: Array) -> Array:
        """Say so of each dst, which is given as its hash and generation."""
        near = self.kept()[np.isin(self.kept()["node"], dst)]
        departed = set(near[near["kind"] == DEPARTURE][["node", "other"]].tolist())
        pairs = zip(dst.tolist(), generations.tolist(), strict=True)
        return np.array([pair in departed for pair in pairs], bool)

    def has_erasures(self) -> bool:
        return bool((self.kept()["kind"] == ERASURE).any())

    def erasures(self, dst: ArrayLike) -> Array:
        """Return the entries for the erasures of the dst with these hashes."""
        erasures = self._of(ERASURE)
        found: Array = erasures[np.isin(erasures["node"], dst)]
        return found

    def tickets(self, shard: int, dst: ArrayLike) -> Array:
        """Return those that a shard has for the erasures of some dst, the oldest first."""
        erasures = self.erasures(dst)
        tickets: Array = erasures["other"][erasures["shard"] == shard]
        return tickets

    def receipts(self, tickets: Array) -> Array:
        """Return each ticket's first receipt, or an entry of the kind NOTHING."""
        found, receipts = np.zeros(len(tickets), ENTRY), self._of(RECEIPT)
        for receipt in receipts[np.isin(receipts["other"], tickets)][::-1]:
            found[tickets == receipt["other"]] = receipt
        return found

    def fates(self, src: Array, dst: Array, stamps: Array) -> Array:
        """Return each edge's first removal or merger after a stamp, or an entry of NOTHING."""
        found, kept = np.zeros(len(src), ENTRY), self.kept()
        near = kept[np.isin(kept["node"], src) & np.isin(kept["kind"], (REMOVAL, MERGER))]
        for i in np.flatnonzero(np.isin(src, near["node"])).tolist():
            later = (near["node"] == src[i]) & (near["stamp"] > stamps[i])
            later &= (near["kind"] == MERGER) | (near["other"] == dst[i])
            if later.any():
                found[i] = near[later.argmax()]
        return found

    def mark(self) -> bool:
        """Mark the entries that follow no open receipt of their src. Say whether there are any."""
        kept, heirs = self.kept(), set()
        kept["marked"], self.scalars["changed"] = kept["kind"] != ERASURE, False
        near = np.flatnonzero(np.isin(kept["node"], self._of(RECEIPT)["node"]))
        for i, (node, kind) in zip(near, kept[["node", "kind"]][near].tolist(), strict=True):
            if kind == RECEIPT:
                heirs.add(node)
            kept["marked"][i] &= node not in heirs
        return bool(kept["marked"].any())

    def drop_marked(self) -> Array:
        """Return the mergers among them."""
        dropped = self._drop(self.kept()["marked"])
        mergers: Array = dropped[dropped["kind"] == MERGER]
        return mergers

    def close(self, shard: int, tickets: Array) -> None:
        kept = self.kept()
        closable = (kept["shard"] == shard) & np.isin(kept["kind"], (RECEIPT, ERASURE))
        self._drop(closable & np.isin(kept["other"], tickets))

    def take_unstored(self) -> tuple[Array, Array]:
        """Return the entries whose records are to be written, and to be deleted."""
        kept, dropped = self.kept(), self.dropped
        new, kept["stored"] = kept[~kept["stored"]], True
        if len(dropped):
            self.dropped = dropped[:0].copy()
        return new, dropped

    def _of(self, kind: int) -> Array:
        entries: Array = self.kept()[self.kept()["kind"] == kind]
        return entries

    def _drop(self, which: Array) -> Array:
        kept = self.kept()
        dropped: Array = kept[which]
        self.dropped = np.concatenate((self.dropped, dropped))
        self._keep(kept[~which])
        return dropped

    def _keep(self, entries: Array) -> None:
        self.entries = resized(entries, 2 * len(entries) + 256)
        self.scalars["count"], self.scalars["changed"] = len(entries), True
        self.scalars["receipts"] = len(self._of(RECEIPT))


def tickets_of(mergers: Array) -> Array:
    """Name merges by their visitors' hashes and their stamps."""
    tickets: Array = mergers["node"] ^ mergers["stamp"]
    return tickets


def new_recent(clock: EventClock) -> Recent:
    return Recent(np.zeros(1, _SCALARS), clock, np.zeros(1, ENTRY), np.zeros(0, ENTRY))


@inline_routine
def has_room(recent: Recent) -> bool:
    return bool(recent.scalars[0].count < len(recent.entries))


@routine
def note_removal(recent: Recent, shard: int, src: int, dst: int) -> None:
    now = recent.scalars[0]
    if now.racing or now.receipts:
        entry, now.count, now.changed = recent.entries[now.count], now.count + 1, True
        entry.kind, entry.shard = REMOVAL, shard
        entry.node, entry.stamp, entry.other = src, recent.clock.scalars[0].stamp, dst
