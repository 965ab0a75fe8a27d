"""All of globo through `send` and `replay`, and then the measurements that share that state."""

import itertools
import time
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from benchmarks import streams
from benchmarks.speed import client_speed, peers, service_speed
from benchmarks.speed.checkpoint_cycle import Cycle
from benchmarks.speed.latency import LiveEvents
from benchmarks.speed.peak_rate import find_peak_rate
from benchmarks.speed.restarts import measure_restart
from benchmarks.speed.results import figure, heading
from benchmarks.speed.steady_load import GROUP_RATE, LIVE_RATE, measure_load
from benchmarks.speed.targets import Row
from benchmarks.speed.timed_deployment import (
    COMMIT_SECONDS,
    COMMITS,
    CPU,
    EVENTS,
    MIB,
    PARTITIONS,
    PEAK_MEMORY,
    PUBLISHED,
    STATE_BYTES,
    Deployment,
    Process,
    Rig,
)
from benchmarks.speed.traffic import read_vectors

MAIN_PARTS = ("backfill", "live", "group", "recovery", "peak")
PARTS = (*MAIN_PARTS, "peers", "client-start", "serve")

BACKLOG_INTERVAL = 10  # the most seconds for which a backfill coalesces
IDLE_SECONDS = 8


class Backfill(NamedTuple):
    """`rate` is in events a second, `peak_memory` in MiB, and `steps` are for one event."""

    rate: float
    peak_memory: float
    steps: int
    events_a_commit: int


def measure(
    rig: Rig, stream: streams.Stream, parts: Set[str], peer_python: Path | None = None
) -> dict[Row, float]:
    """Backfill once, run the parts on that state, and return their rows of the summary."""
    live, cycle = LiveEvents(stream), Cycle()
    with Deployment(rig) as deployment:
        _send(deployment, stream)
        done = backfill(deployment)
        rows = {Row.BACKFILL: done.rate, Row.BACKFILL_MEMORY: done.peak_memory}
        if "client-start" in parts:
            client_speed.measure_start(deployment, stream)
        if "backfill" in parts:
            _count_vectors(deployment, stream)
            reading = peers.time_reading(deployment)
            figure("a loop that only consumes and decodes", reading, "events/s")
            figure("edgewake over that loop", done.rate / reading)
        if "peers" in parts:
            quix = peers.time_quix(rig, peer_python, stream, done.steps, done.events_a_commit)
            figure(f"Quix Streams, at {done.events_a_commit:,} events a commit", quix, "events/s")
            figure("edgewake over Quix Streams", done.rate / quix)
        if "serve" in parts:
            service_speed.measure_service(deployment, stream, live)
        if "live" in parts or "recovery" in parts:  # whose worst moment is that of a whole cycle
            rows |= _live(deployment, live, cycle)
        if "group" in parts:
            rows |= _group(deployment, live)
        if "recovery" in parts:
            deployment.group(1)
            rows[Row.RESTART] = measure_restart(deployment, live, cycle, disk=True)
            rows[Row.RESTART_NO_DISK] = measure_restart(deployment, live, cycle, disk=False)
        if "peak" in parts:  # last, as it adds millions of edges
            deployment.group(1)
            rows[Row.PEAK_RATE] = find_peak_rate(deployment, live)
    return rows


def backfill(deployment: Deployment) -> Backfill:
    """Replay all of the input, and print the figures."""
    replay = deployment.command("replay", "--state-dir", deployment.state_dir())
    metrics = replay.finish()
    seconds, events = time.monotonic() - replay.began, metrics[EVENTS]
    done = Backfill(
        rate=events / seconds,
        peak_memory=metrics[PEAK_MEMORY] / MIB,
        steps=round(metrics["edgewake_steps_total"] / events),
        events_a_commit=round(events * min(BACKLOG_INTERVAL / seconds, 1)),
    )
    figure("replay, from its start to its exit", seconds, "s")
    figure(f"rate, at {done.steps} steps an event", done.rate, "events/s")
    figure("CPU", metrics[CPU] / events * 1e6, "us/event")
    figure("commits", metrics[COMMITS])
    figure("share of the time in them", metrics[COMMIT_SECONDS] / seconds)
    figure("peak memory", done.peak_memory, "MiB")
    figure("state, by the worker's counter", metrics[STATE_BYTES] / events, "B/event")
    figure("vectors published", metrics[PUBLISHED] / events, "an event")
    figure("state folder", deployment.state_size() / MIB, "MiB")
    return done


def _send(deployment: Deployment, stream: streams.Stream) -> None:
    heading(f"Backfill of {len(stream.src):,} events of globo, in {PARTITIONS} partitions")
    file = streams.locate(deployment.rig.data, "globo")
    if deployment.rig.events:
        file = deployment.folder / "prefix.csv"
        rows = itertools.chain([stream._fields], zip(*stream, strict=True))
        file.write_text("".join(f"{src},{dst},{ts}\n" for src, dst, ts in rows))
    send = deployment.command("send", file, "--partitions", PARTITIONS)
    metrics = send.finish()
    figure("send", time.monotonic() - send.began, "s")
    figure("send: peak memory", metrics[PEAK_MEMORY] / MIB, "MiB")


def _count_vectors(deployment: Deployment, stream: streams.Stream) -> None:
    found = {(one.role, one.id) for one in read_vectors(deployment) if any(one.vector)}
    for role, nodes in (("src", set(stream.src)), ("dst", set(stream.dst))):
        count = sum((role, node) in found for node in nodes)
        figure(f"{role} whose vector a plain consumer reads", count, least=len(nodes))


def _live(deployment: Deployment, live: LiveEvents, cycle: Cycle) -> dict[Row, float]:
    heading(f"Live on that state, at {LIVE_RATE:,} events/s")
    [worker] = deployment.group(1)
    load = measure_load(deployment, live, cycle=cycle)
    figure("CPU once idle", _idle_cpu(worker, deployment.rig), "core", most=0.02)
    return {
        Row.STATE_BYTES: load.bytes_an_event,
        Row.CPU: load.cpu,
        Row.P99: 1000 * load.p99,
        Row.LIVE_MEMORY: load.peak_memory,
    }


def _idle_cpu(worker: Process, rig: Rig) -> float:
    commits = None
    while commits != (commits := worker.metrics()[COMMITS]):  # the sweep for drift ends first
        time.sleep(2)
    before = worker.metrics()
    time.sleep(seconds := rig.seconds(IDLE_SECONDS))
    return (worker.metrics()[CPU] - before[CPU]) / seconds


def _group(deployment: Deployment, live: LiveEvents) -> dict[Row, float]:
    """Each load ends with a full checkpoint, so the next is a whole cycle."""
    loads = []
    for size in (1, 4):
        heading(f"A group of {size} on that state, at {GROUP_RATE:,} events/s")
        deployment.group(size)
        loads.append(measure_load(deployment, live, GROUP_RATE))
    lone, four = loads
    return {Row.GROUP_GAIN: lone.cpu / four.cpu, Row.GROUP_BYTES: four.bytes_an_event}
