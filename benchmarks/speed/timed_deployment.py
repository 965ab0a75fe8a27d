"""A deployment that lasts for one measurement, and its processes."""

import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import click
from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import free_port
from tests.support.programs import fetch

PARTITIONS = 4
PATIENCE = 3_600
MIB = 1 << 20

CPU = "process_cpu_seconds_total"
MEMORY = "process_resident_memory_bytes"
PEAK_MEMORY = "peak_memory_bytes"
EVENTS = "edgewake_events_total"
STATE_BYTES = "edgewake_state_bytes_total"
PUBLISHED = "edgewake_published_total"
COMMITS = "edgewake_commit_seconds_count"
COMMIT_SECONDS = "edgewake_commit_seconds_sum"
JOURNAL_SECONDS = "edgewake_journal_seconds"
FULL_CHECKPOINTS = "edgewake_checkpoints_total:full"
PARTIAL_CHECKPOINTS = "edgewake_checkpoints_total:partial"


class Rig(NamedTuple):
    """Where benchmarks run, and on which streams.

    `events` cuts each stream short, for a trial. `longest_cycle` bounds, in seconds, the wait for
    a full checkpoint.
    """

    brokers: str
    log_dir: Path  # the broker's
    folder: Path
    data: Path
    events: int | None
    longest_cycle: float

    def seconds(self, planned: float) -> float:
        """A trial also cuts each stretch of live traffic short."""
        return min(planned, 3) if self.events else planned


class Process:
    """One `edgewake` command. A metric is under `NAME:LABEL_VALUE`, and summed under `NAME`."""

    def __init__(self, folder: Path, arguments: Sequence[object], port: int | None = None) -> None:
        self._port = port
        self._log = folder / f"{uuid.uuid4().hex}.log"
        self._last_metrics = self._log.with_suffix(".prom")
        script = Path(__file__).with_name("launch.py")
        launch = [sys.executable, "-I", script, self._last_metrics, *arguments]
        self.began = time.monotonic()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(list(map(str, launch)), stdout=log, stderr=log)

    def metrics(self) -> Counter[str]:
        """Scrape the metrics; there are none before the process listens."""
        if self._process.poll() is not None:
            raise self._failure()
        return _parse(self._get("metrics") or "")

    def is_ready(self) -> bool:
        """The metrics look the same just before a restore as after it."""
        return self._get("ready") is not None

    def finish(self) -> Counter[str]:
        """Wait for a clean exit, and return the last metrics."""
        if self._process.wait():
            raise self._failure()
        return _parse(self._last_metrics.read_text())

    def stop(self) -> Counter[str]:
        self._process.terminate()
        return self.finish()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _get(self, path: str) -> str | None:
        return fetch(f"http://127.0.0.1:{self._port}/{path}", timeout=60)

    def _failure(self) -> click.ClickException:
        code, log = self._process.returncode, self._log.read_text()[-3000:]
        return click.ClickException(f"edgewake exited with {code}:\n{log}")


class Deployment:
    """On leaving the `with` block, its processes, topics and folders are removed."""

    def __init__(self, rig: Rig, *flags: object, shards: int = PARTITIONS) -> None:
        self.rig, self.name = rig, f"speed-{uuid.uuid4().hex[:8]}"
        self.workers: list[Process] = []
        self.brokers, self.folder = rig.brokers, rig.folder / self.name
        self.topic, self.output = f"{self.name}-events", f"{self.name}-vectors"
        self._flags, self._shards = flags, shards
        self.admin = AdminClient({"bootstrap.servers": rig.brokers})
        self._processes: list[Process] = []

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        topics = self._topics()
        for answer in self.admin.delete_topics(topics).values() if topics else ():
            answer.result()
        shutil.rmtree(self.folder)

    def create_input(self, partitions: int = PARTITIONS) -> None:
        self.admin.create_topics([NewTopic(self.topic, partitions)])[self.topic].result()

    def state_topics(self) -> list[str]:
        """All of its topics but the input, the output and the dead letters."""
        others = (self.topic, self.output, f"{self.name}-dead-letters")
        return [name for name in self._topics() if name not in others]

    def state_dir(self, number: int = 0) -> Path:
        return self.folder / f"worker-{number}"

    def state_size(self) -> int:
        """Count the bytes in the first worker's folder, where files may come and go."""
        size = 0
        for file in self.state_dir().rglob("*"):
            with suppress(FileNotFoundError):
                size += file.stat().st_size
        return size

    def command(self, *arguments: object, port: int | None = None) -> Process:
        place = ("--brokers", self.brokers, "--topic", self.topic, "--name", self.name)
        line = (*arguments, *place, *self._flags)
        self._processes.append(Process(self.folder, line, port))
        return self._processes[-1]

    def start_worker(self) -> Process:
        """Add a static member, so that its successor waits out no session timeout."""
        number, port = len(self.workers), free_port()
        own = ("--instance-id", f"worker-{number}", "--state-dir", self.state_dir(number))
        shared = ("--shards", self._shards, "--http", f"127.0.0.1:{port}")
        self.workers.append(self.command("run", *own, *shared, port=port))
        return self.workers[-1]

    def group(self, size: int) -> list[Process]:
        """Start or stop workers, and return once each of `size` has restored an equal share."""
        while len(self.workers) < size:
            self.start_worker()
        while len(self.workers) > size:
            self.workers.pop().stop()

        def has_its_share(worker: Process) -> bool:
            assigned = worker.metrics()["edgewake_shards"] == self._shards // size
            return assigned and worker.is_ready()

        wait_until(lambda: all(map(has_its_share, self.workers)))
        return self.workers

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold the workers still, for less than their session timeout."""
        for worker in self.workers:
            worker.send_signal(signal.SIGSTOP)
        yield
        for worker in self.workers:
            worker.send_signal(signal.SIGCONT)

    def _topics(self) -> list[str]:
        return [name for name in self.admin.list_topics(timeout=30).topics if self.name in name]


def total(workers: Sequence[Process]) -> Counter[str]:
    return sum((worker.metrics() for worker in workers), Counter())


def wait_until(condition: Callable[[], bool], pause: float = 0.25) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException(f"gave up waiting after {PATIENCE} s")
        time.sleep(pause)


@contextmanager
def in_background(is_done: Callable[[], object], pause: float) -> Iterator[Future]:
    """Call `is_done` from a thread until it is true or the block ends, and raise what it raised."""
    ended = threading.Event()

    def repeat() -> None:
        while not is_done() and not ended.wait(pause):
            pass

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield future
        finally:
            ended.set()
    future.result()


def _parse(text: str) -> Counter[str]:
    values: Counter[str] = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            values[sample.name] += sample.value
            for label in sample.labels.values():
                values[f"{sample.name}:{label}"] += sample.value
    return values
