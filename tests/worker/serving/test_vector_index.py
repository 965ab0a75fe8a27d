import numpy as np
import pytest

from edgewake.core.protocol import Vectors
from edgewake.schemas.vectors import Layout, Record
from edgewake.worker.serving.browsing import history
from edgewake.worker.serving.index import VectorIndex
from edgewake.worker.serving.lists import Numbering
from tests.support.memory_output import MemoryOutput

LAYOUT = Layout(embedding=4, signs=2, rest=3)


@pytest.mark.parametrize("with_signs", [False, True])
@pytest.mark.parametrize(
    "trend", [0.1, 3, 30], ids=["no bound helps", "some", "most are ruled out"]
)
def test_it_answers_as_a_dict_would_through_growth_changes_and_removals(with_signs, trend):
    index = VectorIndex("dst", LAYOUT, Numbering(), keeps_signs=True)
    random, expected = np.random.default_rng(0), {}

    def some(count):
        return [str(number) for number in random.integers(6000, size=count)]

    def vector():
        return np.float32([*random.normal(size=6), *trend * random.random(3) ** 8])

    for turn in range(20):
        changes = {node: vector() for node in some(700)} | dict.fromkeys(some(200))
        index.update(
            {
                node: None if row is None else Record(node, "dst", row.tobytes(), turn)
                for node, row in changes.items()
            }
        )
        expected = {node: row for node, row in (expected | changes).items() if row is not None}
        query, exclude = random.normal(size=9).astype(np.float32), some(1000)
        query[4:6] *= with_signs
        bonus = {node: random.normal(scale=trend) for node in some(40) if node in expected}
        search = index.by_product(np.delete(query, [4, 5]), query[4:6] if with_signs else None)
        by_slot = np.array(index.find(bonus), int), np.float32([*bonus.values()])
        for among in (None, some(500), some(5), []):
            allowed = expected.keys() & set(expected if among is None else among) - set(exclude)
            best = sorted(allowed, key=lambda node: -expected[node] @ query - bonus.get(node, 0))
            slots = None if among is None else np.unique(np.array(index.find(among), int))
            found = index.top(search, 10, by_slot, np.array(index.find(exclude), int), slots)
            assert [index.ids[slot] for slot, _ in found] == best[:10]
    table = index.table()
    assert len(index) > 4096
    assert table.ids == sorted(expected)
    assert np.array_equal(table.rows, [expected[node] for node in table.ids])


def test_lists_name_the_right_dst_through_churn_in_a_table_that_stays_small():
    output, ids = MemoryOutput(), [f"a{n}" for n in range(70_000)]  # past numbers of two bytes

    def publish(role, ids, gone=(), **fields):
        rows = np.ones((len(ids), 4), np.float32)
        output.read(Vectors(role, ids, rows, np.zeros(len(ids)), list(gone), fields))

    def publish_src(src, latest):
        publish("src", [src], shortlist=[[]], weights=[b""], latest=[latest])

    def latest(src):
        return [node.id for node in history(output.copy, src, 10)]

    publish_src("early", ["kept", "returns"])
    publish("dst", ["kept", "returns", *ids])
    publish_src("late", [ids[-1], "kept"])
    assert (latest("early"), latest("late")) == (["kept", "returns"], [ids[-1], "kept"])
    assert sorted(id for id, _ in output.shelves.audience("kept", seen="only")) == ["early", "late"]
    assert [id for id, _ in output.shelves.audience(ids[-1], seen="only")] == ["late"]
    assert output.shelves.audience(ids[65_536 - 2], seen="only") == []  # ends as "kept" does
    publish("dst", [], ["returns", *ids])
    assert len(output.copy.indexes["dst"].numbering) == 3
    publish("dst", [f"b{n}" for n in range(100)] + ["returns"])
    assert (latest("early"), latest("late")) == (["kept", "returns"], ["kept"])
