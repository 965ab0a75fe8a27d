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
from edgewake.worker.kafka.membership import Assignment, Membership
from edgewake.worker.kafka.offsets import Probe
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.kafka.transaction import Transactor
from edgewake.worker.kafka.upkeep import Upkeep
from edgewake.worker.observability import metrics
from edgewake.worker.observability.health import Health
from edgewake.worker.runtime.task import Tenure
from edgewake.worker.state.disk import Disk, DiskCorrupt, StateFolder
from edgewake.worker.state.restore import Overtaken, Restore

log = structlog.get_logger()

WAIT = 0.1
CHORES_EVERY = 2.0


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
        self.tenure: Tenure | None = None
        self._settings, self._layout, self._health, self._plan = settings, layout, health, plan
        self._worker_id = settings.instance_id or folder.worker_id
        self._upkeep = Upkeep(admin)
        self._transactor: Transactor | None = None
        self._assignment: Assignment | None = None
        self._restore: Generator[None, None, Tenure] | None = None
        self._kept: Tenure | None = None
        self._chores_at = 0.0
        with ExitStack() as stack:
            self._disk = stack.enter_context(closing(Disk(folder, layout)))
            self._probe = stack.enter_context(closing(Probe(settings)))
            self._stable_probe = stack.enter_context(closing(Probe(settings, "read_committed")))
            self._group = stack.enter_context(
                closing(Membership(settings, layout, self._on_revoke))
            )
            self._resources = stack.pop_all()

    def step(self) -> None:
        """Take one turn. Blocks for a tenth of a second when idle, and longer only on Kafka.

        Raises EdgewakeError or KafkaException for what a restore cannot mend.
        """
        self._health.beat()
        self._group.poll(0 if self.tenure or self._restore else WAIT)
        try:
            self._follow_group()
            if self._restore:
                self._go_on_restoring(self._restore)
            elif tenure := self.tenure:
                if not tenure.consume():
                    tenure.train_in_gap()
                if tenure.commit_is_due():
                    self._commit(tenure)
            self._do_chores()
        except (KafkaException, DiskCorrupt, Overtaken) as error:
            self._recover(error)

    def settle(self) -> None:
        """Commit all that was learned and finish the sweep; end a replay that has read it all."""
        if (tenure := self.tenure) is None:
            return
        try:
            while tenure.is_unsettled():
                self._commit(tenure, hurry=True)
            if tenure.replaying and not tenure.feed.lag():
                tenure.finish_replay()
                self._commit(tenure)
        except (KafkaException, DiskCorrupt) as error:
            self._recover(error)
            raise Unsettled(
                f"the last commit failed ({_cause(error)}); nothing is lost: "
                "the next start goes on from the commit before it"
            ) from None

    def close(self) -> None:
        """Leave the group without committing."""
        self._drop_memory()
        if self._transactor:
            self._transactor.close()
        self._resources.close()

    def _follow_group(self) -> None:
        """Start a restore whenever the assignment is not the one that memory belongs to."""
        if self._transactor is None:
            self._transactor = Transactor(
                self._settings, self._layout.topics, self._worker_id, self._health.beat
            )
        if self.tenure and self.tenure.is_outdated():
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
            probes = (self._probe, self._stable_probe)
            restore = Restore(self._settings, self._layout, self._disk, *probes, shards, self._plan)
            self._restore = restore.run(kept)
            metrics.RESTORING.set(1)
        else:
            self._disk.drop(self._disk.marks)
            self._health.ready = True

    def _go_on_restoring(self, restore: Generator[None, None, Tenure]) -> None:
        try:
            next(restore)
        except StopIteration as done:
            self.tenure, self._restore, self._kept = done.value, None, None
            self._health.ready = True
            metrics.RESTORING.set(0)

    def _commit(self, tenure: Tenure, hurry: bool = False) -> None:
        assert self._transactor
        assert self._assignment
        try:
            tenure.commit(self._transactor, self._assignment.generation, hurry)
        except KafkaException:
            metrics.FAILED_COMMITS.inc()
            self._transactor.close()
            self._transactor = None
            raise

    def _on_revoke(self) -> None:
        """Commit while the generation still holds, and keep the model in case its shards return."""
        if (tenure := self.tenure) is None:
            return
        try:
            self._commit(tenure)
        except (KafkaException, DiskCorrupt) as error:
            self._recover(error)
        else:
            self.tenure, self._kept = None, tenure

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
        for held in (self._restore, self.tenure, self._kept):
            if held:
                held.close()
        self._restore = self.tenure = self._kept = self._assignment = None
        self._health.ready = False
        metrics.RESTORING.set(0)

    def _do_chores(self) -> None:
        if time.monotonic() < self._chores_at:
            return
        self._chores_at = time.monotonic() + CHORES_EVERY
        if self._transactor:
            self._transactor.poll()
        _report(self.tenure)
        self._disk.scrub_if_due(time.time())
        if tenure := self.tenure:
            read = {k: head.mail_position for k, head in tenure.heads.items() if k in tenure.owned}
            self._upkeep.trim_mail(self._layout.topics.mailbox, read)
        before, self._layout = self._layout, self._upkeep.watch(self._layout)
        if self._layout != before:
            log.info("the input gained partitions", partitions=self._layout.input_partitions)
            if self.tenure:
                self._commit(self.tenure)
            self._drop_memory()


class Unsettled(EdgewakeError):
    """A final commit failed."""


def _cause(error: Exception) -> str:
    return str(error.args[0].str()) if isinstance(error, KafkaException) else str(error)


def _report(tenure: Tenure | None) -> None:
    lag = tenure.feed.lag() if tenure else 0
    metrics.LAG_RECORDS.set(lag)
    stamp = tenure.feed.stamp if tenure and lag else 0
    metrics.LAG_SECONDS.set(max(time.time() - stamp, 0) if stamp else 0)
    counts = dict(tenure.learner.ledger.counts()) if tenure else {}
    metrics.EDGES.set(counts.pop("edges", 0))
    for gauge, values in (
        (metrics.NODES, counts),
        (metrics.QUALITY, tenure.learner.quality() if tenure else {}),
    ):
        if not values:
            gauge.clear()
        for label, value in values.items():
            gauge.labels(label).set(value)
