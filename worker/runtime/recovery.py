"""Gets from an assignment to a running task, by the shortest way that the stored state allows."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import structlog

from edgewake.schemas.stored.manifest import (
    ShardManifest,
    is_upgrade,
    recorded_settings,
    stored_settings,
)
from edgewake.schemas.stored.migrations import FORMAT
from edgewake.worker.clock import Clock
from edgewake.worker.kafka.membership import Membership
from edgewake.worker.models.learner import Learner
from edgewake.worker.runtime.commit_size import CommitSize
from edgewake.worker.runtime.commits import Purpose
from edgewake.worker.runtime.states import RestoreSteps
from edgewake.worker.runtime.task import Task
from edgewake.worker.state.positions import check_manifest
from edgewake.worker.state.restoring import OutOfStep, Restore, Start

log = structlog.get_logger()


@dataclass
class Recovery:
    """`restore` is for the assigned shards. `commit` commits a task under that assignment."""

    restore: Restore
    group: Membership
    commit: Callable[[Task, Purpose], None]
    size: CommitSize
    clock: Clock

    def steps(self, suspended: Task | None) -> RestoreSteps:
        """End in `suspended` if nobody has touched its shards, and in None to await the upgrade."""
        restore = self.restore
        manifests = yield from restore.copy_own_shards()
        if suspended and not suspended.is_closed and suspended.commits.resolve(manifests):
            if suspended.commits.attempts:
                self.commit(suspended, Purpose.ROUTINE)
            log.info("kept the model in memory", shards=list(restore.owned))
            return suspended
        if suspended:
            suspended.close()
        if (first := manifests.get(restore.owned[0])) and self._must_close_journal(first):
            if restore.owned[0] == 0:
                yield from self._close_journal(first)
            else:
                yield from restore.wait_for_closed_journal()
            return (yield from self.steps(None))
        learner, start = yield from restore.load()  # first, so that a rollout halts if it fails
        if is_upgrade(start.manifests.values()):
            if (yield from self.group.has_old_member()):
                log.info("waiting until no worker of the earlier release remains")
                return None
            log.info("upgrading the state", format=FORMAT)
        return self._task(restore, learner, start)

    def _must_close_journal(self, manifest: ShardManifest) -> bool:
        """A journal can be run, and added to, only with all shards and its own settings."""
        settings, owned = self.restore.settings, self.restore.owned
        check_manifest(manifest, settings, self.restore.layout)
        same = manifest.owned == owned and manifest.settings == stored_settings(settings)
        return manifest.journal.is_open and not same

    def _close_journal(self, lead: ShardManifest) -> Iterator[None]:
        """Stand in for the lone worker that left it open, until a checkpoint of all its shards."""
        log.info("closing the journal that a lone worker left")
        settings = recorded_settings(lead, self.restore.settings)
        restore = replace(self.restore, settings=settings, owned=lead.owned)
        if (yield from restore.copy_own_shards())[0] != lead:
            raise OutOfStep("another worker wrote to these shards")
        with closing(self._task(restore, *(yield from restore.load()))) as task:
            while task.checkpoints.journal.stored.is_open:
                self.commit(task, Purpose.HAND_OVER)
                yield

    def _task(self, restore: Restore, learner: Learner, start: Start) -> Task:
        where = restore.settings, restore.layout, restore.disk
        return Task(*where, learner, start, self.size, self.clock)
