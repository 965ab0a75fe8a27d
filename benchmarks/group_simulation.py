"""The ranking quality of groups over that of a lone worker, simulated in memory."""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.protocol import ALL, Ownership, Vectors
from edgewake.core.records import RecordColumns
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.vectors import floats
from edgewake.worker.tools.evaluate.ranking import rank_model
from edgewake.worker.tools.evaluate.timeline import Timeline

STREAMS = ("globo", "wikipedia", "yoochoose", "collegemsg")
EVENTS = 80_000
QUERIES = 8_000
COMMIT_EVERY, FULL_EVERY = 140, 1_400  # events, as at 1,400 a second
CRASH_EVERY = 5_460  # events: about four seconds, and seldom at a full commit
UNHASHED = np.r_[:32, 118:128]  # the columns of the exact score


class Simulation:
    """A model for `rank_model` that answers from its output topic. Each worker owns one shard.

    A worker reads what the others committed just before it applies its next events.
    """

    def __init__(
        self, workers: int, dst: list[str], full_every: int = FULL_EVERY, crashes: bool = False
    ) -> None:
        self._size, self._full_every, self._crashes = workers, full_every, crashes
        self._stored: dict[tuple[bool, int, bytes], bytes | None] = {}  # shared, shard and key
        self._workers = [*map(self._restore, range(workers))]
        self.records = self._events = 0
        self._places = {id: place for place, id in enumerate(dst)}
        self._dst = np.zeros((len(dst), len(UNHASHED)), np.float32)
        self._src: dict[str, tuple[np.ndarray, list[str], bytes]] = {}
        self._waiting: list[EdgeEvent] = []

    def apply(self, events: list[EdgeEvent]) -> None:
        self._waiting += events
        whole = len(self._waiting) - len(self._waiting) % COMMIT_EVERY
        for start in range(0, whole, COMMIT_EVERY):
            for worker in self._workers:
                own, _ = worker.replica.route(self._waiting[start : start + COMMIT_EVERY])
                worker.apply(own)
                worker.train(COMMIT_EVERY)
            self._events += COMMIT_EVERY
            self._commit(self._events % self._full_every == 0)
        del self._waiting[:whole]

    def scores(self, src: str, ids: list[str]) -> np.ndarray:
        """`ids` are the first of the dst."""
        vector, shortlist, weights = self._src.get(src, (np.zeros(len(UNHASHED)), [], b""))
        scores = self._dst @ vector
        np.add.at(scores, np.array([self._places[id] for id in shortlist], int), floats(weights))
        return scores[: len(ids)]

    def _restore(self, shard: int) -> WorkerEdgeModel:
        model = WorkerEdgeModel(Ownership(self._size, (shard,), 1), drift=0.05, lists=True)
        rows = [
            (home, key, value)
            for (shared, home, key), value in self._stored.items()
            if value and (shared or home == shard)
        ]
        model.load_records(RecordColumns.concatenate(RecordColumns.of_rows(rows)))
        model.finish_load()
        return model

    def _commit(self, full: bool) -> None:
        commits = [(one.publish(full=full), one.save_records(ALL)) for one in self._workers]
        if self._crashes:
            for _, saved in commits:
                for shared, parts in ((False, saved.private), (True, saved.shared)):
                    for home, key, value in zip(
                        *RecordColumns.concatenate(parts).to_lists(), strict=True
                    ):
                        self._stored[shared, home, key] = value
            if self._events % CRASH_EVERY == 0:
                self._workers = [*map(self._restore, range(self._size))]
        for shard, (publication, saved) in enumerate(commits):
            for vectors in publication.vectors:
                self._read(vectors)
            for to, message in publication.mail:
                self._workers[to].replica.receive(to, message)
            for other in self._workers[:shard] + self._workers[shard + 1 :]:
                other.replica.follow(RecordColumns.concatenate(saved.shared))

    def _read(self, vectors: Vectors) -> None:
        role, ids, rows, _, _, fields, _ = vectors
        self.records += len(ids)
        if role == "dst":
            self._dst[[self._places[id] for id in ids]] = rows[:, UNHASHED]
        else:
            records = zip(rows[:, UNHASHED], fields["shortlist"], fields["weights"], strict=True)
            self._src.update(zip(ids, records, strict=True))


def measure(data: Path) -> Iterator[list[str]]:
    for name in STREAMS:
        events = [EdgeEvent(*one) for one in zip(*streams.load(data, name, EVENTS), strict=True)]
        timeline = Timeline(events, queries=QUERIES)
        dst = timeline.dst_nodes.ids
        one, eager = Simulation(1, dst), Simulation(1, dst, COMMIT_EVERY)
        groups = Simulation(2, dst), Simulation(4, dst), Simulation(4, dst, crashes=True)
        mrr, *others = (rank_model(each, timeline).mrr for each in (one, eager, *groups))
        records = " / ".join(f"{each.records / len(events):.2f}" for each in (one, eager))
        yield [name, f"{mrr:.3f}", records, *(f"{other / mrr:.3f}" for other in others)]


@click.command(help=__doc__)
@streams.data_option
def main(data: Path) -> None:
    ratios = ["if every commit is full", "two workers", "four", "four that keep crashing"]
    print_table(["", "MRR of one worker", "records an event / if so", *ratios], measure(data))
    print("\n" + streams.credit(*STREAMS))


if __name__ == "__main__":
    main()
