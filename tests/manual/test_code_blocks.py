"""Every code block of the manual is run, or checked, or of a language listed here with a reason."""

import ast
import doctest
import json
import tomllib
from multiprocessing import forkserver

import pytest
import yaml

from edgewake.schemas.settings import Settings
from tests.manual.dry_runs import DRY_RUNS
from tests.manual.pages import PAGES, blocks
from tests.manual.shell_words import expand
from tests.manual.terminal import Terminal
from tests.support.chart import render
from tests.support.faulty import NO_EVICTION, FaultyDeployment

RUN = ("sh", "python")
CHECKED = {
    "json": lambda text: [json.loads(line) for line in text.splitlines()],
    "toml": lambda text: Settings(**tomllib.loads(text)),
    "yaml": lambda text: render("news", yaml.safe_load(text)),
}
LEFT_ALONE = {
    "mermaid": "a diagram",
    "sql": "needs PostgreSQL and Kafka Connect, on which test_last_mile.py runs it on demand",
    "text": "a formula, a listing or a command's output",
}
# None of these can reach a broker.
IMPORTABLE = ("edgewake.core", "edgewake.schemas", "json", "math", "msgpack", "numpy", "pyarrow")


def blocks_of(languages):
    return [(page, block) for page in PAGES for block in blocks(page) if block.info in languages]


def place(page, block):
    return f"{page.name}:{block.map[0] + 1}"


def run_python(code, where, names):
    """Run a script, or a session of `>>>` lines whose output must match."""
    session = doctest.DocTestParser().get_doctest(code, names, where, where, 0)
    for node in ast.walk(ast.parse("".join(one.source for one in session.examples) or code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if hasattr(node, "module") else [one.name for one in node.names]
            assert all(one.startswith(IMPORTABLE) for one in modules), f"{where} imports {modules}"
    if session.examples:
        assert not doctest.DocTestRunner().run(session, clear_globs=False).failed, where
        names.update(session.globs)
    else:
        exec(compile(code, where, "exec"), names)


@pytest.mark.parametrize(
    "page", dict.fromkeys(page for page, _ in blocks_of(RUN)), ids=lambda page: page.name
)
def test_a_pages_commands_and_python_run_in_order(page, broker, tmp_path, monkeypatch):
    forkserver.ensure_running()  # it finds the modules to preload only from the checkout
    monkeypatch.chdir(tmp_path)
    with FaultyDeployment(broker.address, tmp_path, kafka=NO_EVICTION) as deployment:
        terminal, names = Terminal(deployment), {}
        with terminal.services:
            for block in blocks(page):
                if block.info == "sh":
                    terminal.run(block.content)
                elif block.info == "python":
                    run_python(block.content, place(page, block), names)


@pytest.mark.parametrize(
    "block", [pytest.param(block, id=place(page, block)) for page, block in blocks_of(CHECKED)]
)
def test_records_settings_and_chart_values_are_valid(block):
    assert CHECKED[block.info](block.content)


def test_every_block_names_a_language_that_is_dealt_with():
    known = {*RUN, *CHECKED, *LEFT_ALONE}
    strays = [place(page, one) for page in PAGES for one in blocks(page) if one.info not in known]
    assert not strays, f"give each of these blocks one of the languages {sorted(known)}"


def test_the_shell_expands_loops_and_quotes():
    script = 'for n in 1 2; do make "a $n" \\\n  b; done  # a comment'
    assert expand(script, DRY_RUNS) == [["make", "a 1", "b"], ["make", "a 2", "b"]]


@pytest.mark.parametrize(
    "script", ["ls", "/bin/ls", "make | make", "ls && make", "make > file", "EDGEWAKE_NAME=a make"]
)
def test_shell_that_would_go_unchecked_fails(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        expand(script, DRY_RUNS)


@pytest.mark.parametrize("code", ["import confluent_kafka", ">>> 1 + 1\n3\n"])
def test_python_that_could_reach_a_broker_or_shows_a_wrong_result_fails(code):
    with pytest.raises(AssertionError):
        run_python(code, "example", {})
