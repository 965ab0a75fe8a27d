"""Keeps a worker's copies of other shards' dst, clocks and parameters up with their records."""

from collections.abc import Collection
from itertools import starmap

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.clock import hear_shard
from edgewake.core.edge.graph.dirty import mark_edges
from edgewake.core.edge.graph.nodes import DST, forget
from edgewake.core.edge.graph.recent import DEPARTURE
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.records import formats, upgrades
from edgewake.core.edge.records.loading import load_clock
from edgewake.core.edge.replication import merging
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.edge.training.applying import apply_to_dst
from edgewake.core.edge.training.kernels import DROP, EVICT, VISIT
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array
from edgewake.core.records import RecordColumns

MOST_EVICTIONS = 2048  # rounds of expiry for one batch of other shards' records


def _latest(records: RecordColumns, kind: bytes) -> dict[int, bytes]:
    """Return each shard's last value of a kind that it has only one of."""
    which = records.keys.starting(kind).tolist()
    data, starts, sizes = records.values
    return {int(records.shards[i]): data[starts[i] :][: sizes[i]].tobytes() for i in which}


def _last_places(slots: Array) -> Array:
    """Find where each slot is for the last time."""
    _, from_end = np.unique(slots[::-1], return_index=True)
    return np.sort(len(slots) - 1 - from_end)


class Copies:
    """The half of a `Replica` that only reads."""

    def __init__(self, g: Graph, preset: Preset) -> None:
        self._g, self._preset, self._rows = g, preset, preset.rows
        self._backlog: list[int] = []
        self._scorer_stamps: dict[int, int] = {}
        self._ended: dict[int, list[int]] = {}  # by hash, generations whose end is yet to follow

    def follow(self, records: RecordColumns) -> None:
        shards, keys, values = records
        if self._g.clock.shards["owned"][shards].any():
            raise ValueError("a shard that is owned cannot be followed")
        events = sum(starmap(self._follow_clock, _latest(records, formats.CLOCK_KEY).items()))
        self.hold_expiry()
        for shard, value in _latest(records, formats.SCORER_KEY).items():
            self._follow_scorer(shard, value)
        if len(dst := keys.starting(formats.DST_KEY)):
            self._follow_dst(keys.take(dst).cut(1)[1], values.take(dst))
        # Time has passed here too, even if this worker gets no events.
        apply_to_dst(self._g, EVICT, np.full(np.clip(events, 0, MOST_EVICTIONS), -1))

    def note_backlog(self, shards: Collection[int]) -> None:
        self._backlog = list(shards)

    def hold_expiry(self) -> None:
        """Keep shared rows from expiring by a time that some shard's input has yet to reach."""
        clock = self._g.clock
        clock.scalars["hold"] = clock.shards["time"][self._backlog].min(initial=np.inf)

    def drop_ahead(self, slots: Array) -> None:
        """Drop copies because of mail."""
        g = self._g
        self.await_ends(g.ids.entries["hash"][slots], g.nodes.info["generation"][slots])
        apply_to_dst(g, DROP, slots)

    def await_ends(self, keys: Array, generations: Array) -> None:
        """The mail is ahead: their last rows may yet follow, and must confirm nothing."""
        for key, generation in zip(keys.tolist(), generations.tolist(), strict=True):
            if generation and generation not in self._ended.get(key, ()):
                self._ended.setdefault(key, []).append(generation)

    def _follow_clock(self, shard: int, value: bytes) -> int:
        clock = self._g.clock
        before, time = clock.shards[shard].item(), clock.scalars["time"][0]
        events = load_clock(self._g, shard, value)
        # A backlog's old times must not outvote the right ones.
        if clock.shards[shard].item() != before and shard not in self._backlog:
            hear_shard(clock, shard, bool(clock.scalars["time"][0] > time))
        return events

    def _follow_scorer(self, shard: int, value: bytes) -> None:
        """Move towards another worker's parameters, unless it has learned nothing since."""
        g, dtype = self._g, self._rows.first_state.dtype
        headers, state, *_ = upgrades.read_rows(self._rows, "state", ByteStrings.of_bytes([value]))
        if self._scorer_stamps.get(shard) != headers["stamp"][0]:
            self._scorer_stamps[shard] = headers["stamp"][0]
            own, other = g.scorer.state.view(dtype), state[0].view(dtype)
            for name in self._preset.averaged:
                own[name] += (other[name] - own[name]) / max(g.scorer.scalars["workers"][0], 2)
            g.clock.scalars["edits"] += 1

    def _follow_dst(self, ids: ByteStrings, values: ByteStrings) -> None:
        """Take the last row of each dst even if its deletion follows: that confirms the copy."""
        slots = memory.admit_role(self._g, DST, ids)
        stored = np.flatnonzero(values.sizes)
        rows = stored[_last_places(slots[stored])]
        self._follow_rows(slots[rows], values.take(rows))
        if len(stored) < len(slots):
            last = _last_places(slots)
            self._follow_deletions(slots[last[values.sizes[last] == 0]])

    def _follow_deletions(self, slots: Array) -> None:
        """The mail tells of them too, but perhaps behind a visitor's history that names them.

        Where it was ahead, the copy is of a later generation.
        """
        g, keys = self._g, self._g.ids.entries["hash"][slots]
        awaited = np.array([self._trim(key, 1) for key in keys.tolist()], bool)
        ended = slots[~awaited & (g.nodes.info["generation"][slots] != 0)]
        keys, generations = g.ids.entries["hash"][ended], g.nodes.info["generation"][ended]
        g.recent.note(DEPARTURE, int(g.clock.shards["owned"].argmax()), keys, generations)
        apply_to_dst(g, DROP, ended)
        forget(g.ids, g.nodes, slots)

    def _follow_rows(self, slots: Array, values: ByteStrings) -> None:
        g, nodes = self._g, self._g.nodes.info
        headers, rows, *_ = upgrades.read_rows(self._rows, "dst", values)
        if self._ended:
            current = self._pass_ended(slots, headers["generation"])
            slots, headers, rows = slots[current], headers[current], rows[current]
        if len(other := np.flatnonzero(nodes["generation"][slots] != headers["generation"])):
            self._follow_generations(slots[other], headers[other])
        merging.rebase(g, slots, self._rows.trained, headers, rows)

    def _pass_ended(self, slots: Array, generations: Array) -> Array:
        """Say of each row whether it is past the generations whose end the mail has told of."""
        keys, passed = self._g.ids.entries["hash"][slots].tolist(), np.ones(len(slots), bool)
        for i in np.flatnonzero([key in self._ended for key in keys]).tolist():
            ended = self._ended[keys[i]]
            passed[i] = generations[i] not in ended
            self._trim(keys[i], len(ended) if passed[i] else ended.index(generations[i]))
        return passed

    def _trim(self, key: int, count: int) -> bool:
        """Stop awaiting the first ends of a dst. Say whether any was awaited."""
        ended = self._ended.pop(key, [])
        if ended[count:]:
            self._ended[key] = ended[count:]
        return bool(ended)

    def _follow_generations(self, slots: Array, headers: Array) -> None:
        g = self._g
        apply_to_dst(g, DROP, slots[g.nodes.info["generation"][slots] != 0])
        new = ~g.nodes.info["alive"][slots]
        if confirmed := [items_of(g.inner, slot) >> 1 for slot in slots[~new].tolist()]:
            mark_edges(g.dirty, g.edges.log.take(np.concatenate(confirmed)))
        apply_to_dst(g, VISIT, slots[new], headers["ts"][new])
        g.nodes.info["due"][slots[new]] = False
        g.nodes.info["generation"][slots] = headers["generation"]
