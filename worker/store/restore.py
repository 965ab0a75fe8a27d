"""The one path of recovery: bring RocksDB up to Kafka, then load the model from RocksDB."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import structlog
from msgspec.structs import replace

from edgewake.core.protocol import Model, Ownership
from edgewake.core.records import RecordColumns
from edgewake.schemas.erasures import Erasure
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.changelog import Records
from edgewake.schemas.stored.manifest import (
    MANIFEST_KEY,
    Blocks,
    Journal,
    Replay,
    ShardManifest,
    decode_manifests,
)
from edgewake.worker.backfill import Backfill, SortedEvents, stored_replay, unfinished_replay
from edgewake.worker.kafka.offsets import OffsetReader, Partition, Span, partition_of, read_spans
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.model import make_model
from edgewake.worker.observability import metrics
from edgewake.worker.store.deployments import (
    START_ANEW,
    check_manifest,
    fields_have_changed,
    latest_manifests,
    lost_outputs,
    lost_state,
    publishes_lists,
    resume_input,
    within,
)
from edgewake.worker.store.disk import Disk, StoredOffset
from edgewake.worker.store.loading import (
    MissingRecord,
    latest_records,
    named_blocks,
    ownership,
    run_journal,
)

log = structlog.get_logger()

LOG_EVERY = 2.0
YIELD_EVERY = 0.1

Result = TypeVar("Result")

_background = ThreadPoolExecutor(1, "finish-load")


class Start(NamedTuple):
    """Where a restore left off. A span runs from a partition's position to its present end.

    `unstored` says that the state topics lack some of the model, as it came from a snapshot or
    an upgrade, or only the disk still had it. `unpublished` says the same of the output.
    """

    ownership: Ownership
    manifests: dict[int, ShardManifest]
    inputs: dict[int, Span]
    mailboxes: dict[int, Span]
    replay: Replay | None
    unstored: bool
    unpublished: bool
    leaderless: frozenset[int]  # input partitions left out, until they have a leader
    history: SortedEvents | None  # to learn in place of the input
    erasures: Sequence[Erasure] = ()  # whose nodes' earlier events are passed over
    lists: bool = False  # the setting `publish_lists`, with its default filled in


class OutOfStep(Exception):
    """What this worker has read no longer fits what Kafka holds. Another restore mends that."""


@dataclass
class Restore:
    """Restores `owned` shards. Without a `backfill`, the worker is live.

    Run `copy_own_shards`, then `load`. Both yield often, so that the caller stays live and keeps
    its place in the group, and both raise KafkaException or DiskCorrupt.
    `reader` sees open transactions; `stable_reader` waits for them. `erasures` are the input's.
    """

    settings: Settings
    layout: Layout
    disk: Disk
    reader: OffsetReader
    stable_reader: OffsetReader
    owned: tuple[int, ...]
    backfill: Backfill | None
    erasures: Sequence[Erasure]
    _began: float = field(default_factory=time.monotonic, init=False)
    _logged_at: float = field(default_factory=time.monotonic, init=False)
    _copied: dict[Partition, Span] = field(default_factory=dict, init=False)
    _from_kafka: set[Partition] = field(default_factory=set, init=False)  # the disk had none of it

    def copy_own_shards(self) -> Generator[None, None, dict[int, ShardManifest]]:
        """Bring the owned shards on disk up to Kafka, and return the manifests on disk."""
        own = self._own_partitions()
        # A copy that nobody keeps up to date would hold on to erased nodes.
        self.disk.drop(self.disk.stored_offsets.keys() - {*own, *self._followed_partitions()})
        self._copied = self.reader.spans(own)
        yield from self._catch_up(self._copied)
        return self._manifests()

    def wait_for_closed_journal(self) -> Iterator[None]:
        """Yield until the owner of shard 0 has put a lone worker's journal into a checkpoint."""
        log.info("waiting for the owner of shard 0 to close the journal")
        first = (self.layout.topics.shared, self.owned[0])
        while self._manifests()[self.owned[0]].journal.is_open:
            time.sleep(YIELD_EVERY)
            yield
            if (spans := self.reader.spans([first]))[first] != self._copied[first]:
                self._copied |= spans
                yield from self._catch_up(spans)

    def load(self) -> Generator[None, None, tuple[Model, Start]]:
        """Copy the other shards' shared rows too, and load the model.

        Raises EdgewakeError if the state does not fit the settings or the topics, and
        OutOfStep if another worker has written to the owned shards since they were copied.
        """
        followed = self._followed_partitions()
        yield from self._catch_up(self.reader.spans(followed))
        # The model of an abandoned restore may still be there, and two may not fit in memory.
        yield from self._in_background(lambda: None)
        start = self._start(self._manifests(), self._copied)

        records: Iterator[RecordColumns]
        snapshot = self.backfill and self.backfill.snapshot
        if snapshot and start.replay and not start.replay.finished:
            owner = start.ownership._replace(epoch=snapshot.header.epoch)
            start = start._replace(ownership=owner, unstored=True, unpublished=True)
            records, journal = chain(snapshot.erasures(), snapshot.records()), Journal()
        else:
            lead = start.manifests.get(0) if 0 in self.owned else None
            records, journal = self._stored(start.manifests), lead.journal if lead else Journal()
        model = make_model(self.settings, start.ownership, start.lists)
        model.erasures.topic = self.settings.topic, self.layout.topic_ids[self.settings.topic]
        try:
            if (yield from self._fill(model, records, journal)):
                start = start._replace(unstored=True)
        except MissingRecord as missing:
            if missing.partition in self._from_kafka:
                raise lost_state(str(missing)) from None
            self.disk.drop([missing.partition])
            raise OutOfStep(f"on disk, {missing}") from None
        except ValueError as error:
            raise EdgewakeError(f"cannot load the model: {error}") from None
        yield from self._in_background(partial(self._adopt_erasures, model, start))
        # A replay keeps to those that it began with, so that it is reproducible.
        start = start._replace(
            erasures=[*model.erasures, *(() if self.backfill else self.erasures)]
        )
        seconds = round(time.monotonic() - self._began, 2)
        log.info("restored", shards=list(self.owned), seconds=seconds, **model.counts())
        return model, start

    def _adopt_erasures(self, model: Model, start: Start) -> None:
        """Apply what a new deployment lacks: as its backfill begins, and as it goes live.

        No journal is open then, so the first commit stores them.
        """
        own = [start.manifests[shard] for shard in self.owned if shard in start.manifests]
        snapshot = self.backfill and self.backfill.snapshot
        if own and not snapshot and (self.backfill or all(one.erasures_checked for one in own)):
            return
        positions = {n: at for one in start.manifests.values() for n, at in one.positions.items()}
        if snapshot and start.replay:
            positions = start.replay.starts
        lacking = model.erasures.lacking(self.erasures, positions)
        found = model.erase_hashed({one.node for one in lacking}) if lacking else set()
        if found:
            log.info("erased the nodes that are on the list of erasures", nodes=len(found))
            if snapshot and not own:  # not even their tombstones need be published
                model.assume_published()
        # Other workers may have yet to look for them, unless the model is empty.
        whole = len(self.owned) == self.layout.shards or (self.owned[0] == 0 and not own)
        for one in lacking:
            if whole or one.node in found:
                model.erasures.add(self.owned[0], one)

    def _stored(self, manifests: dict[int, ShardManifest]) -> Iterator[RecordColumns]:
        named = named_blocks(self.layout.topics, manifests)
        for partition in self._own_partitions() + self._followed_partitions():
            yield from latest_records(self.disk, partition, named.get(partition, Blocks()))

    def _fill(
        self, model: Model, records: Iterator[RecordColumns], journal: Journal
    ) -> Generator[None, None, bool]:
        yield from self._pausing(map(model.load_records, records), "loading the model")
        upgraded = yield from self._in_background(model.finish_load)
        steps = run_journal(model, self.disk, self.layout.topics, journal)
        yield from self._pausing(steps, "running the journal")
        return upgraded

    def _pausing(self, steps: Iterator[None], event: str) -> Iterator[None]:
        """Yield after some of many short steps."""
        yield_at = time.monotonic() + YIELD_EVERY
        for _ in steps:
            if time.monotonic() >= yield_at:
                self._log(event)
                yield
                yield_at = time.monotonic() + YIELD_EVERY

    def _own_partitions(self) -> list[Partition]:
        topics = (self.layout.topics.changelog, self.layout.topics.shared)
        return [(topic, shard) for topic in topics for shard in self.owned]

    def _followed_partitions(self) -> list[Partition]:
        others = (shard for shard in range(self.layout.shards) if shard not in self.owned)
        return [(self.layout.topics.shared, shard) for shard in others]

    def _in_background(self, call: Callable[[], Result]) -> Generator[None, None, Result]:
        """Yield while one long call runs in a thread, after any that were started before it."""
        running = _background.submit(call)
        while wait([running], YIELD_EVERY).not_done:
            self._log("finishing the load")
            yield
        return running.result()

    def _catch_up(self, spans: dict[Partition, Span]) -> Iterator[None]:
        """Copy each partition's tail to the disk."""
        now = time.time()
        stored_offsets = self._offsets_to_copy_from(spans, now)
        tails = {one: Span(stored_offsets[one].offset, span.end) for one, span in spans.items()}
        for messages, reached in read_spans(self.settings, tails, run_on=True):
            records = {topic: Records([], [], []) for topic, _ in spans}
            for message in messages:
                topic, shard = partition_of(message)
                records[topic].add(shard, message.key() or b"", message.value())
            stored_offsets = {
                one: copied._replace(offset=reached[one]) for one, copied in stored_offsets.items()
            }
            self.disk.write(records, stored_offsets)
            remaining = sum(max(span.end - reached[one], 0) for one, span in spans.items())
            metrics.RESTORE_REMAINING.set(remaining)
            self._log("restoring", remaining=remaining)
            yield
        self.disk.write(
            {}, {one: StoredOffset(copied.offset, now) for one, copied in stored_offsets.items()}
        )

    def _offsets_to_copy_from(
        self, spans: dict[Partition, Span], now: float
    ) -> dict[Partition, StoredOffset]:
        """Drop the copies that are of no use, and pass over what the manifests no longer name."""
        topics, copies = self.layout.topics, self.disk.stored_offsets
        stable = self.stable_reader.spans(one for one in spans if one[0] == topics.shared)
        named = named_blocks(topics, latest_manifests(self.settings, stable))
        offsets = {}
        for partition, span in spans.items():
            blocks = named.get(partition)
            first = blocks.offset if blocks else 0
            if partition in copies and self._is_stale(partition, Span(first, span.end), now):
                self.disk.drop([partition])
            if partition not in copies:
                self._from_kafka.add(partition)
            offset, caught_up_at = copies.get(partition, (first, now))
            # A lost block shows when it is loaded. Of a lost manifest or record, only this tells.
            if span.start > offset + 1 and (blocks is None or blocks.over_format_1):
                topic, shard = partition
                raise lost_state(
                    f"offsets {offset} to {span.start - 1} of partition {shard} of {topic} "
                    "were deleted"
                )
            offsets[partition] = StoredOffset(max(offset, span.start), caught_up_at)
        return offsets

    def _is_stale(self, partition: Partition, needed: Span, now: float) -> bool:
        """Say whether the copy is all replaced, or may have missed tombstones that were cleaned."""
        copied = self.disk.stored_offsets[partition]
        if copied.offset > needed.end:
            raise EdgewakeError(
                f"partition {partition[1]} of {partition[0]} ends at {needed.end}, but this worker "
                f"has seen offset {copied.offset}: the cluster lost committed records; {START_ANEW}"
            )
        stale = (
            copied.offset + 1 < needed.start
            or now - copied.caught_up_at > self.layout.longest_absence
        )
        if stale:
            log.info(
                "the local copy is too old; rebuilding", topic=partition[0], shard=partition[1]
            )
        return stale

    def _manifests(self) -> dict[int, ShardManifest]:
        shared, shards = self.layout.topics.shared, range(self.layout.shards)
        return decode_manifests({k: self.disk.read((shared, k), MANIFEST_KEY) for k in shards})

    def _start(self, manifests: dict[int, ShardManifest], restored: dict[Partition, Span]) -> Start:
        settings, layout, topics = self.settings, self.layout, self.layout.topics
        homes = {number: shard for shard in self.owned for number in layout.inputs_of(shard)}
        leaderless = frozenset(() if self.backfill else self.reader.leaderless(topics.input, homes))
        homes = {number: shard for number, shard in homes.items() if number not in leaderless}
        inputs = [(topics.input, number) for number in homes]
        committed = {one.partition: one.offset for one in self.stable_reader.committed(inputs)}
        spans = self.reader.spans(inputs + [(topics.mailbox, shard) for shard in self.owned])
        self._check_no_concurrent_write(restored)
        for manifest in manifests.values():
            check_manifest(manifest, settings, layout)
        replay = self._replay(manifests)

        to_read = {}
        for number, shard in homes.items():
            span = spans[topics.input, number]
            position = resume_input(settings, layout, number, manifests.get(shard), committed, span)
            if self.backfill is None or replay is None:
                to_read[number] = Span(position, span.end)
            elif number in replay.ends:
                where = f"partition {number} of {topics.input}"
                position = (
                    position if manifests else within(settings, where, replay.starts[number], span)
                )
                to_read[number] = Span(
                    position, within(settings, where, max(replay.ends[number], position), span)
                )
        mailboxes = {}
        for shard in self.owned:
            span = spans[topics.mailbox, shard]
            position = manifests[shard].mailbox_position if shard in manifests else 0
            where = f"partition {shard} of {topics.mailbox}"
            mailboxes[shard] = Span(within(settings, where, position, span), span.end)
        owner = ownership(manifests, layout.shards, self.owned)
        if lost := lost_outputs(map(manifests.get, self.owned), layout):
            log.warning("the output was deleted; publishing every vector", topics=sorted(lost))
        lists, own = (
            publishes_lists(manifests, self.owned, settings),
            map(manifests.get, self.owned),
        )
        if changed := fields_have_changed(own, settings.publish_seen, lists):
            log.info("publish_seen or publish_lists has changed; publishing every vector")
        lacks = self._is_damaged(manifests), bool(lost) or changed
        history = self.backfill.history if self.backfill else None
        found = owner, manifests, to_read, mailboxes, replay
        return Start(*found, *lacks, leaderless, history, lists=lists)

    def _is_damaged(self, manifests: dict[int, ShardManifest]) -> bool:
        named = named_blocks(self.layout.topics, manifests)
        cut = [
            f"{topic}/{shard}"
            for (topic, shard), span in self._copied.items()
            if span.start > named.get((topic, shard), Blocks()).offset
        ]
        if cut:
            log.warning("records of the state were deleted; writing it again", partitions=cut)
        return bool(cut)

    def _check_no_concurrent_write(self, restored: dict[Partition, Span]) -> None:
        """A replaced worker that has not heard so must not take newer offsets for a reset."""
        now = self.reader.spans(restored)
        if any(now[partition].end != span.end for partition, span in restored.items()):
            raise OutOfStep("another worker wrote to these shards")

    def _replay(self, manifests: dict[int, ShardManifest]) -> Replay | None:
        if self.backfill:
            plan = self.backfill.plan
            return stored_replay(manifests, self.settings.name, plan.request) or plan
        first, topic = next(iter(manifests.values()), None), self.layout.topics.input
        if not (first and first.replay):
            return None
        if not first.replay.finished:
            raise unfinished_replay(self.settings.name)
        same_input = self.layout.has(topic, first.topic_ids[topic])
        return first.replay if same_input else replace(first.replay, cut=None)

    def _log(self, event: str, **fields: object) -> None:
        if time.monotonic() - self._logged_at >= LOG_EVERY:
            self._logged_at = time.monotonic()
            log.info(event, **fields)
