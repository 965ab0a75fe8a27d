"""Real streams of tuples, in their own order, beside pyttb's ALS on their counts."""

import csv
import gzip
import time
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.streams import locate
from benchmarks.tensor.contenders import run_pyttb
from benchmarks.tensor.reviews import RANK
from edgewake.core import TensorModel
from edgewake.core.native.byte_strings import encode
from edgewake.core.native.string_table import StringTable
from edgewake.core.tensor.fit import Tensor, explained
from edgewake.schemas.mapping import TIME_MODES

CASES = (
    "globo:context,dst,region",
    "globo:src,dst,region",
    "wikipedia:src,dst,hour",
    "collegemsg:src,dst,hour",
    "mathoverflow:src,dst,context",
    "foursquare:src,dst,hour",
    "dunnhumby:src,dst,weekday",
    "yoochoose:src,dst,hour",
)


def read_tuples(data: Path, case: str, limit: int | None) -> list[list[str]]:
    """Return a column of ids for each mode."""
    name, modes = case.split(":")
    columns = {mode: [] for mode in modes.split(",")}
    with gzip.open(locate(data, name), "rt", newline="") as file:
        for row in islice(csv.DictReader(file), limit):
            for mode, column in columns.items():
                column.append(row[mode] if mode in row else TIME_MODES[mode](float(row["ts"])))
    return list(columns.values())


def count_tuples(columns: list[list[str]]) -> tuple[list[StringTable], Tensor]:
    """Form the tensor, as batch ALS must, with the model's own compiled table of strings."""
    tables = [StringTable() for _ in columns]
    numbers = [table.admit(encode(ids))[0] for table, ids in zip(tables, columns, strict=True)]
    shape = list(map(len, tables))
    cells, counts = np.unique(np.ravel_multi_index(numbers, shape), return_counts=True)
    return tables, Tensor(np.array(np.unravel_index(cells, shape)), counts / counts.sum())


def streamed(columns: list[list[str]], **settings) -> tuple[float, float]:
    """Return the seconds that the model takes to learn the tuples, and its fit to them."""
    began = time.perf_counter()
    model = TensorModel([f"m{mode}" for mode in range(len(columns))], rank=RANK, **settings)
    model.learn(columns)
    model.square_norm()  # works out the last, part-filled step
    seconds = time.perf_counter() - began
    tables, tensor = count_tuples(columns)
    factors = [
        model.vectors(mode, table.of(table.in_use()).to_text()).astype(float)
        for mode, table in zip(model.modes, tables, strict=True)
    ]
    return seconds, explained(tensor, factors)


def batch(columns: list[list[str]], seed: int) -> list[tuple[float, float]]:
    """Return pyttb's seconds and fit after each pass, from its usual uniform start."""
    began, passes = time.perf_counter(), []
    tables, tensor = count_tuples(columns)
    random = np.random.default_rng(seed)
    start = [random.random((len(table), RANK)) for table in tables]
    run_pyttb(tensor, start, lambda fit: passes.append((time.perf_counter() - began, fit)))
    return passes
