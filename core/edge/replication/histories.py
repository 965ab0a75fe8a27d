"""Brings a merged visitor's history to its user's home."""

from edgewake.core.edge import memory
from edgewake.core.edge.graph.nodes import DST, forget, homes_of
from edgewake.core.edge.graph.recent import DEPARTURE
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication.outbox import Outbox
from edgewake.core.edge.training.visitors import VisitorHistory, absorb
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array
from edgewake.schemas.erasures import node_hash


class Histories:
    """While a history is in the mail, its user may be erased, and any of its dst may leave."""

    def __init__(self, g: Graph, outbox: Outbox, erasures: ErasureRecords) -> None:
        self._g, self._outbox, self._erasures = g, outbox, erasures

    def hand_over(self, history: VisitorHistory) -> None:
        """Give a visitor's history to its user: at once, or with the next commit."""
        [home] = homes_of(ByteStrings.of_bytes([history.user]), len(self._g.clock.shards)).tolist()
        if home not in self._outbox.owned:
            self._outbox.queue_history(home, history)
        elif not (history.place and self._user_was_erased(history)):  # the merge may be late
            absorb(self._g, history)

    def take(self, history: VisitorHistory) -> None:
        if not self._user_was_erased(history):
            absorb(self._g, self._without_departed(history))

    def note_departed(self, shards: list[int], dst: Array, generations: Array | int) -> None:
        """Keep the dst with these hashes out of the histories that are in the mail for `shards`."""
        for shard in shards:
            self._g.recent.note(DEPARTURE, shard, dst, generations)

    def _without_departed(self, history: VisitorHistory) -> VisitorHistory:
        """`absorb` would take such a dst for one that is too new for this worker."""
        g, edges = self._g, history.edges
        slots = memory.admit_role(g, DST, ByteStrings.of_bytes([edge[0] for edge in edges]))
        keys, own = g.ids.entries["hash"][slots], g.nodes.info["generation"][slots]
        forget(g.ids, g.nodes, slots)
        departed = g.recent.departures(keys[(own == 0) | (own != [edge[1] for edge in edges])])
        found = zip(edges, keys.tolist(), strict=True)
        return history._replace(edges=[one for one, key in found if (key, one[1]) not in departed])

    def _user_was_erased(self, history: VisitorHistory) -> bool:
        erasures = self._erasures.of(node_hash("src", history.user.decode()))
        return any(one.follows(history.place, history.ts) for one in erasures)
