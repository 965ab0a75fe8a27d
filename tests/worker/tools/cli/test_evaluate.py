"""`edgewake evaluate`, from a file to its tables, JSON and page."""

import base64
import json
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

from edgewake.core import EdgeModel
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.tools.cli.evaluate import evaluate
from edgewake.worker.tools.evaluate.timeline import Timeline

EVENTS = 2_000


def habits(sources=100):
    """Each src mostly keeps to three dst of its own."""
    random = np.random.default_rng(0)
    src = random.integers(sources, size=EVENTS)
    dst = (7 * src + random.integers(3, size=EVENTS)) % 60
    return [f"u{n}" for n in src], [f"a{n}" for n in dst], list(range(EVENTS))


def write_habits(path, sources=100):
    path.write_text("src,dst,ts\n" + "".join(map("{},{},{}\n".format, *habits(sources))))
    return path


@pytest.fixture
def file(tmp_path):
    return write_habits(tmp_path / "clicks.csv")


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
    model, learned, earned = EdgeModel(seed=5, steps=2), 0, {"model": [], "vectors": []}
    queries = Timeline([*map(EdgeEvent, src, dst, ts)], queries=100).queries
    for at in (query.at for query in queries):
        model.learn(src[learned:at], dst[learned:at], ts[learned:at])
        learned, known = at, sorted(set(dst[:at]))
        by_vectors = model.dst_vectors(known) @ model.src_vectors([src[at]])[0]
        for method, scores in (("model", model.scores(src[at], known)), ("vectors", by_vectors)):
            ranking = [known[n] for n in np.argsort(-scores)]
            earned[method].append(1 / (ranking.index(dst[at]) + 1) if dst[at] in known else 0)
    assert 70 < found["overall"]["queries"] == len(queries) < 110
    for method, each in earned.items():
        assert found["overall"]["methods"][method]["mrr"] == pytest.approx(np.mean(each))


def test_queries_do_not_fall_in_step_with_a_pattern_of_the_stream():
    events = [EdgeEvent(f"u{n // 4 % 50}", f"a{n % 4}", n) for n in range(4000)]
    assert {query.dst for query in Timeline(events, queries=100).queries} == {0, 1, 2, 3}


def test_it_can_learn_all_events_and_judge_only_by_purchases(file):
    rows = [(*row, "buy" if row[2] % 10 == 0 else "view") for row in zip(*habits(), strict=True)]
    write(file, rows, "src,dst,ts,type")
    options = file, "--json", "--no-als", "--weight-field", "type", "--weights", "buy=5"
    found = json.loads(run(*options, "--min-weight", 5))
    known = [at for at in range(210, EVENTS, 10) if rows[at][0] in {row[0] for row in rows[:at]}]
    assert (found["protocol"]["events"], found["overall"]["queries"]) == (EVENTS, len(known))


def test_a_live_model_beats_its_frozen_self_and_trending_where_src_have_habits(tmp_path):
    file = write_habits(tmp_path / "clicks.csv", 200)  # a frozen model meets each src about once
    methods = json.loads(run(file, "--json", "--queries", 200))["overall"]["methods"]
    assert methods["model"]["mrr"] > 1.5 * max(methods["frozen"]["mrr"], methods["trending"]["mrr"])


def test_the_tables_show_the_figures_of_the_json_and_end_with_the_verdict(file):
    options = file, "--queries", 100, "--events", 500, "--preset", "paper"
    found, lines = json.loads(run(*options, "--json")), run(*options).splitlines()
    assert found["protocol"]["events"] == 500
    for split in ("overall", "new_edges", "repeated_edges", "unseen"):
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


def write(path, rows, header="src,dst,ts"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def receipts(ts_of_basket):
    """Baskets of six from a shopper's own part of the shop, in the order of the product codes."""
    random = np.random.default_rng(0)
    rows = []
    for basket, src in enumerate(random.integers(100, size=500)):
        products = (src % 5 * 40 + random.choice(40, 6, replace=False)).tolist()
        rows += [(f"u{src}", 100 + dst, ts_of_basket(basket)) for dst in sorted(products)]
    return rows


def test_the_verdict_does_not_turn_on_the_order_of_a_basket_s_lines(file):
    rows = receipts(lambda basket: basket)
    options = "--json", "--no-als", "--queries", 600, "--gap-steps", 0
    mixed = [rows[n] for n in np.random.default_rng(1).permutation(len(rows))]
    found = [json.loads(run(write(file, each), *options)) for each in (rows, rows[::-1], mixed)]
    for method in found[0]["overall"]["methods"]:
        mrr = [each["overall"]["methods"][method]["mrr"] for each in found]
        assert np.ptp(mrr) < 4 * max(each["verdict"]["error"] for each in found), method
    # With a time for each line, the order is there to be learned, and the same bound fails.
    numbered = [(src, dst, line) for line, (src, dst, _) in enumerate(rows)]
    leaky = json.loads(run(write(file, numbered), *options))
    follows = [each["overall"]["methods"]["what-follows"]["mrr"] for each in (found[0], leaky)]
    assert np.ptp(follows) > 4 * max(each["verdict"]["error"] for each in found)


def test_a_file_of_dates_gets_the_same_figures_however_each_day_is_sorted(file):
    rows = receipts(lambda basket: 86_400 * (basket // 50))
    by_shopper, by_product = (
        json.loads(run(write(file, each), "--json", "--queries", 100, "--no-als"))
        for each in (sorted(rows), sorted(rows, key=lambda row: row[1]))
    )
    assert by_shopper == by_product
    assert "The times are coarse: 3,000 events" in by_product["notes"][0]


def test_events_that_fire_twice_are_no_queries_and_the_notes_tell_of_them(file):
    rows = [
        (src, dst, 10 * ts + late)
        for src, dst, ts in zip(*habits(), strict=True)
        for late in (0, 0.2)
    ]
    found = json.loads(run(write(file, rows), "--json", "--queries", 50, "--no-als"))
    assert "50% of the events repeat" in found["notes"][-1]
    twice = Timeline([EdgeEvent(*row) for row in rows])
    once = Timeline([EdgeEvent(*row) for row in rows[::2]])
    assert [query.at for query in twice.queries] == [2 * query.at for query in once.queries]
    assert twice.repeats == once.repeats


def test_the_flag_unseen_judges_by_the_figures_that_are_otherwise_shown_apart(file):
    options = file, "--json", "--events", 1_000, "--gap-steps", 0  # gaps fall between queries
    usual, unseen = json.loads(run(*options)), json.loads(run(*options, "--unseen"))
    assert unseen["overall"] == usual["unseen"] != usual["new_edges"]
    assert unseen["repeated_edges"]["queries"] == 0 < unseen["overall"]["queries"]


def test_als_is_a_baseline_and_says_how_it_was_retrained(file):
    found = json.loads(run(file, "--json", "--queries", 100))
    methods = found["overall"]["methods"]
    assert methods["als"]["mrr"] > 2 * methods["trending"]["mrr"]
    assert methods["als"]["hit_at_10"] > 2 * methods["trending"]["hit_at_10"]
    assert "span under a day" in found["notes"][0]


def test_without_its_library_als_is_left_out_and_a_note_names_the_extra(file, monkeypatch):
    monkeypatch.delitem(sys.modules, "edgewake.worker.tools.evaluate.als", raising=False)
    monkeypatch.setitem(sys.modules, "implicit.cpu.als", None)
    assert '".[als]"' in run(file, "--queries", 20)
    assert "als" not in run(file, "--queries", 20, "--no-als").lower().split()


def test_a_user_s_file_can_win_and_its_name_and_ids_stay_text(file):
    write(file, [(f"u{n % 7}", f"<i>{n % 7}", n) for n in range(200)])
    lists = [(f"u{n}", f"<i>{n}", 1) for n in range(7)] + [("u0", "[red]<script>\x1b", 2)]
    good = write(file.with_name("[b]<i>$x$.csv"), lists, "src,dst,rank")
    poor = write(file.with_name("poor.csv"), [("u0", "<i>1", 1, 100)], "src,dst,rank,ts")
    report = file.with_name("report.html")
    options = file, "--baseline", good, "--baseline", poor, "--no-als"
    found = json.loads(run(*options, "--json"))
    methods = found["overall"]["methods"]
    assert methods["yours"]["mrr"] == 1 > methods["yours-2"]["mrr"]
    assert ["seen the answers" in note for note in found["notes"]] == [True, False]
    printed = run(*options, "--report", report)
    page = Page(report.read_text("utf-8"))
    for text in (printed, page.text):
        assert good.name in text
        assert r"[red]<script>\x1b" in text
    assert not {"i", "script"} & set(page.tags)
    shown = [one["id"] for dst in found["neighbours"] for one in (dst, *dst["nearest"])]
    assert len(shown) == 12
    assert re.findall(r"<i>\d", page.text) == shown


def test_neighbours_are_the_nearest_by_cosine_and_none_was_erased(file):
    src, dst, ts = habits()
    rows = [(*row, "add") for row in zip(src, dst, ts, strict=True)]
    write(file, [*rows, ("", "a7", EVENTS, "erase")], "src,dst,ts,op")
    found = json.loads(run(file, "--json", "--queries", 20, "--no-als"))["neighbours"]
    model, ids = EdgeModel(), sorted(set(dst) - {"a7"})
    last = Timeline([*map(EdgeEvent, src, dst, ts)], queries=20).queries[-1].at
    model.learn(src[:last], dst[:last], ts[:last])
    units = model.similarity_vectors(ids)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    assert len(found) == 4
    assert found[0]["events"] == max(map(dst.count, ids))
    for each in found:
        order = np.argsort(-units @ units[ids.index(each["id"])])
        assert [other["id"] for other in each["nearest"]] == [ids[n] for n in order[1:6]]


def test_a_report_may_not_replace_a_baseline(file):
    lists = write(file.with_name("lists.csv"), [("u1", "a1", 1)], "src,dst,rank")
    with pytest.raises(EdgewakeError, match="overwrite a baseline"):
        run(file, "--baseline", lists, "--report", lists)


def test_a_tensor_takes_no_baseline(file):
    with pytest.raises(EdgewakeError, match="edge model only"):
        run(file, "--model", "tensor", "--modes", "a,b,c", "--baseline", file)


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
    monkeypatch.delitem(sys.modules, "edgewake.worker.tools.evaluate.report", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(EdgewakeError, match=r"needs jinja2.*\[report\]"):
        run(file, "--report", file.with_name("report.html"))


def test_a_tensor_is_judged_by_the_share_of_held_out_events_that_it_explains(file):
    file.write_text("a,b,c\n" + "".join(f"a{n % 3},b{n % 3},c{n % 3}\n" for n in range(20_000)))
    options = file, "--model", "tensor", "--modes", "a,b,c"
    found = json.loads(run(*options, "--json"))
    assert found["latest_explained"] > found["latest_baseline"]
    assert f"{found['latest_explained']:.3f}" in run(*options)


def test_a_tensor_s_report_draws_its_components_with_ids_as_text(file):
    rows = [f"<i>u{n % 2},a{n % 2},{86_400 * n + 3600 * (8 + n % 2 * 12)}\n" for n in range(900)]
    file.write_text("user,page,ts\n" + "".join(rows))
    page = file.with_name("page.html")
    options = "--model", "tensor", "--modes", "user,page,hour", "--rank", 2, "--top", 1
    found = json.loads(run(file, *options, "--report", page, "--json"))["components"]
    assert sorted([*one["top"].values()] for one in found) == [
        [["<i>u0"], ["a0"], ["8"]],
        [["<i>u1"], ["a1"], ["20"]],
    ]
    assert [one["share"] for one in found] == pytest.approx([0.5, 0.5], abs=0.1)
    html = page.read_text()
    assert "These modes have structure at rank 2" in html
    assert (html.count("<i>u"), html.count("&lt;i&gt;u"), html.count('title="20: 100%"')) == (
        0,
        2,
        1,
    )


def test_signals_are_learned_and_compared_with_a_model_that_gets_none(tmp_path):
    events = [{"op": "tag", "dst": f"a{j}", "tags": [j % 4], "ts": 0} for j in range(70)]
    for ts, (i, j) in enumerate(np.random.default_rng(0).integers(60, size=(EVENTS, 2)).tolist()):
        op = "add" if j % 4 == i % 4 or j % 5 == 0 else "dislike"
        events.append({"op": op, "src": f"u{i}", "dst": f"a{j}", "ts": ts})
    events.append({"op": "merge", "src": "u0", "visitor": "u1", "ts": EVENTS})
    (file := tmp_path / "shop.jsonl").write_text("\n".join(map(json.dumps, events)))
    found = json.loads(run(file, "--json", "--queries", 300))
    dislikes = sum(event["op"] == "dislike" for event in events)
    assert found["signals"] == {"dislike": dislikes, "tag": 70, "merge": 1}
    assert found["protocol"]["dst"] == 70
    assert found["dislikes"]["model"] > found["dislikes"]["no_signals"]
    assert "no-signals" in found["overall"]["methods"]
    assert "an add and a dislike" in run(file, "--queries", 50, "--report", tmp_path / "page.html")


def test_a_visitor_s_history_counts_for_its_user_in_the_model_and_the_baselines(tmp_path):
    login = "add,v{0},a{1},,{0}.1\n" * 2 + "merge,u{0},,v{0},{0}.2\nadd,u{0},a{1},,{0}.3\n"
    rows = [login.format(n, n % 30) for n in range(400)]
    (file := tmp_path / "logins.csv").write_text("op,src,dst,visitor,ts\n" + "".join(rows))
    methods = json.loads(run(file, "--json", "--no-als"))["overall"]["methods"]
    assert methods["own-latest"]["mrr"] == 1
    assert methods["model"]["mrr"] > 2 * methods["no-signals"]["mrr"]
