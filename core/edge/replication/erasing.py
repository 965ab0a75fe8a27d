"""Carries out an erasure on every shard, though older mail may still name the erased."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from edgewake.core.edge.graph.nodes import DST, SRC
from edgewake.core.edge.graph.recent import ERASURE
from edgewake.core.edge.memory import Graph
from edgewake.core.edge.records import formats
from edgewake.core.edge.records.loading import PendingErasures
from edgewake.core.edge.replication import messages
from edgewake.core.edge.replication.outbox import Outbox, Outgoing
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers import interface
from edgewake.core.edge.training.applying import apply_to_dst, apply_to_edges
from edgewake.core.edge.training.kernels import DROP, UNLINK
from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.structs import Array
from edgewake.core.records import RecordColumns
from edgewake.schemas.erasures import Place, node_hash
from edgewake.schemas.events import EdgeEvent


class Erasing:
    """A shard that reads the news of an erasure drops its edges to the dst. Their generation cannot
    tell the older ones, as a copy that is not confirmed has none, and then takes the next.

    So each shard keeps the erasure's ticket, and acknowledges it. Until then the home refuses its
    edges, and those that are later than the erasure are applied again. The home holds the erasure
    pending until all have acknowledged, and then closes the ticket everywhere, behind older mail.

    A message may also name an erased node in a list. So each shard is told to sweep its rows once
    no such message can follow: for a src at once, and for a dst after the last acknowledgement.
    """

    def __init__(self, g: Graph, outbox: Outbox, records: ErasureRecords, lists: bool) -> None:
        self._g, self._outbox, self._records, self._lists = g, outbox, records, lists
        self.pending: PendingErasures = {}
        self._restored = True  # and no mail was read since
        self._unsaved: dict[int, int] = {}
        self._acks: list[tuple[int, int, int]] = []  # home, key, the acknowledging shard
        self._sweeps: list[tuple[int, int]] = []  # key, role
        self._closings: list[int] = []

    def unsettled(self) -> bool:
        return bool(self._acks or self._sweeps or self._closings or self._unsaved)

    def begin(self, src: Array, dst: Array) -> Array:
        """Note that the nodes in these slots were erased at home. Return the dst's tickets.

        Owned shards acknowledge too, as their earlier owners' causes may be in the mail.
        """
        g, outbox = self._g, self._outbox
        for key in g.ids.entries["hash"][src].tolist() if outbox.foreign else ():
            self._order_sweep(key, SRC)
        keys, homes = g.ids.entries["hash"][dst], g.nodes.info["shard"][dst]
        tickets: Array = keys ^ secrets.randbits(63)
        for shard in outbox.owned:
            self._acknowledge(shard, keys, homes, tickets)
        for key, home in zip(keys.tolist(), homes.tolist(), strict=True):
            self.pending.setdefault(key, (home, []))[1].extend(outbox.shards)
            self._unsaved[key] = home
        return tickets

    def hear(self, shard: int, keys: Array, homes: Array, tickets: Array) -> None:
        """Take the news of erasures for one shard, once. Formats 1 and 2 had no tickets."""
        g, new = self._g, ~np.isin(tickets, self._g.recent.tickets(shard, keys))
        keys, homes, tickets = keys[new], homes[new], tickets[new]
        slots, nodes = g.ids.find_hashed(keys, DST), g.nodes.info
        held = np.flatnonzero(slots >= 0)
        found = nodes.take(slots[held])
        held = held[found["alive"] & ((tickets[held] != 0) | (found["generation"] == 0))]
        if len(held):
            self._drop_older_edges(slots[held], tickets[held])
        g.causes.void(slots, shard)  # they would follow the acknowledgement
        self._acknowledge(shard, keys, homes, tickets)
        if not self._outbox.foreign:  # a backup waits for no acknowledgement
            interface.note_erasures(g.scorer, np.full(len(keys), DST), keys)

    def catch_up(self) -> None:
        """Before the first mail, give owned shards the news of what is pending here.

        Their refused edges are applied again without mail, and must not be dropped after that.
        """
        if not self._restored:
            return
        self._restored, tickets, news = False, defaultdict(list), defaultdict(list)
        newest_first = self._g.recent.erasures(list(self.pending))[::-1]
        for key, shard, ticket in newest_first[["node", "shard", "other"]].tolist():
            tickets[key, shard].append(ticket)
        for key, (home, waiting) in self.pending.items():
            for shard in self._outbox.owned:
                for age, ticket in enumerate(tickets[key, home][: waiting.count(shard)]):
                    news[age, shard].append((key, home, ticket))
        for (_, shard), rows in sorted(news.items(), reverse=True):
            self.hear(shard, *np.array(rows).T)

    def followed(self, role: str, id: str, place: Place | None, ts: float) -> bool:
        """Say whether a node was erased after an event, as far as this worker knows."""
        return any(self._records.follow(node, place, ts) for node in self._hashes(role, id))

    def has_overtaken(self, event: EdgeEvent) -> bool:
        """Say whether its dst was erased at a later offset."""
        if not (event.place and self._records.reach(event.place)) or event.op in ("erase", "merge"):
            return False
        return self.followed("dst", event.dst, event.place, np.inf)

    def is_recorded(self, dst: str) -> bool:
        return any(node in self._records.nodes for node in self._hashes("dst", dst))

    def take_acks(self, keys: Array, senders: Array) -> None:
        finished = []
        for key, sender in zip(keys.tolist(), senders.tolist(), strict=True):
            home, waiting = self.pending.get(key, (0, []))
            if sender in waiting:
                waiting.remove(sender)
                self._unsaved[key] = home
                if not waiting:
                    del self.pending[key]
                    self._order_sweep(key, DST)
                    finished.append(key)
        if finished:
            self._closings += np.unique(self._g.recent.erasures(finished)["other"]).tolist()

    def awaits(self, slots: Array, shards: Iterable[Sequence[int]]) -> Array:
        """Say of each dst whether it was erased, and any of its `shards` has yet to acknowledge."""
        found = np.zeros(len(slots), bool)
        keys = self._g.ids.entries["hash"][slots].tolist() if self.pending else ()
        for i, (key, some) in enumerate(zip(keys, shards, strict=False)):
            found[i] = key in self.pending and not set(self.pending[key][1]).isdisjoint(some)
        return found

    def send_acks(self) -> Outgoing:
        """An owned home gets them by mail too, behind the causes of the shard's earlier owner."""
        if self._acks:
            (homes, keys, shards), self._acks = np.array(self._acks).T, []
            acks = self._outbox.of_keys(messages.ACKS, keys, shard=shards)
            yield from self._outbox.to_homes(acks, homes)

    def send_orders(self) -> Outgoing:
        """Owned shards get them too, behind the causes and histories in their mailboxes."""
        outbox, shards = self._outbox, self._outbox.shards
        if self._sweeps:
            (keys, roles), self._sweeps = np.array(self._sweeps).T, []
            yield from outbox.to_each(outbox.of_keys(messages.SWEEPS, keys, role=roles), shards)
        if self._closings:
            tickets, self._closings = np.array(self._closings), []
            yield from outbox.to_each(outbox.of_keys(messages.CLOSINGS, tickets), shards)

    def rewrite(self) -> None:
        self._unsaved |= {key: home for key, (home, _) in self.pending.items()}

    def save(self) -> list[RecordColumns]:
        """Return the private records of the pending erasures that have changed."""
        rows = []
        for key, home in self._unsaved.items():
            _, waiting = self.pending.get(key, (home, []))
            value = np.array(waiting, "<i4").tobytes()
            rows.append((home, formats.ERASURE_KEY + key.to_bytes(8, "little"), value))
        self._unsaved.clear()
        return RecordColumns.of_rows(rows)

    def _hashes(self, role: str, id: str) -> list[bytes]:
        roles = ("src", "dst") if self._g.settings["mirrored"][0] else (role,)
        return [node_hash(one, id) for one in roles] if self._records.nodes else []

    def _acknowledge(self, shard: int, keys: Array, homes: Array, tickets: Array) -> None:
        self._g.recent.note(ERASURE, shard, keys[tickets != 0], tickets[tickets != 0])
        self._acks += zip(homes.tolist(), keys.tolist(), repeat(shard))

    def _drop_older_edges(self, dst: Array, tickets: Array) -> None:
        """Keep those of the shards that have had this news before."""
        g, nodes = self._g, self._g.nodes.info
        items = [items_of(g.inner, slot) for slot in dst.tolist()]
        src = g.edges.log["src"][np.concatenate(items) >> 1]
        ends = np.repeat(np.arange(len(dst)), [*map(len, items)])
        heard = set(g.recent.erasures(g.ids.entries["hash"][dst])[["shard", "other"]].tolist())
        pairs = zip(nodes["shard"][src].tolist(), tickets[ends].tolist(), strict=True)
        older = np.array([pair not in heard for pair in pairs], bool)
        apply_to_edges(g, UNLINK, src[older], dst[ends[older]])
        unconfirmed = dst[nodes["alive"][dst] & (nodes["generation"][dst] == 0)]
        apply_to_dst(g, DROP, unconfirmed[~np.isin(unconfirmed, dst[ends[~older]])])

    def _order_sweep(self, key: int, role: int) -> None:
        if not self._outbox.foreign:
            interface.note_erasures(self._g.scorer, np.array([role]), np.array([key]))
        elif self._lists:
            self._sweeps.append((key, role))
