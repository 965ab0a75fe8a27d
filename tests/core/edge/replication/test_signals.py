import numpy as np
import pytest

from tests.core.edge.edge_streams import (
    ERASE_DST,
    ERASE_SRC,
    MERGE,
    TAG,
    clubs,
    latest_dst_of,
    mixed,
    stream_of,
    with_signals,
)
from tests.core.edge.replication.memory_group import (
    FOUR,
    A,
    B,
    C,
    Group,
    assert_consistent,
    disturb,
)


def tag(group, ids, tags):
    group.apply(stream_of([""] * len(ids), ids, op=TAG)._replace(tags=tags))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limits", [{}, {"max_nodes": 100}, {"node_ttl": 200, "edge_ttl": 100}])
def test_a_group_ends_consistent_with_signals_while_nodes_leave_and_shards_move(limits, seed):
    group, stream = Group(*FOUR, seen=5, **limits), mixed(2000, seed, ops=(0.9, 0.04, 0.02, 0.04))
    disturb(group, with_signals(stream, seed, tagged_adds=False), seed)
    lists = [latest_dst_of(model, 10_000) for model in group.models.values()]
    for src, every in (item for one in lists for item in one.items()):
        assert len({*group.topics.field("src", "seen")[src]} & {*every}) == min(len(every), 5)
        assert len(group.topics.field("src", "seen")[src]) == min(len(every), 5)
    assert_consistent(group)


def test_tags_that_all_workers_train_place_a_new_dst():
    group, stream = Group(*FOUR), clubs(6000)
    tag(group, [f"a{j}" for j in range(60)], [(f"club{j % 4}",) for j in range(60)])
    for start in range(0, 6000, 200):
        group.exchange()
        group.apply(stream.take(slice(start, start + 200)))
    tag(group, [f"new{j}" for j in range(8)], [(f"club{j % 4}",) for j in range(8)])
    group.settle()
    src = np.array([group.topics.output["src", f"u{i}"] for i in range(80)])
    new = np.array([group.topics.output["dst", f"new{j}"] for j in range(8)])
    assert np.mean((src @ new.T).argmax(axis=1) % 4 == np.arange(80) % 4) > 0.95
    assert sum(model.counts()["dst"] for model in group.models.values()) == 68


@pytest.mark.parametrize("home", range(3))
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("then", ["nothing", "a restart", "a rebalance"])
def test_a_history_reaches_the_user_even_before_its_dst_does(home, known, then):
    group = Group(A, B, C)
    visitor, user, dst = group.id_in(0, "visitor"), group.id_in(1, "u"), group.id_in(home, "a")
    group.apply(stream_of([visitor] * 2, [dst] * 2))
    if known:
        group.settle()
    group.apply(stream_of([user], [visitor], op=MERGE))
    group.commit(A)
    group.receive(B)
    if then == "a restart":
        group.restart(B)
    elif then == "a rebalance":
        group.assign((0, 2), B)
    group.settle()
    assert group.edges() == {(user, dst): 2}
    assert not group.topics.mention(visitor)
    assert_consistent(group)


@pytest.mark.parametrize("home", [1, 2])
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("sent", [False, True])
def test_a_late_history_does_not_bring_back_an_erased_dst(home, known, sent):
    group = Group(A, B, C, seen=5)
    visitor, user, dst = group.id_in(0, "v"), group.id_in(1, "u"), group.id_in(home, "secret")
    group.apply(stream_of([visitor] * 2, [dst, "kept"]))
    if known:
        group.settle()
    group.apply(stream_of([user], [visitor], op=MERGE))
    if sent:
        group.commit(A)
    group.apply(stream_of([""], [dst], op=ERASE_DST))
    for _ in range(2):
        for act in (group.commit, group.receive, group.follow):
            for owned in (B, C):
                act(owned)
    group.settle()
    assert group.edges() == {(user, "kept"): 1}
    assert group.topics.field("src", "seen") == {user: ["kept"]}
    assert not group.topics.mention(dst)


def test_a_long_history_is_split_to_fit_a_record():
    group, items = Group(A, B), [f"{n:0512}" for n in range(2000)]
    visitor, user = group.id_in(0, "v"), group.id_in(1, "u")
    group.apply(stream_of([visitor] * len(items), items))
    group.settle()
    group.apply(stream_of([user], [visitor], op=MERGE))
    group.settle()
    assert list(group.edges()) == [(user, dst) for dst in items]


@pytest.mark.parametrize("erased_first", [False, True])
@pytest.mark.parametrize("moved", [False, True])
def test_an_erasure_takes_the_history_of_an_earlier_merge_and_no_later_one(erased_first, moved):
    group = Group(A, B, C)
    visitor, user = group.id_in(0, "visitor"), group.id_in(1, "u")
    group.apply(stream_of([visitor, user], ["secret", "own"]))
    group.settle()
    events = [stream_of([user], [visitor], op=MERGE), stream_of([user], [""], op=ERASE_SRC)]
    for event in events[:: -1 if erased_first else 1]:
        group.apply(event)
    group.apply(stream_of([user], ["later"]))
    if moved:
        group.assign((0, 1), C)
    group.settle()
    assert group.edges() == {(user, dst): 1 for dst in ["later", "secret"][: 1 + erased_first]}
    assert not group.topics.mention(visitor)
