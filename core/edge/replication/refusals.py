"""Carries an edge's event on when its dst had already left its home."""

from collections.abc import Callable

import numpy as np

from edgewake.core.edge import memory
from edgewake.core.edge.graph.causes import ADDED, NOWHERE, VOID
from edgewake.core.edge.graph.nodes import DST, SRC, forget
from edgewake.core.edge.graph.recent import MERGER, NOTHING, RECEIPT, tickets_of
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.replication import messages
from edgewake.core.edge.replication.erasing import Erasing
from edgewake.core.edge.replication.messages import Message
from edgewake.core.edge.replication.outbox import Outbox
from edgewake.core.edge.training.applying import EventColumns, apply
from edgewake.core.edge.training.kernels import ADD, DISLIKE
from edgewake.core.native.byte_strings import join
from edgewake.core.native.structs import Array
from edgewake.schemas.erasures import Place


class Refusals:
    """A refused cause goes back to its src's home, which applies the event again, to a new dst.

    If the src was merged meanwhile, the cause is forwarded to the user's home, behind the history.
    It names the user by the merge's ticket, so that no worker keeps an id for it.
    """

    def __init__(
        self, g: Graph, outbox: Outbox, erasing: Erasing, drop: Callable[[Array], None]
    ) -> None:
        self._g, self._outbox, self._erasing, self._drop_copies = g, outbox, erasing, drop
        self.forwarded: list[tuple[int, Message]] = []  # not yet sent, with their users' shards

    def refuse(self, message: Message) -> None:
        """Send each edge back to its src's home, and all else to the sender."""
        dst, src = message.ends()
        homes = np.where(src.sizes, message.entries["shard"], message.senders[0])
        refusals = message._replace(kind=messages.REFUSALS, senders=self._outbox.owned)
        wanted = ~self._were_erased(message)
        void = np.flatnonzero(message.entries["generation"] == VOID)
        ids = join(dst.take(void)).to_text()
        wanted[void] &= np.array([*map(self._erasing.is_recorded, ids)], bool)  # format 2 had none
        self.take(self._send_or_keep(refusals.take(wanted), homes[wanted]))

    def take(self, message: Message) -> None:
        g, entries = self._g, message.entries
        dst, src = message.ends()
        src_slots, dst_slots = memory.admit(g, src, dst)
        again = np.flatnonzero((src.sizes > 0) & ~self._were_erased(message))
        src_keys, dst_keys = (g.ids.entries["hash"][one[again]] for one in (src_slots, dst_slots))
        ended = g.nodes.info["generation"][dst_slots] == entries["generation"]
        self._drop_copies(dst_slots[ended])
        edges = message._replace(ids=dst).take(again)
        again = again[self._find_src(edges, src_keys, dst_keys, entries["other"][again]) >= 0]
        ops = np.where(entries["kind"][again] == ADDED, ADD, DISLIKE)
        columns = entries["ts"][again], entries["amount"][again], ops, (), _places(entries[again])
        forget(g.ids, g.nodes, np.append(src_slots[src_slots >= 0], dst_slots))
        apply(g, EventColumns(src.take(again), dst.take(again), *columns))

    def take_forwarded(self, message: Message) -> Message:
        """Send them as the users' own causes, as only a dst's home knows if it is erased by now.

        Return the causes for the homes that are here.
        """
        g, receipts = self._g, self._g.recent.receipts(message.entries["other"])
        absorbed = receipts["kind"] == RECEIPT
        message, receipts = message.take(absorbed), receipts[absorbed]
        dst = memory.admit_role(g, DST, message.ids)
        homes, keys = g.nodes.info["shard"][dst], g.ids.entries["hash"][dst]
        forget(g.ids, g.nodes, dst)
        users = self._find_src(message, receipts["node"].copy(), keys, receipts["stamp"])
        found = users >= 0
        message, src = message.take(found), g.ids.of(users[found])
        entries, nodes = message.entries, g.nodes.info.take(users[found])
        entries["other"] = nodes["stamp"]  # as a restored clock may be below a receipt's
        entries["shard"], entries["src_size"] = nodes["shard"], src.sizes
        causes = Message(messages.CAUSES, self._outbox.owned, entries, join(message.ids, src))
        return self._send_or_keep(causes, homes[found])

    def take_arrived(self) -> Message | None:
        """Return a forwarded cause that needs no mail, as its history was absorbed here."""
        receipts, owned = self._g.recent.receipts, self._outbox.owned
        for i, (shard, message) in enumerate(self.forwarded):
            if shard in owned and receipts(message.entries["other"])["kind"][0] == RECEIPT:
                return self.forwarded.pop(i)[1]
        return None

    def queue_forwarded(self) -> None:
        for shard, message in self.forwarded:
            self._outbox.queue(self._outbox.to_each(message, [shard]))
        self.forwarded.clear()

    def _send_or_keep(self, message: Message, homes: Array) -> Message:
        """Queue the entries for other workers, and return the rest."""
        here = np.isin(homes, self._outbox.owned)
        self._outbox.queue(self._outbox.to_homes(message.take(~here), homes[~here]))
        return message.take(here)

    def _find_src(self, edges: Message, src: Array, dst: Array, stamps: Array) -> Array:
        """Return the slot of each edge's src, or -1 if it or the edge has left since the stamp.

        `src` and `dst` are hashes. The edge of a src that was merged is forwarded.
        """
        g, fates = self._g, self._g.recent.fates(src, dst, stamps)
        for i in np.flatnonzero(fates["kind"] == MERGER).tolist():
            edge = edges.take(np.array([i]))._replace(kind=messages.FORWARDS)
            edge.entries["other"] = tickets_of(fates[[i]])
            self.forwarded.append((int(fates["other"][i]), edge))
        slots = g.ids.find_hashed(src, SRC)
        slots[fates["kind"] != NOTHING] = -1
        return np.where((slots >= 0) & g.nodes.info["alive"][slots], slots, -1)

    def _were_erased(self, message: Message) -> Array:
        """Say of each cause whether it is of an edge, and either of its ends was erased since."""
        found, edges = np.zeros(len(message.entries), bool), message.entries["src_size"] > 0
        message, followed = message.take(edges), self._erasing.followed
        dsts, srcs = (join(ids).to_text() for ids in message.ends())
        whens = zip(_places(message.entries), message.entries["ts"].tolist(), strict=True)
        found[edges] = [
            followed("dst", dst, *when) or followed("src", src, *when)
            for dst, src, when in zip(dsts, srcs, whens, strict=True)
        ]
        return found


def _places(causes: Array) -> list[Place | None]:
    return [None if one == NOWHERE else one for one in causes[["partition", "offset"]].tolist()]
