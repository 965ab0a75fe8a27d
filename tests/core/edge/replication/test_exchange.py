import numpy as np
import pytest

from edgewake.core.edge.graph.nodes import DST
from edgewake.core.edge.replication.messages import CAUSES, STEPS
from edgewake.core.edge.scorers.default.declaration import HALF_LIVES
from tests.core.edge.edge_streams import (
    ERASE_DST,
    club_auc,
    clubs,
    expected_edges,
    fields,
    mixed,
    stream_of,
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

PRESETS = ["paper", "default"]


def published_auc(group):
    def read(role):
        return lambda ids: np.array([group.topics.output[role, name] for name in ids])

    return club_auc(read("src"), read("dst"))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("between", [200, 10_000])
def test_four_workers_learn_one_space_however_seldom_they_exchange(preset, between):
    group, stream = Group(*FOUR, preset=preset), clubs(30 * between if between < 1000 else 60_000)
    for start in range(0, len(stream.op), between):
        group.apply(stream.take(slice(start, start + between)))
        group.exchange()
    group.settle()
    assert published_auc(group) > 0.95
    assert_consistent(group)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("preset", PRESETS)
def test_edges_stay_exact_while_shards_move(preset, seed):
    group, stream = Group(*FOUR, preset=preset), mixed(2000, seed, ops=(0.9, 0.09, 0.01, 0))
    disturb(group, stream, seed)
    assert group.edges() == expected_edges(stream)
    assert_consistent(group)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("limits", [{}, {"max_nodes": 100}, {"node_ttl": 200, "edge_ttl": 100}])
def test_a_group_ends_consistent_while_nodes_leave_and_shards_move(limits, seed):
    group = Group(*FOUR, **limits)
    disturb(group, mixed(2000, seed, ops=(0.9, 0.04, 0.02, 0.04)), seed)
    assert_consistent(group)


def test_a_follower_keeps_its_unsent_change_and_sends_it_once():
    group = Group(A, B, preset="paper")
    local, remote, dst = group.id_in(0, "u"), group.id_in(1, "u"), group.id_in(0, "a")
    group.apply(stream_of([local, remote], [dst, dst]))
    group.settle()
    start = group.vectors()["dst", dst]
    group.apply(stream_of([local, remote], [dst, dst]))
    changes = [group.models[each].dst_vectors([dst])[0] - start for each in (A, B)]
    group.commit(A)
    group.follow(B)
    group.settle()
    error = group.vectors()["dst", dst] - start - sum(changes)
    assert np.linalg.norm(error) < 0.3 * min(map(np.linalg.norm, changes))


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("moved", [False, True])
def test_an_unread_cause_does_not_bring_back_an_erased_dst(known, moved):
    group = Group(A, B, C)
    src, dst = group.id_in(1, "u"), group.id_in(0, "secret")
    if known:
        group.apply(stream_of([src], [dst]))
        group.settle()
    group.apply(stream_of([src], [dst]))
    group.commit(B)
    group.apply(stream_of([""], [dst], op=ERASE_DST))
    if moved:
        group.assign((0, 1), C)
    group.settle()
    assert not group.topics.mention(dst)
    assert group.edges() == {}
    assert not any(key.startswith(b"g") for _, key in group.topics.private)
    for model in group.models.values():
        assert dst.encode() not in model._graph.ids.text.tobytes()
    group.apply(stream_of([src], [dst]))
    group.settle()
    assert group.edges() == {(src, dst): 1}
    assert ("dst", dst) in group.topics.output


def test_a_shard_that_is_behind_holds_back_expiry():
    group = Group(A, B, node_ttl=100)
    ahead, behind, dst = group.id_in(0, "u"), group.id_in(1, "u"), group.id_in(0, "a")
    group.apply(stream_of([behind, group.id_in(1, "v")] * 20, [dst] * 40, ts=0.0))
    group.settle()
    for model in group.models.values():
        model.replica.note_backlog([1])
    also_ahead = group.id_in(0, "v")
    group.apply(stream_of([ahead, also_ahead] * 20, ["other"] * 40, ts=1e6))
    group.settle()
    assert (behind, dst) in group.edges()
    for model in group.models.values():
        model.replica.note_backlog([])
    group.apply(stream_of([ahead], ["other"], ts=1e6))
    group.settle()
    assert set(group.topics.output) == {("src", ahead), ("src", also_ahead), ("dst", "other")}


def test_messages_are_split_to_fit_a_record():
    group = Group(A, B)
    dst = [name for name in map(str, range(5000)) if group.home(name) == 0]
    group.apply(stream_of([group.id_in(1, "u")] * len(dst), dst))
    assert len(group.commit(B).mail) > 1
    group.settle()
    assert group.models[A].counts()["dst"] == len(dst)


def test_a_dst_s_counts_add_up_and_its_related_dst_reach_every_worker():
    group = Group(A, B, C)
    first, then = group.id_in(2, "first"), group.id_in(2, "then")
    for shard in (0, 1):
        src = group.id_in(shard, "u")
        group.apply(stream_of([src, src], [first, then], np.arange(2)))
    group.settle()
    for model in group.models.values():
        item, successor = fields(model, DST, [first, then])
        assert item["counts"][HALF_LIVES - 1] == pytest.approx(2, rel=1e-4)
        assert successor["id_hash"] in item["related"]


def test_no_worker_s_related_counts_are_lost_in_a_crash_or_to_another_s():
    group, lone = Group(A, B, C), Group((0, 1, 2))
    first, readers = group.id_in(2, "first"), [group.id_in(n % 3, f"u{n}-") for n in range(9)]
    for each in (group, lone):
        for n, src in enumerate(readers):
            each.apply(stream_of([src, src], [first, f"then{n % 4}"], np.arange(2)))
        for _ in range(2):
            for owned in list(each.models):
                each.receive(owned)
                each.restart(owned, full=False)
        each.settle()

    def related(model):
        [item] = fields(model, DST, [first])
        return dict(zip(item["related"].tolist(), item["relatedness"].tolist(), strict=True))

    expected = related(lone.models[0, 1, 2])
    assert sorted(expected.values()) == [0, 2, 2, 2, 3]
    assert [related(model) for model in group.models.values()] == [expected] * 3


def test_steps_wait_for_a_full_commit_and_an_event_does_not():
    group = Group(A, B)
    group.apply(clubs(2000))
    group.settle()
    src, dst = group.id_in(1, "u"), group.id_in(0, "a")
    group.apply(stream_of([src], [dst]))
    group.models[B].train(1000)

    def stored_src(changes):
        return [key for key in changes.private.keys if key[:1] == b"s"]

    first = group.commit(B, full=False)
    assert stored_src(first) == [b"s" + src.encode()]
    assert [mail[1] for _, mail in first.mail] == [CAUSES]
    assert group.models[B].unsettled()
    then = group.commit(B)
    published = [id for each in then.vectors if each.role == "src" for id in each.ids]
    assert sorted(stored_src(then)) == sorted(b"s" + id.encode() for id in published) != []
    assert [mail[1] for _, mail in then.mail] == [STEPS]


@pytest.mark.parametrize("dst", ["new", "expired"])
def test_a_src_that_was_stored_between_its_steps_is_stored_again_once_they_are_measured(dst):
    group = Group(A, B, preset="paper", node_ttl=100)
    src, old, new = group.id_in(1, "u"), group.id_in(0, "old"), group.id_in(0, "new")
    group.apply(stream_of([src], [old]))
    group.settle()
    if dst == "new":
        group.apply(stream_of([src], [new]))
    else:
        group.apply(stream_of([src], [old.upper()], 90.0))
        group.settle()
        group.apply(stream_of([group.id_in(0, f"v{n}-") for n in range(40)], [new] * 40, 150.0))
    group.commit(B)
    group.receive(A)
    group.commit(A)
    group.models[B].train(1)
    group.follow(B)
    assert b"s" + src.encode() in group.commit(B, full=False).private.keys
    assert b"s" + src.encode() in group.commit(B).private.keys
