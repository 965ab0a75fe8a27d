"""The tensor model's records and published vectors."""

import numpy as np
import pytest

from edgewake.core import TensorLedger
from edgewake.core.ledger import Ownership
from edgewake.core.tensor.ledger import SHORT_ROW
from tests.core.tensor.streams import MODES, texts

DRIFT = 0.05
CHURN = {"rank": 4, "step_entries": 30, "max_nodes": 250}
KINDS = {
    "tuples": CHURN | {"modes": MODES[:4], "min_step_size": 0.5},
    "texts": CHURN,
    "first order": CHURN | {"modes": MODES[:3], "optimizer": "first", "min_step_size": 1000.0},
}


class Bench:
    """A ledger, with what compacted topics would keep of its commits."""

    def __init__(self, **settings):
        self.settings, self.records, self.vectors = settings, {}, {}
        self.restore()

    def restore(self, **changed):
        self.settings |= changed
        self.ledger = TensorLedger(Ownership(), drift=DRIFT, **self.settings)
        keys = sorted(self.records, reverse=True)
        self.ledger.load(0, keys, [self.records[key] for key in keys])
        self.ledger.finish_load()
        self.model = self.ledger.model

    def learn(self, events, start=0):
        ts = np.arange(start, start + len(events))
        if self.settings.get("modes"):
            self.model.learn(events.T, ts, 1 + ts % 3)
        else:
            self.model.learn_texts(events, ts, 1 + ts % 3)

    def commit(self):
        changes = self.ledger.changes()
        assert len(set(changes.private.keys)) == len(changes.private.keys)
        self.records.update(zip(changes.private.keys, changes.private.values, strict=True))
        self.records = {key: value for key, value in self.records.items() if value is not None}
        for role, ids, rows, _, gone in changes.vectors:
            assert not set(ids) & set(gone)
            self.vectors.update(((role, id_), row) for id_, row in zip(ids, rows, strict=True))
            for id_ in gone:
                self.vectors.pop((role, id_), None)
        return changes

    def settle(self):
        while self.ledger.unsettled():
            self.commit()


def stream(settings, count=3000):
    if not (modes := settings.get("modes")):
        return texts(count // 15)
    return (400 * np.random.default_rng(0).random((count, len(modes))) ** 5).astype(int)


def size_of(changes):
    return sum(len(value or b"") for value in changes.private.values)


def run_in_pieces(settings, seed):
    bench, events, random, start = (
        Bench(**settings),
        stream(settings),
        np.random.default_rng(seed),
        0,
    )
    while start < len(events):
        count = random.integers(1, len(events) // 30)
        bench.learn(events[start : start + count], start)
        start += count
        if random.random() < 0.5:
            bench.commit()
            if random.random() < 0.5:
                bench.restore()
    return bench


@pytest.mark.parametrize("kind", KINDS)
def test_batches_commits_and_restores_leave_no_trace(kind):
    whole = Bench(**KINDS[kind])
    whole.learn(stream(KINDS[kind]))
    for seed in range(2):
        pieces = run_in_pieces(KINDS[kind], seed)
        assert pieces.ledger.digest() == whole.ledger.digest()
        assert pieces.ledger.counts() == {m: len(whole.model.ids(m)) for m in whole.model.modes}


def test_the_digest_tells_seeds_and_one_more_event_apart():
    digests = set()
    for seed, count in ((0, 100), (1, 100), (0, 101)):
        bench = Bench(**KINDS["tuples"], seed=seed)
        bench.learn(stream(KINDS["tuples"], count))
        digests.add(bench.ledger.digest())
    assert len(digests) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_after_a_sweep_the_published_vectors_are_the_models(kind):
    bench = run_in_pieces(KINDS[kind], seed=2)
    bench.settle()
    model = bench.model
    assert set(bench.vectors) == {(mode, id_) for mode in model.modes for id_ in model.ids(mode)}
    for mode in model.modes:
        rows = model.vectors(mode, model.ids(mode))
        moved = np.linalg.norm(rows - [bench.vectors[mode, id_] for id_ in model.ids(mode)], axis=1)
        lengths = np.linalg.norm(rows, axis=1)
        floor = SHORT_ROW * np.sqrt(np.mean(lengths**2))
        assert (moved <= 1.001 * DRIFT * np.maximum(lengths, floor)).all()


def test_one_event_is_published_at_the_next_commit_with_its_time():
    bench = Bench(modes=MODES[:3])
    bench.model.learn([["u"], ["a"], ["r"]], ts=[12.5])
    vectors = bench.commit().vectors
    assert [(one.role, one.ids, one.ts.tolist()) for one in vectors] == [
        ("user", ["u"], [12.5]),
        ("article", ["a"], [12.5]),
        ("region", ["r"], [12.5]),
    ]
    assert all(one.rows.any() for one in vectors)
    assert not bench.ledger.unsettled()
    assert bench.commit().private.keys == []


def test_a_commit_costs_what_changed_even_as_eras_open():
    nodes = 40_000
    bench = Bench(modes=MODES[:3], step_entries=500, min_step_size=0.9)
    bench.model.learn([range(nodes), np.arange(nodes) % 5, np.arange(nodes) % 3])
    bench.settle()
    era = bench.model._sals.factors[0].era
    for _ in range(130):
        bench.model.learn([np.arange(500) % 7, np.arange(500) % 5, np.arange(500) % 3])
        assert len(bench.ledger.changes().private.keys) < nodes / 10
    assert bench.model._sals.factors[0].era > era + 8


def test_a_commit_rewrites_only_the_end_of_a_part_filled_step():
    bench = Bench(modes=MODES[:3])
    bench.model.learn([[1] * 8000] * 3)
    assert size_of(bench.commit()) > 100_000
    bench.model.learn([[1]] * 3)
    assert size_of(bench.commit()) < 6_000


def test_records_stay_under_the_limit_at_the_largest_rank():
    bench = Bench(rank=128, step_entries=200, min_step_size=0.9)
    bench.learn(texts(200))
    values = bench.commit().private.values
    assert max(map(len, values)) < 512 * 1024


def test_a_restore_with_a_smaller_step_and_cap_goes_on_and_shrinks():
    bench = Bench(modes=MODES[:3], step_entries=700)
    bench.learn(stream(bench.settings, 2000))
    bench.commit()
    bench.restore(step_entries=10, max_nodes=100)
    assert sum(bench.ledger.counts().values()) > 500
    bench.learn(stream(bench.settings, 500))
    bench.settle()
    assert sum(bench.ledger.counts().values()) == len(bench.vectors) <= 100


def test_state_of_another_rank_is_refused():
    bench = Bench(rank=3)
    bench.learn(["one two three"])
    bench.commit()
    with pytest.raises(ValueError, match="this rank"):
        bench.restore(rank=4)
