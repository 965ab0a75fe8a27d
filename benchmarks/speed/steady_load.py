"""What running workers spend on events that come at a steady rate, and how late vectors are."""

import math
import time
from collections import Counter
from typing import NamedTuple

from benchmarks.speed.broker_disk import counting_bytes
from benchmarks.speed.checkpoint_cycle import Cycle, has_cycle
from benchmarks.speed.latency import LiveEvents, Stopwatch, measure_delays
from benchmarks.speed.results import figure
from benchmarks.speed.timed_deployment import (
    COMMIT_SECONDS,
    COMMITS,
    CPU,
    EVENTS,
    FULL_CHECKPOINTS,
    MEMORY,
    MIB,
    PARTIAL_CHECKPOINTS,
    PEAK_MEMORY,
    PUBLISHED,
    STATE_BYTES,
    Deployment,
    in_background,
    total,
)

LIVE_RATE, GROUP_RATE = 1_400, 4_000
WARM_UP_SECONDS = 3
TIMED_SECONDS = 40
SCRAPE_EVERY = 1.0
COMMIT_BUCKET = "edgewake_commit_seconds_bucket:"


class Load(NamedTuple):
    """Times are in seconds. `cpu`, in cores, and `peak_memory`, in MiB, are for one worker."""

    p99: float
    cpu: float
    peak_memory: float
    mean_commit: float
    longest_pause: float
    bytes_an_event: float


class _Stretch(NamedTuple):
    stopwatch: Stopwatch
    seconds: float
    spent: Counter[str]
    most_cpu: float


def measure_load(
    deployment: Deployment,
    live: LiveEvents,
    rate: int = LIVE_RATE,
    seconds: float | None = None,
    cycle: Cycle | None = None,
) -> Load:
    """Print the figures of so many `seconds`, or of a cycle of checkpoints where there is one.

    `cycle` follows the first worker.
    """
    rig = deployment.rig
    measure_delays(deployment, live.take(WARM_UP_SECONDS, rate), rate)
    if seconds or not has_cycle(total(deployment.workers)):
        seconds = rig.seconds(seconds or TIMED_SECONDS)
    with counting_bytes(deployment) as written:
        timed = _run(deployment, live, rate, seconds, cycle)
    state = sum(written[topic] for topic in deployment.state_topics())
    sizes = [worker.metrics() for worker in deployment.workers]
    load = Load(
        p99=timed.stopwatch.percentile(99),
        cpu=timed.most_cpu / timed.seconds,
        peak_memory=max(size[PEAK_MEMORY] for size in sizes) / MIB,
        mean_commit=timed.spent[COMMIT_SECONDS] / timed.spent[COMMITS],
        longest_pause=timed.stopwatch.longest_pause,
        bytes_an_event=state / timed.spent[EVENTS],
    )
    _report_times(load, timed)
    figure("memory, the most of any worker", max(size[MEMORY] for size in sizes) / MIB, "MiB")
    figure("at its peak", load.peak_memory, "MiB")
    _report_bytes(load, timed.spent, written, deployment)
    return load


def _run(
    deployment: Deployment, live: LiveEvents, rate: int, seconds: float | None, cycle: Cycle | None
) -> _Stretch:
    """With no `seconds`, go on until each worker has ended a full checkpoint."""
    workers = deployment.workers
    before, began = [worker.metrics() for worker in workers], time.monotonic()

    def is_done() -> bool:
        now = [worker.metrics() for worker in workers]
        if cycle:
            cycle.note(now[0])
        risen = (new - old for new, old in zip(now, before, strict=True))
        return seconds is None and all(one[FULL_CHECKPOINTS] for one in risen)

    events = live.take(seconds or deployment.rig.longest_cycle, rate)
    with in_background(is_done, SCRAPE_EVERY) as done:
        stopwatch = measure_delays(deployment, events, rate, lambda _: done.done())
        if seconds is None and not done.done():
            figure("CUT SHORT, before a full checkpoint, after", time.monotonic() - began, "s")
    spent = [worker.metrics() - old for worker, old in zip(workers, before, strict=True)]
    most_cpu = max(one[CPU] for one in spent)
    return _Stretch(stopwatch, time.monotonic() - began, sum(spent, Counter()), most_cpu)


def _report_times(load: Load, timed: _Stretch) -> None:
    stopwatch, seconds, spent, _ = timed
    figure("timed for", seconds, "s")
    figure("full checkpoints in that time", spent[FULL_CHECKPOINTS])
    figure("partial ones", spent[PARTIAL_CHECKPOINTS])
    figure("from produce to readable vectors: median", 1000 * stopwatch.percentile(50), "ms")
    figure("p99", 1000 * load.p99, "ms")
    figure("longest", 1000 * stopwatch.percentile(100), "ms")
    figure("mean commit", 1000 * load.mean_commit, "ms")
    figure("longest commit, at most (its histogram's bucket)", 1000 * _longest_commit(spent), "ms")
    figure("longest pause of the output", 1000 * load.longest_pause, "ms")
    figure("CPU of the busiest worker", load.cpu, "core")


def _report_bytes(
    load: Load, spent: Counter[str], written: Counter[str], deployment: Deployment
) -> None:
    figure("state and mailbox, on the broker's disk", load.bytes_an_event, "B/event")
    for topic in sorted(deployment.state_topics()):
        name = topic.replace(deployment.name, "NAME")
        figure(f"  in {name}", written[topic] / spent[EVENTS], "B/event")
    figure(
        "  by the workers' counter of state bytes", spent[STATE_BYTES] / spent[EVENTS], "B/event"
    )
    figure("  in a commit", load.bytes_an_event * spent[EVENTS] / spent[COMMITS], "B")
    figure("output, on the broker's disk", written[deployment.output] / spent[EVENTS], "B/event")
    figure("vectors published", spent[PUBLISHED] / spent[EVENTS], "an event")


def _longest_commit(spent: Counter[str]) -> float:
    bounds = (
        float(name.removeprefix(COMMIT_BUCKET))
        for name, count in spent.items()
        if name.startswith(COMMIT_BUCKET) and count == spent[COMMITS]
    )
    return min(bounds, default=math.inf)
