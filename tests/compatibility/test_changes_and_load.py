"""A program that stores the `changes` of an exported model state, and feeds them to `load`."""

import itertools

import numpy as np
import pytest

from edgewake.core import EdgeLedger, TensorLedger
from edgewake.core.ledger import Ownership
from tests.compatibility.model_contents import contents
from tests.support.click_stream import clicks


def learn_edges(state, events):
    src, dst, ts = ([event[key] for event in events] for key in ("src", "dst", "ts"))
    op = np.array([event.get("op") == "remove" for event in events], np.uint8)
    state.apply(src, dst, np.array(ts), np.ones(len(ts), np.float32), op)


def learn_tuples(state, events):
    src, dst = ([event[key] for event in events] for key in ("src", "dst"))
    state.model.learn([src, dst, [node[-1] for node in src]])


def store_changes(state, store, published):
    changes = state.changes(hurry=True)
    assert changes.mail == []
    for records in (changes.private, changes.shared):
        for shard, key, value in zip(records.shards, records.keys, records.values, strict=True):
            store[shard, key] = value
    for vectors in changes.vectors:
        assert len(vectors.ids) == len(vectors.rows) == len(vectors.ts)
        published.update((vectors.role, node) for node in vectors.ids)
        published.difference_update((vectors.role, node) for node in vectors.gone)


@pytest.mark.parametrize(
    ("kind", "learn", "settings"),
    [
        (EdgeLedger, learn_edges, {"seed": 3, "max_nodes": 100}),
        (EdgeLedger, learn_edges, {"preset": "paper"}),
        (TensorLedger, learn_tuples, {"modes": ["a", "b", "c"], "rank": 3, "step_entries": 64}),
    ],
    ids=["default", "paper", "tensor"],
)
def test_stored_changes_load_as_the_same_model(kind, learn, settings):
    first, second = (kind(Ownership(1, (0,), 1), drift=0.05, **settings) for _ in range(2))
    first.finish_load()
    stream, store, published = clicks(removals=0.05), {}, set()
    for _ in range(4):
        learn(first, list(itertools.islice(stream, 250)))
        first.train(100)
        assert first.unsettled()
        assert first.dirty_bytes() > 0
        store_changes(first, store, published)

    for (shard, key), value in store.items():
        if value is not None:
            second.load(shard, [key], [value])
    second.finish_load()

    held = contents(first.model)
    assert published == {(role, node) for role, nodes in held["vectors"].items() for node in nodes}
    assert (contents(second.model), second.counts()) == (held, first.counts())
    before, later = first.digest(), list(itertools.islice(stream, 250))
    for state in (first, second):
        learn(state, later)
    assert first.digest() == second.digest() != before
