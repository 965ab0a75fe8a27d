"""What reading a file and encoding a vector cost.

Run as `python -m benchmarks.file_input --data DIR`, where DIR holds globo.csv.gz.
With `--history N` instead, it reads N synthetic events from a Spark-style folder, in time order.
"""

import re
import time
import timeit
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import encode_vectors
from edgewake.worker.input.files.history import open_history, read_events

SAMPLE = 20_000
WIDTH = 32
PARTS = 8  # files in a month
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def report(name, work):
    seconds = min(timeit.repeat(work, number=1, repeat=3))
    print(f"{name:<32}{seconds / SAMPLE * 1e6:7.2f} us")


def write_history(folder, count):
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


def read_history(folder, count):
    """Runs in a new process, whose peak memory includes Python and the imports."""
    settings = Settings(src_field="user_id", dst_field="item_id", ts_field="time")
    start, done, latest = time.perf_counter(), 0, 0.0
    with open_history([folder], settings) as history:
        first = time.perf_counter() - start
        for events in history.batches():
            times = np.array([event.ts for event in events])
            assert (np.diff(times, prepend=latest) >= 0).all()
            done, latest = done + len(events), times[-1]
    assert done == history.total == count
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return first, time.perf_counter() - start, int(peak) / 1024


def report_history(count):
    with TemporaryDirectory() as folder, get_context("spawn").Pool(1) as pool:
        write_history(Path(folder), count)
        first, whole, peak = pool.apply(read_history, (Path(folder), count))
    print(f"{f'check and sort {count:,} events':<40}{first:7.1f} s")
    print(f"{'the same, and yield them all':<40}{whole:7.1f} s")
    print(f"{'peak memory':<40}{peak:7.0f} MiB")


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path))
@click.option("--history", type=click.IntRange(1), help="How many events, such as 30000000.")
def main(data, history):
    if history:
        report_history(history)
    elif data:
        report_costs(data)
    else:
        raise click.UsageError("give --data or --history")


def report_costs(data):
    start = time.perf_counter()
    events = read_events(data / "globo.csv.gz", Settings())
    print(f"{f'read {len(events):,} rows':<32}{time.perf_counter() - start:7.2f} s")

    events = events[:SAMPLE]
    rows = np.random.default_rng(0).standard_normal((SAMPLE, WIDTH), np.float32)
    columns = ([event.src for event in events], rows, np.array([event.ts for event in events]))
    for form in ("msgpack", "json", "connect"):
        report(f"encode {WIDTH} floats, {form}", lambda f=form: encode_vectors(f, "src", *columns))


if __name__ == "__main__":
    main()
