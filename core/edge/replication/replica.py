"""The edge model's part in a group: keeps copies of dst rows and their homes in step."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.clock import hear_shard
from edgewake.core.edge.graph.dirty import mark_edges, mark_nodes
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, SRC, find_homes, forget
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.publishing import lengths, vectors
from edgewake.core.edge.records import formats, upgrades
from edgewake.core.edge.records.loading import load_clock
from edgewake.core.edge.replication import messages
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import Change, Preset
from edgewake.core.edge.training.applying import apply_to_dst
from edgewake.core.edge.training.kernels import DROP, EVICT, VISIT
from edgewake.core.edge.training.visitors import VisitorHistory, absorb
from edgewake.core.native.byte_strings import ByteStrings, encode
from edgewake.core.native.jit import lean_kernel
from edgewake.core.native.structs import Array
from edgewake.core.records import RecordColumns
from edgewake.schemas.events import EdgeEvent, Event, both_ways, first_home, tags_apart

MOST_EVICTIONS = 2048  # rounds of expiry for one batch of another shard's records

Outgoing = Iterator[tuple[int, bytes]]


class Versions(NamedTuple):
    """Rows, each with the event count that it is aged to and the edits that it holds."""

    rows: Array
    tick: Array
    trained: Array

    def take(self, which: Array) -> "Versions":
        return Versions(self.rows[which], self.tick[which], self.trained[which])


def _current(g: Graph, slots: Array) -> Versions:
    rows, nodes = g.nodes.rows[slots, : g.nodes.widths[DST]], g.nodes.info
    return Versions(rows, nodes["tick"][slots], nodes["trained"][slots])


def _earlier(g: Graph, slots: Array) -> Versions:
    """Return the versions that the changes of dirty nodes are measured from."""
    places, entries = g.nodes.info["dirty"][slots] - 1, g.dirty.entries
    rows = g.dirty.before[places, : g.nodes.widths[DST]]
    return Versions(rows, entries["tick"][places], entries["trained"][places])


def _store(g: Graph, slots: Array, versions: Versions) -> None:
    g.nodes.rows[slots, : g.nodes.widths[DST]], nodes = versions.rows, g.nodes.info
    nodes["tick"][slots], nodes["trained"][slots] = versions.tick, versions.trained


@lean_kernel
def _age_each(g: Graph, rows: Array, elapsed: Array) -> None:
    for i in range(len(rows)):
        if elapsed[i]:
            interface.age(g.scorer, rows[i], elapsed[i])


def _aged(g: Graph, versions: Versions, tick: Array) -> Array:
    rows = versions.rows.copy()
    _age_each(g, rows, tick - versions.tick)
    return rows


def _merge(g: Graph, preset: Preset, onto: Versions, start: Versions, end: Versions) -> Versions:
    """Apply to `onto` the change that led from `start` to `end`, by the scorer's rules."""
    tick = np.maximum(onto.tick, end.tick)
    row, before, after = (_aged(g, each, tick) for each in (onto, start, end))
    own = end.trained - start.trained
    others = np.maximum(onto.trained - start.trained, 0)
    for columns, part in preset.rows.parts:
        if part.merge:
            change = Change(row[:, columns], before[:, columns], after[:, columns], own, others)
            row[:, columns] = part.merge(change)
    return Versions(row, tick, onto.trained + own)


class EdgeReplica:
    """Sends the row deltas of copies to their homes, and removals from a home to every shard.

    An event's home is its visitor's, or else its src's, or else its dst's.

    A delta names the generation of the dst that it was made to, and is dropped if that one has
    left. A delta of a copy that its home never confirmed names none. So that it cannot bring back
    an erased dst, the home keeps the erasure pending until each shard has acknowledged it.

    A merge sends the visitor's history to the user's home, whose owner may then make a copy of a
    dst that has left meanwhile. So a home answers a delta of a past generation with a refusal.

    A message may also name an erased node in a list. So each shard is told to sweep its rows once
    no such message can follow: for a src at once, and for a dst after the last acknowledgement.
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
        self._sweeps: list[tuple[int, int]] = []  # key, role
        self._encoded: list[tuple[int, bytes]] = []  # histories and refusals, with their shards
        self.encoded_bytes = 0
        self._backlog: list[int] = []

    def homes(self, ids: list[str]) -> list[int]:
        homes = np.empty(len(ids), np.int64)
        find_homes(encode(ids), len(self._g.clock.shards), homes)
        shards: list[int] = homes.tolist()
        return shards

    def route(self, events: list[EdgeEvent]) -> tuple[list[EdgeEvent], dict[int, list[Event]]]:
        if self._g.settings["mirrored"][0]:
            events = both_ways(events)
        if not self._foreign:
            return events, {}
        here, owned = [], set(self._owned)
        elsewhere: dict[int, list[Event]] = defaultdict(list)
        if any(event.tags for event in events):
            events = [part for event in events for part in tags_apart(event)]
        for event, home in zip(events, self.homes([*map(first_home, events)]), strict=True):
            if home in owned:
                here.append(event)
            else:
                elsewhere[home].append(event)
        return here, elsewhere

    def follow(self, shard: int, records: RecordColumns) -> None:
        if shard in self._owned:
            raise ValueError(f"shard {shard} is owned, and cannot be followed")
        latest = dict(zip(*records.to_lists()[1:], strict=True))
        clock = latest.get(formats.shard_key(formats.CLOCK_KEY, shard))
        events = self._follow_clock(shard, clock) if clock else 0
        self.hold_expiry()
        dst = {key[1:]: value for key, value in latest.items() if key[:1] == formats.DST_KEY}
        rows = {name: value for name, value in dst.items() if value}
        if len(rows) < len(dst):
            gone = [name for name in dst if name not in rows]
            self._follow_deletions(ByteStrings.of_bytes(gone))
        if rows:
            self._follow_rows(ByteStrings.of_bytes([*rows]), ByteStrings.of_bytes([*rows.values()]))
        # Time has passed here too, even if this worker gets no events.
        apply_to_dst(self._g, EVICT, np.full(np.clip(events, 0, MOST_EVICTIONS), -1))

    def note_backlog(self, shards: Collection[int]) -> None:
        self._backlog = list(shards)

    def hold_expiry(self) -> None:
        """Keep shared rows from expiring by a time that some shard's input has yet to reach."""
        clock = self._g.clock
        clock.scalars["hold"] = clock.shards["time"][self._backlog].min(initial=np.inf)

    def unsettled(self) -> bool:
        return bool(self._acks or self._sweeps or self._changed_erasures or self._encoded)

    def hand_over(self, history: VisitorHistory) -> None:
        """Give a visitor's history to its user: at once, or with the next commit."""
        g = self._g
        [slot] = slots = memory.admit_role(g, SRC, ByteStrings.of_bytes([history.user]))
        if (home := int(g.nodes.info["shard"][slot])) in self._owned:
            absorb(g, history)
        else:
            self._queue(home, messages.encode_history(self._preset.rows, history))
            forget(g.ids, g.nodes, slots)

    def _queue(self, shard: int, parts: Iterator[bytes]) -> None:
        for part in parts:
            self._encoded.append((shard, part))
            self.encoded_bytes += len(part)

    def note_erased(self, src: Array, slots: Array) -> None:
        """Note that src and dst at home were erased."""
        if not self._foreign:
            return
        for key in self._g.ids.entries["hash"][src].tolist():
            self._order_sweep(key, SRC)
        for slot in set(slots.tolist()).difference(self._erased):
            key = int(self._g.ids.entries["hash"][slot])
            home = int(self._g.nodes.info["shard"][slot])
            self.pending_erasures.setdefault(key, (home, []))[1].extend(self._foreign)
            self._changed_erasures[key] = home
            self._erased.append(slot)

    def _order_sweep(self, key: int, role: int) -> None:
        if not self._foreign:
            interface.note_erasures(self._g.scorer, np.array([role]), np.array([key]))
        elif self._preset.lists:
            self._sweeps.append((key, role))

    def rewrite_erasures(self) -> None:
        self._changed_erasures |= {key: home for key, (home, _) in self.pending_erasures.items()}

    def save_erasures(self) -> list[RecordColumns]:
        """Return the private records of the pending erasures that have changed."""
        rows = []
        for key, home in self._changed_erasures.items():
            _, waiting = self.pending_erasures.get(key, (home, []))
            value = np.array(waiting, "<i4").tobytes()
            rows.append((home, formats.ERASURE_KEY + key.to_bytes(8, "little"), value))
        self._changed_erasures.clear()
        return RecordColumns.of_rows(rows)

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
            *self._send_sweeps(),
        ]

    def _entries(self, kind: int, count: int) -> Array:
        return np.zeros(count, messages.entry_type(kind, self._preset.dst_width))

    def _send(self, kind: int, homes: Array, entries: Array, ids: ByteStrings) -> Outgoing:
        for home in np.unique(homes).tolist():
            which = np.flatnonzero(homes == home)
            message = messages.Message(kind, self._owned, entries.take(which), ids.take(which))
            yield from ((home, part) for part in messages.encode(self._preset.rows, message))

    def _send_acks(self) -> Outgoing:
        entries = self._entries(messages.ACKS, len(self._acks))
        homes, entries["key"], entries["shard"] = np.array(self._acks, int).reshape(-1, 3).T
        self._acks.clear()
        return self._send(messages.ACKS, homes, entries, ByteStrings.of_bytes([b""] * len(homes)))

    def _send_sweeps(self) -> Outgoing:
        """Owned shards get them too, behind the deltas that wait in their mailboxes."""
        entries = self._entries(messages.SWEEPS, len(self._sweeps))
        entries["key"], entries["role"] = np.array(self._sweeps, int).reshape(-1, 2).T
        self._sweeps.clear()
        ids = ByteStrings.of_bytes([b""] * len(entries))
        message = messages.Message(messages.SWEEPS, self._owned, entries, ids)
        parts = messages.encode(self._preset.rows, message)
        return ((shard, part) for part in parts for shard in self._owned + self._foreign)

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
        return (
            (shard, part)
            for part in messages.encode(self._preset.rows, message)
            for shard in self._foreign
        )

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
            ("start", _earlier(g, slots)),
            ("end", _current(g, slots)),
        ):
            for name, column in versions._asdict().items():
                entries[side][name] = column
        return self._send(messages.DELTAS, nodes["shard"], entries, g.ids.of(slots))

    def receive(self, shard: int, data: bytes) -> None:
        self.hold_expiry()
        message = messages.decode(self._preset.rows, data)
        if isinstance(message, VisitorHistory):
            absorb(self._g, message)
        elif message.kind == messages.DELTAS:
            self._take_deltas(message)
        elif message.kind == messages.REMOVALS:
            self._take_removals(shard, message)
        elif message.kind == messages.REFUSALS:
            self._take_refusals(message)
        elif message.kind == messages.SWEEPS:
            roles, keys = (message.entries[name].copy() for name in ("role", "key"))
            interface.note_erasures(self._g.scorer, roles, keys)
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
                self._order_sweep(key, DST)

    def _take_removals(self, shard: int, message: messages.Message) -> None:
        g, entries = self._g, message.entries
        slots = memory.admit_role(g, DST, message.ids)
        nodes, keys = g.nodes.info.take(slots), g.ids.entries["hash"][slots]
        ended = (nodes["generation"] == 0) | (nodes["generation"] == entries["generation"])
        apply_to_dst(g, DROP, slots[ended & nodes["alive"] & (nodes["order"] == FOREIGN)])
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
            self._queue(message.senders[0], messages.encode(self._preset.rows, reply))

    def _take_refusals(self, message: messages.Message) -> None:
        slots = self._g.ids.find(message.ids, DST)
        generations = self._g.nodes.info["generation"][slots[slots >= 0]]
        ended = generations == message.entries["generation"][slots >= 0]
        apply_to_dst(self._g, DROP, slots[slots >= 0][ended])

    def _take_deltas(self, message: messages.Message) -> None:
        g, entries = self._g, message.entries
        slots = memory.admit_role(g, DST, message.ids)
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
        _store(g, slots, _merge(g, self._preset, _current(g, slots), start, end))

    def _follow_deletions(self, ids: ByteStrings) -> None:
        slots = self._g.ids.find(ids, DST)
        slots = slots[slots >= 0]
        apply_to_dst(self._g, DROP, slots[self._g.nodes.info["generation"][slots] != 0])

    def _follow_clock(self, shard: int, value: bytes) -> int:
        clock = self._g.clock
        before, time = clock.shards[shard].item(), clock.scalars["time"][0]
        events = load_clock(self._g, shard, value)
        # A backlog's old times must not outvote the right ones.
        if clock.shards[shard].item() != before and shard not in self._backlog:
            hear_shard(clock, shard, bool(clock.scalars["time"][0] > time))
        return events

    def _follow_rows(self, ids: ByteStrings, values: ByteStrings) -> None:
        """Take newer rows from their homes, keeping the changes that are not yet sent."""
        g = self._g
        headers, rows, *_ = upgrades.read_rows(self._preset.rows, "dst", values)
        slots = memory.admit_role(g, DST, ids)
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
        apply_to_dst(g, DROP, slots[(generations != 0) & (generations != headers["generation"])])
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
        start, end = _earlier(g, slots[dirty]), _current(g, slots[dirty])
        unsent = (end.trained > start.trained) | g.nodes.info["due"][slots[dirty]]
        _store(g, slots, home)
        onto = home.take(dirty)
        places = g.nodes.info["dirty"][slots[dirty]] - 1
        g.dirty.before[places, : self._preset.dst_width], entries = onto.rows, g.dirty.entries
        entries["tick"][places], entries["trained"][places] = onto.tick, onto.trained
        merged = _merge(g, self._preset, onto, start, end)
        _store(g, slots[dirty[unsent]], merged.take(unsent))
