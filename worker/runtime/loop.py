"""The worker's loop: until shutdown, one step."""

import time
from collections.abc import Generator
from contextlib import ExitStack, closing

import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import Replay
from edgewake.worker.kafka.clients import is_refusal
from edgewake.worker.kafka.maintenance import TopicMaintenance
from edgewake.worker.kafka.membership import Assignment, Membership
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.kafka.transaction import TransactionalProducer
from edgewake.worker.observability import metrics
from edgewake.worker.observability.health import Health
from edgewake.worker.runtime.task import Task
from edgewake.worker.state.disk import Disk, DiskCorrupt, StateFolder
from edgewake.worker.state.restore import ConcurrentWrite, Restore

log = structlog.get_logger()

WAIT = 0.1
PERIODIC_WORK_EVERY = 2.0


class Worker:
    """A member of the deployment's group; with a `plan`, a replay of that range."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        admin: AdminClient,
        folder: StateFolder,
        health: Health,
        plan: Replay | None = None,
    ) -> None:
        self.task: Task | None = None
        self._settings, self._layout, self._health, self._plan = settings, layout, health, plan
        self._worker_id = settings.instance_id or folder.worker_id
        self._maintenance = TopicMaintenance(admin)
        self._producer: TransactionalProducer | None = None
        self._assignment: Assignment | None = None
        self._restore: Generator[None, None, Task] | None = None
        self._kept: Task | None = None
        self._chores_at = 0.0
        with ExitStack() as stack:
            self._disk = stack.enter_context(closing(Disk(folder, layout)))
            self._offset_reader = stack.enter_context(closing(OffsetReader(settings)))
            self._stable_reader = stack.enter_context(
                closing(OffsetReader(settings, "read_committed"))
            )
            self._group = stack.enter_context(
                closing(Membership(settings, layout, self._on_revoke))
            )
            self._resources = stack.pop_all()

    def step(self) -> None:
        """Take one turn. Blocks for a tenth of a second when idle, and longer only on Kafka.

        Raises EdgewakeError or KafkaException for what a restore cannot mend.
        """
        self._health.beat()
        self._group.poll(0 if self.task or self._restore else WAIT)
        try:
            self._follow_group()
            if self._restore:
                self._go_on_restoring(self._restore)
            elif task := self.task:
                if not task.consume():
                    task.train_in_gap()
                if task.commit_is_due():
                    self._commit(task)
            self._do_chores()
        except (KafkaException, DiskCorrupt, ConcurrentWrite) as error:
            self._recover(error)

    def flush(self) -> None:
        """Commit all that was learned and finish the sweep; end a replay that has read it all."""
        if (task := self.task) is None:
            return
        try:
            while task.has_uncommitted_work():
                self._commit(task, hurry=True)
            if task.replaying and not task.feed.lag():
                task.finish_replay()
                self._commit(task)
        except (KafkaException, DiskCorrupt) as error:
            self._recover(error)
            raise FlushFailed(
                f"the last commit failed ({_cause(error)}); nothing is lost: "
                "the next start goes on from the commit before it"
            ) from None

    def close(self) -> None:
        """Leave the group without committing."""
        self._drop_memory()
        if self._producer:
            self._producer.close()
        self._resources.close()

    def _follow_group(self) -> None:
        """Start a restore whenever the assignment is not the one that memory belongs to."""
        if self._producer is None:
            self._producer = TransactionalProducer(
                self._settings, self._layout.topics, self._worker_id, self._health.beat
            )
        if self.task and self.task.is_outdated():
            self._drop_memory()
        assignment = self._group.assignment
        if assignment is self._assignment:
            return
        kept = self._kept
        if kept and (assignment is None or assignment.shards == kept.owned):
            self._kept = None
        else:
            kept = None
        self._drop_memory()
        self._assignment, self._kept = assignment, kept
        shards = assignment.shards if assignment else ()
        metrics.SHARDS.set(len(shards))
        if assignment is None:
            return
        if self._plan and len(shards) < self._layout.shards:
            log.warning("the replay waits until it is the group's only member")
        elif shards:
            readers = (self._offset_reader, self._stable_reader)
            restore = Restore(
                self._settings, self._layout, self._disk, *readers, shards, self._plan
            )
            self._restore = restore.run(kept)
            metrics.RESTORING.set(1)
        else:
            self._disk.drop(self._disk.stored_offsets)
            self._health.ready = True

    def _go_on_restoring(self, restore: Generator[None, None, Task]) -> None:
        try:
            next(restore)
        except StopIteration as done:
            self.task, self._restore, self._kept = done.value, None, None
            self._health.ready = True
            metrics.RESTORING.set(0)

    def _commit(self, task: Task, hurry: bool = False) -> None:
        assert self._producer
        assert self._assignment
        try:
            task.commit(self._producer, self._assignment.generation, hurry)
        except KafkaException:
            metrics.FAILED_COMMITS.inc()
            self._producer.close()
            self._producer = None
            raise

    def _on_revoke(self) -> None:
        """Commit while the generation still holds, and keep the model in case its shards return."""
        if (task := self.task) is None:
            return
        try:
            self._commit(task)
        except (KafkaException, DiskCorrupt) as error:
            self._recover(error)
        else:
            self.task, self._kept = None, task

    def _recover(self, error: Exception) -> None:
        """Drop memory, so that the next step restores."""
        self._drop_memory()
        if isinstance(error, DiskCorrupt):
            self._disk.set_aside(error)
        elif isinstance(error, KafkaException) and is_refusal(error.args[0]):
            raise error
        else:
            log.warning("dropping memory, to restore from the last commit", cause=_cause(error))
            time.sleep(WAIT)

    def _drop_memory(self) -> None:
        for held in (self._restore, self.task, self._kept):
            if held:
                held.close()
        self._restore = self.task = self._kept = self._assignment = None
        self._health.ready = False
        metrics.RESTORING.set(0)

    def _do_chores(self) -> None:
        if time.monotonic() < self._chores_at:
            return
        self._chores_at = time.monotonic() + PERIODIC_WORK_EVERY
        if self._producer:
            self._producer.poll()
        _report(self.task)
        self._disk.scrub_if_due(time.time())
        if task := self.task:
            read = {
                k: manifest.mailbox_position
                for k, manifest in task.manifests.items()
                if k in task.owned
            }
            self._maintenance.trim_mailbox(self._layout.topics.mailbox, read)
        before, self._layout = self._layout, self._maintenance.watch(self._layout)
        if self._layout != before:
            log.info("the input gained partitions", partitions=self._layout.input_partitions)
            if self.task:
                self._commit(self.task)
            self._drop_memory()


class FlushFailed(EdgewakeError):
    """A final commit failed."""


def _cause(error: Exception) -> str:
    return str(error.args[0].str()) if isinstance(error, KafkaException) else str(error)


def _report(task: Task | None) -> None:
    lag = task.feed.lag() if task else 0
    metrics.LAG_RECORDS.set(lag)
    stamp = task.feed.stamp if task and lag else 0
    metrics.LAG_SECONDS.set(max(time.time() - stamp, 0) if stamp else 0)
    counts = dict(task.learner.state.counts()) if task else {}
    metrics.EDGES.set(counts.pop("edges", 0))
    for gauge, values in (
        (metrics.NODES, counts),
        (metrics.QUALITY, task.learner.quality() if task else {}),
    ):
        if not values:
            gauge.clear()
        for label, value in values.items():
            gauge.labels(label).set(value)
