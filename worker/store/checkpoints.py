"""Decides what each commit stores: a journal entry, blocks of a checkpoint, or both.

A checkpoint is copied as a virtual machine is in a live migration. Each commit takes a slice of the
records that are out of date, while learning goes on and outdates some again. The commit that takes
the last of them completes it, and only then does a manifest name its blocks.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from edgewake.core.protocol import ALL, Model, Publication, Saved
from edgewake.core.records import pack_blocks
from edgewake.schemas.stored.changelog import (
    BLOCK,
    ENTRY,
    Call,
    Records,
    encode_call,
    encode_entry,
    number_of,
    numbered_key,
    seal,
)
from edgewake.schemas.stored.manifest import Blocks, Journal
from edgewake.worker.kafka.offsets import Partition
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.observability import metrics
from edgewake.worker.store.disk import Disk
from edgewake.worker.store.loading import named_blocks
from edgewake.worker.store.restore import Start

JOURNAL_SECONDS = 12.0  # of the model's time, which a restore spends again
REPLAY_JOURNAL_SECONDS = 60.0  # as nobody waits for the vectors of an interrupted replay
MOST_DEPARTED = 65_536  # nodes that have left, whose slots are held until a checkpoint
SLICE = 2_048  # records, and tombstones, in one commit
GAIN = 2  # or this many records for each that the commit outdated, so as to gain on learning
HURRY = 16  # slices in a commit that ends a task's work
MOSTLY = 0.5  # with this share outdated, full checkpoints alone cost less than both kinds
STEP = 1_024  # records that are compressed while the next are written
GROUP_PARTIALS = 4  # times the full checkpoint, as a member's restore has no journal to run
LEAST_PARTIAL_BYTES = 4 << 20  # so that a small model is not written again and again
BLOCK_OVERHEAD = 1_000  # bytes that a block weighs besides its own, as a restore reads each apart
ERASURE_DELAY = 1 / 24  # of `delete.retention.ms`, until a full checkpoint drops an erased id

_packer = ThreadPoolExecutor(1, "pack")


class Stored(NamedTuple):
    """A commit's state records, by topic. `checkpoint` is the kind that it completes, if any."""

    records: dict[str, Records]
    checkpoint: str | None

    def report(self) -> None:
        """Count them, once they are committed."""
        for _, keys, values in self.records.values():
            metrics.STATE_BYTES.inc(sum(map(len, keys)) + sum(map(len, filter(None, values))))
        if self.checkpoint:
            metrics.CHECKPOINTS_BY_KIND[self.checkpoint].inc()


@dataclass
class _Rewrite:
    """A full checkpoint under way. Partial ones go on meanwhile, and become part of it.

    If it `replaces_partial`, the outdated records were dropped for it, and so none can.
    """

    take: Callable[[int], Saved]
    starts: dict[Partition, Blocks]  # what each partition held, and its offset, when it began
    replaces_partial: bool
    copied: bool = False
    erased_at: float | None = None  # of the first erasure since


class Checkpoints:
    """`named` and `erased_at` are for the next manifests. After an exception, restore."""

    def __init__(self, layout: Layout, disk: Disk, start: Start, model: Model) -> None:
        topics, owned = layout.topics, start.ownership.owned
        own = {shard: start.manifests[shard] for shard in owned if shard in start.manifests}
        self._topics = (topics.changelog, topics.shared)
        empty = {(topic, shard): Blocks() for topic in self._topics for shard in owned}
        self.named = empty | named_blocks(topics, own)
        self.erased_at = min(filter(None, (one.erased_at for one in own.values())), default=None)
        self._written = dict(self.named)  # with the blocks of the checkpoint under way
        self.journal = JournalWriter(own[0].journal if 0 in own else Journal())
        self._disk, self._model, self._alone = disk, model, len(owned) == layout.shards
        self._erasure_delay = layout.tombstone_retention * ERASURE_DELAY
        self._incomplete = start.unstored  # until a full checkpoint
        over_format_1 = any(one.over_format_1 for one in self.named.values())
        self._must_rewrite = start.unstored or over_format_1
        self._replaying = bool(start.replay and not start.replay.finished)
        self._journal_seconds = REPLAY_JOURNAL_SECONDS if self._replaying else JOURNAL_SECONDS
        self._saving, self._departed = False, 0
        self._rewrite: _Rewrite | None = None
        self._records, self._next_slice, self._copied_ahead = self._no_records(), 0, False
        self._later_offsets: dict[Partition, int] = {}
        self._garbage = Garbage(disk)
        for partition, blocks in self.named.items():
            self._garbage.find_abandoned(partition, blocks)
            self._garbage.find_replaced(partition, blocks)
        self._find_old_entries()

    def has_work(self, now: float) -> bool:
        """Say whether commits must go on even with no input."""
        under_way = self._saving or self._rewrite or self._later_offsets
        return bool(under_way or self._garbage or self._rewrite_is_due(now))

    @property
    def is_copying(self) -> bool:
        """Whether a checkpoint is spread over commits, and must copy again whatever changes."""
        return self._alone and bool(self._saving or self._rewrite)

    @property
    def needs_steps(self) -> bool:
        """Whether the next commit must be full, as a journal is to begin from its checkpoint."""
        return self._alone and not self.journal.is_whole

    def can_stop(self) -> bool:
        """Say whether the journal is closed and the garbage gone.

        A full checkpoint may wait, unless Kafka lacks some of the state.
        """
        return not (self.journal.stored.is_open or self._garbage or self._incomplete)

    def store(
        self, publication: Publication, now: float, closing: bool, full: bool = True
    ) -> Stored:
        """Return one commit's records. If `closing`, hurry to a checkpoint to end the journal.

        Only a `full` commit completes a lone worker's checkpoint, which must lack no SGD step.
        """
        journal, records, self._records = self.journal, self._records, self._no_records()
        self._note(publication, now)
        # Publishing outdates every record, so a replay's checkpoint waits for the last vector.
        journaling = self._alone and (not closing or (self._replaying and self._model.unsettled()))
        least = SLICE * (HURRY if closing else 1)
        share = max(least, int(GAIN * publication.outdated))
        self._garbage.delete(least, records)
        due = self._checkpoint_is_due(now)
        ends_replay = self._replaying and not journaling
        if (due or ends_replay) and journal.is_whole and self._partial_would_be_large():
            self._start_rewrite(replaces_partial=True)
        self._saving |= due or not (journaling and journal.is_whole)
        has_its_slice = self._copied_ahead and journaling and journal.is_whole
        self._next_slice, self._copied_ahead = share, False
        saved = not has_its_slice and self._copy(share, records)
        if saved and (full or not self._alone):
            kind = self._complete(now)
            had_entries = bool(journal.stored.numbers)
            journal.restart(is_open=journaling)
            if had_entries:
                self._find_old_entries()
            return Stored(records, kind)
        journal.write_entry(records[self._topics[0]])
        return Stored(records, None)

    def copy_ahead(self) -> None:
        """Copy the next commit's slice in the gap before it, so that no vector waits for that."""
        if self._next_slice and self.journal.is_whole:
            self._copied_ahead = not self._copy(self._next_slice, self._records)
        self._next_slice = 0

    def _no_records(self) -> dict[str, Records]:
        return {topic: Records([], [], []) for topic in self._topics}

    def _copy(self, share: int, records: Mapping[str, Records]) -> bool:
        """Add a slice of each checkpoint that is under way. Say whether one can be completed."""
        urgent = share if self.journal.is_whole else ALL  # without a journal, all is needed now
        if (rewrite := self._rewrite) and not rewrite.copied:
            count = urgent if rewrite.replaces_partial else share
            rewrite.copied = self._write(rewrite.take, count, records)
            if rewrite.replaces_partial and not rewrite.copied:
                return False
        return self._saving and self._write(self._model.save_records, urgent, records)

    def _note(self, publication: Publication, now: float) -> None:
        self._departed += sum(len(one.gone) for one in publication.vectors)
        if publication.erased:
            self.erased_at = self.erased_at or now
            if self._rewrite:
                self._rewrite.erased_at = self._rewrite.erased_at or now

    def _checkpoint_is_due(self, now: float) -> bool:
        return bool(
            self.journal.seconds >= self._journal_seconds
            or self._departed >= MOST_DEPARTED
            or (self._rewrite.copied if self._rewrite else self._rewrite_is_due(now))
            or (self._later_offsets and not self._garbage)
        )

    def _partial_would_be_large(self) -> bool:
        if self._saving or self._rewrite:
            return False
        large = sum(blocks.full_size for blocks in self.named.values()) > LEAST_PARTIAL_BYTES
        return large and self._model.outdated_share() >= MOSTLY

    def _rewrite_is_due(self, now: float) -> bool:
        overdue = self.erased_at is not None and now - self.erased_at >= self._erasure_delay
        return self._must_rewrite or overdue

    def _write(
        self, take: Callable[[int], Saved], count: int, records: Mapping[str, Records]
    ) -> bool:
        """Add blocks of about `count` of the model's records. Say whether none is left."""
        packing: list[tuple[str, Future[list[tuple[int, bytes]]]]] = []
        done = False
        for left in range(count, 0, -STEP):
            saved = take(min(left, STEP))
            wait([blocks for _, blocks in packing[-2:]])  # or all would wait uncompressed
            for topic, parts in zip(self._topics, (saved.private, saved.shared), strict=True):
                packing.append((topic, _packer.submit(list, pack_blocks(parts))))
            if done := saved.done:
                break
        for topic, packed in packing:
            for shard, payload in packed.result():
                blocks = self._written[topic, shard]
                key = numbered_key(BLOCK, blocks.end)
                records[topic].add(shard, key, seal(key, payload))
                size = blocks.size + len(payload) + BLOCK_OVERHEAD
                self._written[topic, shard] = replace(blocks, end=blocks.end + 1, size=size)
        return done

    def _complete(self, now: float) -> str:
        """Name the blocks written so far, and begin a full checkpoint if one is due."""
        kind, written = "partial", self._written
        for partition, blocks in written.items():  # a full one would be at least as large
            if (added := blocks.size - self.named[partition].size) > blocks.full_size:
                written[partition] = replace(blocks, full_size=added)
        if self._later_offsets and not self._garbage:  # a restore no longer needs to find it
            for partition, offset in self._later_offsets.items():
                written[partition] = replace(written[partition], offset=offset)
            self._later_offsets = {}
        if self._rewrite and self._rewrite.copied:
            kind = "full"
            self._drop_before(self._rewrite)
        self.named, self._saving, self._departed = dict(written), False, 0
        full = sum(blocks.full_size for blocks in written.values())
        partial = sum(blocks.size for blocks in written.values()) - full
        outweighed = partial > max(
            full * (1 if self._alone else GROUP_PARTIALS), LEAST_PARTIAL_BYTES
        )
        if not self._rewrite and (outweighed or self._rewrite_is_due(now)):
            self._start_rewrite(replaces_partial=False)
        return kind

    def _start_rewrite(self, replaces_partial: bool) -> None:
        offsets, written = self._disk.stored_offsets, self._written
        starts = {one: replace(written[one], offset=offsets[one].offset) for one in written}
        self._rewrite, self._must_rewrite = (
            _Rewrite(self._model.rewrite(), starts, replaces_partial),
            False,
        )

    def _drop_before(self, rewrite: _Rewrite) -> None:
        for partition, start in rewrite.starts.items():
            blocks = self._written[partition]
            size = blocks.size - start.size
            self._written[partition] = replace(blocks, first=start.end, size=size, full_size=size)
            self._garbage.find_replaced(partition, self._written[partition])
            self._later_offsets[partition] = start.offset
        self._rewrite, self.erased_at, self._incomplete = None, rewrite.erased_at, False

    def _find_old_entries(self) -> None:
        if (partition := (self._topics[0], 0)) in self.named:
            self._garbage.find_entries(partition, self.journal.stored)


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


class JournalWriter:
    """`stored` is the journal as the next manifest names it.

    It `is_whole` while it has all that the model got since the checkpoint. A message from another
    worker ends that, and the next commit must then complete a checkpoint.
    """

    def __init__(self, stored: Journal) -> None:
        self.is_whole = stored.is_open
        self._move_to(stored)

    @contextmanager
    def recording(self, call: Call) -> Iterator[None]:
        """Record a call to the model, which the block makes, with the CPU time that it takes."""
        began = time.thread_time()
        yield
        if self.is_whole:
            self._seconds += time.thread_time() - began
            self._calls.append(encode_call(call))
            self.pending_bytes += len(self._calls[-1])

    @property
    def seconds(self) -> float:
        """The CPU time that the model took for the journal's calls, as a restore would again."""
        return self.stored.seconds + self._seconds

    def write_entry(self, changelog: Records) -> None:
        """Add the calls since the last commit to its records."""
        end = self.stored.end
        for payload in encode_entry(self._calls) if self._calls else ():
            key, end = numbered_key(ENTRY, end), end + 1
            changelog.add(0, key, seal(key, payload))
        self._move_to(Journal(self.stored.first, end, self.seconds, is_open=True))

    def restart(self, is_open: bool) -> None:
        """Begin anew, as a checkpoint holds all that came so far."""
        self._move_to(Journal(self.stored.end, self.stored.end, is_open=is_open))
        self.is_whole = is_open

    def _move_to(self, stored: Journal) -> None:
        self.stored, self._seconds, self.pending_bytes = stored, 0.0, 0
        self._calls: list[msgspec.Raw] = []
