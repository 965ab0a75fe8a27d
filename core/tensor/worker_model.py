"""The tensor model as a worker runs it: with what changed since the last commit."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import encode, join
from edgewake.core.native.string_table import Slots
from edgewake.core.protocol import OWED, Dirty, Publication, Saved, Vectors
from edgewake.core.records import RecordColumns
from edgewake.core.snapshots import Snapshot
from edgewake.core.tensor import records
from edgewake.core.tensor.counting import REVISITS
from edgewake.core.tensor.dirty import DirtyNodes
from edgewake.core.tensor.factors import grow
from edgewake.core.tensor.model import TensorModel
from edgewake.core.tensor.records import TensorSaver
from edgewake.schemas.erasures import node_hash
from edgewake.schemas.events import Event, TextEvent, TupleEvent, nodes_of

_HELD = np.float32(-OWED)  # as a published row: it is owed, and the output has never had the node
_SWEEP_BYTES = 1 << 19
_HURRIED_SWEEP_BYTES = 1 << 22
_KEY_BYTES, _USUAL_KEY_BYTES = 520, 64  # the longest id with its mode, and a record's overhead


class WorkerTensorModel(TensorModel):
    """A `Model` that lives whole in shard 0, whose owner reads all input while the others stand by.

    A node is published when an event names it, and when a sweep finds that it has moved by `drift`
    of its length. A word is erased, and listed, as an id of the first mode.
    """

    replica = None

    def __init__(self, *, drift: float, modes: Sequence[str] = (), **settings: Any) -> None:
        super().__init__(modes, **settings)
        self.event_type: type[Event] = TupleEvent if modes else TextEvent
        self.erasures = ErasureRecords((0,))
        self._drift = drift
        self._nodes = self._sals.nodes
        self._dirty_nodes = self._sals.dirty_nodes = DirtyNodes()
        self._node_bytes = records.node_layout(self._nodes).itemsize
        self._published = np.zeros_like(self._nodes.rows)
        self._written = np.zeros(0, np.bool_)  # by slot: it held a node at the last commit
        self._saver = TensorSaver(self._sals)
        self._all_owed = False
        self._loader = records.Loader()
        self._cursor = 0
        self._unswept = 0
        self._republishing = self._holding = False
        self._reported = 0  # of the outdated records, those that `publish` has counted

    def load_records(self, records: RecordColumns) -> None:
        self._loader.add(self.erasures.load(records))

    def finish_load(self) -> bool:
        loader, self._loader = self._loader, records.Loader()
        self._published, self._saver.rest = loader.fill(self._sals), loader.rest
        grow(self._written, self._nodes.keys.top)
        self._written[self._nodes.keys.in_use()] = True
        self._unswept = self._nodes.keys.top
        return False

    def erase_hashed(self, nodes: Collection[bytes]) -> set[bytes]:
        found: set[bytes] = set()
        for mode in self.modes[:1] if self._sals.settings.text else self.modes:
            ids = {node: id for id in self.ids(mode) if (node := node_hash(mode, id)) in nodes}
            self.erase(mode, list(ids.values()))
            found |= ids.keys()
        self._dirty_nodes.erased |= bool(found)
        return found

    def dirty(self) -> Dirty:
        dirty, nodes = self._dirty_nodes, self._nodes
        changed = len(dirty.named) + len(dirty.left)
        size = (changed + len(dirty.stored) + self._saver.count) * (self._node_bytes + _KEY_BYTES)
        vectors = (len(dirty.left) if self._holding else changed) * nodes.rows.shape[1]
        size += vectors * (_KEY_BYTES + 4 * self._sals.settings.rank + 8)
        to_republish = nodes.keys.top - self._cursor if self._republishing else 0
        return Dirty(size and size + self._saver.most_rest_bytes(), vectors, to_republish)

    def unsettled(self) -> bool:
        dirty = self._dirty_nodes
        return bool(dirty.moved or dirty.erased or (self._unswept and not self._holding))

    def publish(
        self, hurry: bool = False, now: float = 0.0, interval: float = 0.0, full: bool = True
    ) -> Publication:
        dirty, (gone, tombstones) = self._dirty_nodes, self._start_commit()
        changed = due = self._nodes.keys.in_use(dirty.named.in_order())
        if self._holding:
            self._published[changed[~self._written[changed]]], due = _HELD, changed[:0]
        else:
            swept = self._sweep(_HURRIED_SWEEP_BYTES if hurry else _SWEEP_BYTES)
            changed = due = np.union1d(due, swept)
        vectors = [self._publish(mode, due, tombstones) for mode in range(len(self.modes))]
        self._all_owed = False
        self._end_commit(changed, gone)
        # A pass outdates every node at once. They are counted at the pace at which it was paid for,
        # so that a checkpoint under way keeps up, and no commit has to carry them all.
        paced = len(changed) + len(gone) + 2 * REVISITS * dirty.entries
        outdated = min(self._saver.outdated - self._reported, paced)
        self._reported += outdated
        vectors = [one for one in vectors if one.ids or one.gone]
        return Publication(vectors, outdated, {"max_nodes": dirty.evicted}, dirty.erased)

    def hold_vectors(self, holding: bool) -> None:
        self._holding = holding

    def republish(self) -> None:
        self._published[:] = OWED
        self._cursor, self._unswept, self._republishing = 0, self._nodes.keys.top, True

    def assume_published(self) -> None:
        dirty, (gone, _) = self._dirty_nodes, self._start_commit()
        slots = self._nodes.keys.in_use(dirty.named.in_order())
        if dirty.moved and not self._all_owed:
            slots, self._all_owed = self._nodes.keys.in_use(), True
        self._published[slots] = OWED
        self._end_commit(slots, gone)

    def save_records(self, count: int) -> Saved:
        erasures, done = self.erasures.save(count)
        saved = self._saver.save(count, self._published) if done else Saved([], [], False)
        self._reported = max(min(self._reported - count, self._saver.outdated), 0)
        return saved._replace(shared=erasures)

    def outdated_share(self) -> float:
        return self._saver.count / max(len(self._nodes.keys), 1)

    def rewrite(self) -> Callable[[int], Saved]:
        self._saver.start_rewrite()
        self.erasures.start_rewrite()
        self._reported = 0
        return partial(self._saver.rewrite, published=self._published)

    def snapshot(self) -> Snapshot:
        return super().snapshot()._replace(erasures=self.erasures.all_records())

    def counts(self) -> dict[str, int]:
        return {name: self._sals.count(mode) for mode, name in enumerate(self.modes)}

    def digest(self) -> str:
        nodes, digest = self._nodes, hashlib.sha256()
        slots = nodes.keys.in_use()
        keys = join(nodes.keys.of(slots))
        digest.update(repr(records.pack_rest(self._sals)).encode())
        digest.update(slots.tobytes() + keys.sizes.tobytes() + keys.data.tobytes())
        for array in (nodes.seen, nodes.ts, nodes.eras, nodes.rows):
            digest.update(array[: nodes.keys.top].tobytes())
        for table in records.tables_of(self._sals).values():
            for array in table.arrays:
                digest.update(array[: table.size].tobytes())
        return digest.hexdigest()

    def _apply_erasures(self, mode: str, events: list[Any]) -> None:
        """Date each no sooner than its node's last event, whose clock may have been ahead."""
        slots = self._find(mode, [nodes_of(event)[0][1] for event in events])
        for event, slot in zip(events, slots.tolist(), strict=True):
            if erasure := event.erasure:
                last_ts = float(self._nodes.ts[slot]) if slot >= 0 else 0.0
                self.erasures.add(0, replace(erasure, time=max(erasure.time, last_ts)))
        super()._apply_erasures(mode, events)
        self._dirty_nodes.erased = True  # even if no node had the id, the journal now does

    def _start_commit(self) -> tuple[list[str], list[str]]:
        """Return the keys that have left since the last commit, and those that were published."""
        top, left = self._nodes.keys.top, self._dirty_nodes.left
        grow(self._published, top)
        grow(self._written, top)
        if self._dirty_nodes.moved:
            self._unswept = top
        keys = {key: slot for slot, key in left.items() if self._written[slot]}
        self._written[list(left)] = False
        found = self._nodes.keys.find(encode(keys))
        was_published = self._published[list(keys.values()), 0, 0] != _HELD
        back = found[(found >= 0) & was_published]  # in another slot, perhaps
        self._published[back], self._written[back] = OWED, True
        return list(compress(keys, found < 0)), list(compress(keys, (found < 0) & was_published))

    def _end_commit(self, published: Slots, gone: list[str]) -> None:
        self._written[published] = True
        stored = self._nodes.keys.in_use(self._dirty_nodes.stored.in_order())
        self._dirty_nodes = self._sals.dirty_nodes = DirtyNodes()
        self._saver.note(published, gone)
        self._saver.note(stored, [])

    def _sweep(self, size: int) -> Slots:
        """Look at the next nodes, and return the slots of those that have drifted."""
        sals, top = self._sals, self._nodes.keys.top
        count = min(self._unswept, size // (self._node_bytes + _USUAL_KEY_BYTES))
        if not count:
            return np.zeros(0, np.int32)
        window = self._nodes.keys.in_use((self._cursor + np.arange(count)) % top)
        self._republishing &= self._cursor + count < top
        self._cursor = (self._cursor + count) % top
        self._unswept -= count
        drifted: list[int] = []
        for mode in range(sals.settings.order):
            slots = sals.in_mode(mode, window)
            rows = sals.read(mode, slots).astype(np.float32).astype(np.float64)
            moved = np.linalg.norm(rows - self._published[slots, sals.column(mode)], axis=1)
            drifted += slots[moved > self._drift * np.linalg.norm(rows, axis=1)].tolist()
        return np.array(drifted, np.int32)

    def _publish(self, mode: int, due: Slots, gone: list[str]) -> Vectors:
        sals = self._sals
        slots, prefix = sals.in_mode(mode, due), sals.prefix(mode)
        rows: NDArray[np.float32] = sals.read(mode, slots).astype(np.float32)
        self._published[slots, sals.column(mode)] = rows
        return Vectors(
            role=self.modes[mode],
            ids=sals.ids(mode, slots),
            rows=rows,
            ts=self._nodes.ts[slots],
            gone=[key.removeprefix(prefix) for key in gone if key.startswith(prefix)],
        )
