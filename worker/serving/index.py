"""One role's latest records in arrays, and the exact search of them."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.schemas.vectors import Layout, Packed, floats
from edgewake.worker.serving import lists

FIRST_CAPACITY = 1024
SAMPLE_EVERY = 64
CHUNK = 32_768  # columns of a matrix product that BLAS does not split among its threads
TINY = np.finfo(np.float32).tiny

Floats = NDArray[np.float32]
Slots = NDArray[np.intp]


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

    def __init__(self, role: str, layout: Layout, keeps_signs: bool = True) -> None:
        self.layout, self._is_dst, self._keeps_signs = layout, role == "dst", keeps_signs
        self.ids: list[str] = []  # by slot, and empty in a free one
        self.slots: dict[str, int] = {}
        self.by_hash: dict[int, int] = {}  # of dst, as lists name them
        self.lists: list[bytes] = []
        self.titles: dict[int, str] = {}
        self.tags: dict[int, tuple[str, ...]] = {}
        self.lacks_signs = False
        self._tagged: dict[str, set[int]] = defaultdict(set)
        self._free: list[int] = []
        self._repeats = [0.0, 0]
        self._memo: dict[object, Any] = {}
        self._tagged_slots: dict[str, Slots] = {}
        self._allocate(0)

    def __len__(self) -> int:
        return len(self.slots)

    def __contains__(self, node: object) -> bool:
        return node in self.slots

    @property
    def repeats(self) -> float:
        """The share of the src's recent events that chose a dst again."""
        return self._repeats[0] / max(self._repeats[1], 1)

    def _allocate(self, capacity: int) -> None:
        """Spare rows take no memory until they are written."""
        embedding, signs, rest = self.layout
        self.dense: Floats = np.zeros((capacity, embedding + rest), np.float32)
        self.signs: Floats = np.zeros((capacity, signs), np.float32)
        self.ts: NDArray[np.float64] = np.zeros(capacity)
        self.bias: Floats = np.zeros(capacity, np.float32)  # -inf where it may not be offered
        # The length of each dst's embedding, and its further dense columns, each in one run.
        self._outline: Floats = np.zeros((1 + rest, capacity * self._is_dst), np.float32)

    def _grow(self) -> None:
        size, old = len(self.ts), (self.dense, self.ts, self.bias, self.signs, self._outline)
        self._allocate(max(2 * len(self.ids), FIRST_CAPACITY))
        self.dense[:size], self.ts[:size], self.bias[:size] = old[:3]
        written = np.flatnonzero(old[3].any(axis=1))
        self.signs[written], self._outline[:, : old[4].shape[1]] = old[3][written], old[4]

    def change_layout(self, layout: Layout) -> None:
        rows, ts, bias = self.vectors(slice(len(self.ids))), self.ts, self.bias
        self.layout = layout
        self._allocate(len(ts))
        self.ts, self.bias = ts, bias
        self._write_rows(np.arange(len(rows)), rows, np.ones(len(rows), bool))

    def update(self, changes: Mapping[str, Packed | None]) -> None:
        """Store each id's record, or remove it for None. All vectors fit the layout."""
        self._memo.clear()
        records = []
        for node, record in changes.items():
            if record:
                records.append(record)
            elif node in self.slots:
                self._remove(node)
        if not records:
            return
        slots = np.array(list(map(self._store, records)))
        if len(self.ids) > len(self.ts):
            self._grow()
        rows = floats(b"".join([one.vector for one in records])).reshape(len(slots), -1)
        signed = np.array([self._keeps_signs or one.shortlist is None for one in records])
        self._write_rows(slots, rows, signed)
        self.ts[slots] = [one.ts for one in records]
        self.bias[slots] = [-np.inf if one.available is False else 0 for one in records]

    def _write_rows(self, slots: Slots, rows: Floats, signed: NDArray[np.bool_]) -> None:
        embedding, signs, _ = self.layout
        head, middle, tail = np.split(rows, (embedding, embedding + signs), axis=1)
        self.dense[slots] = np.hstack((head, tail))
        self.signs[slots[signed]] = middle[signed]
        self.lacks_signs |= not signed.all()
        if self._is_dst:
            self._outline[:, slots] = np.vstack((lengths(head), tail.T))

    def _store(self, record: Packed) -> int:
        if (slot := self.slots.get(record.id)) is None:
            if not self._free:
                self._free.append(len(self.ids))
                self.ids.append("")
                self.lists.append(b"")
            self.slots[record.id] = slot = self._free.pop()
            self.ids[slot] = record.id
            if self._is_dst:
                self.by_hash[hash(record.id)] = slot
        self._set_lists(slot, lists.pack(record))
        if self._is_dst:
            self._describe(slot, record.title, tuple(record.tags or ()))
        return slot

    def _remove(self, node: str) -> None:
        self._free.append(slot := self.slots.pop(node))
        self.by_hash.pop(hash(node), None)
        self.ids[slot], self.dense[slot], self.bias[slot], self.ts[slot] = "", 0, -np.inf, -np.inf
        self._set_lists(slot, b"")
        self._describe(slot, None, ())

    def _set_lists(self, slot: int, packed: bytes) -> None:
        if not self._is_dst:
            new, old = lists.count_repeats(packed), lists.count_repeats(self.lists[slot])
            self._repeats[0] += new[0] - old[0]
            self._repeats[1] += new[1] - old[1]
        self.lists[slot] = packed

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

    def find_listed(self, hashes: Iterable[int]) -> list[int]:
        return [slot for slot in map(self.by_hash.get, hashes) if slot is not None]

    def tagged(self, tag: str) -> Slots:
        if tag in self._tagged and tag not in self._tagged_slots:
            self._tagged_slots[tag] = np.sort(np.fromiter(self._tagged[tag], np.intp))
        return self._tagged_slots.get(tag, np.zeros(0, np.intp))

    def remembered(self, key: object, compute: Callable[[], Any]) -> Any:
        """Compute something once between two updates."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def latest(self, count: int) -> Slots:
        """Return the slots with the latest times, in no order."""
        return largest(self.ts[: len(self.ids)], count)

    def vectors(self, slots: Slots | slice) -> Floats:
        if self.lacks_signs:
            raise ValueError("this reader keeps no whole vectors; use `edgewake export`")
        dense, size = self.dense[slots], self.layout.embedding
        return np.hstack((dense[:, :size], self.signs[slots], dense[:, size:]))

    def table(self) -> Table:
        """Return a copy."""
        slots = np.array(self.find(ids := sorted(self.slots)), np.intp)
        return Table(ids, self.vectors(slots), self.ts[slots], self.layout.embedding)

    def by_product(self, dense: Floats, signs: Floats | None) -> Search:
        """Score by the dot product. With no signs, most dst are ruled out by their outline."""
        size = self.layout.embedding

        # For one query `vecdot` is faster than `@`, and it keeps to the caller's thread.
        def score(slots: Slots | slice) -> Floats:
            scores: Floats = np.vecdot(self.dense[slots], dense)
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
        bonus: Mapping[int, float],
        excluded: Sequence[int] | Slots,
        among: Slots | None,
    ) -> list[tuple[int, float]]:
        """Return the best slots, with their scores and any bonus. `among` has no slot twice."""
        listed, bias = np.fromiter(bonus, np.intp, len(bonus)), self.bias
        changed = np.concatenate((listed, np.asarray(excluded, np.intp)))
        before = bias[changed]
        try:
            bias[listed] += np.fromiter(bonus.values(), np.float32, len(bonus))
            bias[changed[len(listed) :]] = -np.inf
            if among is None and search.bound:
                among = self._contenders(search.score, search.bound(), count)
            slots = slice(len(self.ids)) if among is None else among
            scores = search.score(slots) + bias[slots]
        finally:
            bias[changed] = before
        best = largest(scores, count)
        ranking = zip(
            (best if among is None else among[best]).tolist(), scores[best].tolist(), strict=True
        )
        return sorted(ranking, key=lambda match: (-match[1], self.ids[match[0]]))

    def _contenders(
        self, score: Callable[[Slots], Floats], bounds: Floats, count: int
    ) -> Slots | None:
        """Return the slots whose bounds reach what the most promising score; None for most."""
        bounds += self.bias[: len(bounds)]
        promising = largest(bounds, 8 * count)
        if len(promising) < 8 * count:
            return promising
        bar = np.partition(score(promising) + self.bias[promising], -count)[-count]
        bar -= 1e-4 * (1 + abs(bar))  # for rounding
        if bounds[promising].min() < bar:
            return promising
        slots = np.flatnonzero(bounds >= bar)
        return slots if len(slots) < len(bounds) // 4 else None


def largest(values: NDArray[np.floating], count: int) -> Slots:
    """Return the places of the largest values but -inf, in no order. `count` is at least 1."""
    # The best of a sample set a bar that the best of all reach too. It spares most of the sorting.
    sample, bar = values[::SAMPLE_EVERY], np.finfo(values.dtype).min
    if 4 * count <= len(sample):
        bar = max(np.partition(sample, -count)[-count], bar)
    passed = np.flatnonzero(values >= bar)
    return (
        passed if len(passed) <= count else passed[np.argpartition(values[passed], -count)[-count:]]
    )


def lengths(rows: Floats) -> Floats:
    """Never 0, so that they can divide. `norm` would copy the rows."""
    norms: Floats = np.sqrt(np.vecdot(rows, rows)) + TINY
    return norms
