"""The examples in the source's docstrings run, and print what they show."""

import doctest
import importlib

import pytest

from tests.support.manual import ROOT

MODULES = [
    ".".join(("edgewake", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")
    for package in ("core", "schemas", "worker")
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_run(name):
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module)
    assert not failed
    with open(module.__file__) as source:
        assert attempted == source.read().count(">>> "), "doctest did not find every example"
