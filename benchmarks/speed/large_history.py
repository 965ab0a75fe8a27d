"""Replays a Spark-style folder of Parquet, and measures its memory beyond the model's."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.speed.results import figure, heading
from benchmarks.speed.timed_deployment import EVENTS, MEMORY, MIB, PEAK_MEMORY, Deployment, Rig

COUNT = 30_000_000
PARTS = 8  # files in a month
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
COLUMNS = ("--src-field", "user_id", "--dst-field", "item_id", "--ts-field", "time")


def measure_history(rig: Rig) -> None:
    count = rig.events or COUNT
    heading(f"A replay of {count:,} synthetic events from {12 * PARTS} Parquet files")
    with Deployment(rig) as deployment:
        deployment.create_input()
        (folder := deployment.folder / "history").mkdir()
        write_history(folder, count)
        state = ("--state-dir", deployment.state_dir())
        replay = deployment.command("replay", folder, *COLUMNS, *state)
        metrics = replay.finish()
        figure("from its start to its exit", time.monotonic() - replay.began, "s")
        figure("events learned", metrics[EVENTS], least=count, most=count)
        figure("peak memory", peak := metrics[PEAK_MEMORY] / MIB, "MiB")
        [worker] = deployment.group(1)
        figure(
            "a worker that has restored its state", model := worker.metrics()[MEMORY] / MIB, "MiB"
        )
        figure("the difference", peak - model, "MiB", most=1024)
        (quick := deployment.command("inspect", "--quick")).finish()
        figure("`inspect --quick` of that deployment", time.monotonic() - quick.began, "s", most=1)


def write_history(folder: Path, count: int) -> None:
    """A year of events in a folder for each month, shuffled within it, with ids of real lengths."""
    rng = np.random.default_rng(0)
    for part, size in enumerate(np.diff(np.linspace(0, count, 12 * PARTS + 1, dtype=int))):
        month = part // PARTS
        users = rng.integers(max(count // 10, 1), size=size).astype(np.uint64) * SCRAMBLE
        columns = {
            "user_id": [f"{user:016x}-{user >> 7:016x}" for user in users.tolist()],
            "item_id": rng.zipf(1.2, size) % 1_000_000,
            "time": pa.array((rng.random(size) + month + 650) * 30 * 86_400e6, pa.float64())
            .cast(pa.int64(), safe=False)
            .cast(pa.timestamp("us")),
        }
        (place := folder / f"month={month + 1}").mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), place / f"part-{part:05}-c000.snappy.parquet")
    (folder / "_SUCCESS").touch()
