"""Runs a worker over a fixed range of the input, to its end."""

import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.kafka.clients import make_admin
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import prepare_topics
from edgewake.worker.runtime.loop import FlushFailed, Worker
from edgewake.worker.runtime.startup import open_worker
from edgewake.worker.state.backfill import Bound, describe_request, plan_replay, stored_replay
from edgewake.worker.state.latest_manifests import read_manifests
from edgewake.worker.state.positions import check_manifest

Report = Callable[[int, int], None]  # takes the records done, and their total


def run_replay(
    settings: Settings,
    start: Bound,
    end: Bound,
    stop: threading.Event,
    progress: AbstractContextManager[Report],
) -> int:
    """Start or resume a replay, block until it has ended, and return its count of records.

    Raises EdgewakeError if `stop` is set first, or if the name holds anything but this replay.
    """
    admin = make_admin(settings)
    layout = prepare_topics(admin, settings)
    manifests = read_manifests(settings, layout.shards)
    plan = stored_replay(manifests, settings.name, describe_request(start, end))
    for manifest in manifests.values():
        check_manifest(manifest, settings, layout)
    if plan is None:
        with closing(OffsetReader(settings, patience=math.inf)) as reader:
            plan = plan_replay(reader, layout, start, end)
    total = sum(plan.ends.values()) - sum(plan.starts.values())
    if not plan.finished:
        # A static member would keep the shards from `run` for a session after it has ended.
        dynamic = settings.model_copy(update={"instance_id": None})
        with open_worker(dynamic, layout, admin, plan) as worker, progress as report:
            _step_to_end(worker, total, stop, report)
    return total


def _step_to_end(worker: Worker, total: int, stop: threading.Event, report: Report) -> None:
    while not (worker.task and not worker.task.replaying):
        if stop.is_set():
            worker.flush()
            raise EdgewakeError("the replay was interrupted; the same command resumes it")
        worker.step()
        if worker.task:
            left = worker.task.feed.lag().records
            report(total - left, total)
            if not left:
                with suppress(FlushFailed):  # the next steps restore and try again
                    worker.flush()
