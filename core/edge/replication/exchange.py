"""Keeps a worker's copies of dst rows in step with their homes, and its own with the copies."""

from collections.abc import Iterator

import numpy as np

from edgewake.core.edge import capacity as room
from edgewake.core.edge.graph.arrays import DST, FOREIGN, HOME, Graph
from edgewake.core.edge.graph.dirty_tracking import mark_edges, mark_nodes, operate
from edgewake.core.edge.graph.node_ids import find, forget, names
from edgewake.core.edge.node_vectors import lengths, vectors
from edgewake.core.edge.replication import merge
from edgewake.core.edge.replication import messages as mail
from edgewake.core.edge.replication.merge import Versions
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.presets import Preset
from edgewake.core.edge.state import edge_records as records
from edgewake.core.edge.training import ERASE_DST, VISIT
from edgewake.core.native.byte_strings import Spans
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Records

Post = Iterator[tuple[int, bytes]]


class Exchange:
    """Mails changes of copies to their homes, and removals from a home to every shard.

    A change names the life that it was made to, and is dropped if that life has ended. A change
    to a copy that never met its home names none. So that it cannot revive an erased dst, the home
    keeps a grave until each shard has sent a receipt for the erasure.
    """

    def __init__(self, g: Graph, preset: Preset) -> None:
        self._g, self._preset = g, preset
        self._owned: list[int] = np.flatnonzero(g.shards["owned"]).tolist()
        self._foreign: list[int] = np.flatnonzero(~g.shards["owned"]).tolist()
        # By the key of the id: its home, and the shards that owe a receipt.
        self.graves: dict[int, tuple[int, list[int]]] = {}
        self._changed_graves: dict[int, int] = {}
        self._erased: list[int] = []
        self._receipts: list[tuple[int, int, int]] = []  # home, key, the shard that signs

    def unsettled(self) -> bool:
        return bool(self._receipts or self._changed_graves)

    def bury(self, slots: Array) -> None:
        """Note that dst at home were erased."""
        if not self._foreign:
            return
        for slot in set(slots.tolist()).difference(self._erased):
            key, home = (int(self._g.nodes[name][slot]) for name in ("key", "shard"))
            self.graves.setdefault(key, (home, []))[1].extend(self._foreign)
            self._changed_graves[key] = home
            self._erased.append(slot)

    def write_graves(self, private: Records) -> None:
        for key, home in self._changed_graves.items():
            value = np.array(self.graves[key][1], "<i4").tobytes() if key in self.graves else None
            private.add(home, records.GRAVE_KEY + key.to_bytes(8, "little"), value)
        self._changed_graves.clear()

    def post(self, dirty: Array) -> list[tuple[int, bytes]]:
        """Make the mail of one commit. Receipts go first, as they admit the changes after them."""
        if not self._foreign:
            return []
        orders = self._g.nodes["order"][dirty]
        home, copies = dirty[orders == HOME], dirty[orders == FOREIGN]
        return [*self._post_receipts(), *self._post_removals(home), *self._post_changes(copies)]

    def _entries(self, kind: int, count: int) -> Array:
        return np.zeros(count, mail.entry_type(kind, self._preset.width))

    def _send(self, kind: int, homes: Array, entries: Array, ids: Spans) -> Post:
        for home in np.unique(homes).tolist():
            which = np.flatnonzero(homes == home)
            message = mail.Message(kind, self._owned, entries.take(which), ids.take(which))
            yield from ((home, part) for part in mail.encode(message))

    def _post_receipts(self) -> Post:
        entries = self._entries(mail.RECEIPTS, len(self._receipts))
        homes, entries["key"], entries["shard"] = np.array(self._receipts, int).reshape(-1, 3).T
        self._receipts.clear()
        return self._send(mail.RECEIPTS, homes, entries, Spans.of_bytes([b""] * len(homes)))

    def _post_removals(self, slots: Array) -> Post:
        g = self._g
        lives, erased = g.dirty["life"][g.nodes["dirty"][slots] - 1], np.isin(slots, self._erased)
        replaced = (lives != 0) & (lives != g.nodes["life"][slots])
        left = erased | replaced | ~g.nodes["alive"][slots]
        entries = self._entries(mail.REMOVALS, int(left.sum()))
        entries["life"], entries["erased"] = lives[left], erased[left]
        self._erased.clear()
        message = mail.Message(mail.REMOVALS, self._owned, entries, names(g, slots[left]))
        return ((shard, part) for part in mail.encode(message) for shard in self._foreign)

    def _post_changes(self, slots: Array) -> Post:
        g = self._g
        edited = g.nodes["trained"][slots] > g.dirty["trained"][g.nodes["dirty"][slots] - 1]
        slots = slots[g.nodes["alive"][slots] & (edited | g.nodes["due"][slots])]
        nodes, entries = g.nodes.take(slots), self._entries(mail.CHANGES, len(slots))
        entries["life"], entries["visited"], entries["ts"] = (
            nodes["life"],
            nodes["due"],
            nodes["ts"],
        )
        for side, versions in (
            ("start", merge.earlier(g, slots)),
            ("end", merge.current(g, slots)),
        ):
            for name, column in versions._asdict().items():
                entries[side][name] = column
        return self._send(mail.CHANGES, nodes["shard"], entries, names(g, slots))

    def receive(self, shard: int, data: bytes) -> None:
        message = mail.decode(data, self._preset.width)
        if message.kind == mail.CHANGES:
            self._take_changes(message)
        elif message.kind == mail.REMOVALS:
            self._take_removals(shard, message)
        else:
            for key, signer, _ in message.entries.tolist():
                self._take_receipt(key, signer)

    def _take_receipt(self, key: int, signer: int) -> None:
        home, waiting = self.graves.get(key, (0, []))
        if signer in waiting:
            waiting.remove(signer)
            self._changed_graves[key] = home
            if not waiting:
                del self.graves[key]

    def _take_removals(self, shard: int, message: mail.Message) -> None:
        g, entries = self._g, message.entries
        slots = room.admit_role(g, DST, message.ids)
        nodes = g.nodes.take(slots)
        ended = (nodes["life"] == 0) | (nodes["life"] == entries["life"])
        operate(g, ERASE_DST, slots[ended & nodes["alive"] & (nodes["order"] == FOREIGN)])
        forget(g, slots)
        for home, key in nodes[entries["erased"]][["shard", "key"]].tolist():
            if home in self._owned:
                self._take_receipt(key, shard)
            else:
                self._receipts.append((home, key, shard))

    def _take_changes(self, message: mail.Message) -> None:
        g, entries = self._g, message.entries
        slots = room.admit_role(g, DST, message.ids)
        welcome = (entries["life"] == 0) | (entries["life"] == g.nodes["life"][slots])
        if self.graves:
            for i in np.flatnonzero(entries["life"] == 0).tolist():
                _, waiting = self.graves.get(int(g.nodes["key"][slots[i]]), (0, []))
                welcome[i] = set(waiting).isdisjoint(message.senders)
        visited = np.flatnonzero(welcome & entries["visited"])
        visited = visited[np.argsort(entries["ts"][visited], kind="stable")]
        operate(g, VISIT, slots[visited], entries["ts"][visited])
        welcome &= g.nodes["alive"][slots]
        forget(g, slots[~welcome])
        slots, entries = slots[welcome], entries[welcome]
        start, end = (
            Versions(*(entries[side][name] for name in Versions._fields))
            for side in ("start", "end")
        )
        mark_nodes(g, slots)
        merge.store(g, slots, merge.merge(g, self._preset, merge.current(g, slots), start, end))

    def follow_deletions(self, ids: Spans) -> None:
        slots = find(self._g, DST, ids)
        slots = slots[slots >= 0]
        operate(self._g, ERASE_DST, slots[self._g.nodes["life"][slots] != 0])

    def follow_rows(self, ids: Spans, values: Spans) -> None:
        """Take newer rows from their homes, keeping the changes that are not yet mailed."""
        g = self._g
        heads, rows, _ = records.read_rows(values, records.DST_RECORD, self._preset.width)
        slots = room.admit_role(g, DST, ids)
        self._follow_lives(slots, heads)
        twins = g.nodes["twin"][slots]
        twins = twins[twins >= 0]
        shown = vectors(g, twins, self._preset.dim, earlier=True)
        self._rebase(slots, Versions(rows, heads["tick"], heads["trained"]))
        moved = lengths(vectors(g, twins, self._preset.dim, earlier=True) - shown)
        mark_nodes(g, twins[moved > 0])
        g.nodes["moved"][twins] += moved

    def _follow_lives(self, slots: Array, heads: Array) -> None:
        g = self._g
        lives = g.nodes["life"][slots]
        operate(g, ERASE_DST, slots[(lives != 0) & (lives != heads["life"])])
        new = ~g.nodes["alive"][slots]
        confirmed = [items_of(g.inner, slot) >> 1 for slot in slots[~new & (lives == 0)].tolist()]
        if confirmed:
            mark_edges(g, g.edges.take(np.concatenate(confirmed)))
        operate(g, VISIT, slots[new], heads["ts"][new])
        g.nodes["due"][slots[new]] = False
        g.nodes["life"][slots] = heads["life"]

    def _rebase(self, slots: Array, home: Versions) -> None:
        g = self._g
        dirty = np.flatnonzero(g.nodes["dirty"][slots])
        start, end = merge.earlier(g, slots[dirty]), merge.current(g, slots[dirty])
        unsent = (end.trained > start.trained) | g.nodes["due"][slots[dirty]]
        merge.store(g, slots, home)
        onto = home.take(dirty)
        places = g.nodes["dirty"][slots[dirty]] - 1
        g.before[places], g.dirty["tick"][places], g.dirty["trained"][places] = onto
        merged = merge.merge(g, self._preset, onto, start, end)
        merge.store(g, slots[dirty[unsent]], merged.take(unsent))
