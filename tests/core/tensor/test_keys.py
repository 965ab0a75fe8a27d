"""The table of keys against a dict."""

from itertools import count

import numpy as np

from edgewake.core.edge.graph.node_ids import encode
from edgewake.core.tensor.keys import Keys


def test_keys_take_the_lowest_free_slots_through_growth_and_removal():
    random, keys, expected = np.random.default_rng(0), Keys(), {}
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
