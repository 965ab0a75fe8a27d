"""The edge model as a worker sees it."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.edge.applying import apply, apply_to_dst
from edgewake.core.edge.edge_model import EdgeModel
from edgewake.core.edge.format_1 import upgrade_message, upgrade_records
from edgewake.core.edge.graph.dirty_tracking import OPEN_CHUNK, dirty_slots, mark_nodes
from edgewake.core.edge.graph.event_clock import SHARD
from edgewake.core.edge.graph.node_ids import forget
from edgewake.core.edge.graph.node_table import DST, FOREIGN, HOME, SRC
from edgewake.core.edge.publishing import Publisher
from edgewake.core.edge.replication.exchange import Exchange
from edgewake.core.edge.state import edge_records as records
from edgewake.core.edge.state import record_writing
from edgewake.core.edge.state.loading import Restore
from edgewake.core.edge.training import ERASE_DST, EVICT
from edgewake.core.native.byte_strings import ByteStrings, blocks, encode
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Changes, Ownership, Records

SLICE = 2048  # records of background work in one commit
HURRY = 8  # slices in a hurried commit


class EdgeLedger:
    """The edge model's `ModelState`. `settings` are those of `EdgeModel`, less `undirected`."""

    def __init__(self, ownership: Ownership, *, drift: float, **settings: Any) -> None:
        self.model = EdgeModel(undirected=False, **settings)
        g = self._g = self.model._graph
        g.clock.shards = np.array(
            [(0, -np.inf, shard in ownership.owned) for shard in range(ownership.shards)], SHARD
        )
        g.dirty.scalars["tracking"], g.settings["epoch"] = True, ownership.epoch
        g.settings["dst_charge"] = ownership.shards / len(ownership.owned)
        self._lowest = min(ownership.owned)
        self._restore = Restore(g, self._lowest)
        self._exchange = Exchange(g, self.model._preset)
        self._publisher = Publisher(g, self.model._preset, drift)
        self._backlog: list[int] = []
        self._waiting: deque[Array] = deque()  # stale chunks that are not urgent
        self._obsolete = self._restore.obsolete
        self._applied = 0  # events since the last commit
        self._clocks = g.clock.shards.copy()  # as last written
        self._progress = self._read_progress()

    def load(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        self._restore.load(shard, keys, upgrade_records(self.model._preset, keys, values))

    def finish_load(self) -> None:
        self._publisher.to_republish = self._restore.finish()
        self._exchange.pending_erasures = self._restore.pending_erasures
        self._clocks, self._progress = self._g.clock.shards.copy(), self._read_progress()

    def apply(
        self,
        src: Sequence[str],
        dst: Sequence[str],
        ts: NDArray[np.float64],
        weight: NDArray[np.float32],
        op: NDArray[np.uint8],
    ) -> None:
        """Apply events in order. `op` is 0 to add, 1 to remove, 2 to erase a src and 3 a dst.

        The src, or the erased dst, must be at home in an owned shard. An erasure's other id is "".
        """
        self._hold_expiry()
        dst_ids = encode(dst)
        apply(self._g, encode(src), dst_ids, ts, weight, op)
        self._applied += len(op)
        erased = np.flatnonzero(op == ERASE_DST)
        if len(erased):
            self._exchange.note_erased(self._g.ids.find(dst_ids.take(erased), DST))

    def follow(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None:
        if self._g.clock.shards["owned"][shard]:
            raise ValueError(f"shard {shard} is owned, and cannot be followed")
        latest = dict(zip(keys, upgrade_records(self.model._preset, keys, values), strict=True))
        clock = latest.get(records.shard_key(records.CLOCK_KEY, shard))
        events = records.read_clock(self._g, shard, clock) if clock else 0
        self._hold_expiry()
        dst = {key[1:]: value for key, value in latest.items() if key[:1] == records.DST_KEY}
        rows = {name: value for name, value in dst.items() if value}
        if len(rows) < len(dst):
            gone = [name for name in dst if name not in rows]
            self._exchange.follow_deletions(ByteStrings.of_bytes(gone))
        if rows:
            self._exchange.follow_rows(
                ByteStrings.of_bytes([*rows]), ByteStrings.of_bytes([*rows.values()])
            )
        # Time has passed here too, even if this worker gets no events.
        apply_to_dst(self._g, EVICT, np.full(np.clip(events, 0, SLICE), -1))

    def receive(self, shard: int, mail: bytes) -> None:
        self._hold_expiry()
        self._exchange.receive(shard, upgrade_message(self.model._preset, mail))

    def note_backlog(self, shards: Collection[int]) -> None:
        self._backlog = list(shards)

    def _hold_expiry(self) -> None:
        self._g.clock.scalars["hold"] = self._g.clock.shards["time"][self._backlog].min(
            initial=np.inf
        )

    def train(self, steps: int) -> int:
        return self.model.train(steps)

    def dirty_bytes(self) -> int:
        dirty, preset = self._g.dirty.scalars, self.model._preset
        node, chunk = 4 * (preset.src_width + preset.dim) + 400, 400
        return int(dirty["count"][0] * node + dirty["stale"][0] * chunk)

    def unsettled(self) -> bool:
        return bool(
            self.dirty_bytes()
            or self._waiting
            or self._obsolete
            or self._progress != self._read_progress()
            or self._exchange.unsettled()
            or self._publisher.unsettled()
        )

    def changes(self, hurry: bool = False) -> Changes:
        g, slices = self._g, HURRY if hurry else 1
        private, shared = Records([], [], []), Records([], [], [])
        stale = self._take_stale(slices * SLICE + 2 * self._applied)
        self._write_chunks(stale, private)
        self._publisher.sweep(slices)
        dirty = dirty_slots(g.dirty)
        src, home, copies = (
            dirty[g.nodes.info["order"][dirty] == each] for each in (SRC, HOME, FOREIGN)
        )
        vectors = [self._publisher.publish(SRC, src), self._publisher.publish(DST, home)]
        messages = self._exchange.outgoing(dirty)
        for block in blocks(src):
            record_writing.write_src(g, block, private)
        for block in blocks(home):
            record_writing.write_dst(g, block, shared)
        for block in blocks(copies):
            record_writing.write_copies(g, block, self._lowest, private)
        self._exchange.write_erasures(private)
        self._write_progress(len(dirty) > 0, private, shared)
        for _ in range(min(slices * SLICE, len(self._obsolete))):
            private.add(*self._obsolete.pop(), None)
        g.nodes.info["dirty"][dirty] = g.nodes.info["due"][dirty] = 0
        g.dirty.scalars["count"] = self._applied = 0
        np.subtract.at(g.nodes.info["holds"], stale["slot"], np.int32(1))
        forget(g.ids, g.nodes, np.concatenate((dirty, stale["slot"])))
        return Changes(
            private, shared, messages, [each for each in vectors if each.ids or each.gone]
        )

    def _take_stale(self, allowance: int) -> Array:
        """Take all the urgent stale chunks, and up to `allowance` of the others."""
        g = self._g
        stale = g.dirty.stale[: g.dirty.scalars["stale"][0]]
        urgent = stale["urgent"] > 0
        g.dirty.scalars["stale"] = 0
        if not urgent.all():
            self._waiting.append(stale[~urgent])
        taken = [stale[urgent]]
        while self._waiting and allowance > 0:
            entries = self._waiting.popleft()
            taken.append(entries[:allowance])
            if len(entries) > allowance:
                self._waiting.appendleft(entries[allowance:])
            allowance -= len(entries)
        return np.concatenate(taken)

    def _write_chunks(self, stale: Array, private: Records) -> None:
        is_open = stale["chunk"] == OPEN_CHUNK
        mark_nodes(self._g.dirty, stale["slot"][is_open])
        closed = stale[~is_open]
        for pairs in blocks(np.unique(closed["slot"].astype(np.int64) << 32 | closed["chunk"])):
            slots, chunks = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
            record_writing.write_chunks(self._g, slots, chunks, private)

    def _read_progress(self) -> list[int]:
        g = self._g
        parts = g.rng.state, g.clock.scalars["stamp"], g.budget.scalars["left"]
        return [int(part[0]) for part in parts]

    def _write_progress(self, dirty: bool, private: Records, shared: Records) -> None:
        """Write the clocks of owned shards, and the state that belongs to this worker."""
        g, lowest = self._g, self._lowest
        for shard in np.flatnonzero(
            g.clock.shards["owned"] & (g.clock.shards != self._clocks)
        ).tolist():
            key = records.shard_key(records.CLOCK_KEY, shard)
            shared.add(shard, key, record_writing.clock_value(g, shard))
        progressed = self._progress != self._read_progress()
        if dirty or progressed:
            key = records.shard_key(records.WORKER_KEY, lowest)
            private.add(lowest, key, record_writing.worker_value(g))
            if len(g.scorer.state):
                key = records.shard_key(records.SCORER_KEY, lowest)
                shared.add(lowest, key, record_writing.scorer_value(g))
        self._clocks, self._progress = g.clock.shards.copy(), self._read_progress()

    def counts(self) -> dict[str, int]:
        src, dst = self._g.outer.trees["live"][[SRC, HOME]].tolist()
        return {"src": src, "dst": dst, "edges": int(self._g.edges.scalars["live"][0])}

    def digest(self) -> str:
        return self.model.digest()
