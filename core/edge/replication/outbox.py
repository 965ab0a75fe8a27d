"""Addresses and encodes one worker's messages, and keeps some for the next commit."""

from collections.abc import Iterable, Iterator

import numpy as np

from edgewake.core.edge.replication import messages
from edgewake.core.edge.replication.messages import Message
from edgewake.core.edge.scorers.base import Rows
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.structs import Array

Outgoing = Iterator[tuple[int, bytes]]


class Outbox:
    def __init__(self, rows: Rows, is_owned: Array) -> None:
        self._rows = rows
        self.owned: list[int] = np.flatnonzero(is_owned).tolist()
        self.foreign: list[int] = np.flatnonzero(~is_owned).tolist()
        self.shards = [*range(len(is_owned))]
        self._queued: list[tuple[int, bytes]] = []
        self.queued_bytes = 0

    def message(self, kind: int, ids: ByteStrings, /, **columns: object) -> Message:
        entries = messages.entries_of(self._rows, kind, len(ids.sizes), **columns)
        return Message(kind, self.owned, entries, ids)

    def of_keys(self, kind: int, keys: Array, /, **columns: object) -> Message:
        """Make a message whose entries have no ids."""
        return self.message(kind, ByteStrings.of_bytes([b""] * len(keys)), key=keys, **columns)

    def to_homes(self, message: Message, homes: Array) -> Outgoing:
        """Address each entry to its own shard."""
        for home in np.flatnonzero(np.bincount(homes)).tolist():
            yield from self.to_each(message.take(np.flatnonzero(homes == home)), [home])

    def to_each(self, message: Message, shards: list[int]) -> Outgoing:
        return ((shard, part) for part in messages.encode(self._rows, message) for shard in shards)

    def queue(self, mail: Iterable[tuple[int, bytes]]) -> None:
        for shard, part in mail:
            self._queued.append((shard, part))
            self.queued_bytes += len(part)

    def queue_history(self, shard: int, history: VisitorHistory) -> None:
        self.queue((shard, part) for part in messages.encode_history(self._rows, history))

    def take(self) -> list[tuple[int, bytes]]:
        queued, self._queued, self.queued_bytes = self._queued, [], 0
        return queued
