"""The worker's loop: until shutdown, one step."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing

import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from prometheus_client import Gauge

from edgewake.schemas.erasures import Erasure
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.backfill import Backfill
from edgewake.worker.commit import Purpose
from edgewake.worker.consume.buffers import Lag
from edgewake.worker.group.membership import Membership
from edgewake.worker.kafka.clients import is_refusal
from edgewake.worker.kafka.maintenance import TopicMaintenance
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.observability import metrics
from edgewake.worker.observability.health import Health
from edgewake.worker.publish.transaction import TransactionalProducer
from edgewake.worker.schedule import CommitSize
from edgewake.worker.states import (
    Lifecycle,
    Recovery,
    RestoreSteps,
    Restoring,
    Running,
    StandingBy,
    State,
)
from edgewake.worker.store.disk import Disk, DiskCorrupt, StateFolder
from edgewake.worker.store.erasure_list import ListKeeper
from edgewake.worker.store.restore import OutOfStep, Restore
from edgewake.worker.task import Task

log = structlog.get_logger()

WAIT = 0.1
PERIODIC_WORK_EVERY = 2.0
ROLLS, FIRST_ROLL = 4, 600.0  # in each `delete.retention.ms`; seconds until the first
OFFSETS_PATIENCE = 10.0  # then the loop takes a turn, to stay in the group


class FlushFailed(EdgewakeError):
    """A final commit failed."""


class Worker:
    """A member of the deployment's group; with a `backfill`, a replay.

    `erasures` are those on the input's list. A live worker adds its own to that.
    """

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        admin: AdminClient,
        folder: StateFolder,
        health: Health,
        backfill: Backfill | None = None,
        erasures: Sequence[Erasure] | None = None,
    ) -> None:
        self._settings, self._layout, self._health = settings, layout, health
        self._backfill, self._erasures = backfill, erasures or ()
        self._keeper = None if backfill or erasures is None else ListKeeper(settings, erasures)
        self._maintenance = TopicMaintenance(admin)
        self._roll_at = time.monotonic() + min(FIRST_ROLL, layout.tombstone_retention / ROLLS)
        self._periodic_work_at, self._size = 0.0, CommitSize()
        needs, max_age = layout.shards if backfill else 0, layout.longest_absence
        self._lifecycle = Lifecycle(self._restore, self._on_change, needs, max_age, time)
        worker_id = settings.instance_id or folder.worker_id
        self._producer = TransactionalProducer(
            settings, layout.topics, worker_id, health.beat, layout.output_partitions
        )
        with ExitStack() as stack:
            self._disk = stack.enter_context(closing(Disk(folder, layout)))
            self._readers = (
                stack.enter_context(closing(OffsetReader(settings, patience=OFFSETS_PATIENCE))),
                stack.enter_context(
                    closing(OffsetReader(settings, "read_committed", OFFSETS_PATIENCE))
                ),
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
        self._group.poll(0 if isinstance(self._lifecycle.state, Running | Restoring) else WAIT)
        try:
            self._producer.open()
            self._lifecycle.follow(self._group.assignment)
            match state := self._lifecycle.state:
                case Restoring():
                    self._lifecycle.continue_restore(state)
                case Running(task=task):
                    messages = task.consume()
                    if not task.apply(messages):
                        task.train_in_gap()
                    if task.commit_is_due():
                        self._commit(task)  # store and publish, in one transaction
            self._do_periodic_work()
        except (KafkaException, DiskCorrupt, OutOfStep) as error:
            self._recover(error)

    @property
    def task(self) -> Task | None:
        """The task, while the worker is running."""
        state = self._lifecycle.state
        return state.task if isinstance(state, Running) else None

    def flush(self, seconds: float = math.inf) -> None:
        """Commit all that was learned and finish the sweep; end a replay that has read it all.

        Blocks for as many commits as that takes, but begins none after `seconds`.
        Raises FlushFailed if one fails.
        """
        if not (task := self.task):
            return
        deadline = time.monotonic() + seconds
        try:
            while not task.can_stop():
                if time.monotonic() > deadline:
                    return
                self._commit(task, Purpose.SHUTDOWN)
            if task.replaying and task.has_read_all():
                task.manifests.finish_replay()
                self._commit(task, Purpose.SHUTDOWN)
        except (KafkaException, DiskCorrupt) as error:
            self._recover(error)
            raise FlushFailed(
                f"the last commit failed ({_cause(error)}); nothing is lost: "
                "the next start goes on from the commit before it"
            ) from None

    def close(self) -> None:
        """Leave the group without committing."""
        self._lifecycle.drop_memory()
        self._producer.close()
        self._resources.close()
        if self._keeper:
            self._keeper.close()

    def _restore(self, shards: tuple[int, ...], suspended: Task | None) -> RestoreSteps:
        where = self._settings, self._layout, self._disk
        restore = Restore(*where, *self._readers, shards, self._backfill, self._erasures)
        return Recovery(restore, self._commit, self._size, time).steps(suspended)

    def _commit(self, task: Task, purpose: Purpose = Purpose.ROUTINE) -> None:
        assignment = self._lifecycle.state.assignment
        assert assignment, "a task has one, until it is suspended"
        try:
            task.commit(self._producer, assignment.generation, purpose)
        except KafkaException:
            metrics.FAILED_COMMITS.inc()
            self._size.note_failure()
            raise
        if self._keeper:
            self._keeper.add(task.model.erasures.take_new())

    def _on_revoke(self) -> None:
        """Commit, and close the journal, while the group's generation still holds."""
        if not (task := self.task):
            return
        try:
            self._commit(task, Purpose.HAND_OVER)
            while task.journal.stored.is_open:
                self._commit(task, Purpose.HAND_OVER)
        except (KafkaException, DiskCorrupt) as error:
            self._recover(error)
        else:
            self._lifecycle.suspend()

    def _on_change(self, state: State) -> None:
        if isinstance(state, StandingBy):
            self._disk.drop(self._disk.stored_offsets)
        self._health.ready = isinstance(state, Running | StandingBy)
        metrics.RESTORING.set(isinstance(state, Restoring))

    def _recover(self, error: Exception) -> None:
        """Have the next step restore, or find out what became of a commit. Raises a refusal."""
        if isinstance(error, KafkaException) and is_refusal(error.args[0]):
            raise error
        if isinstance(error, KafkaException) and self._lifecycle.can_keep_memory():
            log.warning("keeping the model until Kafka answers", cause=_cause(error))
            self._lifecycle.suspend()
        elif isinstance(error, DiskCorrupt):
            self._lifecycle.drop_memory()
            self._disk.set_aside(error)
        else:
            log.warning("dropping memory, to restore from the last commit", cause=_cause(error))
            self._lifecycle.drop_memory()
        time.sleep(WAIT)

    def _do_periodic_work(self) -> None:
        if time.monotonic() < self._periodic_work_at:
            return
        self._periodic_work_at = time.monotonic() + PERIODIC_WORK_EVERY
        self._producer.poll()
        _report_task(self.task)
        if self._keeper:
            self._keeper.add()
        self._disk.scrub_if_due(time.time())
        if self.task:
            self._disk.remove_corrupt_copies(time.time())
            committed = self.task.manifests.mailbox_positions()
            mailbox = self._layout.topics.mailbox
            self._maintenance.trim({(mailbox, shard): at for shard, at in committed.items()})
            self._roll_segments_if_due(self.task.owned)
        before, self._layout = self._layout, self._maintenance.watch(self._layout)
        if self._layout != before:
            log.info("the input gained partitions", partitions=self._layout.input_partitions)
            if self.task:
                self._commit(self.task)
            self._lifecycle.drop_memory()

    def _roll_segments_if_due(self, owned: tuple[int, ...]) -> None:
        if time.monotonic() >= self._roll_at:
            self._roll_at = time.monotonic() + self._layout.tombstone_retention / ROLLS
            try:
                self._producer.roll_segments(owned, self._layout.shards)
            except KafkaException as error:
                log.warning("could not make Kafka roll its segments", cause=_cause(error))


def _cause(error: Exception) -> str:
    return str(error.args[0].str()) if isinstance(error, KafkaException) else str(error)


def _report_task(task: Task | None) -> None:
    lag = task.feed.lag() if task else Lag()
    metrics.LAG_RECORDS.set(lag.records)
    metrics.LAG_SECONDS.set(lag.seconds)
    metrics.JOURNAL_SECONDS.set(task.journal.seconds if task else 0)
    counts = dict(task.model.counts()) if task else {}
    metrics.EDGES.set(counts.pop("edges", 0))
    _set_by_label(metrics.NODES, counts)
    mrr, coverage, fit = task.quality() if task else ({}, {}, {})
    _set_by_label(metrics.QUALITY, mrr)
    _set_by_label(metrics.COVERAGE, coverage)
    _set_by_label(metrics.FIT, fit)


def _set_by_label(gauge: Gauge, values: Mapping[str, float]) -> None:
    if not values:
        gauge.clear()
    for label, value in values.items():
        gauge.labels(label).set(value)
