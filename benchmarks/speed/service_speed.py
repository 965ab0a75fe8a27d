"""`edgewake serve` on one core, with globo's vectors, while a worker learns on the other."""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
from confluent_kafka import Producer

from benchmarks import streams
from benchmarks.speed.client_speed import CORE, apart_from_core, live_traffic
from benchmarks.speed.latency import LiveEvents
from benchmarks.speed.results import figure, heading
from benchmarks.speed.steady_load import LIVE_RATE
from benchmarks.speed.timed_deployment import CPU, MEMORY, MIB, Deployment, Process, wait_until
from benchmarks.speed.traffic import encode
from tests.support.broker import free_port
from tests.support.programs import fetch

RATE = 1_000
SECONDS, SHORT_SECONDS = 20, 6
WARM_UP_SECONDS = 20  # for a new worker, and for the broker to compact the backfill
PRIORITY = -15
ASKED = 20_000  # events, whose src are asked for
PROBES_A_SECOND, POLL_EVERY = 10, 0.005


def measure_service(deployment: Deployment, stream: streams.Stream, live: LiveEvents) -> None:
    heading(f"The service on one core, while it follows {LIVE_RATE:,} events/s")
    port, rig = free_port(), deployment.rig
    service = start_service(deployment, port)
    wait_until(service.is_ready, 0.1)
    figure("from its start until it is ready", time.monotonic() - service.began, "s")
    figure("memory then", service.metrics()[MEMORY] / MIB, "MiB")

    sample = random.Random(0).choices(list(zip(stream.src, stream.dst, strict=True)), k=ASKED)
    top_tens = [f"/v1/recommend?src={src}" for src, _ in sample]
    seconds, short = rig.seconds(SECONDS), rig.seconds(SHORT_SECONDS)
    with apart_from_core(), live_traffic(deployment, live):
        time.sleep(rig.seconds(WARM_UP_SECONDS))
        before = service.metrics()[CPU]
        time.sleep(short)
        figure("CPU to follow the topic", (service.metrics()[CPU] - before) / short, "core")
        for rate in (RATE // 4, RATE):
            times = _load(port, top_tens, rate, seconds)
            figure(f"{rate:,} top tens a second: median", 1000 * np.median(times), "ms")
            figure("p99", 1000 * np.percentile(times, 99), "ms", most=10)
        most, empty = (len(_load(port, one, None, short)) / short for one in (top_tens, ["/live"]))
        figure("the most top tens", most, "a second", least=RATE)
        figure("over the most requests of an empty route", most / empty)
        for label, path in (
            ("with a context", "recommend?src={0}&context={1}"),
            ("similar", "similar?id={1}"),
            ("together", "together?id={1}"),
            ("audience", "audience?id={1}"),
        ):
            times = _load(port, [f"/v1/{path.format(*one)}" for one in sample], 2, short)
            figure(f"{label}, at 2 a second: median", 1000 * np.median(times), "ms")
        delays = _delays(deployment, port, live, seconds)
    figure("from an event to an answer that reflects it: median", 1000 * np.median(delays), "ms")
    figure("p99", 1000 * np.percentile(delays, 99), "ms", most=300)
    service.stop()


def start_service(deployment: Deployment, port: int) -> Process:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [CORE])
    with _preferred():
        service = deployment.command("serve", "--http", f"127.0.0.1:{port}", port=port)
    os.sched_setaffinity(0, cores)
    return service


@contextmanager
def _preferred() -> Iterator[None]:
    """Start processes that go before the broker and the worker, where this user may do that."""
    before = os.getpriority(os.PRIO_PROCESS, 0)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, PRIORITY)
    try:
        yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, before)


def _load(port: int, paths: Sequence[str], rate: float | None, seconds: float) -> list[float]:
    plan = json.dumps({"port": port, "paths": paths, "rate": rate, "seconds": seconds})
    command = [sys.executable, "-m", "benchmarks.speed.http_load"]
    with _preferred():
        return json.loads(subprocess.check_output(command, input=plan, text=True))


def _delays(deployment: Deployment, port: int, live: LiveEvents, seconds: float) -> list[float]:
    """A new src chooses a dst, and is asked for until that dst is among what it has chosen."""
    config = {"partitioner": "murmur2_random", "linger.ms": 5, "socket.nagle.disable": True}
    producer = Producer({"bootstrap.servers": deployment.brokers} | config)
    producer.list_topics(deployment.topic, 30)

    def probe(number: int) -> float:
        src, began = f"probe-{number}", time.monotonic()
        [(key, value)] = encode([(src, dst, live.clock)])
        producer.produce(deployment.topic, value, key)
        while f'"{dst}"' not in fetch(f"http://127.0.0.1:{port}/v1/recommend?src={src}&seen=only"):
            time.sleep(POLL_EVERY)
        return time.monotonic() - began

    [dst] = (
        one["id"] for one in json.loads(fetch(f"http://127.0.0.1:{port}/v1/recommend?k=1"))["items"]
    )
    with ThreadPoolExecutor(16) as pool:
        probes, pauses = [], random.Random(0)
        for number in range(int(seconds * PROBES_A_SECOND)):
            probes.append(pool.submit(probe, number))
            time.sleep(pauses.expovariate(PROBES_A_SECOND))
        delays = [one.result() for one in probes]
    producer.flush()
    return delays
