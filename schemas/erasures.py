"""The record of an erasure, by which later backfills and restores leave the node's past out."""

import hashlib
from collections.abc import Mapping

import msgspec

from edgewake.schemas.stored import same_topic

Place = tuple[int, int]  # of a record in the input: its partition and its offset


class Erasure(msgspec.Struct, frozen=True, omit_defaults=True):
    """`node` is from `node_hash`. The events that it erased are those before `offsets`, by
    partition, in that very topic; and anywhere else, those up to `time`.

    If an event asked for it, that event is at the offset of `partition`.
    """

    node: bytes
    topic: str
    topic_id: str
    offsets: dict[int, int]
    time: float
    partition: int | None = None

    def key(self) -> bytes:
        """Tell it from other erasures. All that read one event give it the same key."""
        place = msgspec.msgpack.encode([self.topic, self.topic_id, sorted(self._place().items())])
        return self.node + hashlib.sha256(place).digest()[:8]

    def is_in(self, topic: str, topic_id: str) -> bool:
        return self.topic == topic and same_topic(self.topic_id, topic_id)

    def covers(self, other: "Erasure") -> bool:
        """Of two erasures of one node, say whether this one came no sooner than the other."""
        if not other.is_in(self.topic, self.topic_id):
            return self.time >= other.time
        return all(self.offsets.get(number, 0) >= at for number, at in other._place().items())

    def follows(self, place: Place | None, ts: float) -> bool:
        """Say whether it came after an event, which has a `place` if it is from the same topic.

        Between partitions, the times decide what the offsets leave open.
        """
        if place:
            number, offset = place
            if offset < self.offsets.get(number, 0) + (number == self.partition):
                return True
            if self.partition in (None, number):
                return False
        return ts <= self.time

    def is_passed(self, positions: Mapping[int, int]) -> bool:
        """Say whether a reader at these positions in its topic has had the event."""
        number = self.partition
        return number is not None and positions.get(number, 0) > self.offsets[number]

    def _place(self) -> dict[int, int]:
        number = self.partition
        return self.offsets if number is None else {number: self.offsets[number]}


def node_hash(role: str, id: str) -> bytes:
    """Return the SHA-256 of `ROLE:ID`."""
    return hashlib.sha256(f"{role}:{id}".encode()).digest()


encode_erasure = msgspec.msgpack.Encoder().encode
decode_erasure = msgspec.msgpack.Decoder(Erasure).decode
