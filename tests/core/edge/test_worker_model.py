import numpy as np
import pytest

from edgewake.core import EdgeModel
from edgewake.core.edge.graph.clock import BUDGET_EVENTS
from edgewake.core.edge.worker_model import SLICE, WorkerEdgeModel
from edgewake.core.protocol import ALL, Ownership
from edgewake.core.records import RecordColumns
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.events import EdgeEvent, erasing
from tests.core.edge.edge_streams import (
    ERASE_DST,
    ERASE_SRC,
    clubs,
    edges_of,
    expected_edges,
    mixed,
    stream_of,
    vectors_of,
    with_signals,
)
from tests.core.invariants import CHECKS, DRIFT, Commit, Subject, Topics, commit_of

STREAM = mixed(5000)
CASES = {
    "paper": ({"preset": "paper"}, STREAM),
    "default": ({"lists": True}, STREAM),
    "signals": ({"seen": 5, "lists": True}, with_signals(STREAM)),
}
LIMITS = {
    "unbounded": {},
    "expiry": {"edge_ttl": 300, "node_ttl": 500},
    "caps": {"max_nodes": 150, "max_edges": 300, "max_degree": 20},
}


def lone(shards=3, epoch=1, **settings):
    return WorkerEdgeModel(Ownership(shards, tuple(range(shards)), epoch), drift=DRIFT, **settings)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("case", CASES)
def test_the_edge_model_keeps_the_invariants(case, limits, check):
    settings, stream = CASES[case]
    check(
        Subject(
            new=lambda seed: lone(seed=seed, **settings, **LIMITS[limits]),
            feed=lambda model, start, stop: model.apply(stream.take(slice(start, stop)).events()),
            events=len(stream.op),
            vectors=vectors_of,
        )
    )


@pytest.mark.parametrize("shards", [1, 7])
def test_a_lone_worker_learns_the_library_s_model_whatever_its_shards(shards):
    stream, library = clubs(1000), EdgeModel(max_nodes=100)
    model = Topics().restore(lone(shards, max_nodes=100))
    model.apply(stream.events())
    library.learn(*stream[:3])
    assert model.digest() == library.digest()
    assert commit_of(model).mail == []


@pytest.mark.parametrize("case", ["default", "signals"])
def test_the_stored_edges_are_those_of_the_input(case):
    topics, (_, stream) = Topics(), CASES[case]
    model = topics.restore(lone())
    for start in range(0, len(stream.op), 250):
        model.apply(stream.take(slice(start, start + 250)).events())
        topics.commit(model)
    assert edges_of(topics.restore(lone())) == expected_edges(stream)


def test_both_ends_of_an_event_are_published_at_the_next_commit():
    topics = Topics()
    model = topics.restore(lone())
    model.apply(clubs(2000).events())
    topics.settle(model)
    model.apply(stream_of(["u1"], ["a5"], ts=2500.0).events())
    published = {each.role: each for each in commit_of(model).vectors}
    for role, name in (("src", "u1"), ("dst", "a5")):
        place = published[role].ids.index(name)
        assert published[role].ts[place] == 2500
        assert np.array_equal(published[role].rows[place], vectors_of(model)[role, name])


def test_a_new_edge_at_a_hub_rewrites_a_few_records():
    topics = Topics()
    model = topics.restore(lone(preset="paper"))
    model.apply(stream_of(["hub"] * 5000, [f"a{i}" for i in range(5000)]).events())
    topics.settle(model)
    model.apply(stream_of(["hub"], ["new"]).events())
    assert sum(map(len, commit_of(model).private.values)) < 10_000


def test_erasing_a_hub_spans_commits_and_survives_a_restore_between_them():
    topics, readers = Topics(), [f"u{i}" for i in range(3 * SLICE)]
    model = topics.restore(lone())
    model.apply(stream_of(readers, ["secret"] * len(readers)).events())
    topics.settle(model)
    model.apply(stream_of([""], ["secret"], op=ERASE_DST).events())
    assert len(topics.commit(model).private.keys) < SLICE + 10
    assert topics.mention("secret")
    restored = topics.restore(lone())
    assert restored.digest() == model.digest()
    topics.settle(restored)
    assert not topics.mention("secret")
    assert b"secret" not in restored._graph.ids.text.tobytes()


def test_a_dst_that_returns_after_its_erasure_has_none_of_its_old_edges():
    topics, readers = Topics(), [f"u{i}" for i in range(2 * SLICE)]
    model = topics.restore(lone())
    model.apply(stream_of(readers, ["a"] * len(readers)).events())
    topics.settle(model)
    model.apply(stream_of([""], ["a"], op=ERASE_DST).events())
    model.apply(stream_of(["new"], ["a"]).events())
    topics.commit(model)
    assert edges_of(topics.restore(lone())) == {("new", "a"): 1}


def test_an_erased_src_leaves_no_chunk_behind():
    topics = Topics()
    model = topics.restore(lone())
    model.apply(stream_of(["secret"] * 100, [f"a{i}" for i in range(100)]).events())
    topics.settle(model)
    model.apply(stream_of(["secret"], [""], op=ERASE_SRC).events())
    topics.commit(model)
    assert not topics.mention("secret")
    assert b"secret" not in model._graph.ids.text.tobytes()


def test_a_new_epoch_keeps_vectors_and_edges_and_then_resumes_bit_for_bit():
    topics = Topics()
    first = topics.restore(lone())
    first.apply(STREAM.take(slice(3000)).events())
    topics.commit(first)
    second = topics.restore(lone(epoch=2))
    assert edges_of(second) == edges_of(first)
    np.testing.assert_equal(vectors_of(second), vectors_of(first))
    second.apply(STREAM.take(slice(3000, 3100)).events())
    topics.commit(second)
    assert topics.restore(lone(epoch=2)).digest() == second.digest()


def test_a_record_that_is_cut_short_is_refused():
    topics = Topics()
    model = topics.restore(lone(1))
    model.apply(stream_of(["u"], ["a"]).events())
    topics.commit(model)
    for size in (10, -1, -20):
        with pytest.raises(ValueError, match="state record"):
            lone(1).load_records(RecordColumns.of([0], [b"su"], [topics.private[0, b"su"][:size]]))


@pytest.mark.parametrize(("gap_steps", "expected"), [(1, BUDGET_EVENTS), (9, 3 * BUDGET_EVENTS)])
def test_a_restored_budget_is_kept_up_to_the_cap_of_the_new_setting(gap_steps, expected):
    topics = Topics()
    model = topics.restore(lone(gap_steps=3))
    model.apply(clubs(2 * BUDGET_EVENTS).events())
    topics.commit(model)
    restored = topics.restore(lone(gap_steps=gap_steps))
    assert restored._graph.budget.scalars["left"][0] == expected


def test_dirty_bytes_allows_for_the_longest_ids():
    model = Topics().restore(lone(preset="paper"))
    ids = [f"{n:0512}" for n in range(100)]
    model.apply(stream_of([name for name in ids[:10] for _ in ids], ids * 10).events())
    bound, (private, shared, _, _) = model.dirty().record_bytes, commit_of(model)
    assert 500_000 < sum(map(len, private.keys + private.values + shared.values)) <= bound


def test_a_dst_waits_out_the_publish_interval_but_its_tombstone_does_not():
    def published(now, *events, **how):
        if events:
            model.apply(stream_of(*events, **how).events())
        vectors = model.publish(now=now, interval=10).vectors
        return {each.role: (each.ids, each.gone) for each in vectors}

    model = Topics().restore(lone(preset="paper"))
    assert published(100, ["u"], ["a"]) == {"src": (["u"], []), "dst": (["a"], [])}
    assert published(101, ["u"], ["a"]) == {"src": (["u"], [])}
    assert published(109.9) == {}
    assert model.unsettled()
    assert published(110) == {"dst": (["a"], [])}
    assert published(111, [""], ["a"], op=ERASE_DST)["dst"] == ([], ["a"])
    assert published(112, ["u"], ["a"])["dst"] == (["a"], [])


def test_a_dst_that_waits_to_be_published_is_not_forgotten_by_a_restart():
    topics = Topics()
    model = topics.restore(lone(preset="paper"))
    for now in (100, 101):
        model.apply(stream_of(["u"], ["a"]).events())
        publication = model.publish(now=now, interval=10)
        topics.store(Commit.of(model.save_records(ALL), publication))
    latest = model.dst_vectors(["a"])[0]
    assert not np.array_equal(topics.output["dst", "a"], latest)

    topics.settle(topics.restore(lone(preset="paper")))

    assert np.array_equal(topics.output["dst", "a"], latest)


def test_held_vectors_are_published_once_at_the_end_also_after_restarts():
    topics, (settings, stream) = Topics(), CASES["signals"]
    for start in range(0, len(stream.op), 500):
        model = topics.restore(lone(**settings, **LIMITS["caps"]))
        model.hold_vectors(True)
        model.apply(stream.take(slice(start, start + 500)).events())
        while model.unsettled():
            changes = commit_of(model)
            assert not any(one.ids for one in changes.vectors)
            topics.store(changes._replace(vectors=[]))
    model.hold_vectors(False)
    ids = [(one.role, id) for one in topics.commit(model).vectors for id in one.ids]
    assert sorted(ids) == sorted(vectors_of(model))
    topics.settle(model)
    np.testing.assert_equal(topics.output, vectors_of(model))


def merge_and_erasure():
    erasure = Erasure(node_hash("src", "u"), "input", "id", {0: 8}, 0.0, 0)
    return EdgeEvent("u", "v", 0, op="merge", place=("id", 0, 7)), erasing("src", "u", 0, erasure)


def test_a_merge_that_waited_in_a_mailbox_while_its_user_was_erased_leaves_nothing():
    model, (merge, erasure) = Topics().restore(lone()), merge_and_erasure()
    model.apply([EdgeEvent("v", "a", 0), erasure])
    model.apply([merge])
    assert (model.ids("src"), edges_of(model)) == ([], {})


def test_a_merge_and_its_users_erasure_give_one_model_in_one_batch_or_in_two():
    together, apart = (Topics().restore(lone()) for _ in range(2))
    events = [EdgeEvent("v", "a", 0), *merge_and_erasure(), EdgeEvent("w", "a", 1)]
    together.apply(events)
    for event in events:
        apart.apply([event])
    assert together.digest() == apart.digest()
