"""What tags earn on dst with under five events, and on the whole stream.

The whole catalogue is tagged before the first event. After a warm-up of a tenth, every event of a
known src is ranked from vectors that are up to about 200 events old, and never hold part of its
basket. A method puts last the dst that it does not know. Ties take their mean rank.

The last column is for new dst that get the tags of others at the end: the share of their ten
nearest, among the dst with five events or more, that have one of their categories.
"""

import csv
import gzip
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import click
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from edgewake.core import EdgeModel

FEW, REFRESH, WHOLE_EVERY, PROBES = 5, 200, 4, 500
METHODS = {
    "dunnhumby": ("popularity of the category", "no tags", "category", "category and type"),
    "ml100k": ("popularity of the category", "no tags", "category"),
}
MEASURES = ("under five events", "those new to the src", "no events", "whole stream")


class Tagged:
    def __init__(self, ids: list[str], tags: list[list[str]] | None, ts: float, seed: int) -> None:
        self._ids, self._tags, self._model = ids, tags, EdgeModel(seed)
        if tags:
            self._model.tag(ids, tags, [ts] * len(ids))

    def learn(self, part: streams.Stream, _numbers: np.ndarray) -> None:
        self._model.learn(*part)

    def scores(self, src: list[str]) -> np.ndarray:
        catalogue = self._model.dst_vectors(self._ids)
        scores = self._model.src_vectors(src) @ catalogue.T
        scores[:, catalogue[:, -1] == 0] = -np.inf
        return scores

    def neighbours(self, labels: list[list[str]], warm: np.ndarray, ts: float) -> float:
        like = warm[:: len(warm) // PROBES]
        new = [f"like {number}" for number in like]
        self._model.tag(new, [self._tags[number] for number in like], [ts] * len(new))
        others = self._model.similarity_vectors(self._ids)[warm]
        cosines = self._model.similarity_vectors(new) @ others.T / np.linalg.norm(others, axis=1)
        nearest = zip(like, warm[np.argsort(-cosines)[:, :10]], strict=True)
        return np.mean([bool({*labels[a]} & {*labels[b]}) for a, ten in nearest for b in ten])


class CategoryPopularity:
    """The events so far of a dst's category; of several, their mean."""

    def __init__(self, labels: list[list[str]]) -> None:
        names = sorted({label for listed in labels for label in listed})
        self._has = np.array([[name in listed for name in names] for listed in labels], np.float32)
        self._events = np.zeros(len(names), np.float32)

    def learn(self, _part: streams.Stream, numbers: np.ndarray) -> None:
        self._events += self._has[numbers].sum(axis=0)

    def scores(self, src: list[str]) -> np.ndarray:
        means = self._has @ self._events / np.maximum(self._has.sum(axis=1), 1)
        return np.tile(means, (len(src), 1))


def read_items(data: Path, name: str, ids: list[str]) -> tuple[list[list[str]], list[list[str]]]:
    """Return each dst's categories, and those with its product type."""
    with gzip.open(data / f"{name}.items.csv.gz", "rt", encoding="utf-8", newline="") as file:
        rows = {row["id"]: (row["labels"].split("|"), row["text"]) for row in csv.DictReader(file)}
    typed = [[*rows[one][0], f"type {rows[one][1]}"] if one in rows else [] for one in ids]
    return [tags[:-1] for tags in typed], typed


def reciprocal_rank(scores: np.ndarray, dst: int, among: np.ndarray | slice) -> float:
    others, own = scores[among], scores[dst]
    return 2 / (np.count_nonzero(others > own) + np.count_nonzero(others >= own) + 1)


def refreshes(stream: streams.Stream) -> list[int]:
    """Return positions about REFRESH apart, each at the start of a timestamp."""
    ts = np.array(stream.ts)
    return np.unique([*ts.searchsorted(ts[::REFRESH]), len(ts)]).tolist()


def measure(data: Path, seed: int, name: str, method: str) -> list[str]:
    stream = streams.load(data, name)
    ids, dst = np.unique(stream.dst, return_inverse=True)
    labels, typed = read_items(data, name, ids.tolist())
    tags = {"category": labels, "category and type": typed}.get(method)
    is_model = tags or method == "no tags"
    ranker = (
        Tagged(ids.tolist(), tags, stream.ts[0], seed) if is_model else CategoryPopularity(labels)
    )
    events, seen, found = np.zeros(len(ids), int), defaultdict(set), defaultdict(list)
    for start, stop in pairwise(refreshes(stream)):
        asked = [at for at in range(start, stop) if stream.src[at] in seen and at > len(dst) / 10]
        users = list(dict.fromkeys(stream.src[at] for at in asked))
        by_user = dict(zip(users, ranker.scores(users), strict=True))
        few, none = np.flatnonzero(events < FEW), np.flatnonzero(events == 0)
        for at in asked:
            rank = partial(reciprocal_rank, by_user[stream.src[at]], dst[at])
            if events[dst[at]] < FEW:
                found["under five events"].append(among_few := rank(few))
                if dst[at] not in seen[stream.src[at]]:
                    found["those new to the src"].append(among_few)
            if events[dst[at]] == 0:
                found["no events"].append(rank(none))
            if at % WHOLE_EVERY == 0:
                found["whole stream"].append(rank(slice(None)))
        ranker.learn(stream.part(start, stop), dst[start:stop])
        np.add.at(events, dst[start:stop], 1)
        for at in range(start, stop):
            seen[stream.src[at]].add(dst[at])
    alike = tags and ranker.neighbours(labels, np.flatnonzero(events >= FEW), stream.ts[-1])
    mrr = [f"{np.mean(found[one]):.5f}" for one in MEASURES]
    return [name, method, *mrr, f"{alike:.2f}" if tags else ""]


@click.command(help=__doc__)
@streams.data_option
@click.option("--seed", default=0, show_default=True)
def main(data: Path, seed: int) -> None:
    runs = [(name, method) for name, methods in METHODS.items() for method in methods]
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(partial(measure, data, seed), *zip(*runs, strict=True)))
    print_table(["MRR", "", *MEASURES, "neighbours"], rows)
    print("\n" + streams.credit(*METHODS))


if __name__ == "__main__":
    main()
