"""Finds the recent events that no edge in the mail is older than, and drops their entries."""

import secrets

import numpy as np

from edgewake.core.edge.graph.recent import tickets_of
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication import messages
from edgewake.core.edge.replication.messages import Message
from edgewake.core.edge.replication.outbox import Outbox, Outgoing


class Markers:
    """A marker goes to every shard, behind the causes. Each echo returns behind that shard's mail.

    With the last echo, the entries that were marked as it left can go. Each merge among them then
    closes its receipt, behind the adds that it has forwarded.

    Owned shards get all this by mail too, as earlier owners' mail may wait there. A restored worker
    sends a new marker, whose random key tells its echoes from those of any older one.
    """

    def __init__(self, g: Graph, outbox: Outbox) -> None:
        self._recent, self._outbox = g.recent, outbox
        self._key = self._awaited = 0
        self._echoes: list[tuple[int, int]] = []  # the shard to tell, and the marker's key
        self._closings: list[tuple[int, int]] = []  # the user's shard, and the merge's ticket

    def unsettled(self) -> bool:
        return bool(self._echoes or self._closings or self._may_send())

    def receive(self, shard: int, message: Message) -> None:
        keys = message.entries["key"]
        if message.kind == messages.MARKERS:
            self._echoes += [(sender, int(keys[0])) for sender in message.senders]
        elif message.kind == messages.CLOSINGS:
            self._recent.close(shard, keys)
        elif echoes := np.count_nonzero(keys == self._key):
            self._awaited -= int(echoes)
            if not self._awaited:
                mergers = self._recent.drop_marked()
                self._closings += zip(mergers["other"], tickets_of(mergers), strict=True)

    def outgoing(self, full: bool) -> Outgoing:
        """Make one commit's messages, which must follow its causes, refusals and forwards."""
        for kind, queued in ((messages.ECHOES, self._echoes), (messages.CLOSINGS, self._closings)):
            if queued:
                shards, keys = np.array(queued).T
                queued.clear()
                yield from self._outbox.to_homes(self._outbox.of_keys(kind, keys), shards)
        if full and self._may_send() and self._recent.mark():
            shards = self._outbox.shards
            self._key, self._awaited = secrets.randbits(63), len(shards) * len(self._outbox.owned)
            marker = self._outbox.of_keys(messages.MARKERS, np.array([self._key]))
            yield from self._outbox.to_each(marker, shards)

    def _may_send(self) -> bool:
        return not self._awaited and bool(self._recent.scalars["changed"][0])
