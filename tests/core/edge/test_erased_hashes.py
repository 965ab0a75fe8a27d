"""An erased id leaves every list, as a hash in the rows and as text in the output."""

import numpy as np
import pytest

from edgewake.core import EdgeModel
from edgewake.core.edge.graph.nodes import DST
from edgewake.core.edge.publishing import SWEEP_SLICE
from edgewake.core.edge.scorers.base import MOST_PENDING
from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.protocol import Ownership
from edgewake.schemas.events import EdgeEvent, erasing
from tests.core.edge.edge_streams import (
    ERASE_DST,
    ERASE_SRC,
    fields,
    mixed,
    stream_of,
    with_signals,
)
from tests.core.edge.replication.memory_group import FOUR, Group, assert_consistent, disturb
from tests.core.invariants import DRIFT, Topics


def listing():
    return WorkerEdgeModel(Ownership(2, (0, 1)), drift=DRIFT, lists=True)


def hash_of(name):
    model = EdgeModel()
    model.learn(["u"], [name], [0])
    return fields(model, DST, [name])["id_hash"].tobytes()


def is_stored(topics, name):
    values = (*topics.private.values(), *topics.shared.values())
    return hash_of(name) in b"".join(values)


def read_by_many(count):
    """Each reader has `secret` as its own, or as related to `first`."""
    topics, readers = Topics(), [f"u{i}" for i in range(count)]
    model = topics.restore(listing())
    model.apply([EdgeEvent(one, dst, 0) for one in readers[:50] for dst in ("first", "secret")])
    model.apply(stream_of(readers[50:], ["first"] * (count - 50)).events())
    model.apply(
        [EdgeEvent("u0", "secret", 1, op="dislike"), EdgeEvent("u1", "secret", 1, op="remove")]
    )
    topics.settle(model)
    assert all("secret" in topics.fields["src", one]["shortlist"] for one in readers[50:])
    assert "secret" in topics.fields["dst", "first"]["related"]
    assert is_stored(topics, "secret")
    return topics, model


def test_a_hub_leaves_every_row_and_list_over_several_commits_with_a_restart_after_each():
    topics, model = read_by_many(3 * SWEEP_SLICE)
    model.apply([erasing("dst", "secret")])
    for _ in range(2):
        assert sum(len(one.ids) for one in topics.commit(model).vectors) < 2 * SWEEP_SLICE
        assert is_stored(topics, "secret")
        model = topics.restore(listing())
    topics.settle(model)
    assert not is_stored(topics, "secret")
    assert not topics.mention("secret")


def test_a_checkpoint_is_asked_for_until_the_sweep_has_ended():
    _, model = read_by_many(3 * SWEEP_SLICE)
    model.apply([erasing("dst", "secret")])
    while len(model._graph.scorer.erased.pending()):
        assert model.publish().erased
    assert not model.publish().erased


def test_a_dst_that_returns_at_once_is_on_no_old_list_and_no_commit_carries_them_all():
    topics, model = read_by_many(3 * SWEEP_SLICE)
    model.apply([erasing("dst", "secret"), EdgeEvent("new", "secret", 2)])
    assert sum(len(one.ids) for one in topics.commit(model).vectors) < 2 * SWEEP_SLICE
    topics.settle(topics.restore(listing()))
    listed = topics.field("src", "shortlist")
    assert [src for src, shortlist in listed.items() if "secret" in shortlist] == ["new"]


def test_an_erased_src_is_no_longer_to_be_replied_to_and_the_dst_with_its_id_stays_listed():
    topics = Topics()
    model = topics.restore(listing())
    pairs = [
        ("dee", "eve"),
        ("dee", "eve"),
        ("eve", "dee"),
    ] * 9  # which teach it that replies matter
    pairs += [("fan", "ann"), ("ann", "bob"), ("bob", "cy")]
    model.apply([EdgeEvent(*pair, ts) for ts, pair in enumerate(pairs)])
    topics.settle(model)
    assert "ann" in topics.fields["src", "bob"]["shortlist"]
    model.apply([erasing("src", "ann")])
    topics.settle(model)
    assert "ann" not in topics.fields["src", "bob"]["shortlist"]
    assert "ann" in topics.fields["src", "fan"]["shortlist"]


@pytest.mark.parametrize("seed", range(3))
def test_when_the_sweep_runs_has_no_bearing_on_what_is_learned(seed):
    events = with_signals(mixed(3000, seed, ops=(0.9, 0.04, 0.03, 0.03)), seed).events()
    eager, lazy = EdgeModel(), EdgeModel()
    lazy.apply(events)
    for event in events:
        eager.apply([event])
        eager.erase("src", [])  # which finishes the sweep
    assert eager.digest() == lazy.digest()


def test_more_erasures_than_can_be_pending_leave_no_hash():
    model, ids = EdgeModel(), [f"a{i}" for i in range(MOST_PENDING + 100)]
    model.learn([f"u{i // 4}" for i in range(len(ids))], ids, np.arange(len(ids)))
    hashes = fields(model, DST, ids)["id_hash"]
    model.erase("dst", ids[1:])
    rows = model._graph.nodes.rows
    words = np.concatenate(
        [rows[:, at : at + 2].copy().view("<i8") for at in range(rows.shape[1] - 1)]
    )
    assert set(hashes[np.isin(hashes, words)]) == {hashes[0]}


@pytest.mark.parametrize("seed", range(10))
def test_in_a_group_no_message_brings_a_hash_back(seed):
    stream, group = (
        with_signals(mixed(1500, seed), seed, tagged_adds=False),
        Group(*FOUR, lists=True),
    )
    erased = [f"né{i}" for i in range(6)]
    for at, name in enumerate(erased):  # each in the midst of traffic, and for good
        at = 600 + 150 * at
        for ends in stream[:2]:
            ends[at:] = ["né299" if one == name else one for one in ends[at:]]
        stream.src[at], stream.dst[at], stream.op[at] = "", name, ERASE_DST
        stream.src[at + 1], stream.dst[at + 1], stream.op[at + 1] = name, "", ERASE_SRC
        stream.tags[at] = stream.tags[at + 1] = ()
    disturb(group, stream, seed)
    assert is_stored(group.topics, "né299")
    assert [name for name in erased if is_stored(group.topics, name)] == []
    assert [name for name in erased if repr(name) in repr(group.topics.fields)] == []
    assert_consistent(group)
