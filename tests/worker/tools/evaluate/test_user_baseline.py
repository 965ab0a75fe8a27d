"""A user's own vectors and recommendations, from good files and bad."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.serving.index import Table
from edgewake.worker.tools.cli.vectors import _write_npz, _write_parquet
from edgewake.worker.tools.evaluate.figures import IdMatch
from edgewake.worker.tools.evaluate.ranking import rank_baselines
from edgewake.worker.tools.evaluate.timeline import Timeline
from edgewake.worker.tools.evaluate.user_baseline import UserBaseline
from tests.worker.tools.evaluate.small_streams import parse

EVENTS = parse("ax bx cx dy ey uz uy uz uy ax")  # the last four are the queries
VECTORS = {
    "src_ids": ["u"],
    "src_vectors": [[1.0, -1]],
    "dst_ids": ["y", "z"],
    "dst_vectors": [[0.0, 1], [0, 2]],
}


def judge(path, timed=True):
    timeline = Timeline(EVENTS)
    baseline = UserBaseline(path, timeline, Settings(), timed)
    return rank_baselines(timeline, {"yours": baseline})["yours"].rank.tolist(), baseline.summary


@pytest.mark.parametrize(("name", "write"), [("v.npz", _write_npz), ("v.parquet", _write_parquet)])
def test_exported_vectors_rank_by_dot_product_and_unmatched_ids_are_counted(tmp_path, name, write):
    src = Table(["u"], np.array([[1, -1]], np.float32), np.zeros(1), 2)
    dst = Table(["q", "y", "z"], np.array([[9, 0], [0, 1], [0, 2]], np.float32), np.zeros(3), 2)
    write(tmp_path / name, {"dst": dst, "src": src})
    ranks, summary = judge(tmp_path / name)
    assert ranks == [1, 2, 1, 2]
    assert (summary.kind, summary.answered, summary.dst) == ("vectors", 3, IdMatch(3, 1, ["q"]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.csv", "src,dst,rank\nu,z,1\nu,y,0\nu,q,2\n"),
        ("r.csv", "src,dst,score,rank\nu,z,9,2\nu,y,1,1\nu,q,1,3\n"),
        ("r.csv", "My lists\nScore;SRC;dst\n0,25;u;z\n0,5;u;y\n1;u;q\n"),
        ("r.tsv", "src\tdst\tscore\nu\tz\t-1e-30\nu\ty\t1e-30\nu\tq\t1e9\n"),
        (
            "r.jsonl",
            "".join(f'{{"src":"u","dst":"{d}","score":{n}}}\n' for n, d in enumerate("zyq")),
        ),
    ],
)
def test_recommendations_go_by_lowest_rank_or_highest_score(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    ranks, summary = judge(tmp_path / name)
    assert ranks == [1, 2, 1, 2]
    assert (summary.timed, summary.answered, summary.dst) == (False, 3, IdMatch(3, 1, ["q"]))


def test_a_list_holds_from_its_time_until_the_src_s_next(tmp_path):
    rows = {"src": ["u"] * 3, "dst": ["x", "z", "q"], "rank": [1, 1, 2], "ts": [8, 7, 7]}
    pq.write_table(pa.table(rows), tmp_path / "r.parquet")
    ranks, summary = judge(tmp_path / "r.parquet")
    assert (ranks, summary.answered) == ([2, 1, 2, 2], 2)
    with pytest.raises(EdgewakeError, match="has times and the events have none"):
        judge(tmp_path / "r.parquet", timed=False)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("r.csv", "", "empty"),
        ("r.csv", "src,dst\nu,x\n", "no row with a rank or a score"),
        ("r.csv", "user,dst,score\nu,x,1\n", "no column is named 'src'.*need the columns"),
        ("r.csv", "src,dst,rank,date\nu,x,1,2024-01-01\n", "'date'.*maybe ts"),
        ("r.csv", "src,dst,score\nu,x,1\nu,y,nan\n", "line 3: the score is not a finite number"),
        ("r.csv", "src,dst,rank\nu,x,1\nu,y,\n", "line 3: the rank is not a finite number"),
        ("r.csv", "src,dst,rank\nu,x,1\n,y,2\n", "line 3: no src id"),
        ("r.csv", "src,dst,rank\nu,x,1\nu,x,2\n", "line 3: 'x' is listed twice for 'u'"),
        ("r.csv", "src,dst,rank,ts\nu,x,1,soon\n", "line 2: the time is neither"),
        ("r.csv", "src,dst,rank\nx,u,1\n", "none of its src ids.*'x'.*'a'"),
        ("r.csv", "src,dst,rank\nu,X,1\n", "none of its dst ids"),
        ("r.jsonl", "[1]\n", "record 1: the value is not an object"),
        ("r.jsonl", "1\n", "line 1: the value is not an object"),
        ("r.xlsx", "PK\x03\x04", "damaged"),
        ("v.npz", "src,dst", "damaged"),
        ("v.parquet", "src,dst", "damaged"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(EdgewakeError, match=f"{name}.*{cause}"):
        judge(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dst_ids": None}, "no array is named dst_ids"),
        ({"dst_ids": np.array(["y", "z"], object)}, "dtype=str"),
        ({"dst_ids": ["y", "y"]}, "the dst 'y' has 2 vectors"),
        ({"dst_ids": [1.5, 2.0]}, "not a string or an integer"),
        ({"dst_ids": [1, 2]}, "none of its dst ids.*'1'"),
        ({"dst_ids": ["y"]}, "each dst id needs one row"),
        ({"src_ids": []}, "no src vectors"),
        ({"src_vectors": [[1.0]]}, "src vectors have 1 numbers, and dst 2"),
        ({"src_vectors": [["1", "2"]]}, "not numbers"),
        ({"dst_vectors": [[0, 1], [np.nan, 1]]}, "the dst 'z' is not finite"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(tmp_path, change, cause):
    arrays = {name: array for name, array in (VECTORS | change).items() if array is not None}
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(EdgewakeError, match=cause):
        judge(tmp_path / "v.npz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": None}, "no column is named id"),
        ({"id": ["u", None, "z"]}, "no dst id"),
        ({"role": ["src", "item", "dst"]}, "a role is 'item'"),
        ({"role": ["dst"] * 3}, "no src vectors"),
        ({"vector": ["[1]"] * 3}, "not lists of numbers"),
        ({"vector": [[1.0], [1.0], None]}, "one dst vector has 1 numbers, and another 0"),
        ({"vector": [[1.0], [1.0], [None]]}, "the dst 'z' is not finite"),
    ],
)
def test_bad_columns_of_vectors_are_refused_with_the_cause(tmp_path, change, cause):
    good = {"role": ["src", "dst", "dst"], "id": ["u", "y", "z"], "vector": [[1.0]] * 3}
    columns = {name: column for name, column in (good | change).items() if column}
    pq.write_table(pa.table(columns), tmp_path / "v.parquet")
    with pytest.raises(EdgewakeError, match=cause):
        judge(tmp_path / "v.parquet")
