"""What reading a file, refusing one that unpacks hugely, and encoding a vector cost.

Run as `python -m benchmarks.file_input --data DIR`, where DIR holds globo.csv.gz.
"""

import os
import subprocess
import sys
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import encode_vectors
from tests.support.event_files import read_events

SAMPLE = 20_000
WIDTH = 32


def report(name, work):
    seconds = min(timeit.repeat(work, number=1, repeat=3))
    print(f"{name:<32}{seconds / SAMPLE * 1e6:7.2f} us")


def write_bombs(folder):
    """Write files of some 50 kB that unpack to 1 GB or more."""
    ids = pa.DictionaryArray.from_arrays(np.zeros(10**6, np.int32), [os.urandom(25_000).hex()])
    table = pa.table({"src": ids, "dst": np.ones(len(ids), int)})
    pq.write_table(table, folder / "id.parquet", store_schema=False)
    for name, start, unit in (
        ("array.json.zst", b"[", b" "),
        ("rows.csv.zst", b"src,", b"dst\na,"),
    ):
        with zstandard.open(folder / name, "wb") as file:
            file.write(start)
            for _ in range(1_000):
                file.write(unit * (2**20 // len(unit)))


def report_refusal(file):
    """The target is 1 GiB."""
    command = [Path(sys.executable).with_name("edgewake"), "check", file]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "which is the limit" in process.stderr.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss >> 10
    print(f"{f'refuse {file.name}':<32}{time.perf_counter() - start:7.2f} s, {peak} MiB")


@click.command()
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
def main(data):
    with TemporaryDirectory() as folder:
        write_bombs(Path(folder))
        for file in sorted(Path(folder).iterdir()):
            report_refusal(file)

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
