"""Brings a merged visitor's history to its user's home."""

from itertools import compress

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.nodes import DST, forget, homes_of
from edgewake.core.edge.graph.recent import MERGER, tickets_of
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication.erasing import Erasing
from edgewake.core.edge.replication.outbox import Outbox
from edgewake.core.edge.training.visitors import VisitorHistory, absorb
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array


class Histories:
    """While a history is in the mail, its user may be erased, and any of its dst may leave."""

    def __init__(self, g: Graph, outbox: Outbox, erasing: Erasing) -> None:
        self._g, self._outbox, self._erasing = g, outbox, erasing

    def hand_over(self, history: VisitorHistory, shard: int, visitor: int) -> None:
        """Give the history of a shard's visitor, which is named by its hash, to its user.

        That takes no mail on a lone worker, nor between owned shards that have the same news of
        its dst's erasures.
        """
        g, ticket = self._g, 0
        [home] = homes_of(ByteStrings.of_bytes([history.user]), len(g.clock.shards)).tolist()
        if g.recent.expects(visitor):
            [ticket] = tickets_of(g.recent.note(MERGER, shard, np.array([visitor]), home)).tolist()
        dst = self._look_up(history)[0] if self._outbox.foreign and g.recent.has_erasures() else ()
        history = history._replace(ticket=ticket, erasures=self._tickets(shard, dst))
        if home in self._outbox.foreign or history.erasures != self._tickets(home, dst):
            self._outbox.queue_history(home, history)
        elif not (history.place and self._user_was_erased(history)):  # the merge may be late
            absorb(g, history)

    def take(self, shard: int, history: VisitorHistory) -> None:
        if not self._user_was_erased(history):
            absorb(self._g, self._without_departed(shard, history))

    def _tickets(self, shard: int, dst: Array | tuple[()]) -> tuple[int, ...]:
        return tuple(sorted(self._g.recent.tickets(shard, dst).tolist())) if len(dst) else ()

    def _without_departed(self, shard: int, history: VisitorHistory) -> VisitorHistory:
        """`absorb` would take such a dst for one that is too new for this worker."""
        keys, own = self._look_up(history)
        sent = np.array([edge[1] for edge in history.edges], np.uint32)
        erasures = self._g.recent.erasures(keys)
        later = (erasures["shard"] == shard) & ~np.isin(erasures["other"], history.erasures)
        left, doubtful = np.isin(keys, erasures["node"][later]), own != sent
        left[doubtful] |= self._g.recent.have_departed(keys[doubtful], sent[doubtful])
        return history._replace(edges=[*compress(history.edges, ~left)])

    def _look_up(self, history: VisitorHistory) -> tuple[Array, Array]:
        """Return the hashes of its dst, and the generations that this worker has of them."""
        g = self._g
        slots = memory.admit_role(g, DST, ByteStrings.of_bytes([one[0] for one in history.edges]))
        found = g.ids.entries["hash"][slots], g.nodes.info["generation"][slots]
        forget(g.ids, g.nodes, slots)
        return found

    def _user_was_erased(self, history: VisitorHistory) -> bool:
        return self._erasing.followed("src", history.user.decode(), history.place, history.ts)
