"""The edge model as a worker runs it: for some shards, with what changed since the last commit."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress, islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgewake.core.edge.catalogue import MOST_RECORD_BYTES, UNLISTED
from edgewake.core.edge.graph.clock import new_shards
from edgewake.core.edge.graph.dirty import dirty_slots
from edgewake.core.edge.graph.nodes import DST, HOME, ROLES, SRC
from edgewake.core.edge.model import EdgeModel
from edgewake.core.edge.publishing import Publisher
from edgewake.core.edge.records import formats
from edgewake.core.edge.records.loading import Loader
from edgewake.core.edge.records.saving import Saver, read_progress
from edgewake.core.edge.replication import messages
from edgewake.core.edge.replication.replica import EdgeReplica
from edgewake.core.edge.training.applying import EventColumns
from edgewake.core.edge.training.kernels import ERASE_DST, ERASE_SRC
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import encode
from edgewake.core.protocol import BeforeKernel, Dirty, Ownership, Publication, Saved, Vectors
from edgewake.core.records import RecordColumns
from edgewake.core.snapshots import Snapshot
from edgewake.schemas.erasures import node_hash
from edgewake.schemas.events import EdgeEvent, erasing, nodes_of

SLICE = 2048  # records of background work in one commit
HURRY = 8  # slices in a hurried commit


class WorkerEdgeModel(EdgeModel):
    """A `Model`. `seen` is how many of a src's latest dst are published with its vector.

    `lists` publishes the shortlists and related dst, and the catalogue, if the preset has them.
    If it is `undirected`, `replica.route` adds the reverse events, which may be at home elsewhere.
    """

    event_type = EdgeEvent

    def __init__(
        self,
        ownership: Ownership,
        *,
        drift: float,
        seen: int = 0,
        lists: bool = False,
        undirected: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        g, (shards, owned, epoch) = self._graph, ownership
        g.clock.shards = new_shards([shard in owned for shard in range(shards)])
        g.settings["mirrored"], g.settings["epoch"] = undirected, epoch
        g.scorer.scalars["workers"] = shards / len(owned)
        self._lists = lists = lists and self._preset.lists
        g.dirty.scalars["tracking"], g.dirty.scalars["publishes_seen"] = True, lists or seen > 0
        g.dirty.scalars["stores_steps"] = len(owned) == shards
        self._ownership = ownership
        self._loader = Loader(g, self._preset, min(owned))
        self._saver = Saver(g, min(owned), self._loader.obsolete)
        self._publisher = Publisher(g, self._preset, drift, seen, lists)
        self._applied, self._erased = 0, False  # events since the last commit, and any erasure
        self._relistings = 0  # since the last commit
        self._progress = read_progress(g)  # at the last commit
        self.erasures = ErasureRecords(owned)
        self.replica = EdgeReplica(g, self._preset, self.erasures)

    def load_records(self, records: RecordColumns) -> None:
        self._loader.load(self._catalogue.load(self.erasures.load(records)))

    def finish_load(self) -> bool:
        changed_twins = self._loader.finish()
        self._publisher.resume()
        self._publisher.owe(changed_twins)
        self.replica.erasing.pending = self._loader.pending_erasures
        self.replica.expect_mail()
        self._saver.resume()
        if len(self._loader.erased_keys):
            self._saver.note_loaded_keys()
        self._progress = read_progress(self._graph)
        return self._loader.has_upgraded

    def apply(self, events: Sequence[EdgeEvent], before_kernel: BeforeKernel = None) -> int:
        if not any(event.erasure for event in events):
            return super().apply(events, before_kernel)
        steps = 0
        for run in _merges_apart(events):
            self._record_erasures(run)
            steps += super().apply(run, before_kernel)
        return steps

    def erase_hashed(self, nodes: Collection[bytes]) -> set[bytes]:
        found: dict[bytes, EdgeEvent] = {}
        for role in ROLES:
            ids = self.ids(role)
            at_home = compress(ids, np.isin(self.replica.homes(ids), self._ownership.owned))
            found |= {
                node: erasing(role, id) for id in at_home if (node := node_hash(role, id)) in nodes
            }
        if found:
            self.apply(self.replica.route(list(found.values()))[0])
        return set(found)

    def dirty(self) -> Dirty:
        preset, dirty = self._preset, self._graph.dirty.scalars[0]
        longest, vectors = int(dirty["longest_id"]), int(dirty["count"]) * (1 + preset.twins)
        src, chunk, dst = formats.most_bytes(preset.src_width, preset.dst_width, longest)
        foreign = self._ownership.shards - len(self._ownership.owned)
        mail, cause = messages.most_bytes(preset.rows, longest, foreign)
        dst += mail
        nodes = dirty["count"] * (src + dst if preset.twins else max(src, dst))
        others = (dirty["stale"] + self._saver.unsaved.count) * max(src, chunk)
        changed = nodes + others + vectors * (4 * preset.dim + 8 + longest)
        changed += self.replica.outbox.queued_bytes
        changed += len(self._catalogue.unsaved) * MOST_RECORD_BYTES
        changed += self._graph.causes.scalars["count"][0] * cause
        size = int(changed and changed + self._saver.most_progress_bytes)
        return Dirty(size, vectors, len(self._publisher.to_republish))

    def unsettled(self) -> bool:
        dirty = self._graph.dirty.scalars[0]
        return bool(
            dirty["count"]
            or dirty["stale"]
            or self._relistings
            or self._progress != read_progress(self._graph)
            or len(self._graph.scorer.erased.pending())
            or self._saver.unsettled()
            or self.replica.unsettled()
            or self._publisher.unsettled()
        )

    def publish(
        self, hurry: bool = False, now: float = 0.0, interval: float = 0.0, full: bool = True
    ) -> Publication:
        g, slices = self._graph, HURRY if hurry else 1
        rested = now - interval if interval else np.inf
        self._erased |= len(g.scorer.erased.pending()) > 0
        erased = self._erased or self.replica.heard_of_erasure
        full |= erased  # so that no id of an erased node is left to be written later
        self._publisher.sweep(slices, rested, full)
        dirty = dirty_slots(g.dirty, full)
        shown = dirty[~g.nodes.info["is_tag"][dirty]]
        orders = g.nodes.info["order"][shown]
        vectors = [
            self._publisher.publish(role, shown[orders == order], now, rested, full)
            for role, order in ((SRC, SRC), (DST, HOME))
        ]
        if self._lists:
            vectors[DST] = self._with_listings(vectors[DST])
        mail = self.replica.outgoing(full)
        evicted = {cap: int(g.evicted[cap][0]) for cap in g.evicted.dtype.names or ()}
        outdated = self._end_commit(slices * SLICE + 2 * self._applied, full)
        vectors = [one for one in vectors if one.ids or one.gone]
        return Publication(vectors, outdated, evicted, erased, mail)

    def hold_vectors(self, holding: bool) -> None:
        self._publisher.holding = holding

    def republish(self) -> None:
        self._publisher.republish()

    def assume_published(self) -> None:
        self._publisher.assume_published()
        self._end_commit(0, True)

    def save_records(self, count: int) -> Saved:
        erasures, done = self.erasures.save(count)
        listings = self._catalogue.save(count, self._ownership.shards)
        done &= not self._catalogue.unsaved
        private, shared, done = self._saver.save(count) if done else Saved([], [], False)
        pending = self.replica.erasing.save() if done else []
        return Saved(listings + private + pending, erasures + shared, done)

    def outdated_share(self) -> float:
        nodes = self._graph.nodes.info
        unsaved, alive = (int(np.count_nonzero(nodes[name])) for name in ("unsaved", "alive"))
        return unsaved / max(alive, 1)

    def rewrite(self) -> Callable[[int], Saved]:
        self._saver.start_rewrite()
        self.replica.erasing.rewrite()
        self.erasures.start_rewrite()
        listings = iter(list(self._catalogue.listings))

        def take(count: int) -> Saved:
            if ids := list(islice(listings, count)):
                return Saved(self._catalogue.records(ids, self._ownership.shards), [], False)
            return self._saver.rewrite(count)

        return take

    def snapshot(self) -> Snapshot:
        return super().snapshot()._replace(erasures=self.erasures.all_records())

    def counts(self) -> dict[str, int]:
        g = self._graph
        src, dst = (g.outer.trees["live"] - g.nodes.tags)[[SRC, HOME]].tolist()
        return {"src": src, "dst": dst, "edges": int(g.edges.scalars["live"][0])}

    def _apply(self, batch: EventColumns, before_kernel: BeforeKernel = None) -> None:
        self.replica.hold_expiry()
        super()._apply(batch, before_kernel)
        self._applied += len(batch.op)
        src, dst = (np.flatnonzero(batch.op == op) for op in (ERASE_SRC, ERASE_DST))
        if len(src) or len(dst):
            self._erased, find = True, self._graph.ids.find
            slots = find(batch.src.take(src), SRC), find(batch.dst.take(dst), DST)
            self.replica.note_erased(*slots)

    def _relisted(self, ids: list[str]) -> None:
        self._catalogue.unsaved |= dict.fromkeys(ids)
        self._relistings += len(ids)
        slots = self._graph.ids.find(encode(ids), DST)
        self._publisher.make_due(slots[slots >= 0])

    def _with_listings(self, dst: Vectors) -> Vectors:
        """A dst that returns after its erasure is not available until the catalogue says so."""
        listings, erased = self._catalogue.listings, self.erasures.nodes
        if not (listings or erased):
            return dst
        roles = ROLES if self._graph.settings["mirrored"][0] else ["dst"]
        titles, unavailable = [], []
        for id in dst.ids:
            title, available = listings.get(id, UNLISTED)
            if available is None:
                available = not (erased and any(node_hash(role, id) in erased for role in roles))
            titles.append(title)
            unavailable.append(None if available else False)
        return dst._replace(fields={**dst.fields, "title": titles, "available": unavailable})

    def _hand_over(self, history: VisitorHistory, shard: int, visitor: int) -> None:
        self.replica.histories.hand_over(history, shard, visitor)

    def _record_erasures(self, events: Sequence[EdgeEvent]) -> None:
        """Date each no sooner than its node's last event, whose clock may have been ahead."""
        erased = [node for event in events if event.erasure for node in nodes_of(event)]
        last_ts = {node: self._last_ts(*node) for node in erased}
        for event in events:
            for node in last_ts.keys() & nodes_of(event):
                if event.erasure:
                    [home], time = self.replica.homes([node[1]]), event.erasure.time
                    self.erasures.add(home, replace(event.erasure, time=max(time, last_ts[node])))
                last_ts[node] = 0.0 if event.op == "erase" else max(last_ts[node], event.ts)

    def _last_ts(self, role: str, id: str) -> float:
        [slot], nodes = (
            self._graph.ids.find(encode([id]), ROLES.index(role)),
            self._graph.nodes.info,
        )
        return float(nodes["ts"][slot]) if slot >= 0 and nodes["alive"][slot] else 0.0

    def _end_commit(self, background: int, full: bool) -> int:
        self._applied, self._progress = 0, read_progress(self._graph)
        self._erased = self.replica.heard_of_erasure = False
        self._graph.evicted[:] = 0
        relistings, self._relistings = self._relistings, 0
        return relistings + self._saver.take_dirty(background, full)


def _merges_apart(events: Sequence[EdgeEvent]) -> Iterator[Sequence[EdgeEvent]]:
    """Cut a batch between merges and erasures, so that a merge sees just those before it."""
    start, last = 0, None
    for at, event in enumerate(events):
        if event.op == "merge" or event.erasure:
            if last and last != event.op:
                yield events[start:at]
                start = at
            last = event.op
    yield events[start:]
