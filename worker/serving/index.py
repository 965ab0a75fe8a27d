"""One role's latest records in arrays, and the exact search of them."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.schemas.vectors import Layout, Packed, floats
from edgewake.worker.serving.lists import Lists, Numbering, Slots, count_repeats

FIRST_CAPACITY = 1024
RECENT_NODES = 300  # the mean of so many src stands for a visitor, and of dst for a usual trend
SMALL, MEMO_SECONDS = 4096, 0.25
SAMPLE_EVERY = 64
CHUNK = 32_768  # columns of a matrix product that BLAS does not split among its threads
TINY = np.finfo(np.float32).tiny

Floats = NDArray[np.float32]


class Table(NamedTuple):
    """The latest vectors of one role, sorted by id. The first `embedding` columns say "alike"."""

    ids: list[str]
    rows: Floats
    ts: NDArray[np.float64]
    embedding: int


class Search(NamedTuple):
    """How to score some rows, and perhaps a quicker way to an upper bound on every score."""

    score: Callable[[Slots | slice], Floats]
    bound: Callable[[], Floats] | None = None


class VectorIndex:
    """Not safe for two threads at once. A node keeps its slot until it leaves.

    A vector is held as its `dense` columns, which are all that an exact score needs, and its
    `signs`. Those of a src with a shortlist are dropped, unless the index `keeps_signs`.
    """

    def __init__(self, role: str, layout: Layout, numbering: Numbering, keeps_signs: bool) -> None:
        self.numbering = numbering
        self.layout, self._is_dst = layout, role == "dst"
        self._keeps_signs = keeps_signs or role != "src"
        self.ids: list[str] = []  # by slot, and empty in a free one
        self.slots: dict[str, int] = {}
        self.packed: list[bytes] = []  # the lists
        self.titles: dict[int, str] = {}
        self.tags: dict[int, tuple[str, ...]] = {}
        self._tagged: dict[str, set[int]] = defaultdict(set)
        self._free: list[int] = []
        self._repeats = np.zeros(2, np.int64)
        self._memo: dict[object, Any] = {}
        self._memo_ends = math.inf
        self._tagged_slots: dict[str, Slots] = {}
        self._allocate(0)

    def __len__(self) -> int:
        return len(self.slots)

    def __contains__(self, node: object) -> bool:
        return node in self.slots

    @property
    def repeats(self) -> float:
        """The share of the src's recent events that chose a dst again."""
        return float(self._repeats[0] / max(self._repeats[1], 1))

    def _allocate(self, capacity: int) -> None:
        """Spare rows take no memory until they are written."""
        embedding, signs, rest = self.layout
        self.dense: Floats = np.zeros((capacity, embedding + rest), np.float32)
        self.signs: Floats = np.zeros((capacity, signs), np.float32)
        self.ts: NDArray[np.float64] = np.zeros(capacity)
        self.bias: Floats = np.zeros(capacity, np.float32)  # -inf where it may not be offered
        self.whole: NDArray[np.bool_] = np.zeros(capacity, bool)  # as in `Lists`
        # The length of each dst's embedding, and its further dense columns, each in one run.
        self._outline: Floats = np.zeros((1 + rest, capacity * self._is_dst), np.float32)

    def _grow(self) -> None:
        size, old = len(self.ts), (self.dense, self.ts, self.bias, self.whole)
        signs, outline = self.signs, self._outline
        written = np.flatnonzero(~self.whole[: len(self.ids)] | self._keeps_signs)
        self._allocate(max(2 * len(self.ids), FIRST_CAPACITY))
        self.dense[:size], self.ts[:size], self.bias[:size], self.whole[:size] = old
        self.signs[written], self._outline[:, : outline.shape[1]] = signs[written], outline

    def change_layout(self, layout: Layout) -> None:
        rows, kept = self._joined(slice(len(self.ids))), (self.ts, self.bias, self.whole)
        self.layout, self._memo = layout, {}
        self._allocate(len(self.ts))
        self.ts, self.bias, self.whole = kept
        self._write_rows(np.arange(len(rows)), rows)

    def update(self, changes: Mapping[str, Packed | None]) -> None:
        """Store each id's record, or remove it for None. All vectors fit the layout."""
        self._memo_ends = min(self._memo_ends, time.monotonic() + MEMO_SECONDS)
        if len(self) < SMALL or not all(changes.values()):
            self._memo.clear()
        records = []
        for node, record in changes.items():
            if record:
                records.append(record)
            elif node in self.slots:
                self._remove(node)
            elif self._is_dst:
                self.numbering.place(node, -1)
        if not records:
            return
        known = self.slots
        places = [known[one.id] if one.id in known else self._add(one.id) for one in records]
        self._set_lists(places, self.numbering.pack(records))
        for slot, one in zip(places, records, strict=True) if self._is_dst else ():
            if one.title or one.tags or slot in self.titles or slot in self.tags:
                self._describe(slot, one.title, tuple(one.tags or ()))
        slots = np.array(places)
        if len(self.ids) > len(self.ts):
            self._grow()
        rows = floats(b"".join([one.vector for one in records])).reshape(len(slots), -1)
        self.whole[slots] = [one.weights is not None for one in records]
        self._write_rows(slots, rows)
        self.ts[slots] = [one.ts for one in records]
        self.bias[slots] = [-np.inf if one.available is False else 0 for one in records]

    def _write_rows(self, slots: Slots, rows: Floats) -> None:
        signed = ~self.whole[slots] | self._keeps_signs
        embedding, signs, _ = self.layout
        head, middle, tail = np.split(rows, (embedding, embedding + signs), axis=1)
        self.dense[slots] = np.hstack((head, tail))
        self.signs[slots[signed]] = middle[signed]
        if self._is_dst:
            self._outline[:, slots] = np.vstack((lengths(head), tail.T))

    def _add(self, node: str) -> int:
        if self._free:
            self.ids[slot := self._free.pop()] = node
        else:
            slot = len(self.ids)
            self.ids.append(node)
            self.packed.append(b"")
        self.slots[node] = slot
        if self._is_dst:
            self.numbering.place(node, slot)
        return slot

    def _remove(self, node: str) -> None:
        self._free.append(slot := self.slots.pop(node))
        self.ids[slot], self.dense[slot], self.bias[slot], self.ts[slot] = "", 0, -np.inf, -np.inf
        self._set_lists([slot], [b""])
        if self._is_dst:
            self.numbering.place(node, -1)
            self._describe(slot, None, ())

    def _set_lists(self, slots: list[int], packed: list[bytes]) -> None:
        self._repeats += count_repeats(packed) - count_repeats([self.packed[at] for at in slots])
        for slot, one in zip(slots, packed, strict=True):
            self.packed[slot] = one

    def _describe(self, slot: int, title: str | None, tags: tuple[str, ...]) -> None:
        if title:
            self.titles[slot] = title
        else:
            self.titles.pop(slot, None)
        if tags != self.tags.get(slot, ()):
            for tag in self.tags.pop(slot, ()):
                self._tagged[tag].discard(slot)
                self._tagged_slots.pop(tag, None)
                if not self._tagged[tag]:
                    del self._tagged[tag]
            for tag in tags:
                self._tagged[tag].add(slot)
                self._tagged_slots.pop(tag, None)
            self.tags |= {slot: tuple(map(sys.intern, tags))} if tags else {}

    def find(self, ids: Iterable[str]) -> list[int]:
        """Return the slots of the ids that are known."""
        return [slot for slot in map(self.slots.get, ids) if slot is not None]

    def lists(self, slot: int) -> Lists:
        return self.numbering.unpack(self.packed[slot])

    def tagged(self, tag: str) -> Slots:
        if tag in self._tagged and tag not in self._tagged_slots:
            self._tagged_slots[tag] = np.sort(np.fromiter(self._tagged[tag], np.intp))
        return self._tagged_slots.get(tag, np.zeros(0, np.intp))

    def remembered(self, key: object, compute: Callable[[], Any]) -> Any:
        """Sum up the recent nodes. In a large index, the result may outlast an update briefly."""
        if time.monotonic() > self._memo_ends:
            self._memo, self._memo_ends = {}, math.inf
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def latest(self, count: int = RECENT_NODES) -> Slots:
        """Return the slots with the latest times, in no order."""
        slots: Slots = self.remembered(count, lambda: largest(self.ts[: len(self.ids)], count))
        return slots

    def _joined(self, slots: Slots | slice) -> Floats:
        dense, size = self.dense[slots], self.layout.embedding
        return np.hstack((dense[:, :size], self.signs[slots], dense[:, size:]))

    def table(self) -> Table:
        """Return a copy."""
        if self.whole.any() and not self._keeps_signs:
            raise ValueError("this reader keeps no whole vectors; use `edgewake export`")
        slots = np.array(self.find(ids := sorted(self.slots)), np.intp)
        return Table(ids, self._joined(slots), self.ts[slots], self.layout.embedding)

    def by_product(self, dense: Floats, signs: Floats | None) -> Search:
        """Score by the dot product. With no signs, most dst are ruled out by their outline."""
        size = self.layout.embedding

        # For one query `vecdot` is faster than `@`, and it keeps to the caller's thread.
        def score(slots: Slots | slice) -> Floats:
            rows = self.dense[slots] if isinstance(slots, slice) else self.dense.take(slots, axis=0)
            scores: Floats = np.vecdot(rows, dense)
            return scores if signs is None else scores + np.vecdot(self.signs[slots], signs)

        def bound() -> Floats:
            """Embeddings score at most the product of their lengths."""
            query, bounds = dense[size - 1 :].copy(), np.empty(len(self.ids), np.float32)
            query[0] = lengths(dense[:size])
            for start in range(0, len(bounds), CHUNK):
                part = bounds[start : start + CHUNK]
                np.matmul(query, self._outline[:, start : start + len(part)], out=part)
            return bounds

        return Search(score, bound if self._is_dst and signs is None else None)

    def by_cosine(self, slot: int) -> Search:
        size = self.layout.embedding
        unit = self.dense[slot, :size] / lengths(self.dense[slot, :size])

        def score(slots: Slots | slice) -> Floats:
            rows = self.dense[slots, :size]
            cosines: Floats = np.vecdot(rows, unit)
            return cosines / (self._outline[0, slots] if self._is_dst else lengths(rows))

        return Search(score)

    def top(
        self,
        search: Search,
        count: int,
        bonus: tuple[Slots, Floats],
        excluded: Slots,
        among: Slots | None,
    ) -> list[tuple[int, float]]:
        """Return the best slots, with their scores and any bonus. `among` has no slot twice."""
        bias, changed = self.bias, np.concatenate((bonus[0], excluded))
        before = bias[changed]
        try:
            np.add.at(bias, *bonus)
            bias[excluded] = -np.inf
            if among is None and search.bound:
                among = self._contenders(search.score, search.bound(), count, bonus[0])
            slots = slice(len(self.ids)) if among is None else among
            scores = search.score(slots) + bias[slots]
        finally:
            bias[changed] = before
        best = largest(scores, count)
        found = best if among is None else among[best]
        ranking = zip(found.tolist(), scores[best].tolist(), strict=True)
        return sorted(ranking, key=lambda match: (-match[1], self.ids[match[0]]))

    def _contenders(
        self, score: Callable[[Slots], Floats], bounds: Floats, count: int, listed: Slots
    ) -> Slots | None:
        """Return the slots whose bounds reach what some likely ones score, or None if most do."""

        def reaching(likely: Slots) -> Slots:
            scores = score(likely) + self.bias[likely]
            bar = float(np.partition(scores, -count)[-count]) if count <= len(scores) else -np.inf
            slots: Slots = (bounds >= bar - 1e-4 * (1 + abs(bar))).nonzero()[0]  # less rounding
            return slots

        bounds[listed] = 1e30
        slots = reaching(self.latest())
        if len(slots) > len(bounds) // 32:
            slots = reaching(largest(bounds + self.bias[: len(bounds)], 8 * count + len(listed)))
        return slots if len(slots) < len(bounds) // 4 else None


def largest(values: NDArray[np.floating], count: int) -> Slots:
    """Return the places of the largest values but -inf, in no order. `count` is at least 1."""
    # The best of a sample set a bar that the best of all reach too. It spares most of the sorting.
    sample, bar = values[::SAMPLE_EVERY], np.finfo(values.dtype).min
    if 4 * count <= len(sample):
        bar = max(np.partition(sample, -count)[-count], bar)
    passed = (values >= bar).nonzero()[0]
    return (
        passed if len(passed) <= count else passed[np.argpartition(values[passed], -count)[-count:]]
    )


def lengths(rows: Floats) -> Floats:
    """Never 0, so that they can divide. `norm` would copy the rows."""
    norms: Floats = np.sqrt(np.vecdot(rows, rows)) + TINY
    return norms
