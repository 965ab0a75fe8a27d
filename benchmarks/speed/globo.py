"""All of globo through `send` and `replay`, and then the measurements that share that state."""

import itertools
import shutil
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from benchmarks import streams
from benchmarks.speed import peers
from benchmarks.speed.latency import LiveEvents, measure_delays, percentile
from benchmarks.speed.results import figure, heading
from benchmarks.speed.timed_deployment import (
    CPU,
    EVENTS,
    MEMORY,
    MIB,
    PARTITIONS,
    PEAK_MEMORY,
    PUBLISHED,
    STATE_BYTES,
    Deployment,
    Process,
    Rig,
    total,
)
from benchmarks.speed.traffic import read_vectors

PARTS = ("backfill", "peers", "live", "recovery", "peak", "cost")

COMMITS = "edgewake_commit_seconds_count"
LIVE_RATE = 1_400
LIVE_SECONDS = 25
IDLE_SECONDS = 8
PEER_EVENTS = 200_000
PEAK_RATES = (5_000, 10_000, 15_000, 20_000, 25_000, 30_000, 40_000, 50_000, 70_000, 100_000)
PEAK_SECONDS = 8
COST_RATES = (1_400, 4_200)
COST_SECONDS = 8


def measure(rig: Rig, parts: Collection[str], peer_python: Path | None, limit: int | None) -> None:
    stream = streams.load(rig.data, "globo", limit)
    live = LiveEvents(stream)
    with Deployment(rig) as deployment:
        _send(rig, deployment, stream, limit)
        rate, steps = _backfill(deployment)
        if "peers" in parts:
            _compare(rig, deployment, rate, stream.part(0, PEER_EVENTS), steps, peer_python)
        if "backfill" in parts:
            _count_vectors(deployment, stream)
        if not {"live", "recovery", "peak", "cost"} & set(parts):
            return
        [worker] = deployment.group(1)
        if "live" in parts:
            _live(deployment, worker, live)
        if "recovery" in parts:
            worker = _recover(deployment, worker, live)
        if "peak" in parts:
            _find_peak(deployment, live)
        if "cost" in parts:
            _cost_in_groups(deployment, worker, live)


def _send(rig: Rig, deployment: Deployment, stream: streams.Stream, limit: int | None) -> None:
    heading(f"Backfill of {len(stream.src):,} events of globo, in {PARTITIONS} partitions")
    file = streams.locate(rig.data, "globo")
    if limit:
        file = deployment.folder / "prefix.csv"
        rows = itertools.chain([stream._fields], zip(*stream, strict=True))
        file.write_text("".join(f"{src},{dst},{ts}\n" for src, dst, ts in rows))
    send = deployment.command("send", file, "--partitions", PARTITIONS)
    metrics = send.finish()
    figure("send", time.monotonic() - send.began, "s")
    figure("send: peak memory", metrics[PEAK_MEMORY] / MIB, "MiB")


def _backfill(deployment: Deployment) -> tuple[float, int]:
    """Return the events per second, and the steps that each event got."""
    replay = deployment.command("replay", "--state-dir", deployment.state_dir())
    metrics = replay.finish()
    seconds, events = time.monotonic() - replay.began, metrics[EVENTS]
    steps = round(metrics["edgewake_steps_total"] / events)
    figure("replay, from its start to its exit", seconds, "s")
    figure(f"rate, at {steps} steps an event", events / seconds, "events/s", least=50_000)
    figure("CPU", metrics[CPU] / events * 1e6, "us/event")
    figure("share of the time in commits", metrics["edgewake_commit_seconds_sum"] / seconds)
    figure("peak memory", metrics[PEAK_MEMORY] / MIB, "MiB")
    _report_volume(metrics)
    figure("state folder", deployment.state_size() / MIB, "MiB")
    return events / seconds, steps


def _compare(
    rig: Rig, deployment: Deployment, rate: float, prefix: streams.Stream, steps: int, python: Path
) -> None:
    reading = peers.time_reading(deployment)
    figure("a loop that only consumes and decodes", reading, "events/s")
    figure("edgewake over that loop", rate / reading)
    quix = peers.time_quix(rig, python, prefix, steps)
    figure(f"Quix Streams, on the first {len(prefix.src):,} events", quix, "events/s")
    figure("edgewake over Quix Streams", rate / quix, least=10)


def _count_vectors(deployment: Deployment, stream: streams.Stream) -> None:
    found = {(role, node) for role, node, row, _ in read_vectors(deployment) if row.any()}
    for role, nodes in (("src", set(stream.src)), ("dst", set(stream.dst))):
        count = sum((role, node) in found for node in nodes)
        figure(f"{role} whose vector a plain consumer reads", count, least=len(nodes))


def _live(deployment: Deployment, worker: Process, live: LiveEvents) -> None:
    heading(f"Live on that state, at {LIVE_RATE:,} events/s for {LIVE_SECONDS} s")
    events = live.take(LIVE_RATE * LIVE_SECONDS, LIVE_RATE)
    before = worker.metrics()
    delays = measure_delays(deployment, events, LIVE_RATE)
    after = worker.metrics()
    spent = after - before
    figure("from produce to readable vectors: median", 1000 * percentile(delays, 50), "ms")
    figure("p99", 1000 * percentile(delays, 99), "ms", most=500)
    figure("longest", 1000 * delays.max(), "ms")
    figure("mean commit", 1000 * mean_commit(spent), "ms")
    figure("CPU", 100 * spent[CPU] / LIVE_SECONDS, "% of core")
    figure("memory", after[MEMORY] / MIB, "MiB")
    _report_volume(spent)
    commits = None
    while commits != (commits := worker.metrics()[COMMITS]):  # the sweep for drift ends first
        time.sleep(2)
    before = worker.metrics()
    time.sleep(IDLE_SECONDS)
    idle = (worker.metrics()[CPU] - before[CPU]) / IDLE_SECONDS
    figure("CPU once idle", 100 * idle, "% of core", most=2)


def _recover(deployment: Deployment, worker: Process, live: LiveEvents) -> Process:
    heading("Recovery after kill -9: from the start of the process to a new event's vectors")
    for source, target in (("local disk", 10), ("changelog alone", 60)):
        worker.kill()
        if source != "local disk":
            shutil.rmtree(deployment.state_dir())
        worker = deployment.worker()
        measure_delays(deployment, live.take(1, 1), 1, patience=10 * target)
        figure(f"from the {source}", time.monotonic() - worker.began, "s", most=target)
    return worker


def _find_peak(deployment: Deployment, live: LiveEvents) -> None:
    heading(f"The highest rate that holds p99 under 1 s, at {PEAK_SECONDS} s for each")
    held = 0
    for rate in PEAK_RATES:
        delays = measure_delays(deployment, live.take(rate * PEAK_SECONDS, rate), rate, 60)
        figure(f"p99 at {rate:,} events/s", 1000 * percentile(delays, 99), "ms")
        if percentile(delays, 99) >= 1:
            break
        held = rate
    figure("highest rate held", held, "events/s")


def _cost_in_groups(deployment: Deployment, worker: Process, live: LiveEvents) -> None:
    workers = [worker]
    for size in (1, 2, 4):
        heading(f"Cost of each worker in a group of {size}, on that state")
        workers = deployment.group(size, workers)
        measure_delays(deployment, live.take(LIVE_RATE, LIVE_RATE), LIVE_RATE, 60)
        for rate in COST_RATES:
            events = live.take(rate * COST_SECONDS, rate)
            before = total(workers)
            delays = measure_delays(deployment, events, rate, 60)
            spent = total(workers) - before
            at = f"at {rate:,} events/s:"
            figure(f"{at} CPU", 100 * spent[CPU] / COST_SECONDS / size, "% of core")
            figure(f"{at} the group's changelog", spent[STATE_BYTES] / len(events), "B/event")
            figure(f"{at} p99", 1000 * percentile(delays, 99), "ms")
        figure("memory, the least of any", min(w.metrics()[MEMORY] for w in workers) / MIB, "MiB")
        figure("memory, the most of any", max(w.metrics()[MEMORY] for w in workers) / MIB, "MiB")


def _report_volume(spent: Counter[str]) -> None:
    figure("changelog, keys and values", spent[STATE_BYTES] / spent[EVENTS], "B/event")
    figure("vectors published", spent[PUBLISHED] / spent[EVENTS], "an event")


def mean_commit(spent: Counter[str]) -> float:
    return spent["edgewake_commit_seconds_sum"] / spent[COMMITS]
