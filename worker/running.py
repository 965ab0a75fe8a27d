"""Runs a worker: live until it is told to stop, or over a backfill to its end."""

import gc
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import structlog
from confluent_kafka.admin import AdminClient

from edgewake.schemas.erasures import Erasure
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import Replay
from edgewake.worker.backfill import Backfill, count_records, stored_replay, unfinished_replay
from edgewake.worker.consume.decoders import MessageDecoder
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.loop import FlushFailed, Worker
from edgewake.worker.model import compile_kernels
from edgewake.worker.observability.health import Health, serve
from edgewake.worker.store.disk import StateFolder
from edgewake.worker.store.erasure_list import read_list
from edgewake.worker.store.own_topics import open_topics

log = structlog.get_logger()


@contextmanager
def open_worker(
    settings: Settings,
    layout: Layout,
    admin: AdminClient,
    backfill: Backfill | None = None,
    erasures: Sequence[Erasure] | None = None,
) -> Iterator[Worker]:
    """Lock the state folder, compile, and only then join the group."""
    MessageDecoder(settings)  # a wrong mapping should not cost the group a rebalance
    health = Health()
    with ExitStack() as stack:
        folder = stack.enter_context(closing(StateFolder(settings.state_dir / settings.name)))
        if settings.http:
            stack.callback(serve(settings.http, health))
        log.info("preparing the kernels; the first start compiles them", name=settings.name)
        compile_kernels(settings)
        gc.freeze()  # numba's own objects would make every full collection slow
        yield stack.enter_context(
            closing(Worker(settings, layout, admin, folder, health, backfill, erasures))
        )


def run_live(settings: Settings, stop: threading.Event) -> None:
    """Block until `stop` is set and the last commit is made. Raises EdgewakeError."""
    admin = make_admin(settings)
    layout, manifests = open_topics(admin, settings)
    # The restore would refuse too, but only after taking shards away from the replay.
    if any(one.replay and not one.replay.finished for one in manifests.values()):
        raise unfinished_replay(settings.name)
    with open_worker(settings, layout, admin, erasures=read_list(settings) or []) as worker:
        while not stop.is_set():
            worker.step()
        worker.flush()


Report = Callable[[int, int], None]  # takes the records done, and their total

FLUSH_SLICE = 1.0  # seconds between turns of the loop, which keep the worker in its group


class Request(NamedTuple):
    """What a user asks for. `text` tells it from others.

    `prepare` takes the plan that an interrupted replay stored, or None to make one.
    """

    text: str
    prepare: Callable[[OffsetReader, Layout, Replay | None], Backfill]


def run_replay(
    settings: Settings,
    request: Request,
    stop: threading.Event,
    progress: AbstractContextManager[Report],
) -> Replay:
    """Start or resume a replay, and block until it has ended. Return it as it stood before.

    Raises EdgewakeError if `stop` is set first, or if the name holds anything but this replay.
    """
    admin = make_admin(settings)
    layout, manifests = open_topics(admin, settings)
    plan = stored_replay(manifests, settings.name, request.text)
    if plan and plan.finished:
        return plan
    with closing(OffsetReader(settings, "read_committed", math.inf)) as reader:
        backfill = request.prepare(reader, layout, plan)
    plan, history = backfill.plan, backfill.history
    erasures = [*(read_list(settings) or ()), *backfill.erasures]
    total = history.total + history.bad if history else count_records(plan.starts, plan.ends)
    # A static member would keep the shards from `run` for a session after it has ended.
    dynamic = settings.model_copy(update={"instance_id": None})
    with open_worker(dynamic, layout, admin, backfill, erasures) as worker, progress as report:
        _step_to_end(worker, total, stop, report)
    return plan


def _step_to_end(worker: Worker, total: int, stop: threading.Event, report: Report) -> None:
    while not (worker.task and not worker.task.replaying):
        if stop.is_set():
            worker.flush(FLUSH_SLICE if worker.task and worker.task.left_to_publish() else math.inf)
            raise EdgewakeError("the replay was interrupted; the same command resumes it")
        worker.step()
        if worker.task:
            unread = worker.task.feed.lag().records
            left = unread or worker.task.left_to_publish()
            total = max(total, left)
            report(total - left, total)
            if not unread:
                with suppress(FlushFailed):  # the next steps restore and try again
                    worker.flush(FLUSH_SLICE)
