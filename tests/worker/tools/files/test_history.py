import gzip
import os
import random
import tempfile
import threading
from itertools import chain
from operator import attrgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.tools.files.history import read_history
from tests.support.event_files import read_events

COLUMNS = ("src", "dst", "ts")


def clicks(count):
    pick = random.Random(0).randrange
    return [EdgeEvent(f"u{n}", f"a{pick(9)}", float(pick(500))) for n in range(count)]


def write(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({c: [getattr(e, c) for e in events] for c in COLUMNS}), path)
    else:
        path.write_text("src,dst,ts\n" + "".join(f"{e.src},{e.dst},{e.ts}\n" for e in events))
    return path


@pytest.mark.parametrize("ordered", [False, True])
def test_a_folder_is_read_in_time_order_from_any_event_on(tmp_path, monkeypatch, ordered):
    events = sorted(clicks(1_200), key=attrgetter("ts")) if ordered else clicks(1_200)
    for n in range(12):
        write(tmp_path / "in" / f"day={n}" / "part-0.parquet", events[100 * n : 100 * n + 100])
    for name in ("_SUCCESS", "day=0/.part-0.parquet.crc", "_temporary/part-0.parquet"):
        write(tmp_path / "in" / name, events)
    (tmp_path / "in" / "empty.csv").touch()
    (scratch := tmp_path / "a=b [1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    expected = sorted(events, key=attrgetter("ts"))
    with read_history([tmp_path / "in"], Settings()) as found:
        assert (found.total, found.first_ts, found.last_ts, found.timed) == (1_200, 0, 499, True)
        for skip in (0, 1, 100, 777, 1_200):
            batches = list(found.batches(skip, size=64))
            assert list(chain(*batches)) == expected[skip:]
            assert all(0 < len(batch) <= 64 for batch in batches)
    assert not list(scratch.iterdir())


def test_the_fingerprint_follows_the_events_and_not_how_they_are_stored(tmp_path):
    def fingerprint(*paths, **settings):
        with read_history(paths, Settings(**settings)) as history:
            return history.fingerprint

    events = clicks(20)
    whole = write(tmp_path / "whole.csv", events)
    parts = [write(tmp_path / "a.parquet", events[:7]), write(tmp_path / "b.csv", events[7:])]
    assert fingerprint(whole) == fingerprint(*parts) == fingerprint(whole, whole, filter="src")
    events[3].dst = "other"
    others = {fingerprint(write(tmp_path / "c.csv", events)), fingerprint(*parts[::-1])}
    assert len(others | {fingerprint(whole), fingerprint(whole, dst_field="src")}) == 4


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_folders_name_is_a_column_and_a_pattern_picks_files(tmp_path, suffix):
    for n, kind in enumerate(("view", "add%20to%20cart", "buy")):
        write(tmp_path / f"type={kind}" / f"part{suffix}", [EdgeEvent("u", "a", n)])
    settings = Settings(weight_field="type", weights={"add to cart": 3})
    assert [event.weight for event in read_events(tmp_path, settings)] == [1, 3, 1]
    assert [e.ts for e in read_events(tmp_path / "**" / "type=[bv]*" / "*", Settings())] == [0, 2]


def test_sparks_maps_and_times_are_read(tmp_path):
    properties = pa.array([[("id", "a")]], pa.map_(pa.string(), pa.string()))
    table = pa.table({"src": [1], "p": properties, "ts": pa.array([5_000], pa.timestamp("ms"))})
    pq.write_table(table, tmp_path / "part-0", use_deprecated_int96_timestamps=True)
    assert read_events(tmp_path, Settings(dst_field="p.id")) == [EdgeEvent("1", "a", 5)]


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = gzip.compress(b"src,dst,ts\nu,a,2\nu,b,1\n")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert [event.dst for event in read_events(pipe, Settings())] == ["b", "a"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", "src,dst,ts\nu,a,1\nu,,2\n", "b.csv, line 3: no dst id"),
        ("b.csv", "src,dst\nu,a\n", "a.csv has times, and .*b.csv has none"),
        ("_delta_log", "", "a Delta table"),
    ],
)
def test_one_bad_file_stops_the_whole_folder(tmp_path, name, content, message):
    write(tmp_path / "a.csv", clicks(3))
    (tmp_path / name).write_text(content)
    with pytest.raises(EdgewakeError, match=message):
        read_events(tmp_path, Settings())


@pytest.mark.parametrize("name", ["", "absent.csv", "*.csv"])
def test_a_path_that_finds_nothing_is_refused(tmp_path, name):
    with pytest.raises(EdgewakeError, match="no such file"):
        read_events(tmp_path / name, Settings())


def test_a_catalogue_with_columns_of_its_own_comes_first(tmp_path):
    (tmp_path / "clicks.csv").write_text("user,item,at,kind\nu,a,20,view\nv,b,10,view\nw,b,9,bot\n")
    (tmp_path / "products.csv").write_text(
        "id,category,weight\nb,shoes,1.5\na,hats,0.2\nb,boots,2\n"
    )
    mapping = {"src_field": "user", "dst_field": "item || id", "ts_field": "at"}
    settings = Settings(**mapping, tags_field="category", filter="kind == 'view'")
    assert [(one.dst, one.ts, one.tags) for one in read_events(tmp_path, settings)] == [
        ("b", 10, ("shoes",)),
        ("a", 10, ("hats",)),
        ("b", 10, ()),
        ("a", 20, ()),
        ("b", 20, ("boots",)),
    ]


@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
    ],
)
def test_no_path_gets_round_the_guard_on_a_table(tmp_path, monkeypatch, mark, kind):
    file = write(tmp_path / "lake" / "clicks" / "data" / "day=1" / "part.parquet", clicks(3))
    write(tmp_path / "lake" / "clicks" / mark, [])
    (tmp_path / "link.parquet").symlink_to(file)
    monkeypatch.chdir(file.parent)
    patterns = ["lake/**/*.parquet", "lake/*/data/*/*", "lake", "lake/clicks/data", "link.parquet"]
    for path in (file, Path("."), Path("*.parquet"), *(tmp_path / one for one in patterns)):
        with pytest.raises(EdgewakeError, match=f"clicks is an? {kind} table"):
            read_events(path, Settings())


def test_no_path_reads_the_unfinished_output_of_spark(tmp_path):
    done = write(tmp_path / ".out" / "part-0.parquet", clicks(3))
    attempt = write(done.parent / "_temporary" / "0" / "part-0.parquet", clicks(5))
    write(done.parent / "_staging" / "0" / "part-0.parquet", clicks(7))
    for paths in ([done.parent / "**" / "*.parquet"], [done.parent / "**"], [attempt, done]):
        with read_history(paths, Settings()) as history:
            assert history.total == 3
    for path in (attempt, attempt.parent, done.parent / "_temporary" / "*" / "*"):
        with pytest.raises(EdgewakeError, match="no finished data"):
            read_events(path, Settings())
