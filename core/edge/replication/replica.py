"""The edge model's part in a group: the messages between copies of dst and their homes."""

from collections import defaultdict
from collections.abc import Callable
from itertools import repeat

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.causes import ALL_SENDERS, SCORER_KINDS, USED, VOID
from edgewake.core.edge.graph.dirty import dirty_slots
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, forget, homes_of
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication import merging, messages
from edgewake.core.edge.replication.copies import Copies
from edgewake.core.edge.replication.erasing import Erasing
from edgewake.core.edge.replication.histories import Histories
from edgewake.core.edge.replication.markers import Markers
from edgewake.core.edge.replication.messages import Message
from edgewake.core.edge.replication.outbox import Outbox, Outgoing
from edgewake.core.edge.replication.refusals import Refusals
from edgewake.core.edge.replication.removals import Removals
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.edge.training.applying import apply_to_dst
from edgewake.core.edge.training.kernels import VISIT
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import encode, join
from edgewake.core.native.structs import Array
from edgewake.schemas.events import EdgeEvent, Event, both_ways, first_home, tags_apart


class EdgeReplica(Copies):
    """Routes events, and sends causes and steps from copies to their homes.

    An event's home is its visitor's, or else its src's, or else its dst's.

    A cause names the generation of the dst that it was made to. If that one has left, the home
    refuses it. The sender then drops its copy.
    """

    def __init__(self, g: Graph, preset: Preset, erasures: ErasureRecords) -> None:
        super().__init__(g, preset)
        self.outbox = outbox = Outbox(self._rows, g.clock.shards["owned"])
        self.heard_of_erasure = False  # on any shard; the reader resets it
        self.erasing = Erasing(g, outbox, erasures, preset.lists)
        self.histories = Histories(g, outbox, self.erasing)
        self._refusals = Refusals(g, outbox, self.erasing, self.drop_ahead)
        self._removals = Removals(g, outbox, self.erasing, self)
        self._markers = Markers(g, outbox)

    def homes(self, ids: list[str]) -> list[int]:
        shards: list[int] = homes_of(encode(ids), len(self._g.clock.shards)).tolist()
        return shards

    def route(self, events: list[EdgeEvent]) -> tuple[list[EdgeEvent], dict[int, list[Event]]]:
        if self._g.settings["mirrored"][0]:
            events = both_ways(events)
        if not self.outbox.foreign:
            return events, {}
        here, owned = [], set(self.outbox.owned)
        elsewhere: dict[int, list[Event]] = defaultdict(list)
        if any(event.tags for event in events):
            events = [part for event in events for part in tags_apart(event)]
        for event, home in zip(events, self.homes([*map(first_home, events)]), strict=True):
            if home in owned:
                here.append(event)
            else:
                elsewhere[home].append(event)
        return here, elsewhere

    def take_forwarded(
        self, events: list[EdgeEvent], apply: Callable[[list[EdgeEvent]], object]
    ) -> None:
        """An erasure may yet wait in another mailbox, so each edge has a cause, even at home."""
        self.erasing.catch_up()
        self.expect_mail(forwarded=True)
        apply(self.unerased(events))
        self.expect_mail()

    def unerased(self, events: list[EdgeEvent]) -> list[EdgeEvent]:
        return [event for event in events if not self.erasing.has_overtaken(event)]

    def expect_mail(self, forwarded: bool = False) -> None:
        """Have events leave what is needed to judge late mail, unless none can come."""
        causes, in_group = self._g.causes.scalars, forwarded or bool(self.outbox.foreign)
        causes["in_group"], causes["at_home"] = in_group, forwarded
        self._g.recent.scalars["racing"] = in_group or bool(self.erasing.pending)

    def note_erased(self, src: Array, dst: Array) -> None:
        """Take the slots of nodes that were erased here."""
        if not self._g.causes.scalars["in_group"][0]:
            return
        dst = np.unique(dst)
        self._removals.queue_erased(dst, self.erasing.begin(src, dst))
        if len(unsent := self._g.causes.take_of(dst)):
            self._take_causes(self._message_of(unsent))

    def unsettled(self) -> bool:
        causes = self._g.causes.scalars["count"][0]
        unsent = causes or self.outbox.queued_bytes or self._refusals.forwarded
        return bool(unsent or self.erasing.unsettled() or self._markers.unsettled())

    def outgoing(self, full: bool) -> list[tuple[int, bytes]]:
        """Make one commit's messages.

        Acknowledgements go first, as they admit later causes; and causes before histories, whose
        dst they create.
        """
        self._refusals.queue_forwarded()
        if not (self.outbox.foreign or self.unsettled()):
            return []
        dirty = dirty_slots(self._g.dirty) if self.outbox.foreign else np.zeros(0, np.int32)
        orders = self._g.nodes.info["order"][dirty]
        home, copies = dirty[orders == HOME], dirty[orders == FOREIGN]
        return [
            *self.erasing.send_acks(),
            *self._send_causes(copies),
            *self.outbox.take(),
            *self._removals.send(home),
            *(self._send_steps(copies) if full else ()),
            *self.erasing.send_orders(),
            *self._markers.outgoing(full),
        ]

    def _send_causes(self, copies: Array) -> Outgoing:
        """Of a copy that was dropped since, only the edges matter: its home will send them back."""
        nodes, noted = self._g.nodes.info, self._g.causes.take()
        is_live = nodes["alive"][noted["slot"]] & (
            (noted["generation"] == 0) | (noted["generation"] == nodes["generation"][noted["slot"]])
        )
        used = copies[nodes["due"][copies]]
        nodes["due"][used] = False
        uses = np.zeros(len(used), noted.dtype)
        uses["slot"], uses["src"], uses["shard"], uses["kind"] = used, -1, ALL_SENDERS, USED
        uses["generation"], uses["ts"] = nodes["generation"][used], nodes["ts"][used]
        causes = np.concatenate((uses, noted[is_live | (noted["src"] >= 0)]))
        return self.outbox.to_homes(self._message_of(causes), nodes["shard"][causes["slot"]])

    def _message_of(self, causes: Array) -> Message:
        g = self._g
        src = g.ids.of(np.maximum(causes["src"], 0))
        src = src._replace(sizes=src.sizes * (causes["src"] >= 0))
        columns = {name: causes[name] for name in messages.CAUSE_COLUMNS}
        ids = join(g.ids.of(causes["slot"]), src)
        return self.outbox.message(messages.CAUSES, ids, src_size=src.sizes, **columns)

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
        self.erasing.catch_up()
        for message in messages.decode(self._rows, data):
            if isinstance(message, VisitorHistory):
                self.histories.take(shard, message)
            elif message.kind == messages.CAUSES:
                self._take_causes(message)
            elif message.kind == messages.STEPS:
                self._take_steps(message)
            elif message.kind == messages.REMOVALS:
                self._removals.take(shard, message)
                self.heard_of_erasure |= bool(message.entries["erased"].any())
            elif message.kind == messages.REFUSALS:
                self._refusals.take(message)
            elif message.kind == messages.FORWARDS:
                self._take_causes(self._refusals.take_forwarded(message))
            elif message.kind in messages.MARKER_KINDS:
                self._markers.receive(shard, message)
            elif message.kind == messages.SWEEPS:
                roles, keys = (message.entries[name].copy() for name in ("role", "key"))
                interface.note_erasures(self._g.scorer, roles, keys)
            else:
                self.erasing.take_acks(message.entries["key"], message.entries["shard"])
                self.expect_mail()
        while arrived := self._refusals.take_arrived():
            self._take_causes(self._refusals.take_forwarded(arrived))

    def _accepts(self, generations: Array, slots: Array, unheard: Array) -> Array:
        """Say of each entry whether it is for the dst in its slot, or for a new one."""
        known = generations == self._g.nodes.info["generation"][slots]
        accepted: Array = np.where(generations, known, ~unheard)
        return accepted

    def _take_causes(self, message: Message) -> None:
        g, entries, kinds = self._g, message.entries.copy(), message.entries["kind"]
        slots, generations = memory.admit_role(g, DST, message.ends()[0]), entries["generation"]
        unheard = self._unheard(message, slots)
        generations[unheard & (kinds != USED)] = VOID
        used = np.flatnonzero(self._accepts(generations, slots, unheard) & (kinds == USED))
        used = used[np.argsort(entries["ts"][used], kind="stable")]
        apply_to_dst(g, VISIT, slots[used], entries["ts"][used])
        # Again, as one use may have evicted another's dst.
        accepted, alive = self._accepts(generations, slots, unheard), g.nodes.info["alive"][slots]
        counted = accepted & alive & (kinds >= SCORER_KINDS)
        interface.observe_causes(g.scorer, slots[counted], entries[counted])
        refused = ~accepted & (kinds < SCORER_KINDS) & (generations != 0)
        forget(g.ids, g.nodes, slots[~alive])
        if refused.any():
            self._refusals.refuse(message._replace(entries=entries).take(refused))

    def _unheard(self, causes: Message, slots: Array) -> Array:
        """Say of each whether it was made before the news of its dst's erasure.

        A use was not, if any edge to its dst was not.
        """
        entries, senders = causes.entries, causes.senders
        shards = (senders if one == ALL_SENDERS else [one] for one in entries["shard"])
        unheard = self.erasing.awaits(slots, shards)
        if unheard.any():
            later = ~unheard & (entries["src_size"] > 0) & (entries["generation"] != VOID)
            unheard[(entries["kind"] == USED) & np.isin(slots, slots[later])] = False
        return unheard

    def _take_steps(self, message: Message) -> None:
        g, slots = self._g, self._g.ids.find(message.ids, DST)
        known = np.flatnonzero(slots >= 0)
        unheard = self.erasing.awaits(slots[known], repeat(message.senders))
        accepted = self._accepts(message.entries["generation"][known], slots[known], unheard)
        known = known[accepted & g.nodes.info["alive"][slots[known]]]
        steps, seen, own = (message.entries[name][known] for name in ("steps", "seen", "own"))
        trained = self._rows.trained
        merging.merge_steps(g, slots[known], trained, steps.astype(np.float32), seen, own)
