"""The order of events whose times do not order them."""

import random
from collections import Counter
from itertools import pairwise
from operator import itemgetter

import pytest

from edgewake.schemas.settings import Settings
from edgewake.worker.tools.cli.check import check_files
from edgewake.worker.tools.files.history import read_history
from tests.support.event_files import read_events

_rng = random.Random(0)
ROWS = [(str(_rng.randrange(40)), str(_rng.randrange(120))) for _ in range(1_000)]
BY_DST = {
    "as text": sorted(ROWS, key=itemgetter(1)),
    "as numbers, downwards": sorted(ROWS, key=lambda row: -int(row[1])),
    "by a title": sorted(ROWS, key=lambda row: random.Random(row[1]).random()),
    "within each src": sorted(ROWS),
    "in parts": [row for n in range(5) for row in sorted(ROWS[n::5], key=itemgetter(1))],
}


@pytest.fixture(params=["no times", "one date"])
def save(request, tmp_path):
    def write(rows, header="src,dst"):
        name, day = (",ts", ",2024-03-04") if request.param == "one date" else ("", "")
        lines = "".join(f"{','.join(row)}{day}\n" for row in rows)
        (tmp_path / "a.csv").write_text(f"{header}{name}\n{lines}")
        return tmp_path / "a.csv"

    return write


def pairs(path, **given):
    return [(event.src, event.dst) for event in read_events(path, Settings(**given))]


def of_each_src(rows):
    return {src: [dst for one, dst in rows if one == src] for src, _ in rows}


def repeats(rows, role):
    return sum(one[role] == other[role] for one, other in pairwise(rows)) / len(rows)


def test_rows_sorted_by_dst_get_one_order_with_no_trace_of_the_sort(save):
    found, *others = (pairs(save(rows)) for rows in BY_DST.values())
    assert others == [found] * len(others)
    assert Counter(found) == Counter(ROWS)
    assert repeats(found, 1) < 0.03
    steps = [one < other for own in of_each_src(found).values() for one, other in pairwise(own)]
    assert 0.45 < sum(steps) / len(steps) < 0.55
    assert pairs(save(BY_DST["as text"]), seed=1) != found


def test_rows_sorted_by_src_are_interleaved_and_each_src_keeps_its_order(save):
    found = pairs(save(sorted(ROWS, key=itemgetter(0))))
    assert of_each_src(found) == of_each_src(ROWS)
    assert repeats(found, 0) < 0.05


def test_src_that_go_through_a_series_keep_their_order(save):
    rows = [(f"u{src}", str((7 * src + n) % 50)) for src in range(40) for n in range(20)]
    assert of_each_src(pairs(save(rows))) == of_each_src(rows)


def test_rows_with_no_times_and_no_sort_keep_their_order(tmp_path):
    bursts = [(src, f"{dst}-{n}") for src, dst in ROWS for n in range(3)]
    (path := tmp_path / "a.csv").write_text("src,dst\n" + "\n".join(map(",".join, bursts)))
    assert pairs(path) == bursts
    assert not check_files([path], Settings(), None).doubts


def test_times_still_rise_and_check_says_what_happens(save):
    with read_history([path := save(BY_DST["as text"])], Settings()) as history:
        times = [event.ts for event in history.first(None)]
    assert history.shuffled == len(ROWS)
    assert times == ([times[0]] * len(ROWS) if history.timed else list(range(len(ROWS))))
    [doubt] = check_files([path], Settings(), None).doubts
    assert "a seeded random order" in doubt.text


def test_no_edge_passes_its_removal_or_its_nodes_erasure(save):
    rows = [(*row, op) for row in BY_DST["as text"] for op in ("add", "remove")]
    rows[900:900] = [("7", "", "erase"), ("", rows[900][1], "erase")]
    events = read_events(save(rows, "src,dst,op"), Settings())
    found = [(event.src, event.dst, event.op) for event in events]
    assert found != rows
    for role, id in ((0, "7"), (1, rows[901][1])):
        assert [row for row in found if row[role] == id] == [r for r in rows if r[role] == id]
    latest = {row[:2]: row[2] for row in found}
    assert "add" not in latest.values()


def test_the_items_of_an_order_without_a_time_stay_one_basket(tmp_path):
    orders = (f'{{"src": {n // 2}, "dst": [{n * 7 % 11}, {n * 5 % 13}]}}\n' for n in range(60))
    (path := tmp_path / "a.jsonl").write_text("".join(orders))
    events = read_events(path, Settings(explode="dst"))
    assert [event.ts for event in events] == [n // 2 for n in range(120)]
    assert [event.src for event in events[::2]] == [event.src for event in events[1::2]]
    assert [int(event.src) for event in events] != [n // 4 for n in range(120)]


def test_tuples_sorted_by_a_mode_are_shuffled(save):
    path = save([("x", *row) for row in BY_DST["as text"]], "a,b,c")
    events = read_events(path, Settings(model="tensor", modes=["a", "b", "c"]))
    assert Counter(event.ids[1:] for event in events) == Counter(ROWS)
    assert repeats([event.ids for event in events], 2) < 0.03
