"""The latest manifest of every shard, and the next ones of those that a task owns."""

from collections.abc import Mapping

import msgspec

from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    RecordCounts,
    ShardManifest,
    decode_manifest,
    stored_settings,
)
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.state.positions import check_manifest
from edgewake.worker.state.restore import Start


class Manifests:
    """`latest` has what this task last committed, and what it last read of other shards."""

    def __init__(self, settings: Settings, layout: Layout, start: Start) -> None:
        self.latest = start.manifests
        self.replay = start.replay
        self.proven_mapping = ""
        self._settings, self._layout = settings, layout
        self._owned, self._epoch = start.ownership.owned, start.ownership.epoch
        self._stored_settings = stored_settings(settings)

    def follow(self, shard: int, value: bytes) -> ShardManifest:
        """Take another worker's manifest. Raises EdgewakeError if it does not fit this one."""
        self.latest[shard] = manifest = decode_manifest(value)
        check_manifest(manifest, self._settings, self._layout)
        return manifest

    def draft(
        self,
        positions: Mapping[int, int],
        mailbox_positions: Mapping[int, int],
        behind: bool,
        new_records: RecordCounts,
    ) -> dict[int, ShardManifest]:
        """Return the owned shards' manifests for a commit. Add them to `latest` once it lands."""
        drafts = {}
        for shard in self._owned:
            last = self.latest.get(shard)
            counts = last.record_counts if last else RecordCounts()
            drafts[shard] = ShardManifest(
                settings=self._stored_settings,
                shards=self._layout.shards,
                topic_ids=self._layout.topic_ids,
                owned=self._owned,
                epoch=self._epoch,
                commit=last.commit + 1 if last else 1,
                positions=self._inherited_positions(last)
                | {n: positions[n] for n in self._layout.inputs_of(shard) if n in positions},
                mailbox_position=mailbox_positions[shard],
                behind=behind,
                proven_mapping=self.proven_mapping,
                record_counts=counts + new_records if shard == self._owned[0] else counts,
                replay=self.replay,
            )
        return drafts

    def finish_replay(self) -> None:
        """Let the next commit hand the state over to live workers."""
        if self.replay:
            self.replay = msgspec.structs.replace(self.replay, finished=True)

    def mailbox_positions(self) -> dict[int, int]:
        """The committed position in each owned shard's mailbox."""
        return {k: self.latest[k].mailbox_position for k in self._owned if k in self.latest}

    def shards_behind(self) -> list[int]:
        return [shard for shard, manifest in self.latest.items() if manifest.behind]

    def _inherited_positions(self, last: ShardManifest | None) -> dict[int, int]:
        """A shard's last owner may have read a new partition that this worker has yet to see."""
        topic = self._layout.topics.input
        same_input = last and last.topic_ids[topic] == self._layout.topic_ids[topic]
        return last.positions if last and same_input else {}
