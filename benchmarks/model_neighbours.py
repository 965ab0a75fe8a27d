"""How often a dst's ten nearest by cosine share one of its labels, which the model never sees.

Each stream needs NAME.items.csv.gz beside it, with the columns id, labels (separated by |) and
text. Only dst with 20 events or more take part. The peer knows the whole stream: it takes the
cosine of two dst's columns of log(1 + a src's events).
"""

import csv
import gzip
from collections import Counter
from pathlib import Path

import click
import numpy as np
from scipy.sparse import coo_array

from benchmarks import streams
from benchmarks.markdown import print_table
from edgewake.core import EdgeModel

STREAMS = ("ml100k", "dunnhumby")
DIMS = (64, 128, 512)
LEAST_EVENTS = 20


def shuffled(stream: streams.Stream) -> streams.Stream:
    """Shuffle each basket, as lines sorted by product code would give the labels away."""
    ties = np.random.default_rng(0).random(len(stream.ts))
    order = np.lexsort((ties, stream.src, stream.ts))
    return streams.Stream(*([column[at] for at in order] for column in stream))


def nearest(vectors: np.ndarray) -> np.ndarray:
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = units @ units.T - 2 * np.eye(len(units), dtype=np.float32)
    return np.argsort(-cosines, axis=1)[:, :10]


def shares(data: Path, name: str, seeds: int) -> list[str]:
    stream = shuffled(streams.load(data, name))
    with gzip.open(data / f"{name}.items.csv.gz", "rt", encoding="utf-8", newline="") as file:
        labels = {row["id"]: set(row["labels"].split("|")) for row in csv.DictReader(file)}
    ids = sorted(k for k, n in Counter(stream.dst).items() if n >= LEAST_EVENTS and k in labels)

    def share(vectors: np.ndarray) -> float:
        pairs = ((ids[i], ids[j]) for i, row in enumerate(nearest(vectors)) for j in row)
        return float(np.mean([not labels[a].isdisjoint(labels[b]) for a, b in pairs]))

    def learned(dim: int, seed: int) -> np.ndarray:
        model = EdgeModel(seed, dim=dim)
        model.learn(*stream)
        return model.similarity_vectors(ids)

    (names, rows), (_, columns) = (np.unique(e, return_inverse=True) for e in stream[1::-1])
    events = coo_array((np.ones(len(rows), np.float32), (rows, columns))).tocsr()
    peer = share(np.log1p(events[np.searchsorted(names, ids)].toarray()))
    models = (np.mean([share(learned(dim, seed)) for seed in range(seeds)]) for dim in DIMS)
    return [name, *(f"{each:.3f}" for each in (peer, *models))]


@click.command(help=__doc__)
@streams.data_option
@click.option("--seeds", default=3, show_default=True, help="Models to average over.")
def main(data: Path, seeds: int) -> None:
    header = ["", "co-occurrence", *(f"`dim = {dim}`" for dim in DIMS)]
    print_table(header, (shares(data, name, seeds) for name in STREAMS))
    print("\n" + streams.credit(*STREAMS))


if __name__ == "__main__":
    main()
