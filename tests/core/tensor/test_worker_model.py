"""The tensor model's records and published vectors."""

import numpy as np
import pytest

from edgewake.core.tensor.worker_model import WorkerTensorModel
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.events import TupleEvent, erasing_in
from tests.core.invariants import CHECKS, DRIFT, Subject, Topics, assert_published, commit_of
from tests.core.tensor.tensor_streams import MODES, texts

CHURN = {"rank": 4, "step_entries": 30, "max_nodes": 250}
KINDS = {
    "tuples": CHURN | {"modes": MODES[:4], "min_step_size": 0.8},
    "texts": CHURN,
    "summarised": CHURN | {"modes": MODES[:3], "max_cells": 200},
    "plain": CHURN | {"modes": MODES[:4], "min_step_size": 0.8, "max_cells": 0},
    "first order": CHURN | {"modes": MODES[:3], "optimizer": "first", "min_step_size": 1e5},
}


def new(**settings):
    return WorkerTensorModel(drift=DRIFT, **settings)


def started(**settings):
    return Topics().restore(new(**settings))


def tuples(order, count):
    return (400 * np.random.default_rng(0).random((order, count)) ** 5).astype(int)


def vectors(model):
    return {
        (mode, id_): row
        for mode in model.modes
        for id_, row in zip(model.ids(mode), model.vectors(mode, model.ids(mode)), strict=True)
    }


def subject(settings):
    order = len(settings.get("modes", ()))
    columns, documents = tuples(order, 1500), texts(80, words=600)

    def feed(model, start, stop):
        ts = np.arange(start, stop)
        if order:
            model.learn(columns[:, start:stop], ts, 1 + ts % 3)
        else:
            model.learn_texts(documents[start:stop], ts, 1 + ts % 3)

    events = columns.shape[1] if order else len(documents)
    return Subject(lambda seed: new(seed=seed, **settings), feed, events, vectors)


def size_of(changes):
    return sum(len(value or b"") for value in changes.private.values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("check", CHECKS)
def test_the_invariants_of_every_model_hold(check, kind):
    check(subject(KINDS[kind]))


@pytest.mark.parametrize("check", CHECKS)
def test_the_invariants_hold_among_erasures(check):
    events = [TupleEvent(tuple(map(str, ids)), at) for at, ids in enumerate(tuples(3, 1500).T)]
    for at in range(40, len(events), 50):
        for mode, place in zip(MODES, range(at, at + 3), strict=False):
            for twice in (place, place + 10):
                id_ = events[at - 1].ids[0]
                events[twice % len(events)] = erasing_in(MODES[:3], mode, id_ or "0")

    def feed(model, start, stop):
        model.apply(events[start:stop])

    check(subject(KINDS["summarised"])._replace(feed=feed))


def test_an_erased_id_leaves_the_records_and_the_output_and_its_erasure_is_kept():
    topics, model = Topics(), started(modes=MODES[:3])
    model.learn([["secret", "u2"] * 50, ["a"] * 100, ["r"] * 100], ts=range(100))
    topics.settle(model)
    erasure = Erasure(node_hash("user", "secret"), "visits", "id", {0: 100}, 5.0)
    model.apply([erasing_in(MODES[:3], "user", "secret", 0, erasure)])
    assert model.dirty().vectors == 1
    assert ("user", "secret") in topics.output
    topics.settle(model)
    assert not topics.mention("secret")
    assert_published(topics.output, vectors(model))
    [kept] = topics.restore(new(modes=MODES[:3])).erasures
    assert (kept.node, kept.time) == (erasure.node, 98)  # of its last event


def test_an_erasure_asks_for_a_full_checkpoint_even_if_no_node_had_the_id():
    model = started(modes=MODES[:3])
    model.apply([erasing_in(MODES[:3], "user", "nobody")])
    assert model.unsettled()
    assert [model.publish().erased for _ in range(2)] == [True, False]


def test_a_model_whose_every_node_was_erased_is_restored_and_learns_on():
    topics, model = Topics(), started(modes=MODES[:3])
    model.learn([["x"] * 100] * 3)
    hashes = {node_hash(mode, "x") for mode in model.modes}
    assert model.erase_hashed({*hashes, node_hash("user", "y")}) == hashes
    topics.settle(model)
    model = topics.restore(new(modes=MODES[:3]))
    model.learn([["y"] * 9900] * 3)
    assert np.prod(list(vectors(model).values()), axis=0).sum() == pytest.approx(0.99, abs=0.01)


def test_held_vectors_are_published_once_even_through_a_restart():
    topics, stream = Topics(), subject(KINDS["tuples"])
    model = topics.restore(stream.new(0))
    for start in range(0, stream.events, 100):
        model.hold_vectors(True)
        stream.feed(model, start, start + 100)
        assert not topics.commit(model).vectors  # not even tombstones of what was never published
        assert not model.unsettled()
        if start % 300 == 0:
            model = topics.restore(stream.new(0))
    model.hold_vectors(False)
    published = []
    while model.unsettled():
        published += [(one.role, id_) for one in topics.commit(model).vectors for id_ in one.ids]
    assert sorted(published) == sorted(vectors(model))
    assert_published(topics.output, vectors(model))


def test_a_pass_in_a_gap_is_counted_for_a_checkpoint_at_the_pace_of_the_events():
    topics, model = Topics(), started(modes=MODES[:3])
    model.learn([range(5000), [0] * 5000, [0] * 5000])
    topics.settle(model)
    assert model.train(1)
    model.learn([[1]] * 3)
    first = model.publish()
    assert model.outdated_share() == 1
    assert first.outdated < 5000


def test_after_a_journal_every_vector_is_published_again():
    topics, tensor = Topics(), subject({"modes": MODES[:3]})
    model = topics.restore(tensor.new(0))
    tensor.feed(model, 0, 1000)
    topics.settle(model)
    topics.output.clear()
    tensor.feed(model, 1000, 1001)
    model.assume_published()
    topics.settle(model)
    assert topics.output.keys() == vectors(model).keys()


def test_the_digest_shows_an_event_that_no_step_has_taken_yet():
    model = started(modes=MODES[:3])
    model.learn([[1]] * 3)
    before = model.digest()
    model.learn([[1]] * 3)
    assert model.digest() != before


def test_one_event_is_published_at_the_next_commit_with_its_time():
    model = started(modes=MODES[:3])
    model.learn([["u"], ["a"], ["r"]], ts=[12.5])
    published = commit_of(model).vectors
    assert [(one.role, one.ids, one.ts.tolist()) for one in published] == [
        ("user", ["u"], [12.5]),
        ("article", ["a"], [12.5]),
        ("region", ["r"], [12.5]),
    ]
    assert all(one.rows.any() for one in published)


def test_a_commit_of_plain_steps_costs_what_changed_even_as_eras_open():
    nodes, topics = 20_000, Topics()
    model = started(modes=MODES[:3], step_entries=500, min_step_size=0.9, max_cells=0)
    model.learn([range(nodes), np.arange(nodes) % 5, np.arange(nodes) % 3])
    topics.settle(model)
    era = model._sals.factors[0].era
    for _ in range(30):
        model.learn(np.arange(2000) % [[7], [5], [3]])
        assert len(commit_of(model).private.keys) < nodes / 5
    assert model._sals.factors[0].era > era + 8


def test_a_commit_rewrites_only_the_end_of_a_part_filled_step():
    model = started(modes=MODES[:3], max_cells=0)
    model.learn([[1] * 8000] * 3)
    assert size_of(commit_of(model)) > 100_000
    model.learn([[1]] * 3)
    assert size_of(commit_of(model)) < 6_000


@pytest.mark.parametrize("max_cells", [0, 100])
def test_records_stay_under_the_limit_at_the_largest_rank(max_cells):
    model = started(rank=128, step_entries=100, min_step_size=0.9, max_cells=max_cells)
    model.learn_texts(texts(90))
    assert model._sals.summary.size if max_cells else model._sals.factors[0].era
    assert max(map(len, filter(None, commit_of(model).private.values))) < 512 * 1024


def test_a_restore_with_a_smaller_step_and_cap_goes_on_and_shrinks():
    topics, model = Topics(), started(modes=MODES[:3], step_entries=700)
    model.learn(tuples(3, 2000))
    topics.commit(model)
    model = topics.restore(new(modes=MODES[:3], step_entries=10, max_nodes=100))
    assert sum(model.counts().values()) > 500
    model.learn(tuples(3, 500))
    topics.settle(model)
    assert sum(model.counts().values()) == len(topics.output) <= 100


def test_a_commit_counts_the_nodes_that_the_cap_evicted():
    model = started(modes=MODES[:3], max_nodes=60)
    model.learn([[str(i) for i in range(100)]] * 3)
    assert model.publish().evicted == {"max_nodes": 300 - sum(model.counts().values())}
    assert model.publish().evicted == {"max_nodes": 0}


def test_state_of_another_rank_is_refused():
    topics, model = Topics(), started(rank=3)
    model.learn_texts(["one two three"])
    topics.commit(model)
    with pytest.raises(ValueError, match="this rank"):
        topics.restore(new(rank=4))
