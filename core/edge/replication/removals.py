"""Tells every shard that a dst has left its home, and drops the copies there."""

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.dirty import mark_due
from edgewake.core.edge.graph.nodes import DST, FOREIGN, forget
from edgewake.core.edge.graph.recent import DEPARTURE
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication import messages
from edgewake.core.edge.replication.copies import Copies
from edgewake.core.edge.replication.erasing import Erasing
from edgewake.core.edge.replication.messages import Message
from edgewake.core.edge.replication.outbox import Outbox, Outgoing
from edgewake.core.native.structs import Array


class Removals:
    """Each names the generation that was last stored. One with a ticket is news of an erasure."""

    def __init__(self, g: Graph, outbox: Outbox, erasing: Erasing, copies: Copies) -> None:
        self._g, self._outbox, self._erasing, self._copies = g, outbox, erasing, copies
        self._erased: list[int] = []  # slots, since the last commit

    def queue_erased(self, slots: Array, tickets: Array) -> None:
        """Put the news ahead of all later histories and refusals."""
        if self._outbox.foreign:
            self._outbox.queue(self._announce(slots, tickets))
            self._erased += slots.tolist()

    def send(self, slots: Array) -> Outgoing:
        """Announce the others that have left, among the dirty dst at home."""
        nodes, stored = self._g.nodes.info, self._stored_generations(slots)
        replaced = (stored != 0) & (stored != nodes["generation"][slots])
        if len(left := slots[replaced | ~nodes["alive"][slots]]):
            left = left[~np.isin(left, self._erased)]
            yield from self._announce(left, np.zeros(len(left), np.int64))
        self._erased.clear()

    def take(self, shard: int, message: Message) -> None:
        """An unconfirmed copy that was used later than the dst that expired is of the next one."""
        g, entries = self._g, message.entries
        slots = memory.admit_role(g, DST, message.ids)
        nodes, keys = g.nodes.info.take(slots), g.ids.entries["hash"][slots]
        generations, erased = entries["generation"], entries["erased"]
        stored, foreign = generations != 0, nodes["order"] == FOREIGN
        unconfirmed = foreign & nodes["alive"] & (nodes["generation"] == 0)
        later = unconfirmed & (erased | (nodes["seen"] > entries["seen"]))
        mark_due(g.dirty, slots[later & ~erased])  # in case its home has had that use already
        ended = foreign & nodes["alive"] & (nodes["generation"] == generations) & ~later
        self._copies.drop_ahead(slots[ended])
        unseen = foreign & stored & (later | ~nodes["alive"])
        unseen[unseen] = ~g.recent.have_departed(keys[unseen], generations[unseen])
        self._copies.await_ends(keys[unseen], generations[unseen])
        g.recent.note(DEPARTURE, shard, keys[stored], generations[stored])
        if erased.any():
            news = keys[erased], nodes["shard"][erased], entries["ticket"][erased]
            self._erasing.hear(shard, *news)
        forget(g.ids, g.nodes, slots)

    def _stored_generations(self, slots: Array) -> Array:
        g = self._g
        generations: Array = g.dirty.entries["generation"][g.nodes.info["dirty"][slots] - 1]
        return generations

    def _announce(self, slots: Array, tickets: Array) -> Outgoing:
        g, generations = self._g, self._stored_generations(slots)
        keys, stored = g.ids.entries["hash"][slots], generations != 0
        for shard in self._outbox.owned:
            g.recent.note(DEPARTURE, shard, keys[stored], generations[stored])
        columns = {"generation": generations, "seen": g.nodes.info["seen"][slots]}
        columns |= {"erased": tickets != 0, "ticket": tickets}
        message = self._outbox.message(messages.REMOVALS, g.ids.of(slots), **columns)
        return self._outbox.to_each(message, self._outbox.foreign)
