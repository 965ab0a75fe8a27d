"""Times a lone worker's restart after `kill -9` at the worst moment, with its disk and without."""

import shutil
import time
from contextlib import closing

from benchmarks.speed.checkpoint_cycle import Cycle, has_cycle
from benchmarks.speed.latency import LiveEvents, measure_delays
from benchmarks.speed.results import figure, heading
from benchmarks.speed.steady_load import LIVE_RATE, WARM_UP_SECONDS
from benchmarks.speed.timed_deployment import Deployment, in_background
from benchmarks.speed.traffic import Traffic, encode

HURRIED_RATE = 4 * LIVE_RATE  # fills the journal sooner
SCRAPE_EVERY = 0.2


def measure_restart(deployment: Deployment, live: LiveEvents, cycle: Cycle, disk: bool) -> float:
    """Return the seconds from the start of the new process until a new event's vectors."""
    heading(f"Restart after kill -9, {'with' if disk else 'without'} the disk")
    _kill_at_worst(deployment, live, cycle)
    figure("partial checkpoints at the kill", cycle.now.partial_checkpoints)
    figure("journal at the kill, by the worker's estimate", cycle.now.journal_seconds, "s")
    if not disk:
        shutil.rmtree(deployment.state_dir())
    worker = deployment.start_worker()
    stopwatch = measure_delays(deployment, live.take(1, 1), 1, patience=300)
    seconds = float("inf") if stopwatch.unseen else time.monotonic() - worker.began
    figure("from the start of the process to a new event's vectors", seconds, "s")
    return seconds


def _kill_at_worst(deployment: Deployment, live: LiveEvents, cycle: Cycle) -> None:
    """Kill under load. For a worker with no cycle, one moment is as bad as another."""
    worker, began = deployment.workers.pop(), time.monotonic()
    cycle.resume(worker.metrics())

    def is_killed() -> bool:
        cycle.note(metrics := worker.metrics())
        is_warm = time.monotonic() > began + WARM_UP_SECONDS
        if is_due := cycle.is_at_worst() or (is_warm and not has_cycle(metrics)):
            worker.kill()
        return is_due

    events = live.take(deployment.rig.longest_cycle, HURRIED_RATE)
    with closing(Traffic(deployment)) as traffic, in_background(is_killed, SCRAPE_EVERY) as killed:
        for _ in traffic.pace(encode(events), HURRIED_RATE):
            if killed.done():
                return
    figure("CUT SHORT, before the worst moment, after", time.monotonic() - began, "s")
    worker.kill()
