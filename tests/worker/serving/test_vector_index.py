import numpy as np
import pytest

from edgewake.schemas.vectors import Layout, Record
from edgewake.worker.serving.index import VectorIndex

LAYOUT = Layout(embedding=4, signs=2, rest=3)


@pytest.mark.parametrize("with_signs", [False, True])
@pytest.mark.parametrize(
    "trend", [0.1, 3, 30], ids=["no bound helps", "some", "most are ruled out"]
)
def test_it_answers_as_a_dict_would_through_growth_changes_and_removals(with_signs, trend):
    random, index, expected = np.random.default_rng(0), VectorIndex("dst", LAYOUT), {}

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
        by_slot = {index.slots[node]: weight for node, weight in bonus.items()}
        for among in (None, some(500), some(5), []):
            allowed = expected.keys() & set(expected if among is None else among) - set(exclude)
            best = sorted(allowed, key=lambda node: -expected[node] @ query - bonus.get(node, 0))
            slots = None if among is None else np.unique(np.array(index.find(among), int))
            found = index.top(search, 10, by_slot, index.find(exclude), slots)
            assert [index.ids[slot] for slot, _ in found] == best[:10]
    table = index.table()
    assert len(index) > 4096
    assert table.ids == sorted(expected)
    assert np.array_equal(table.rows, [expected[node] for node in table.ids])
