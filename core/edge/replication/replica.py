"""The edge model's part in a group: the messages between copies of dst and their homes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.causes import SCORER_KINDS, USED
from edgewake.core.edge.graph.dirty import dirty_slots
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, SRC, forget, homes_of
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.records import formats
from edgewake.core.edge.replication import merging, messages
from edgewake.core.edge.replication.copies import Copies
from edgewake.core.edge.replication.histories import Histories
from edgewake.core.edge.replication.markers import Markers
from edgewake.core.edge.replication.messages import Message
from edgewake.core.edge.replication.outbox import Outbox, Outgoing
from edgewake.core.edge.replication.refusals import Refusals
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.edge.training.applying import apply_to_dst
from edgewake.core.edge.training.kernels import VISIT
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import encode, join
from edgewake.core.native.structs import Array
from edgewake.core.records import RecordColumns
from edgewake.schemas.events import EdgeEvent, Event, both_ways, first_home, tags_apart


class EdgeReplica(Copies):
    """Sends causes and steps from copies to their homes, and removals from a home to every shard.

    An event's home is its visitor's, or else its src's, or else its dst's.

    A cause names the generation of the dst that it was made to. If that one has left, the home
    refuses it. The sender then drops its copy.

    A cause for a copy that its home never confirmed names no generation. So that it cannot bring
    back an erased dst, the home keeps the erasure pending until each shard has acknowledged it.

    A message may also name an erased node in a list. So each shard is told to sweep its rows once
    no such message can follow: for a src at once, and for a dst after the last acknowledgement.
    """

    def __init__(self, g: Graph, preset: Preset, erasures: ErasureRecords) -> None:
        super().__init__(g, preset)
        self._owned: list[int] = np.flatnonzero(g.clock.shards["owned"]).tolist()
        self._foreign: list[int] = np.flatnonzero(~g.clock.shards["owned"]).tolist()
        g.causes.scalars["in_group"] = g.recent.scalars["racing"] = bool(self._foreign)
        # By the hash of the id: its home, and the shards that have yet to acknowledge.
        self.pending_erasures: dict[int, tuple[int, list[int]]] = {}
        self._changed_erasures: dict[int, int] = {}
        self._erased: list[int] = []
        self.heard_of_erasure = False  # on any shard; the reader resets it
        self._acks: list[tuple[int, int, int]] = []  # home, key, the acknowledging shard
        self._sweeps: list[tuple[int, int]] = []  # key, role
        self.outbox = Outbox(self._rows, self._owned)
        self.histories = Histories(g, self.outbox, erasures)
        self._refusals = Refusals(g, self.outbox, erasures, self.drop_ahead)
        self._markers = Markers(g, self.outbox)

    def homes(self, ids: list[str]) -> list[int]:
        shards: list[int] = homes_of(encode(ids), len(self._g.clock.shards)).tolist()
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

    @contextmanager
    def applying_forwarded(self) -> Iterator[None]:
        self._g.recent.scalars["racing"] = True
        yield
        self._g.recent.scalars["racing"] = bool(self._foreign)

    def unsettled(self) -> bool:
        unsent = self._acks or self._sweeps or self.outbox.queued_bytes or self._refusals.forwarded
        return bool(unsent or self._changed_erasures or self._markers.unsettled())

    def note_erased(self, src: Array, slots: Array) -> None:
        """Note that src and dst at home were erased."""
        if self._g.recent.scalars["racing"][0]:
            keys = np.unique(self._g.ids.entries["hash"][slots])
            self.histories.note_departed(self._owned, keys, 0)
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

    def outgoing(self, full: bool) -> list[tuple[int, bytes]]:
        """Make one commit's messages.

        Acknowledgements go first, as they admit later causes; and causes before histories, whose
        dst they create.
        """
        self._refusals.queue_forwarded()
        if not self._foreign:
            return [*self.outbox.take(), *self._markers.outgoing(full)]
        dirty = dirty_slots(self._g.dirty)
        orders = self._g.nodes.info["order"][dirty]
        home, copies = dirty[orders == HOME], dirty[orders == FOREIGN]
        return [
            *(self._send_acks() if self._acks else ()),
            *self._send_causes(copies),
            *self.outbox.take(),
            *self._send_removals(home),
            *(self._send_steps(copies) if full else ()),
            *(self._send_sweeps() if self._sweeps else ()),
            *self._markers.outgoing(full),
        ]

    def _send_acks(self) -> Outgoing:
        (homes, keys, shards), self._acks = np.array(self._acks).T, []
        return self.outbox.to_homes(self.outbox.of_keys(messages.ACKS, keys, shard=shards), homes)

    def _send_sweeps(self) -> Outgoing:
        """Owned shards get them too, behind the causes that wait in their mailboxes."""
        (keys, roles), self._sweeps = np.array(self._sweeps).T, []
        message = self.outbox.of_keys(messages.SWEEPS, keys, role=roles)
        return self.outbox.to_each(message, self._owned + self._foreign)

    def _send_removals(self, slots: Array) -> Outgoing:
        g, nodes = self._g, self._g.nodes.info
        generations = g.dirty.entries["generation"][nodes["dirty"][slots] - 1]
        erased = np.isin(slots, self._erased) if self._erased else np.zeros(len(slots), bool)
        replaced = (generations != 0) & (generations != nodes["generation"][slots])
        left = np.flatnonzero(erased | replaced | ~nodes["alive"][slots])
        self._erased.clear()
        if len(left):
            stored = left[generations[left] != 0]
            keys = g.ids.entries["hash"][slots[stored]]
            self.histories.note_departed(self._owned, keys, generations[stored])
            columns = {"generation": generations[left], "erased": erased[left]}
            message = self.outbox.message(messages.REMOVALS, g.ids.of(slots[left]), **columns)
            yield from self.outbox.to_each(message, self._foreign)

    def _send_causes(self, copies: Array) -> Outgoing:
        """Of a copy that was dropped since, only the edges matter: its home will send them back."""
        g, nodes, noted = self._g, self._g.nodes.info, self._g.causes.take()
        is_live = nodes["alive"][noted["slot"]] & (
            (noted["generation"] == 0) | (noted["generation"] == nodes["generation"][noted["slot"]])
        )
        used = copies[nodes["due"][copies]]
        nodes["due"][used] = False
        uses = np.zeros(len(used), noted.dtype)
        uses["slot"], uses["src"], uses["kind"] = used, -1, USED
        uses["generation"], uses["ts"] = nodes["generation"][used], nodes["ts"][used]
        causes = np.concatenate((uses, noted[is_live | (noted["src"] >= 0)]))
        src = g.ids.of(np.maximum(causes["src"], 0))
        src = src._replace(sizes=src.sizes * (causes["src"] >= 0))
        columns = {name: causes[name] for name in ("other", "ts", "amount", "generation", "kind")}
        ids = join(g.ids.of(causes["slot"]), src)
        message = self.outbox.message(messages.CAUSES, ids, src_size=src.sizes, **columns)
        return self.outbox.to_homes(message, nodes["shard"][causes["slot"]])

    def _send_steps(self, slots: Array) -> Outgoing:
        g, nodes, trained = self._g, self._g.nodes.info, self._rows.trained
        seen = g.dirty.entries["trained"][nodes["dirty"][slots] - 1]
        own = nodes["trained"][slots] - seen
        slots, seen, own = (each[own > 0] for each in (slots, seen, own))
        steps = np.empty((len(slots), 2, len(trained)), np.float32)
        merging.read_steps(g, slots, trained, steps)
        columns = {"generation": nodes["generation"][slots], "seen": seen, "own": own}
        message = self.outbox.message(messages.STEPS, g.ids.of(slots), steps=steps, **columns)
        return self.outbox.to_homes(message, nodes["shard"][slots])

    def receive(self, shard: int, data: bytes) -> None:
        self.hold_expiry()
        for message in messages.decode(self._rows, data):
            if isinstance(message, VisitorHistory):
                self.histories.take(message)
            elif message.kind == messages.CAUSES:
                self._take_causes(message)
            elif message.kind == messages.STEPS:
                self._take_steps(message)
            elif message.kind == messages.REMOVALS:
                self._take_removals(shard, message)
            elif message.kind == messages.REFUSALS:
                self._refusals.take(message)
            elif message.kind == messages.FORWARDS:
                self._take_causes(self._refusals.take_forwarded(message))
            elif message.kind in messages.MARKER_KINDS:
                self._markers.receive(message)
            elif message.kind == messages.SWEEPS:
                roles, keys = (message.entries[name].copy() for name in ("role", "key"))
                interface.note_erasures(self._g.scorer, roles, keys)
            else:
                for key, sender, _ in message.entries.tolist():
                    self._take_ack(key, sender)
        while arrived := self._refusals.take_arrived():
            self._take_causes(self._refusals.take_forwarded(arrived))

    def _take_ack(self, key: int, sender: int) -> None:
        home, waiting = self.pending_erasures.get(key, (0, []))
        if sender in waiting:
            waiting.remove(sender)
            self._changed_erasures[key] = home
            if not waiting:
                del self.pending_erasures[key]
                self._order_sweep(key, DST)

    def _take_removals(self, shard: int, message: Message) -> None:
        """A copy that is not confirmed is newer than a dst that was stored and has expired."""
        g, entries = self._g, message.entries
        slots = memory.admit_role(g, DST, message.ids)
        nodes, keys = g.nodes.info.take(slots), g.ids.entries["hash"][slots]
        ended = nodes["generation"] == entries["generation"]
        ended |= (nodes["generation"] == 0) & entries["erased"]
        self.drop_ahead(slots[ended & nodes["alive"] & (nodes["order"] == FOREIGN)])
        forget(g.ids, g.nodes, slots)
        erased = entries["erased"]
        stored = entries["generation"] != 0
        self.histories.note_departed([shard], keys[stored], entries["generation"][stored])
        self.histories.note_departed([shard], keys[erased], 0)
        g.causes.drop(slots[erased])  # they would follow the acknowledgement
        self.heard_of_erasure |= bool(erased.any())
        for home, key in zip(nodes["shard"][erased].tolist(), keys[erased].tolist(), strict=True):
            if home in self._owned:
                self._take_ack(key, shard)
            else:
                self._acks.append((home, key, shard))

    def _accepts(self, message: Message, slots: Array) -> Array:
        """Say of each entry whether it is for the dst in its slot, or for a new one."""
        generations = message.entries["generation"]
        known = generations == self._g.nodes.info["generation"][slots]
        accepted: Array = np.where(generations, known, ~self._precede_erasure(message, slots))
        return accepted

    def _precede_erasure(self, message: Message, slots: Array) -> Array:
        """Say of each dst whether it was erased, and the sender had yet to hear of that."""
        found = np.zeros(len(slots), bool)
        keys = self._g.ids.entries["hash"][slots].tolist() if self.pending_erasures else ()
        for i, key in enumerate(keys):
            _, waiting = self.pending_erasures.get(key, (0, []))
            found[i] = not set(waiting).isdisjoint(message.senders)
        return found

    def _take_causes(self, message: Message) -> None:
        g, entries, kinds = self._g, message.entries, message.entries["kind"]
        dst, src = message.ids.cut(message.ids.sizes - entries["src_size"])
        slots = memory.admit_role(g, DST, dst)
        used = np.flatnonzero(self._accepts(message, slots) & (kinds == USED))
        used = used[np.argsort(entries["ts"][used], kind="stable")]
        apply_to_dst(g, VISIT, slots[used], entries["ts"][used])
        accepted = self._accepts(message, slots)  # again, as one use may have evicted another's dst
        alive = g.nodes.info["alive"][slots]
        counted = accepted & alive & (kinds >= SCORER_KINDS)
        interface.observe_causes(g.scorer, slots[counted], entries[counted])
        refused = ~accepted & (kinds < SCORER_KINDS) & (entries["generation"] != 0)
        refused &= (kinds == USED) | ~self._precede_erasure(message, slots)
        forget(g.ids, g.nodes, slots[~alive])
        if refused.any():
            self._refusals.refuse(message.take(refused), src.take(refused))

    def _take_steps(self, message: Message) -> None:
        g, slots = self._g, self._g.ids.find(message.ids, DST)
        known = np.flatnonzero(slots >= 0)
        accepted = self._accepts(message.take(known), slots[known])
        known = known[accepted & g.nodes.info["alive"][slots[known]]]
        steps, seen, own = (message.entries[name][known] for name in ("steps", "seen", "own"))
        trained = self._rows.trained
        merging.merge_steps(g, slots[known], trained, steps.astype(np.float32), seen, own)
