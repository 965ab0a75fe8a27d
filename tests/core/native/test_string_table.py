"""The string table against a dict."""

import doctest
from itertools import count

import numpy as np

from edgewake.core.native import string_table
from edgewake.core.native.byte_strings import encode
from edgewake.core.native.string_table import StringTable


def test_strings_take_the_lowest_free_slots_through_growth_and_removal():
    random, keys, expected = np.random.default_rng(0), StringTable(), {}
    names = [f"{'é' * (number % 5)}{number}" for number in range(600)]
    for _ in range(150):
        batch = random.choice(names, random.integers(40)).tolist()
        taken = set(expected.values())
        free = (slot for slot in count() if slot not in taken)
        new = {name: next(free) for name in dict.fromkeys(batch) if name not in expected}
        expected |= new
        slots, added = keys.admit(encode(batch))
        assert (slots.tolist(), added.tolist()) == ([*map(expected.get, batch)], [*new.values()])

        leaving = [name for name in expected if random.random() < 0.03]
        keys.remove(np.array([expected.pop(name) for name in leaving], np.int32))
        assert keys.find(encode(names)).tolist() == [expected.get(name, -1) for name in names]
        assert keys.of(keys.in_use()).to_text() == sorted(expected, key=expected.get)
        assert len(keys) == len(expected)


def test_an_erased_string_leaves_memory_at_once_and_its_slot_only_when_reclaimed():
    table = StringTable()
    table.admit(encode(["secret", "kept"]))
    table.erase(np.array([0, 0]))
    assert b"secret" not in table.text.tobytes()
    assert table.admit(encode(["kept", "new"]))[0].tolist() == [1, 2]
    table.reclaim()
    assert table.admit(encode(["newer"]))[0].tolist() == [0]


def test_a_restored_table_has_its_strings_and_its_gaps_where_they_were():
    table = StringTable()
    table.restore(encode(["d", "b"]), np.array([3, 1], np.int32), top=5)
    assert table.admit(encode([*"abcdef"]))[0].tolist() == [0, 1, 2, 3, 4, 5]


def test_the_empty_string_and_another_namespace_have_no_slot():
    table = StringTable()
    assert table.admit(encode(["", "a"]))[0].tolist() == [-1, 0]
    assert table.find(encode(["a"]), namespace=1).tolist() == [-1]


def test_the_example_in_the_docstring_runs():
    failed, attempted = doctest.testmod(string_table)
    assert attempted
    assert not failed
