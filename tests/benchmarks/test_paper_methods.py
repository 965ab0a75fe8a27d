"""The paper's baselines reach into the engine, so a change there can break them unseen."""

import random
from functools import partial

import numpy as np
import pytest

from benchmarks.paper_methods import Diffused, Retrained, Streamed, both_ends_known
from benchmarks.streams import Stream

EVENTS, TASTES = 4_000, 10
METHODS = {
    "diffused": partial(Diffused, steps=10),
    "sgd": partial(Streamed, steps=10, adam=False, decay=1),
    "adam": partial(Streamed, steps=10, adam=True, decay=0.99),
    "retrained": partial(Retrained, period=500, passes=5, adam=False, decay=1),
}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_learns_which_items_a_user_likes(name):
    rng = random.Random(0)
    users = [rng.randrange(50) for _ in range(EVENTS)]
    items = [f"a{user % TASTES}-{rng.randrange(5)}" for user in users]
    stream = Stream([f"u{user}" for user in users], items, list(map(float, range(EVENTS))))
    last = np.flatnonzero(both_ends_known(stream))[-500:]
    assert METHODS[name](stream).test(last).mean() > 0.85
