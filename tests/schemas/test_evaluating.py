"""Compiled expressions against jmespath's own interpreter."""

import random
from decimal import Decimal

import jmespath

from edgewake.schemas.errors import BadRecord
from edgewake.schemas.expressions import Expression

SCALARS = [None, True, False, 0, 1, 0.0, 2.5, Decimal(0), Decimal(1), "", "x", "1", b""]
LITERALS = ["`null`", "`true`", "`false`", "`0`", "`1`", "`2.5`", "''", "'x'", "`[]`", "`{}`"]
FORMS = [
    *("({} || {})", "({} && {})", "!({})", "({} | {})", "[{}, {}]", "({}).a", "({})[0]"),
    *("({} == {})", "({} != {})", "({} < {})", "({} >= {})", "to_number({})", "({})[*].a"),
    *("contains(['x', `1`], {})", 'contains(`[0, ""]`, {})', "contains({}, {})"),
]


def random_text(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LITERALS if rng.random() < 0.4 else ["a", "b", "a.b", "b.a.b", "@"])
    return rng.choice(FORMS).format(random_text(rng, depth - 1), random_text(rng, depth - 1))


def random_value(rng, depth):
    if depth == 0 or rng.random() < 0.6:
        return rng.choice(SCALARS)
    values = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return values if rng.random() < 0.3 else dict(zip("ba", values, strict=False))


def test_an_expression_gives_what_jmespath_gives_and_fails_where_it_fails():
    rng, outcomes = random.Random(0), set()
    for _ in range(2_000):
        text = random_text(rng, 3)
        find, reference = Expression(text, "filter").find, jmespath.compile(text)
        for _ in range(8):
            record = {name: random_value(rng, 2) for name in "ab"}
            try:
                expected = repr(reference.search(record))
            except Exception:
                expected = "bad"
            try:
                found = repr(find(record))
            except BadRecord:
                found = "bad"
            assert found == expected, (text, record)
            outcomes.add(found)
    assert {"bad", "True", "False", "None", "'x'"} <= outcomes
