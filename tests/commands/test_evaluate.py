"""`edgewake evaluate`, from a file to its tables, JSON and page."""

import base64
import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

from edgewake.core import EdgeModel
from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.cli.commands.evaluate import evaluate

EVENTS = 2_000


def habits():
    """Each src mostly keeps to three dst of its own, which a frozen model meets too rarely."""
    random = np.random.default_rng(0)
    src = random.integers(100, size=EVENTS)
    dst = (7 * src + random.integers(3, size=EVENTS)) % 60
    return [f"u{n}" for n in src], [f"a{n}" for n in dst], list(range(EVENTS))


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "clicks.csv"
    path.write_text("src,dst,ts\n" + "".join(map("{},{},{}\n".format, *habits())))
    return path


def run(*arguments):
    result = CliRunner().invoke(evaluate, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_mrr_is_that_of_the_library_s_model_with_the_same_settings(file):
    found = json.loads(run(file, "--json", "--queries", 100, "--seed", 5, "--steps", 2))
    src, dst, ts = habits()
    model, learned, earned = EdgeModel(seed=5, steps=2), 0, []
    for at in range(220, EVENTS, 20):
        model.learn(src[learned:at], dst[learned:at], ts[learned:at])
        learned, known = at, sorted(set(dst[:at]))
        if src[at] in src[:at]:
            scores = model.dst_vectors(known) @ model.src_vectors([src[at]])[0]
            ranking = [known[n] for n in np.argsort(-scores)]
            earned.append(1 / (ranking.index(dst[at]) + 1) if dst[at] in known else 0)
    assert found["overall"]["queries"] == len(earned)
    assert found["overall"]["methods"]["model"]["mrr"] == pytest.approx(np.mean(earned))


def test_a_live_model_beats_its_frozen_self_and_trending_where_src_have_habits(file):
    methods = json.loads(run(file, "--json", "--queries", 200))["overall"]["methods"]
    assert methods["model"]["mrr"] > 1.5 * max(methods["frozen"]["mrr"], methods["trending"]["mrr"])


def test_the_tables_show_the_figures_of_the_json_and_end_with_the_verdict(file):
    options = file, "--queries", 100, "--events", 500, "--preset", "paper"
    found, lines = json.loads(run(*options, "--json")), run(*options).splitlines()
    assert found["protocol"]["events"] == 500
    for split in ("overall", "new_edges", "repeated_edges"):
        for method, quality in found[split]["methods"].items():
            assert [method, *(f"{n:.3f}" for n in quality.values())] in map(str.split, lines)
    assert " ".join(" ".join(lines).split()).endswith(" ".join(found["verdict"]["sentences"]))
    assert found["verdict"]["sentences"][0].startswith("A baseline wins")


def test_the_report_is_one_page_with_three_plots_and_shows_the_file_s_name_as_text(file):
    file = file.rename(file.with_name("<i>clicks & views.csv"))
    report = file.with_name("report.html")
    found = json.loads(run(file, "--queries", 50, "--json", "--report", report))
    page = Page(report.read_text("utf-8"))
    assert file.name in page.text
    assert found["verdict"]["sentences"][0] in page.text
    assert not {"i", "script", "link"} & set(page.tags)
    plots = [link.removeprefix("data:image/svg+xml;base64,") for link in page.links]
    assert [b"<svg" in base64.b64decode(plot, validate=True) for plot in plots] == [True] * 3
    assert len({point["quality"]["mrr"] for point in found["by_steps"]}) > 3


def test_a_file_with_one_query_still_gets_a_report_and_a_warning(file):
    file.write_text("src,dst\nu,a\nu,b\n")
    assert "mean little" in run(file, "--report", file.with_name("report.html"))


def test_a_file_with_nothing_to_rank_says_why(file):
    file.write_text("src,dst\nu,a\nv,a\nw,b\n")
    with pytest.raises(EdgewakeError, match="nothing to rank in 3 events"):
        run(file)


@pytest.mark.parametrize(("name", "cause"), [("clicks.csv", "overwrite"), ("no/r.html", "folder")])
def test_a_report_that_cannot_be_written_is_refused(file, name, cause):
    before = file.read_bytes()
    with pytest.raises(EdgewakeError, match=cause):
        run(file, "--report", file.parent / name)
    assert file.read_bytes() == before


def test_a_report_without_its_libraries_names_the_extra(file, monkeypatch):
    monkeypatch.delitem(sys.modules, "edgewake.worker.evaluation.report", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(EdgewakeError, match=r"needs jinja2.*\[report\]"):
        run(file, "--report", file.with_name("report.html"))


def test_a_tensor_is_judged_by_the_share_of_held_out_events_that_it_explains(file):
    file.write_text("a,b,c\n" + "".join(f"a{n % 3},b{n % 3},c{n % 3}\n" for n in range(20_000)))
    options = file, "--model", "tensor", "--modes", "a,b,c"
    found = json.loads(run(*options, "--json"))
    assert found["latest_explained"] > found["latest_baseline"]
    assert f"{found['latest_explained']:.3f}" in run(*options)
