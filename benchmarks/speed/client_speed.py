"""The client: its search beside FAISS's flat index, and its start on a backfill's vectors."""

import itertools
import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import streams
from benchmarks.speed.latency import LiveEvents, measure_delays
from benchmarks.speed.results import figure, heading
from benchmarks.speed.steady_load import LIVE_RATE
from benchmarks.speed.timed_deployment import EVENTS, MIB, PATIENCE, PUBLISHED, Deployment, Rig
from benchmarks.speed.traffic import encode, pour

DST = 1_000_000
HISTORY = 1_000_000
QUERIES = 100
ROUNDS = 2
ROUND_SECONDS = 8
CORE = 0


def measure_start(deployment: Deployment, stream: streams.Stream) -> None:
    heading("A client on the backfill's vectors, before any compaction, on one core")
    found = _search(
        sys.executable, stream.src[:1], 0, "client", deployment.brokers, deployment.name
    )
    figure("from its import until it has caught up", found["start"], "s")
    figure("memory of its whole process", found["memory"] / MIB, "MiB")
    figure("at its peak", found["peak"] / MIB, "MiB")


def measure_search(rig: Rig, faiss_python: Path) -> None:
    """The two take turns under the same traffic, which only the client has to follow."""
    stream, size = streams.load(rig.data, "globo", rig.events or HISTORY), rig.events or DST
    asked = random.Random(0).choices(stream.src, k=QUERIES)
    heading(f"A top ten of {size:,} dst on one core, while a worker learns {LIVE_RATE:,} events/s")
    with Deployment(rig) as deployment:
        file = _publish_catalogue(deployment, stream, size)
        contenders = {
            "FAISS": (faiss_python, "faiss", file),
            "the client": (sys.executable, "client", deployment.brokers, deployment.name),
        }

        def take_turns(seconds: float) -> list[dict]:
            return [_search(python, asked, seconds, *rest) for python, *rest in contenders.values()]

        ours = _search(sys.executable, asked, 0, "checked", deployment.brokers, deployment.name)
        figure("share of the exact top tens that the client gives", ours["exact"], least=0.99)
        with apart_from_core(), live_traffic(deployment, LiveEvents(stream)):
            rounds = [take_turns(rig.seconds(ROUND_SECONDS)) for _ in range(ROUNDS)]
    means = []
    for name, turns in zip(contenders, zip(*rounds, strict=True), strict=True):
        times = 1000 * np.concatenate([found["times"] for found in turns])
        means.append(times.mean())
        figure(f"{name}: mean", times.mean(), "ms")
        figure(f"{name}: p99", np.percentile(times, 99), "ms")
    figure("FAISS's mean over the client's", means[0] / means[1], least=5)
    figure("the client's memory", rounds[-1][1]["memory"] / MIB, "MiB")
    figure("the client's highest staleness", max(ours["stalest"] for _, ours in rounds), "s")


def _publish_catalogue(deployment: Deployment, stream: streams.Stream, size: int) -> Path:
    """Backfill the stream, after a click on each further dst, and return the exported vectors."""
    further = range(size - len(set(stream.dst)))
    clicks = ((src, f"old-{n}", stream.ts[0]) for src, n in zip(stream.src, further, strict=False))
    deployment.create_input()
    pour(deployment, encode(itertools.chain(clicks, zip(*stream, strict=True))))
    deployment.command("replay", "--state-dir", deployment.state_dir()).finish()
    deployment.command("export", file := deployment.folder / "vectors.npz").finish()
    return file


@contextmanager
def apart_from_core() -> Iterator[None]:
    """Keep this process and its new children off the measured core, where there is another."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores - {CORE} or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def live_traffic(deployment: Deployment, live: LiveEvents) -> Iterator[None]:
    ended, [worker] = False, deployment.group(1)
    with ThreadPoolExecutor(1) as pool:
        events = live.take(PATIENCE, LIVE_RATE)
        load = pool.submit(measure_delays, deployment, events, LIVE_RATE, lambda _: ended)
        try:
            yield
        finally:
            ended = True
    spent = worker.metrics()
    figure("the worker's p99 meanwhile", 1000 * load.result().percentile(99), "ms")
    figure("vectors to follow", LIVE_RATE * spent[PUBLISHED] / spent[EVENTS], "a second")
    deployment.group(0)


def _search(python: object, asked: list[str], seconds: float, *contender: object) -> dict:
    command = (python, "-I", Path(__file__).with_name("search_process.py"), CORE, seconds)
    line = [*map(str, command + contender)]
    output = subprocess.check_output(line, input=json.dumps(asked), text=True)
    return json.loads(output.splitlines()[-1])
