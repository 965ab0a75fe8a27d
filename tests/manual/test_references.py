"""What the manual links to or cites exists: pages, anchors, files, names, flags and tests."""

import re
import shlex
from urllib.parse import urlsplit

import click
import pytest

from edgewake.worker.cli import edgewake
from tests.manual.dry_runs import benchmark
from tests.manual.pages import PAGES, anchors, code_spans, links, rows
from tests.support.manual import ROOT

FOLDERS = ".ci|benchmarks|core|docker|docs|helm|schemas|tests|worker"
NEEDS_SCIKIT_LEARN = "benchmarks.model_dyglib"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def defined_tests(files):
    return [name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())]


def flags_of(command):
    """The flags of a command, or of all the commands in a group."""
    if isinstance(command, click.Group):
        names = command.list_commands(None)
        return {flag for name in names for flag in flags_of(command.get_command(None, name))}
    return {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in links(page):
        url = urlsplit(link)
        if not url.scheme:
            target = page.parent / (url.path or page.name)
            assert target.exists(), link
            assert not url.fragment or url.fragment in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert set(PAGES[1:]) - linked == set()


@each_page
def test_cited_files_exist_and_hold_the_cited_names(page):
    for span in code_spans(page):
        for path in re.findall(rf"(?<![\w/.-])(?:{FOLDERS})/[\w/.*-]*", span):
            assert any(ROOT.glob(path.rstrip("/"))), path
    for name, path in re.findall(r"`([\w.]+)`\s+in\s+`([\w/]+\.py)`", page.read_text()):
        words = re.findall(r"\w+", (ROOT / path).read_text())
        assert set(name.split(".")) <= set(words), f"{name} in {path}"


@each_page
def test_commands_in_the_text_exist_and_have_their_flags(page):
    for span in code_spans(page):
        if span.startswith("edgewake "):
            command = edgewake.get_command(None, span.split()[1])
            assert command, span
        elif span.startswith("python -m benchmarks.") and NEEDS_SCIKIT_LEARN not in span:
            command = benchmark(span.split()[2])
        else:
            continue
        flags = {word for word in shlex.split(span) if word.startswith("--")}
        assert flags <= flags_of(command), span


def test_tests_cited_by_name_exist():
    cited = {span for page in PAGES for span in code_spans(page) if re.fullmatch(r"test_\w+", span)}
    assert cited <= set(defined_tests((ROOT / "tests").rglob("test_*.py")))


def test_each_claim_in_the_testing_page_names_fault_tests_that_exist():
    claims = [row for row in rows(ROOT / "docs" / "testing.md") if {"file", "test"} <= set(row)]
    assert claims
    for claim in claims:
        names = defined_tests([ROOT / "tests" / "faults" / f"test_{claim['file'].strip('`')}.py"])
        for part in re.findall(r"`(\w+)`", claim["test"]):
            assert any(part in name for name in names), claim
