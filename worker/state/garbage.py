"""Deletes the state records that no manifest names, a slice in each commit."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice, takewhile

from edgewake.core.protocol import Records
from edgewake.schemas.stored.manifest import Blocks, Journal
from edgewake.schemas.stored.state_records import BLOCK, ENTRY, number_of, numbered_key
from edgewake.worker.kafka.offsets import Partition
from edgewake.worker.state.disk import Disk


class Garbage:
    """Finds garbage in the copy on disk, so it also finds what a crashed worker left."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._abandoned: list[tuple[Partition, bytes]] = []
        self._replaced: deque[tuple[Partition, Iterator[bytes]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._abandoned or self._replaced)

    def find_abandoned(self, partition: Partition, blocks: Blocks) -> None:
        """Find the blocks of a checkpoint that was never completed."""
        keys = (numbered_key(BLOCK, number) for number in count(blocks.end))
        found = takewhile(lambda key: self._disk.read(partition, key), keys)
        self._abandoned += [(partition, key) for key in found]

    def find_replaced(self, partition: Partition, blocks: Blocks) -> None:
        """Find what came before the last full checkpoint."""
        self._find_below(partition, BLOCK, blocks.first)
        if not blocks.over_format_1 and self._disk.first_key(partition, b"\1"):
            self._add(partition, (key for keys, _ in self._disk.scan(partition) for key in keys))

    def find_entries(self, partition: Partition, journal: Journal) -> None:
        """Find the journal's records from before the last checkpoint."""
        self._find_below(partition, ENTRY, journal.first)

    def delete(self, most: int, records: Mapping[str, Records]) -> None:
        """Add tombstones to a commit's records, before any new block.

        Abandoned blocks all go at once, as new ones are about to take their numbers.
        """
        for (topic, shard), key in self._abandoned:
            records[topic].add(shard, key, None)
        self._abandoned = []
        while self._replaced and most:
            (topic, shard), keys = self._replaced[0]
            for key in islice(keys, most):
                records[topic].add(shard, key, None)
                most -= 1
            if most:
                self._replaced.popleft()

    def _find_below(self, partition: Partition, kind: bytes, first: int) -> None:
        lowest = self._disk.first_key(partition, kind)
        if lowest and lowest < numbered_key(kind, first):
            self._add(partition, (numbered_key(kind, n) for n in range(number_of(lowest), first)))

    def _add(self, partition: Partition, keys: Iterable[bytes]) -> None:
        self._replaced.append((partition, iter(keys)))
