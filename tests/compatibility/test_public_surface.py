"""All that the first release made public still holds. See docs/compatibility.md."""

import inspect
import sys

import pytest

from edgewake.core import EdgeModel
from tests.compatibility.declared_surface import python_names
from tests.compatibility.freeze_surface import RELEASED_SURFACE, take_surface
from tests.compatibility.release import REPOSITORY

RELEASED = RELEASED_SURFACE.read_text().splitlines()


def broken(kind, facts):
    """The released facts of one kind that are not among `facts`."""
    released = {fact for fact in RELEASED if fact.split()[0] == kind}
    assert released
    return sorted(released.difference(facts))


@pytest.fixture(scope="module")
def surface(broker):
    return take_surface(sys.executable, broker.address, REPOSITORY).splitlines()


@pytest.mark.parametrize("kind", sorted({fact.split()[0] for fact in RELEASED}))
def test_nothing_released_is_removed_or_changed(surface, kind):
    assert broken(kind, surface) == []


@pytest.mark.parametrize(
    ("learn", "breaks"),
    [
        (lambda self, src, dst, ts, weight=None, more=1: None, None),
        (lambda self, src, dst, ts, weights=None: None, "takes weight by keyword"),
        (lambda self, dst, src, ts, weight=None: None, "takes src at position 0"),
        (lambda self, src, dst, ts, *, weight=None: None, "takes weight at position 3"),
        (lambda self, src, dst, ts, weight=1.0: None, "defaults weight to None"),
        (lambda self, src, dst, ts, weight=None, *, more: None, "requires ['src', 'dst', 'ts']"),
    ],
)
def test_an_addition_passes_and_a_change_fails(monkeypatch, learn, breaks):
    monkeypatch.setattr(EdgeModel.learn, "__signature__", inspect.signature(learn), raising=False)
    found = broken("python", python_names())
    assert f"python edgewake.core.EdgeModel.learn {breaks}" in found if breaks else found == []
