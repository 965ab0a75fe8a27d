"""The latest manifest of every shard, and the next ones of those that a task owns."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    Journal,
    Output,
    RecordCounts,
    ShardManifest,
    decode_manifest,
    positions_of,
    stored_settings,
)
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.store.checkpoints import Checkpoints
from edgewake.worker.store.deployments import check_manifest, fields_have_changed, lost_outputs
from edgewake.worker.store.restore import Start


class Progress(NamedTuple):
    """Where a task stands at a commit."""

    positions: dict[int, int]
    mailbox_positions: dict[int, int]
    republishing: bool
    behind: bool
    new_records: RecordCounts
    counts: dict[str, int]
    proven_mapping: str


class Manifests:
    """`latest` has what this task last committed, and what it last read of other shards."""

    def __init__(self, settings: Settings, layout: Layout, start: Start) -> None:
        self.latest = start.manifests
        self.replay = start.replay
        self._settings, self._layout = settings, layout
        self._owned, self._epoch = start.ownership.owned, start.ownership.epoch
        self._stored_settings = stored_settings(settings)
        self._writer = secrets.randbits(63)
        self._is_live = not self.replaying
        self._outputs = {
            topic: Output(layout.topic_ids[topic], partitions)
            for topic, partitions in layout.output_partitions.items()
        }
        self._inherited = self._inherited_positions()
        self.handed_over: dict[int, int] = {}  # where `run` resumes, if not at the feed's positions
        self._lost_outputs = lost_outputs(map(self.latest.get, self._owned), layout)
        self._fields = settings.publish_seen, start.lists
        self._fields_differ = fields_have_changed(map(self.latest.get, self._owned), *self._fields)

    @property
    def replaying(self) -> bool:
        return self.replay is not None and not self.replay.finished

    def follow(self, shard: int, value: bytes) -> ShardManifest:
        """Take another worker's manifest. Raises EdgewakeError if it does not fit this one."""
        last, manifest = self.latest.get(shard), decode_manifest(value)
        if not last or last.writer != manifest.writer or last.topic_ids != manifest.topic_ids:
            check_manifest(manifest, self._settings, self._layout)
        self.latest[shard] = manifest
        return manifest

    def draft(
        self, progress: Progress, checkpoints: Checkpoints, all_shards: bool
    ) -> dict[int, ShardManifest]:
        """Return manifests for a commit, of all owned shards or only of the lowest.

        Add them to `latest` once it lands.
        """
        drafts, layout, journal = {}, self._layout, checkpoints.journal.stored
        positions, lowest = self._inherited | progress.positions, self._owned[0]
        self._drop_passed_cut(positions)
        if not progress.republishing:
            self._lost_outputs, self._fields_differ = {}, False
        inherited = self.replay.inherited if self.replay else RecordCounts()
        for shard in self._owned if all_shards else [lowest]:
            last = self.latest.get(shard)
            records = last.record_counts if last else RecordCounts() if shard else inherited
            leads = journal.is_open and shard == lowest
            drafts[shard] = ShardManifest(
                settings=self._stored_settings,
                shards=layout.shards,
                topic_ids=layout.topic_ids | self._lost_outputs,
                owned=self._owned,
                epoch=self._epoch,
                writer=self._writer,
                commit=last.commit + 1 if last else 1,
                positions=positions if leads else positions_of(positions, shard, layout.shards),
                mailbox_position=progress.mailbox_positions[shard],
                behind=progress.behind,
                record_counts=records + progress.new_records if shard == lowest else records,
                proven_mapping=progress.proven_mapping or (last and last.proven_mapping) or "",
                replay=self.replay,
                private=checkpoints.named[layout.topics.changelog, shard],
                shared=checkpoints.named[layout.topics.shared, shard],
                journal=journal if shard == 0 else Journal(is_open=journal.is_open),
                erased_at=checkpoints.erased_at,
                counts=progress.counts if shard == lowest else {},
                published_seen=None if self._fields_differ else self._settings.publish_seen,
                publish_lists=self._fields[1],
                outputs=self._outputs,
                erasures_checked=self._is_live,
            )
        return drafts

    def match(
        self, stored: Mapping[int, ShardManifest], drafts: Mapping[int, ShardManifest]
    ) -> bool:
        """Say whether the owned shards' stored manifests are the latest, with `drafts` on top."""
        own = self.latest | dict(drafts)
        return all(_version(stored.get(k)) == _version(own.get(k)) for k in self._owned)

    def finish_replay(self) -> None:
        """Let the next commit hand the state over to live workers."""
        if self.replay:
            self.replay = msgspec.structs.replace(self.replay, finished=True)
            self.handed_over = self.replay.resume or {}

    def mailbox_positions(self) -> dict[int, int]:
        """The committed position in each owned shard's mailbox."""
        return {k: self.latest[k].mailbox_position for k in self._owned if k in self.latest}

    def positions(self) -> dict[int, int]:
        """The last committed position in each input partition, as far as this worker knows."""
        topic = self._layout.topics.input
        current = (
            one for one in self.latest.values() if self._layout.has(topic, one.topic_ids[topic])
        )
        return {number: at for one in current for number, at in one.positions.items()}

    def shards_behind(self) -> list[int]:
        return [shard for shard, manifest in self.latest.items() if manifest.behind]

    def _drop_passed_cut(self, positions: dict[int, int]) -> None:
        """Its ties would weigh on every commit."""
        if self.replay and self.replay.finished and (cut := self.replay.cut):
            known = self.positions() | positions
            if all(known.get(n, 0) >= end for n, end in cut.ends.items()):
                self.replay = msgspec.structs.replace(self.replay, cut=None)

    def _inherited_positions(self) -> dict[int, int]:
        """A shard's last owner may have read a new partition that this worker has yet to see."""
        topic, positions = self._layout.topics.input, {}
        for shard in self.latest.keys() & self._owned:
            if self._layout.has(topic, self.latest[shard].topic_ids[topic]):
                positions.update(self.latest[shard].positions)
        return positions


def _version(manifest: ShardManifest | None) -> tuple[int, int] | None:
    return (manifest.writer, manifest.commit) if manifest else None
