"""Brings a merged visitor's history to its user's home."""

from itertools import compress, product

from edgewake.core.edge import memory
from edgewake.core.edge.graph.nodes import DST, forget, homes_of
from edgewake.core.edge.graph.recent import ERASURE
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication.outbox import Outbox
from edgewake.core.edge.training.visitors import VisitorHistory, absorb
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array
from edgewake.schemas.erasures import node_hash


class Histories:
    """An erasure may overtake a history: that of its user, or of one of its dst."""

    def __init__(self, g: Graph, outbox: Outbox, erasures: ErasureRecords) -> None:
        self._g, self._outbox, self._erasures = g, outbox, erasures

    def hand_over(self, history: VisitorHistory) -> None:
        """Give a visitor's history to its user: at once, or with the next commit."""
        [home] = homes_of(ByteStrings.of_bytes([history.user]), len(self._g.clock.shards)).tolist()
        if home not in self._outbox.owned:
            self._outbox.queue_history(home, history)
        elif not (history.place and self._user_was_erased(history)):  # a merge is mailed too
            absorb(self._g, history)

    def take(self, history: VisitorHistory) -> None:
        """An edge that names no generation would bring back a dst that was just erased."""
        if self._user_was_erased(history):
            return
        g, new = self._g, [dst for dst, generation, *_ in history.edges if not generation]
        slots = memory.admit_role(g, DST, ByteStrings.of_bytes(new))
        erased = set(compress(new, g.recent.erased(g.ids.entries["hash"][slots])))
        forget(g.ids, g.nodes, slots)
        absorb(g, history._replace(edges=[one for one in history.edges if one[0] not in erased]))

    def note_erased(self, dst: Array, shards: list[int]) -> None:
        """Keep the dst with these hashes out of the histories that are in the mail for `shards`."""
        for key, shard in product(dst.tolist(), shards):
            self._g.recent.note(ERASURE, shard, key)

    def _user_was_erased(self, history: VisitorHistory) -> bool:
        erasures = self._erasures.of(node_hash("src", history.user.decode()))
        return any(one.follows(history.place, history.ts) for one in erasures)
