"""Brings a merged visitor's history to its user's home."""

from collections import defaultdict

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.nodes import DST, SRC, forget, homes_of
from edgewake.core.edge.graph.recent import ticket_of
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication.outbox import Outbox
from edgewake.core.edge.training.visitors import VisitorHistory, absorb
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.schemas.erasures import node_hash


class Histories:
    """An edge to an unconfirmed copy goes by its dst's home, which may have erased the dst."""

    def __init__(self, g: Graph, outbox: Outbox, erasures: ErasureRecords) -> None:
        self._g, self._outbox, self._erasures = g, outbox, erasures

    def hand_over(self, visitor: bytes, history: VisitorHistory) -> None:
        """Give a visitor's history to its user: at once, or with the next commit."""
        g, (shard, home) = self._g, self._homes([visitor, history.user])
        if not g.clock.shards["owned"].all():
            g.clock.scalars["stamp"] += 1
            slots = memory.admit_role(g, SRC, ByteStrings.of_bytes([visitor]))
            key, stamp = int(g.ids.entries["hash"][slots[0]]), int(g.clock.scalars["stamp"][0])
            forget(g.ids, g.nodes, slots)
            g.recent.note(shard, key, stamp, home)
            history = history._replace(ticket=ticket_of(key, stamp))
        if home not in self._outbox.owned:
            self._send(home, history)
        elif history.place:  # even on a lone worker, as it may have waited in a mailbox
            self.take(history)
        else:
            absorb(g, history)

    def take(self, history: VisitorHistory) -> None:
        """It went by the visitor's home, so its user's erasure may have overtaken it."""
        if history.unconfirmed:
            self._confirm(history)
            return
        erasures = self._erasures.of(node_hash("src", history.user.decode()))
        if not any(one.follows(history.place, history.ts) for one in erasures):
            absorb(self._g, history)

    def _send(self, home: int, history: VisitorHistory) -> None:
        confirmed = [edge for edge in history.edges if edge[1]]
        self._outbox.queue_history(home, history._replace(edges=confirmed))
        others, by_home = [edge for edge in history.edges if not edge[1]], defaultdict(list)
        for edge, shard in zip(others, self._homes([edge[0] for edge in others]), strict=True):
            by_home[shard].append(edge)
        for shard, edges in by_home.items():
            part = history._replace(edges=edges, row=b"", ticket=0, unconfirmed=True)
            self._outbox.queue_history(shard, part)

    def _confirm(self, history: VisitorHistory) -> None:
        """The visitor's causes came first, so a dst that is not here has left."""
        slots = self._g.ids.find(ByteStrings.of_bytes([edge[0] for edge in history.edges]), DST)
        generations = np.zeros(len(slots), np.int64)
        generations[slots >= 0] = self._g.nodes.info["generation"][slots[slots >= 0]]
        found = zip(history.edges, generations.tolist(), strict=True)
        edges = [(dst, one, weight, count) for (dst, _, weight, count), one in found if one]
        if not edges:
            return
        [home], history = self._homes([history.user]), history._replace(unconfirmed=False)
        if home in self._outbox.owned:
            self.take(history._replace(edges=edges))
        else:
            self._outbox.queue_history(home, history._replace(edges=edges))

    def _homes(self, ids: list[bytes]) -> list[int]:
        homes: list[int] = homes_of(ByteStrings.of_bytes(ids), len(self._g.clock.shards)).tolist()
        return homes
