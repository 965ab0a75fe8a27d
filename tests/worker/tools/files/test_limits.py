"""Tiny files that unpack hugely."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from tests.support.event_files import read_events

LONG, ROWS = "x" * 500, 40_000


def repeated(count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [LONG])


def parquet(dst, **options):
    table = pa.table({"src": np.ones(len(dst), int), "dst": dst})
    pq.write_table(table, file := io.BytesIO(), compression="zstd", **options)
    return file.getvalue()


def zipped(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, data in enumerate(members):
            archive.writestr(str(number), data)
    return file.getvalue()


def squeezed(start, repeat, mebibytes=17):
    return zstandard.compress(start + repeat * ((mebibytes << 20) // len(repeat)))


DELTA = {"use_dictionary": False, "column_encoding": {"dst": "DELTA_BYTE_ARRAY"}}
BOMBS = {
    "a JSON array": lambda: squeezed(b'[{"src": 1, "dst": 2}', b" "),
    "rows": lambda: squeezed(b"src,dst\n", b"a,b\n"),
    "Parquet in zstd": lambda: squeezed(b"PAR1", b"\0"),
    "a zip": lambda: zipped(b"src,dst\n" + b"\n" * (17 << 20)),
    "a zip of many": lambda: zipped(*[squeezed(b"src,dst\n", b"a,b\n", 6)] * 3),
    "a repeated id": lambda: parquet(repeated(ROWS), store_schema=False),
    "a repeated prefix": lambda: parquet([LONG] * ROWS, **DELTA),
    "a list": lambda: parquet(pa.ListArray.from_arrays([0, ROWS], repeated(ROWS))),
    "a long page": lambda: parquet([LONG * ROWS]),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, kind):
    (path := tmp_path / "a").write_bytes(BOMBS[kind]())
    with pytest.raises(EdgewakeError, match="over 16 MiB and over 500 times its size"):
        read_events(path, Settings())


def test_a_file_within_the_limit_reads_however_often_it_is_gone_through(tmp_path):
    row = b"u,a,15/01/2024," + b"x" * ((1 << 20) - 16) + b"\n"
    (path := tmp_path / "a").write_bytes(squeezed(b"src,dst,ts,note\n", row, 15))
    assert len(read_events(path, Settings())) == 15


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_text_in_any_encoding_of_parquet_reads(tmp_path, encoding):
    data = parquet(["a", "ab"], use_dictionary=False, column_encoding={"dst": encoding})
    (path := tmp_path / "a").write_bytes(data)
    assert [event.dst for event in read_events(path, Settings())] == ["a", "ab"]


def test_a_column_that_is_not_read_does_not_count(tmp_path):
    table = pa.table({"src": ["u"] * ROWS, "dst": ["a"] * ROWS, "note": repeated(ROWS)})
    pq.write_table(table, path := tmp_path / "a", compression="zstd")
    assert len(read_events(path, Settings())) == ROWS
