"""Titles and availability are stored and published, and not learned."""

from edgewake.core import EdgeModel
from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.protocol import ALL, Ownership
from edgewake.core.snapshots import SnapshotFile, write_snapshot
from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.events import EdgeEvent, erasing
from tests.core.edge.edge_streams import clubs
from tests.core.invariants import DRIFT, Commit, Topics


def listing(**settings):
    return WorkerEdgeModel(Ownership(3, (0, 1, 2)), drift=DRIFT, lists=True, **settings)


def describe(dst, tags=None, **fields):
    return EdgeEvent("", dst, 0.0, op="tag", tags=tags, **fields)


def after(topics, *events, **settings):
    """Apply events on a restored model, and return what is then published of `a`."""
    model = topics.restore(listing(**settings))
    model.apply(events)
    topics.settle(model)
    fields = topics.fields.get(("dst", "a"))
    return fields and tuple(map(fields.get, ("tags", "title", "available")))


def test_a_tag_changes_only_what_it_names():
    topics = Topics()
    assert after(topics, describe("a", ("tea",), title="Assam")) == (["tea"], "Assam", None)
    assert after(topics, describe("a", available=False)) == (["tea"], "Assam", False)
    assert after(topics, describe("a", ("sale",)), EdgeEvent("u", "a", 1)) == (
        ["sale"],
        "Assam",
        False,
    )
    assert after(topics, describe("a", (), available=True)) == (None, "Assam", None)


def test_neither_is_learned():
    events, plain, described = clubs(300).events(), EdgeModel(), EdgeModel()
    plain.apply(events)
    described.apply([each for one in events for each in (one, describe(one.dst, title=one.src))])
    assert described.digest() == plain.digest()


def test_what_is_sold_out_stays_so_before_its_first_event_and_after_it_has_left():
    topics, others = Topics(), [EdgeEvent(f"u{i}", "b", 1) for i in range(30)]
    assert after(topics, describe("a", available=False)) is None
    assert after(topics, EdgeEvent("u", "a", 0)) == (None, None, False)
    assert after(topics, *others, max_nodes=16) is None
    assert after(topics, EdgeEvent("u", "a", 2)) == (None, None, False)


def test_an_erased_dst_loses_its_title_and_is_offered_again_only_on_the_catalogues_word():
    topics, erasure = Topics(), Erasure(node_hash("dst", "a"), "events", "", {}, 1.0)
    after(topics, describe("a", (), title="Secret", available=True), EdgeEvent("u", "a", 0))
    assert after(topics, erasing("dst", "a", 1, erasure)) is None
    assert not topics.mention("Secret")
    assert after(topics, EdgeEvent("u", "a", 2)) == (None, None, False)
    assert after(topics, describe("a", available=True)) == (None, None, None)


def test_a_full_checkpoint_and_a_snapshot_through_the_library_keep_them(tmp_path):
    model, topics = Topics().restore(listing()), Topics()
    model.apply([describe(one, ("tea",), title=one.upper()) for one in "abcde"])
    model.publish()
    model.save_records(ALL)
    take = model.rewrite()
    while not (saved := take(2)).done:
        topics.store(Commit.of(saved))
    for last in (saved, model.save_records(ALL)):
        topics.store(Commit.of(last))
    write_snapshot(tmp_path / "first", topics.restore(listing()).snapshot())
    EdgeModel.load(tmp_path / "first").save(tmp_path / "second")

    restored, file = listing(), SnapshotFile(tmp_path / "second")
    for records in file.records():
        restored.load_records(records)
    file.close()
    restored.finish_load()
    restored.republish()
    topics.settle(restored)
    assert topics.field("dst", "title") == {one: one.upper() for one in "abcde"}


def test_there_are_no_more_listings_than_max_nodes():
    model = EdgeModel(max_nodes=5)
    model.apply([describe(f"a{i}", title="x") for i in range(9)])
    assert list(model._catalogue.listings) == [f"a{i}" for i in range(4, 9)]
