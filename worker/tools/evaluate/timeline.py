"""A file's events with their nodes numbered, and the queries that every method must answer."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.schemas.events import EdgeEvent
from edgewake.worker.tools.doubts import DUPLICATE_SECONDS, DUPLICATE_SHARE

QUERIES = 3_000
RECENT = 1_000  # events whose dst count as recently active
RARE_REPEATS = 0.05  # below this share of repeated edges, a src's earlier dst are not ranked

Numbers = NDArray[np.intp]


class Query(NamedTuple):
    """An added edge, as a question asked before its basket: its src's edges of that timestamp."""

    at: int  # the event's position
    asked_at: int  # the position of the basket's first event; a method knows only those before it
    src: int
    dst: int
    known: int  # how many dst came before the basket; they have the lowest numbers
    repeated: bool  # whether the src had this dst before the basket
    age: int  # 1 more than the number of its dst's events before the basket


class Groups:
    """Finds the edges that have a key and came before a position, oldest first."""

    def __init__(self, keys: Numbers, at: Numbers) -> None:
        self.order = np.argsort(keys, kind="stable")
        self._keys = keys[self.order]
        self._at = at[self.order]

    def before(self, key: int, position: int) -> Numbers:
        start, stop = self._keys.searchsorted((key, key + 1))
        return self.order[start : start + self._at[start:stop].searchsorted(position)]


class Numbering:
    """Numbers ids in order of arrival. An id that returns after an erasure is a new node."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.arrived: list[int] = []
        self.erased: list[tuple[int, int]] = []  # position, number
        self.merged: dict[int, list[tuple[int, int]]] = {}  # the same, of each node's visitors
        self._numbers: dict[str, int] = {}

    def number(self, name: str, position: int) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self.ids)
            self.ids.append(name)
            self.arrived.append(position)
        return self._numbers[name]

    def merge(self, name: str, visitor: str, position: int) -> None:
        if visitor in self._numbers and visitor != name:
            merged = position, self._numbers.pop(visitor)
            self.merged.setdefault(self.number(name, position), []).append(merged)

    def erase(self, name: str, position: int) -> None:
        if name in self._numbers:
            self.erased.append((position, self._numbers.pop(name)))


class Timeline:
    """The added edges as the columns `at`, `ts`, `src` and `dst`, and about `queries` to rank.

    After a warm-up of a tenth of the events, a random sample of the adds that weigh `min_weight`
    or more are queries, if their src is known. Duplicates are left out of the columns.
    If `undirected`, each edge also counts the other way, but is asked only as given.
    If `unseen_only`, only edges that are new are asked, and a src's earlier dst are never ranked.
    The queries are in the order in which they are asked.
    """

    def __init__(
        self,
        events: Sequence[EdgeEvent],
        undirected: bool = False,
        queries: int = QUERIES,
        unseen_only: bool = False,
        min_weight: float = 0.0,
    ) -> None:
        self.events = events
        self.unseen_only = unseen_only
        self.warm_up = len(events) // 10
        self.src_nodes = Numbering()
        self.dst_nodes = self.src_nodes if undirected else Numbering()
        at, src, dst = self._number_edges(undirected)
        ts = np.array([event.ts for event in events])[at]
        kept = ~_find_duplicates(src, dst, ts)
        self.at, self.src, self.dst, self.ts = at[kept], src[kept], dst[kept], ts[kept]
        self.by_src = Groups(self.src, self.at)
        self._by_dst = Groups(self.dst, self.at)
        self._arrived = np.array(self.dst_nodes.arrived, np.intp)
        self._erased_at, self._erased = np.array(self.dst_nodes.erased, np.intp).reshape(-1, 2).T
        pairs = np.sort(self.src * len(self._arrived) + self.dst)
        self.repeats = float((pairs[1:] == pairs[:-1]).sum() / max(len(pairs), 1))
        self.hides_seen = unseen_only or self.repeats < RARE_REPEATS
        self.queries = self._choose_queries(queries, min_weight)

    def history(self, src: int, position: int) -> Numbers:
        """Return the dst of a src's edges before a position, and its visitors', oldest first."""
        nodes = [src]
        for node in nodes:
            nodes += [one for at, one in self.src_nodes.merged.get(node, ()) if at < position]
        edges = np.concatenate([self.by_src.before(node, position) for node in nodes])
        return self.dst[np.sort(edges) if nodes[1:] else edges]

    def candidates(self, query: Query, hide_seen: bool) -> NDArray[np.bool_]:
        """Mark which of the known dst are ranked."""
        ranked = np.ones(query.known, np.bool_)
        ranked[self._erased[: self._erased_at.searchsorted(query.asked_at)]] = False
        if hide_seen:
            ranked[self.history(query.src, query.asked_at)] = False
        return ranked

    def recently_active(self, query: Query) -> NDArray[np.bool_]:
        """Mark which of the known dst had an event lately."""
        start, stop = self.at.searchsorted((query.asked_at - RECENT, query.asked_at))
        active = np.zeros(query.known, np.bool_)
        active[self.dst[start:stop]] = True
        return active

    def _number_edges(self, undirected: bool) -> tuple[Numbers, Numbers, Numbers]:
        flat: list[int] = []
        for at, event in enumerate(self.events):
            if event.op == "add":
                src = self.src_nodes.number(event.src, at)
                dst = self.dst_nodes.number(event.dst, at)
                flat += (at, src, dst)
                if undirected and src != dst:
                    flat += (at, dst, src)
            elif event.op == "erase":
                nodes = self.src_nodes if event.src else self.dst_nodes
                nodes.erase(event.src or event.dst, at)
            elif event.op == "tag" and event.tags:
                self.dst_nodes.number(event.dst, at)
            elif event.op == "merge":
                self.src_nodes.merge(event.src, event.dst, at)
        columns = np.array(flat, np.intp).reshape(-1, 3).T.copy()
        return columns[0], columns[1], columns[2]

    def _choose_queries(self, count: int, min_weight: float) -> list[Query]:
        """Evenly spaced events could fall in step with a pattern of the stream."""
        fits = np.flatnonzero([one.op == "add" and one.weight >= min_weight for one in self.events])
        fits = np.intersect1d(fits, self.at)
        fits = fits[np.random.default_rng(0).random(len(fits)) * len(fits) < count]
        queries = []
        for at in fits[fits > self.warm_up].tolist():
            edge = self.at.searchsorted(at)
            src, dst = int(self.src[edge]), int(self.dst[edge])
            own = self.by_src.before(src, at + 1)
            asked_at = int(self.at[own[self.ts[own] == self.ts[edge]][0]])
            history = self.history(src, asked_at)
            repeated = dst in history
            if len(history) and not (repeated and self.unseen_only):
                known = int(self._arrived.searchsorted(asked_at))
                age = len(self._by_dst.before(dst, asked_at)) + 1
                queries.append(Query(at, asked_at, src, dst, known, repeated, age))
        return sorted(queries, key=attrgetter("asked_at"))


def _find_duplicates(src: Numbers, dst: Numbers, ts: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the edges that repeat one within a second, if so many do that events fire twice."""
    order = np.lexsort((dst, src))
    same, wait = (np.diff(src[order]) == 0) & (np.diff(dst[order]) == 0), np.diff(ts[order])
    found = np.zeros(len(order), np.bool_)
    found[order[1:]] = same & (wait > 0) & (wait < DUPLICATE_SECONDS)
    return found if found.sum() >= DUPLICATE_SHARE * len(found) else np.zeros_like(found)
