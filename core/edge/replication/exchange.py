"""Keeps a worker's copies of dst rows in step with their homes, and its own with the copies."""

from collections.abc import Iterator

import numpy as np

from edgewake.core.edge import capacity
from edgewake.core.edge.applying import apply_to_dst
from edgewake.core.edge.graph.dirty_tracking import mark_edges, mark_nodes
from edgewake.core.edge.graph.node_ids import forget
from edgewake.core.edge.graph.node_table import DST, FOREIGN, HOME, SRC
from edgewake.core.edge.model_arrays import Graph
from edgewake.core.edge.node_vectors import lengths, vectors
from edgewake.core.edge.replication import merge, messages
from edgewake.core.edge.replication.merge import Versions
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.presets import Preset
from edgewake.core.edge.state import edge_records as records
from edgewake.core.edge.training import ERASE_DST, VISIT
from edgewake.core.edge.visitors import History, absorb
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Records

Outgoing = Iterator[tuple[int, bytes]]


class Exchange:
    """Sends the row deltas of copies to their homes, and removals from a home to every shard.

    A delta names the generation of the dst that it was made to, and is dropped if that one has
    left. A delta of a copy that its home never confirmed names none. So that it cannot bring back
    an erased dst, the home keeps the erasure pending until each shard has acknowledged it.

    A merge sends the visitor's history to the user's home, whose owner may then make a copy of a
    dst that has left meanwhile. So a home answers a delta of a past generation with a refusal.
    """

    def __init__(self, g: Graph, preset: Preset) -> None:
        self._g, self._preset = g, preset
        self._owned: list[int] = np.flatnonzero(g.clock.shards["owned"]).tolist()
        self._foreign: list[int] = np.flatnonzero(~g.clock.shards["owned"]).tolist()
        # By the hash of the id: its home, and the shards that have yet to acknowledge.
        self.pending_erasures: dict[int, tuple[int, list[int]]] = {}
        self._changed_erasures: dict[int, int] = {}
        self._erased: list[int] = []
        self.heard_of_erasure = False  # on any shard; the reader resets it
        self._acks: list[tuple[int, int, int]] = []  # home, key, the acknowledging shard
        self._encoded: list[tuple[int, bytes]] = []  # histories and refusals, with their shards
        self.encoded_bytes = 0

    def unsettled(self) -> bool:
        return bool(self._acks or self._changed_erasures or self._encoded)

    def hand_over(self, history: History) -> None:
        """Give a visitor's history to its user: at once, or with the next commit."""
        g = self._g
        [slot] = slots = capacity.admit_role(g, SRC, ByteStrings.of_bytes([history.user]))
        if (home := int(g.nodes.info["shard"][slot])) in self._owned:
            absorb(g, history)
        else:
            self._queue(home, messages.encode_history(history))
            forget(g.ids, g.nodes, slots)

    def _queue(self, shard: int, parts: Iterator[bytes]) -> None:
        for part in parts:
            self._encoded.append((shard, part))
            self.encoded_bytes += len(part)

    def note_erased(self, slots: Array) -> None:
        """Note that dst at home were erased."""
        if not self._foreign:
            return
        for slot in set(slots.tolist()).difference(self._erased):
            key = int(self._g.ids.entries["hash"][slot])
            home = int(self._g.nodes.info["shard"][slot])
            self.pending_erasures.setdefault(key, (home, []))[1].extend(self._foreign)
            self._changed_erasures[key] = home
            self._erased.append(slot)

    def rewrite_erasures(self) -> None:
        self._changed_erasures |= {key: home for key, (home, _) in self.pending_erasures.items()}

    def write_erasures(self, private: Records) -> None:
        for key, home in self._changed_erasures.items():
            value = (
                np.array(self.pending_erasures[key][1], "<i4").tobytes()
                if key in self.pending_erasures
                else None
            )
            private.add(home, records.ERASURE_KEY + key.to_bytes(8, "little"), value)
        self._changed_erasures.clear()

    def outgoing(self, dirty: Array) -> list[tuple[int, bytes]]:
        """Make one commit's messages. Acknowledgements go first: they admit later deltas."""
        if not self._foreign:
            return []
        orders = self._g.nodes.info["order"][dirty]
        home, copies = dirty[orders == HOME], dirty[orders == FOREIGN]
        encoded, self._encoded, self.encoded_bytes = self._encoded, [], 0
        return [
            *self._send_acks(),
            *self._send_removals(home),
            *self._send_deltas(copies),
            *encoded,
        ]

    def _entries(self, kind: int, count: int) -> Array:
        return np.zeros(count, messages.entry_type(kind, self._preset.dst_width))

    def _send(self, kind: int, homes: Array, entries: Array, ids: ByteStrings) -> Outgoing:
        for home in np.unique(homes).tolist():
            which = np.flatnonzero(homes == home)
            message = messages.Message(kind, self._owned, entries.take(which), ids.take(which))
            yield from ((home, part) for part in messages.encode(message))

    def _send_acks(self) -> Outgoing:
        entries = self._entries(messages.ACKS, len(self._acks))
        homes, entries["key"], entries["shard"] = np.array(self._acks, int).reshape(-1, 3).T
        self._acks.clear()
        return self._send(messages.ACKS, homes, entries, ByteStrings.of_bytes([b""] * len(homes)))

    def _send_removals(self, slots: Array) -> Outgoing:
        g = self._g
        generations, erased = (
            g.dirty.entries["generation"][g.nodes.info["dirty"][slots] - 1],
            np.isin(slots, self._erased),
        )
        replaced = (generations != 0) & (generations != g.nodes.info["generation"][slots])
        left = erased | replaced | ~g.nodes.info["alive"][slots]
        entries = self._entries(messages.REMOVALS, int(left.sum()))
        entries["generation"], entries["erased"] = generations[left], erased[left]
        self._erased.clear()
        message = messages.Message(messages.REMOVALS, self._owned, entries, g.ids.of(slots[left]))
        return ((shard, part) for part in messages.encode(message) for shard in self._foreign)

    def _send_deltas(self, slots: Array) -> Outgoing:
        g = self._g
        edited = (
            g.nodes.info["trained"][slots]
            > g.dirty.entries["trained"][g.nodes.info["dirty"][slots] - 1]
        )
        slots = slots[g.nodes.info["alive"][slots] & (edited | g.nodes.info["due"][slots])]
        nodes, entries = g.nodes.info.take(slots), self._entries(messages.DELTAS, len(slots))
        entries["generation"], entries["visited"], entries["ts"] = (
            nodes["generation"],
            nodes["due"],
            nodes["ts"],
        )
        for side, versions in (
            ("start", merge.earlier(g, slots)),
            ("end", merge.current(g, slots)),
        ):
            for name, column in versions._asdict().items():
                entries[side][name] = column
        return self._send(messages.DELTAS, nodes["shard"], entries, g.ids.of(slots))

    def receive(self, shard: int, data: bytes) -> None:
        if data[0] == messages.HISTORY:
            absorb(self._g, messages.decode_history(data))
            return
        message = messages.decode(data, self._preset.dst_width)
        if message.kind == messages.DELTAS:
            self._take_deltas(message)
        elif message.kind == messages.REMOVALS:
            self._take_removals(shard, message)
        elif message.kind == messages.REFUSALS:
            self._take_refusals(message)
        else:
            for key, sender, _ in message.entries.tolist():
                self._take_ack(key, sender)

    def _take_ack(self, key: int, sender: int) -> None:
        home, waiting = self.pending_erasures.get(key, (0, []))
        if sender in waiting:
            waiting.remove(sender)
            self._changed_erasures[key] = home
            if not waiting:
                del self.pending_erasures[key]

    def _take_removals(self, shard: int, message: messages.Message) -> None:
        g, entries = self._g, message.entries
        slots = capacity.admit_role(g, DST, message.ids)
        nodes, keys = g.nodes.info.take(slots), g.ids.entries["hash"][slots]
        ended = (nodes["generation"] == 0) | (nodes["generation"] == entries["generation"])
        apply_to_dst(g, ERASE_DST, slots[ended & nodes["alive"] & (nodes["order"] == FOREIGN)])
        forget(g.ids, g.nodes, slots)
        erased = entries["erased"]
        self.heard_of_erasure |= bool(erased.any())
        for home, key in zip(nodes["shard"][erased].tolist(), keys[erased].tolist(), strict=True):
            if home in self._owned:
                self._take_ack(key, shard)
            else:
                self._acks.append((home, key, shard))

    def _refuse(self, message: messages.Message, which: Array) -> None:
        if len(which) and message.senders[0] in self._foreign:
            entries = self._entries(messages.REFUSALS, len(which))
            entries["generation"] = message.entries["generation"][which]
            reply = messages.Message(
                messages.REFUSALS, self._owned, entries, message.ids.take(which)
            )
            self._queue(message.senders[0], messages.encode(reply))

    def _take_refusals(self, message: messages.Message) -> None:
        slots = self._g.ids.find(message.ids, DST)
        generations = self._g.nodes.info["generation"][slots[slots >= 0]]
        ended = generations == message.entries["generation"][slots >= 0]
        apply_to_dst(self._g, ERASE_DST, slots[slots >= 0][ended])

    def _take_deltas(self, message: messages.Message) -> None:
        g, entries = self._g, message.entries
        slots = capacity.admit_role(g, DST, message.ids)
        accepted = (entries["generation"] == 0) | (
            entries["generation"] == g.nodes.info["generation"][slots]
        )
        self._refuse(message, np.flatnonzero(~accepted & entries["visited"]))
        if self.pending_erasures:
            for i in np.flatnonzero(entries["generation"] == 0).tolist():
                _, waiting = self.pending_erasures.get(
                    int(g.ids.entries["hash"][slots[i]]), (0, [])
                )
                accepted[i] = set(waiting).isdisjoint(message.senders)
        visited = np.flatnonzero(accepted & entries["visited"])
        visited = visited[np.argsort(entries["ts"][visited], kind="stable")]
        apply_to_dst(g, VISIT, slots[visited], entries["ts"][visited])
        accepted &= g.nodes.info["alive"][slots]
        forget(g.ids, g.nodes, slots[~accepted])
        slots, entries = slots[accepted], entries[accepted]
        start, end = (
            Versions(*(entries[side][name] for name in Versions._fields))
            for side in ("start", "end")
        )
        mark_nodes(g.dirty, slots)
        merge.store(g, slots, merge.merge(g, self._preset, merge.current(g, slots), start, end))

    def follow_deletions(self, ids: ByteStrings) -> None:
        slots = self._g.ids.find(ids, DST)
        slots = slots[slots >= 0]
        apply_to_dst(self._g, ERASE_DST, slots[self._g.nodes.info["generation"][slots] != 0])

    def follow_rows(self, ids: ByteStrings, values: ByteStrings) -> None:
        """Take newer rows from their homes, keeping the changes that are not yet sent."""
        g = self._g
        headers, rows, _ = records.read_rows(values, records.DST_RECORD, self._preset.dst_width)
        slots = capacity.admit_role(g, DST, ids)
        self._follow_generations(slots, headers)
        twins = g.nodes.info["twin"][slots]
        twins = twins[twins >= 0]
        earlier = vectors(g, twins, self._preset.dim, earlier=True)
        self._rebase(slots, Versions(rows, headers["tick"], headers["trained"]))
        moved = lengths(vectors(g, twins, self._preset.dim, earlier=True) - earlier)
        mark_nodes(g.dirty, twins[moved > 0])
        g.nodes.info["moved"][twins] += moved

    def _follow_generations(self, slots: Array, headers: Array) -> None:
        g = self._g
        generations = g.nodes.info["generation"][slots]
        apply_to_dst(
            g, ERASE_DST, slots[(generations != 0) & (generations != headers["generation"])]
        )
        new = ~g.nodes.info["alive"][slots]
        confirmed = [
            items_of(g.inner, slot) >> 1 for slot in slots[~new & (generations == 0)].tolist()
        ]
        if confirmed:
            mark_edges(g.dirty, g.edges.log.take(np.concatenate(confirmed)))
        apply_to_dst(g, VISIT, slots[new], headers["ts"][new])
        g.nodes.info["due"][slots[new]] = False
        g.nodes.info["generation"][slots] = headers["generation"]

    def _rebase(self, slots: Array, home: Versions) -> None:
        g = self._g
        dirty = np.flatnonzero(g.nodes.info["dirty"][slots])
        start, end = merge.earlier(g, slots[dirty]), merge.current(g, slots[dirty])
        unsent = (end.trained > start.trained) | g.nodes.info["due"][slots[dirty]]
        merge.store(g, slots, home)
        onto = home.take(dirty)
        places = g.nodes.info["dirty"][slots[dirty]] - 1
        g.dirty.before[places, : self._preset.dst_width], entries = onto.rows, g.dirty.entries
        entries["tick"][places], entries["trained"][places] = onto.tick, onto.trained
        merged = merge.merge(g, self._preset, onto, start, end)
        merge.store(g, slots[dirty[unsent]], merged.take(unsent))
