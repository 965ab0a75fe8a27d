import bz2
import gzip
import io
import json
import lzma
import re
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent, TextEvent, TupleEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.tools.files import delimited
from edgewake.worker.tools.files import source as unpacking
from edgewake.worker.tools.files.event_tables import bulk_events, to_table
from edgewake.worker.tools.files.formats import open_source
from edgewake.worker.tools.files.history import read_history
from tests.support.event_files import read_events

BIG = "18446744073709551615"
CLEAN = f"src,dst,ts\n007,é,1704164645.5\n{BIG},NA,1705276800\n"
EVENTS = [EdgeEvent("007", "é", 1704164645.5), EdgeEvent(BIG, "NA", 1705276800)]


@pytest.fixture
def save(tmp_path):
    def write(content, name="events.csv"):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.fixture(params=[1 << 20, 40], ids=["whole", "in blocks"])
def blocks(request, monkeypatch):
    for module in (unpacking, delimited):
        monkeypatch.setattr(module, "BLOCK_BYTES", request.param)


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return buffer.getvalue()


def with_times(first, second):
    return CLEAN.replace("1704164645.5", first).replace("1705276800", second)


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and capitals": CLEAN.replace("src,dst,ts", "Src,DST,Ts ").replace(",", ", "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "a title": "Clicks, by src\n,,\n" + CLEAN,
    "a repeated header": CLEAN.replace(BIG, f"src,dst,ts\n{BIG}"),
    "two files joined": "\ufeff" + CLEAN.replace(BIG, f"\ufeffsrc,dst,ts\n{BIG}"),
    "spaces alone": CLEAN.replace(",", "  "),
    "spaces and quotes": CLEAN.replace(",", "  ").replace("007", '"007"'),
    "two colons": CLEAN.replace(",", "::"),
    "comments": '# by "src\n% 2 rows\n' + CLEAN + "#the end\n",
    "a header in a comment": "# " + CLEAN.replace(",", " "),
    "a delimiter ends each row": CLEAN.replace("5\n", "5,\n").replace("0\n", "0,\n"),
    "the last column runs on": CLEAN.replace("ts", "ts,tags")
    .replace("5\n", "5,a,b\n")
    .replace("0\n", "0,a,b,c\n"),
    "R's row names": f'"src" "dst" "ts"\n"1" "007" "é" 1704164645.5\n"2" {BIG} "NA" 1705276800\n',
    "UTF-16": CLEAN.encode("utf-16"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped("data/", "data/a.csv"),
    "unsorted": f"ts,dst,src\n1705276800,NA,{BIG}\n1704164645.5,é,007",
    "quotes": f'src,dst,ts,note\n"007",é,1704164645.5,"a,\n""b"""\n{BIG},"NA",1705276800,\n',
    "ISO dates": with_times("2024-01-02 04:04:05.5+01:00", "2024-01-15"),
    "day first": with_times("02/01/2024 03:04:05.5", "15/01/2024"),
    "month first": with_times("1/2/2024 3:04:05.5 AM", "1/15/2024 12:00 AM"),
    "ids kept from a spreadsheet": CLEAN.replace("007", '="007"').replace(BIG, f'"=""{BIG}"""'),
    "month names": with_times("2 Jan 2024 03:04:05.5", "15 Jan 2024"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_events(save, blocks, how):
    assert read_events(save(SAVED[how]), Settings()) == EVENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("src,dst,ts\n", "no events"),
        ("1,2,3\n4,5,6\n", "line 1: no column is named 'src'"),
        ("src,dst,dst\n1,2,3\n", "line 1: 2 columns are named 'dst'"),
        ("1,2,3\n" + CLEAN, "line 1: this looks like a row"),
        ("src,dst,Timestamp\n1,2,3\n", "set `ts_field`"),
        (CLEAN + "\n \n1,2\n", "line 6: 2 cell(s)"),
        (CLEAN + " \n1,2,3,4\n", "line 5: 4 cell(s)"),
        ('Title\nsrc,dst,note\n1,2,"a\nb"\n \n3,,c\n', "line 6: no dst id"),
        ("src,dst,note\n1,2,a\n,,b\n", "line 3: no src id"),
        ('src,dst,note\n1,2,"a\n3,4,b\n', "line 2: a quote"),
        ('src,dst,n\n1,2,"a\n3,4,b\n5,6,12"\n', "line 2: a quote opens a cell and does not end it"),
        ('src;dst;n\n1;2;"a;\n\n5;6;12";\n', "line 2: a quote opens a cell and does not end it"),
        ('src,n,dst\n1,"a,2\n3,12",4\n', "line 2: a quote opens a cell and does not end it"),
        ('src,dst\nu,"="""""\n', "line 2: no dst id"),
        ("src,dst\n1,a,b\n2,a,c\n", "line 2: 3 cell(s)"),
        ("src,dst,note\n1,2,a\n1,3,a\nDoe, J,2,a\n", "line 4: 4 cell(s)"),
        (
            "src,dst,when\n1,2,1704164645500\n",
            "'when' looks like the time; set `ts_field` to it and `ts_unit` to ms",
        ),
        ("src,dst,Tag\n1,2,31.12.2024\n", "'Tag' looks like the time"),
        (CLEAN + "#tag,2\n", "line 4: 2 cell(s)"),
        (CLEAN + "NULL,2,3\n", "line 4: no src id"),
        (CLEAN + "1,2,\n", "line 4: no time"),
        (CLEAN + "1,2,nan\n", "line 4: the time is neither"),
        (CLEAN + "1.84467E+19,2,3\n", "line 4: '1.84467E+19' is an id that a spreadsheet rounded"),
        ("src,dst\n1.0,2\n", "line 2: '1.0' is an id formatted"),
        (with_times("02/01/2024", "03/01/2024"), "line 2: the date '02/01/2024' may have"),
        (with_times("13/01/2024", "01/14/2024"), "line 3: the date '01/14/2024' does not fit"),
        (with_times("20240102", "20240115"), "line 2: '20240102' may be a date"),
        (with_times("45293.12", "45306"), "line 2: '45293.12' may be a date"),
        (with_times("1704164645500", "1705276800000"), "line 2: the time looks like ms"),
        (CLEAN.encode("cp1252"), "line 2: the text is not UTF-8"),
        ("x" * 200_000, "no column is named"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_doubtful_file_is_refused_with_the_cause_and_the_line(save, blocks, content, message):
    with pytest.raises(EdgewakeError, match=re.escape(message)):
        read_events(save(content), Settings())


def test_every_format_gives_the_same_events_gzipped_or_not(save):
    records = [{"src": "007", "dst": "é", "ts": 1704164645.5}]
    records += [{"src": int(BIG), "dst": "NA", "ts": "2024-01-15T00:00Z"}]
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, records))
    times = [datetime.fromtimestamp(event.ts, UTC) for event in EVENTS]
    columns = {"SRC": ["007", BIG], "dst": pa.array(["é", "NA"]).dictionary_encode()}
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.table(columns | {"ts": pa.array(times, pa.timestamp("ns", "CET"))}), parquet)
    files = {"a.TSV": SAVED["tabs"], "a.jsonl": lines, "a.parquet": parquet.getvalue().to_pybytes()}
    for name, content in files.items():
        for settings in (Settings(), Settings(filter="src")):
            assert read_events(save(content, name), settings) == EVENTS
            assert read_events(save(content, f"{name}.gz"), settings) == EVENTS


def test_parquet_keeps_64_bit_ids_and_nested_fields(tmp_path):
    columns = {"src": pa.array([int(BIG)], pa.uint64()), "dst": [1], "item": [{"id": 9}]}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert read_events(path, Settings()) == [EdgeEvent(BIG, "1", 0)]
    assert read_events(path, Settings(dst_field="item.id")) == [EdgeEvent(BIG, "9", 0)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged"),
        ("a.parquet", CLEAN.encode(), "damaged"),
        ("a.xlsx", zipped("xl/a.xml", "xl/b.xml"), "a workbook"),
        ("a.zip", zipped("a.csv")[:-9], "damaged"),
        ("a.xz", lzma.compress(CLEAN.encode())[:-19], "damaged"),
        ("a.avro", b"Obj\1\4\xff", "it is an Avro file; convert it"),
        ("a.orc", b"ORC\n\xff", "it is an ORC file"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1", "a workbook"),
        ("a.tgz", gzip.compress(bytes(257) + b"ustar"), "an archive; unpack it"),
        ("a.bin", b"\0\1\2", "not Parquet, nor text"),
        ("a.json", b'[{"src": 1, "dst": 2}, {"src', "nor an array of objects"),
        ("a.json", b'[{"src": 1, "dst": 2}, 3]', "record 2: the value is not an object"),
        ("a.json", b'[{"src": ' + b"[" * 9000 + b"]" * 9000 + b"}]", "record 1: .* nested"),
        ("a.jsonl", b'{"src": 1, "dst": 2}\n{"src": 1, "dst": 2, "ts": 5}', "line 1: no time"),
        ("a.jsonl", b'{"src": 1, "dst": 2}\n\n{"src": 1, "ds', "line 3: the value is not json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_misnamed_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EdgewakeError, match=message):
        read_events(tmp_path / name, Settings())


def test_weights_count_only_when_asked_for(save):
    path = save("src;dst;weight\nu;a;2,5\nu;b;\n")
    with pytest.raises(EdgewakeError, match="it has a column `weight`; set `weight_field`"):
        read_events(path, Settings())
    assert [event.weight for event in read_events(path, Settings(weight_field=""))] == [1, 1]
    assert [event.weight for event in read_events(path, Settings(weight_field="weight"))] == [
        2.5,
        1,
    ]
    for cell, message in (("", "no record has a value"), ("1.200", "decimals or thousands")):
        with pytest.raises(EdgewakeError, match=message):
            read_events(save(f"src;dst;weight\nu;a;{cell}\n"), Settings(weight_field="weight"))


def test_columns_are_chosen_and_filtered_by_name(save):
    path = save("User ID,Wiki,Title,Stars,op\nu,de,A,5,\nu,de,B,1,\nu,,,5,erase\n")
    given = {"src_field": "user_id", "dst_field": "[wiki, title]"}
    events = read_events(path, Settings(**given, filter="to_number(stars) > `3`"))
    assert events == [EdgeEvent("u", "de:A", 0), EdgeEvent("u", "", 2, op="erase")]
    with pytest.raises(EdgewakeError, match="cells are text"):
        read_events(path, Settings(**given, filter="stars != `1`"))


def test_equal_or_absent_times_keep_the_files_order(save):
    tied = read_events(save("src,dst,ts\nc,x,2\nb,x,2\nz,x,1\na,x,2\n"), Settings())
    assert [event.src for event in tied] == ["z", "c", "b", "a"]
    with read_history([save("src,dst\nc,x\nb,x\n")], Settings()) as untimed:
        assert untimed.first(None) == [EdgeEvent("c", "x", 0), EdgeEvent("b", "x", 1)]
        assert not untimed.timed


@pytest.mark.parametrize("op", ["", ",op"], ids=["in bulk", "row by row"])
def test_a_time_is_a_mode_only_in_a_file_that_has_times(save, op):
    tuples, add = Settings(model="tensor", modes=["a", "hour", "weekday"]), ",add" * bool(op)
    events = read_events(save(f"a,ts{op}\nx,1506825423{add}\ny,1506913200{add}\n"), tuples)
    assert [one.ids for one in events] == [("x", "2", "Sun"), ("y", "3", "Mon")]
    with pytest.raises(EdgewakeError, match="no hour id"):
        read_events(save(f"a{op}\nx{add}\n"), tuples)


def test_tensors_read_columns_or_one_document_a_line(save):
    tuples = Settings(model="tensor", modes=["c", "a", "b"])
    assert read_events(save("a,b,c\n1,2,3\n"), tuples) == [TupleEvent(("3", "1", "2"), 0)]
    path = save('"So, so\x85good\n\nbad\n', "reviews.txt")
    documents = read_events(path, Settings(model="tensor", text="review"))
    assert documents == [TextEvent('"So, so\x85good', 0), TextEvent("bad", 1)]


@pytest.mark.parametrize(
    "time", ["1704164645{:03}", "2024-01-02 03:04:05.{:03}", "2024-01-02T03:04:05.{:03}-01:30"]
)
def test_the_shortcut_by_columns_equals_mapping_each_row(save, time):
    rows = "".join(f"{n % 7},0{n % 5},{time.format(n)},{n + 1}e-2\n" for n in range(500))
    settings = Settings(ts_field="t", ts_unit="ms", weight_field="w")
    with open_source(save("src,dst,t,w\n" + rows), settings) as source:
        [batch] = source.batches()
    mapped = [source.mapper.to_event(record, -1) for _, record in batch.rows()]
    assert bulk_events(batch.content, source, 0) == to_table(mapped)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ratings.dat", "#a::5::1,5::200\nb::6::3::100\n"),
        ("u.data", "#a\t5\tso, so\t200\nb\t6\tgood, it is\t100\n"),
        ("out.toy", "% bip unweighted\n% 3 2 2\n#a 5 1 200 \n# 7 1 300\nb  6 1 100\n"),
        ("part-00000", '#a,5,"x|y",200\nb,6,x|y,100\n'),
        ("headed.csv", "user,item,stars,time\n#a,5,1,200\nb,6,1,100\n"),
    ],
)
def test_columns_are_chosen_by_number_in_a_file_of_any_name(save, name, content):
    events = read_events(save(content, name), Settings(src_field="1", dst_field="2", ts_field="4"))
    assert events == [EdgeEvent("b", "6", 100), EdgeEvent("#a", "5", 200)]


@pytest.mark.parametrize(
    "name", ["user.id", "price ($)", "# of user", "a:b", "User\xa0ID", "x" * 99]
)
def test_a_name_works_as_the_error_lists_it(save, name):
    path = save(f"{name},dst\nu,a\n")
    with pytest.raises(EdgewakeError) as refusal:
        read_events(path, Settings())
    listed = re.search("among ('.*?'), 'dst'", str(refusal.value))[1]
    for typed in (listed, listed.strip("'")):
        assert read_events(path, Settings(src_field=typed)) == [EdgeEvent("u", "a", 0)]


def test_json_may_be_an_array_or_indented_under_any_name(save):
    records = [{"a.b": "007", "dst": "é", "ts": 1704164645.5}]
    records += [{"a.b": int(BIG), "dst": "NA", "ts": 1705276800}]
    indented = "\n".join(json.dumps(record, indent=2) for record in records)
    for text in (json.dumps(records), "\ufeff" + json.dumps(records, indent=2), indented):
        assert read_events(save(text, "dump[1].gz"), Settings(src_field="a.b")) == EVENTS


def test_another_encoding_is_read_once_it_is_named(save):
    assert read_events(save(CLEAN.encode("cp1252")), Settings(encoding="windows-1252")) == EVENTS


def test_null_in_quotes_is_an_id(save):
    assert read_events(save('src,dst\n"NULL",a\n'), Settings()) == [EdgeEvent("NULL", "a", 0)]


def test_a_cell_is_judged_by_its_whole_column_and_not_by_its_block(save, blocks):
    rows = "".join(f"u,a,{ts}\n" for ts in range(40_000, 60_000, 1_000))
    assert len(read_events(save("src,dst,ts\n" + rows), Settings())) == 20
    rows = "".join(f"u,a,{day:02}/01/2024\n" for day in range(2, 14))
    assert read_events(save("src,dst,ts\n" + rows), Settings())[0].ts == 1704153600


def test_a_line_past_the_limit_is_refused(save):
    with pytest.raises(EdgewakeError, match="line 4: the line is over 16 MiB"):
        read_events(save(CLEAN + "x" * (17 << 20)), Settings())


@pytest.mark.parametrize("cells", ["2.5|1,200", "2,5|1.200", "2,5|1\xa0200", "2.50|1 200.0"])
def test_numbers_may_mark_their_thousands(save, cells):
    rows = "".join(f"u;a;{cell}\n" for cell in cells.split("|"))
    events = read_events(save("src;dst;n\n" + rows), Settings(weight_field="n"))
    assert [event.weight for event in events] == [2.5, 1200]


def test_json_lines_may_have_comments_and_local_dates(save):
    lines = '// clicks\n{"src": "u", "dst": "a", "ts": "15.01.2024"}\n# the end'
    assert read_events(save(lines, "a.jsonl"), Settings()) == [EdgeEvent("u", "a", 1705276800)]
    with pytest.raises(EdgewakeError, match=r"line 2: the value is not json.* at 'Today}'"):
        read_events(save(lines.replace('"15.01.2024"', "Today"), "a.jsonl"), Settings())


def test_a_time_is_noticed_though_the_filter_reads_it(save):
    with pytest.raises(EdgewakeError, match="'day' looks like the time"):
        read_events(save("src,dst,day\nu,a,2024-01-02\n"), Settings(filter="day > '2024-01-01'"))


def test_a_date_without_marks_is_refused_in_json_too(save):
    with pytest.raises(EdgewakeError, match="'20240304' may be a date"):
        read_events(save('{"src": "u", "dst": "a", "ts": 20240304}', "a.jsonl"), Settings())


def test_the_items_of_sessions_are_sorted_among_each_other(save, tmp_path):
    sessions = [
        {"id": n, "events": [{"aid": 7, "ts": 1659300000000 + n + ms} for ms in (0, 500)]}
        for n in (0, 1)
    ]
    pq.write_table(pa.Table.from_pylist(sessions), parquet := tmp_path / "a.parquet")
    given = {"explode": "events", "src_field": "id", "dst_field": "events.aid"}
    for path in (save("\n".join(map(json.dumps, sessions)), "a.jsonl"), parquet):
        events = read_events(path, Settings(**given, ts_field="events.ts", ts_unit="ms"))
        assert [event.src for event in events] == ["0", "1", "0", "1"]
        with pytest.raises(EdgewakeError, match=r"'events\.ts' looks like the time.* ms"):
            read_events(path, Settings(**given))


def test_a_number_past_the_last_column_is_refused_unless_it_is_a_name(save):
    with pytest.raises(EdgewakeError, match="no column is named '3' among '1', '2';"):
        read_events(save("1 2\n1 3\n"), Settings(src_field="1", dst_field="3"))
    events = read_events(save("0,1\nu,a\n"), Settings(src_field="0", dst_field="1"))
    assert events == [EdgeEvent("u", "a", 0)]


def test_quotes_within_a_tab_separated_cell_are_text(save):
    events = read_events(save('src\tdst\nu\t"Heroes" (live)\nu\t"a ""b"""\n'), Settings())
    assert [event.dst for event in events] == ['"Heroes" (live)', 'a "b"']


def test_ops_under_another_name_are_noticed(save):
    with pytest.raises(EdgewakeError, match="they have 'action'"):
        read_events(save("src,dst,action\nu,a,unlike\n"), Settings(ops={"unlike": "remove"}))


def test_a_stray_quote_in_a_tab_separated_file_swallows_no_line(save, blocks):
    titles = ["First", '"Cut off', "Third", 'Remix 12"', '"Last']
    path = save("".join(f"u\t{title}\n" for title in titles))
    events = read_events(path, Settings(src_field="1", dst_field="2", ts_field=""))
    assert [event.dst for event in events] == titles


@pytest.mark.parametrize("mark", [",", "\t"])
def test_a_quoted_text_may_span_lines(save, blocks, mark):
    text = "so, so\n\n# really, truly"
    path = save(f'src{mark}dst\nu{mark}"{text}"\nv{mark}"a\nb, c"\n')
    assert [event.dst for event in read_events(path, Settings())] == [text, "a\nb, c"]


@pytest.mark.parametrize("missing", ["", "NaN", "n/a", "NA", "#N/A", "null"])
def test_a_weight_that_is_marked_as_missing_is_1(save, missing):
    text = save(f'src,dst,n\nu,a,"2,5"\nu,b,{missing}\n')
    value = "NaN" if missing == "NaN" else json.dumps(missing)
    records = "".join(f'{{"src": "u", "dst": "a", "n": {n}}}\n' for n in (2.5, value))
    for path in (text, save(records, "a.jsonl")):
        assert [event.weight for event in read_events(path, Settings(weight_field="n"))] == [2.5, 1]
    with pytest.raises(EdgewakeError, match="no record has a value in 'n'"):
        read_events(save(f"src,dst,n\nu,b,{missing}\n"), Settings(weight_field="n"))


def test_local_dates_are_read_wherever_the_time_comes_from(save):
    path = save("src,dst,Read,Added\nu,a,02/01/2024,01/01/2024\nu,b,,15/01/2024\n")
    events = read_events(path, Settings(ts_field="Read || Added"))
    assert [event.ts for event in events] == [1704153600, 1705276800]
    path = save('{"src": "u", "on": [{"id": "a", "at": "15 Jan 2024"}]}', "a.jsonl")
    given = Settings(explode="on", dst_field="on.id", ts_field="on.at")
    assert read_events(path, given) == [EdgeEvent("u", "a", 1705276800)]


def test_the_content_counts_and_not_the_name(tmp_path):
    pq.write_table(pa.table({"src": [1], "dst": [2]}), inner := tmp_path / "a.parquet.gz")
    assert read_events(inner, Settings()) == [EdgeEvent("1", "2", 0)]
    for name, data in (("a.csv.gz", CLEAN.encode()), ("a.zst", gzip.compress(CLEAN.encode()))):
        (tmp_path / name).write_bytes(data)
        assert read_events(tmp_path / name, Settings()) == EVENTS


def test_a_zip_is_read_as_a_folder(tmp_path):
    def write(members):
        with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
            for name, text in members.items():
                archive.writestr(name, gzip.compress(text.encode()))
        return path

    members = {f"1/src=u{n}/a.json.gz": f'{{"dst": "a", "ts": {n}}}' for n in (2, 1)}
    path = write(members | {"__MACOSX/1/._a": "\0"})
    assert read_events(path, Settings()) == [EdgeEvent("u1", "a", 1), EdgeEvent("u2", "a", 2)]
    with pytest.raises(EdgewakeError, match=r"export\.zip/b\.json\.gz, line 1: no src id"):
        read_events(write(members | {"b.json.gz": '{"dst": "a", "ts": 3}'}), Settings())
    with pytest.raises(EdgewakeError, match=r"export\.zip/1 is a Delta table"):
        read_events(write(members | {"1/_delta_log/0.json": "{}"}), Settings())
