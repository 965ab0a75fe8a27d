"""Opens a file in the format that its content shows, or else its name."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from edgewake.schemas.decoding import check_size, make_parser
from edgewake.schemas.errors import BadRecord
from edgewake.schemas.expressions import simplify
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.plain import from_connect
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote
from edgewake.worker.tools.doubts import (
    SAMPLE_RECORDS,
    Record,
    items_of,
    unread_times,
    value_expressions,
)
from edgewake.worker.tools.files.cells import with_iso_dates, with_plain_numbers
from edgewake.worker.tools.files.columns import (
    asked_names,
    beside_others,
    choose_columns,
    mapper_for,
)
from edgewake.worker.tools.files.delimited import find_dialect, read_cells
from edgewake.worker.tools.files.parquet import Parquet
from edgewake.worker.tools.files.paths import name_of, partition_values
from edgewake.worker.tools.files.source import FileProblem, RowBatch, Source, Unpacked, keep, unpack

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
OTHER_FORMATS = {  # by their first bytes
    rb"Obj\x01": "an Avro file; convert it to Parquet, or to JSON Lines with `fastavro FILE`",
    rb"ORC[\x00-\x1f]": "an ORC file; convert it to Parquet",
    rb"ARROW1|FEA1|\xff{4}": "an Arrow or Feather file; convert it to Parquet",
    rb"\xd0\xcf\x11\xe0": "a workbook; save its sheet as CSV",
    rb"SQLite format 3|.{8}DUCK\x40": "a database; export the table as CSV or Parquet",
    rb"\x80[\x02-\x05]|\x93NUMPY": "a pickle or NumPy file; save the table as CSV or Parquet",
    rb"PK\x03\x04|.{257}ustar|7z\xbc|Rar!\x1a": "an archive; unpack it, and give its folder",
    rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY|\x1f\x8b": "compressed twice, or with LZ4 or Snappy; "
    "unpack it",
}

_NOT_LINES = re.compile(r"\s*(\[|\{([^\r\n]*[\[{,])?[ \t]*[\r\n])")
_JSON = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_parse = make_parser("json")


def read_source(file: Unpacked, settings: Settings, alone: bool = True) -> Source:
    """Find a file's columns. Reading it, too, raises FileProblem.

    Unless it is `alone`, it may be a catalogue, or the history beside one.
    """
    start, suffixes = next(file.data(), b""), set(Path(file.shown.name.lower()).suffixes[-2:])
    for mark, what in OTHER_FORMATS.items():
        if re.match(mark, start, re.DOTALL):
            raise FileProblem(f"it is {what}")
    constants = partition_values(file.shown)
    if start.startswith(b"PAR1") or ".parquet" in suffixes:
        parquet = Parquet(file)
        source = _open_table(parquet.schema.names, None, parquet.read, settings, constants, alone)
        source = source._replace(unit="row")
    elif _JSON.match(head := next(file.text(), "")) or suffixes & JSON_SUFFIXES:
        source = _open_json(file, head, settings, constants)
    elif ".txt" in suffixes and settings.text:
        source = _open_documents(file, settings)
    else:
        dialect = find_dialect(file, asked_names(settings))
        cells = {name: one if one is None else str(one) for name, one in constants.items()}
        split = partial(read_cells, file, dialect)
        source = _open_table(dialect.names, dialect.line or None, split, settings, cells, alone)
        source = with_plain_numbers(source, dialect.delimiter)
    return with_iso_dates(source)._replace(name=name_of(file.shown))


@contextmanager
def open_source(path: Path, settings: Settings) -> Iterator[Source]:
    """Do so for one file. Raises EdgewakeError with the cause and the line."""
    with unpack(path, settings.encoding) as file:
        yield read_source(file, settings)


def _open_documents(file: Unpacked, settings: Settings) -> Source:
    if settings.filter or settings.weight_field:
        raise FileProblem("a .txt file has no fields for `filter` or `weight_field` to read")
    unread = dict.fromkeys(("ts_field", "op_field", "weight_field"), "")
    mapper = Mapper(settings.model_copy(update={"text": "text"} | unread))

    def document(line: str) -> object:
        try:
            check_size(line.encode())
        except BadRecord as verdict:
            return verdict
        return {"text": line.strip()}

    def batches() -> Iterator[RowBatch]:
        return (RowBatch(numbers, map(document, lines)) for numbers, lines in file.filled())

    return Source(mapper, batches, timed=False)


def _open_json(file: Unpacked, head: str, settings: Settings, constants: Record) -> Source:
    """Read JSON Lines, or an array of objects, with the parser and the limits of a topic's values.

    Inferring a type for each column, as table readers do, would round 64-bit ids.
    """
    parsed, unit = partial(_json_lines, file), "line"
    if _NOT_LINES.match(head):
        plain = keep((text.encode() for text in file.text()), file.scratch)
        form = "array" if head.lstrip().startswith("[") else "unstructured"
        parsed, unit = partial(_json_objects, plain, form), "record"

    def batches() -> Iterator[RowBatch]:
        for numbers, records in parsed():
            yield RowBatch(numbers, (constants | r if isinstance(r, dict) else r for r in records))

    sample = _sample(batches())
    keys = {key for record in sample for key in record}
    _with_weight(settings, keys & {"weight"})  # one that comes later counts, as on a topic
    mapper = mapper_for(settings, keys)
    source = Source(mapper, batches if constants else parsed, mapper.needs_ts, unit)
    if mapper.ts and not source.timed:
        records = (record for _, record in source.rows() if isinstance(record, dict))
        if any(record.get("ts") is not None for record in records):
            return source._replace(timed=True)
        _refuse_unread_times(sample, mapper, constants)
    return source


def _open_table(
    header: Sequence[str],
    line: int | None,
    read: Callable[[dict[str, int]], Iterator[RowBatch]],
    settings: Settings,
    constants: Record,
    alone: bool,
) -> Source:
    """`read` yields the columns at the given positions; the constants come after the last."""
    names = [*header, *(name for name in constants if name not in header)]
    settings = _with_weight(settings if alone else beside_others(settings, names), names)
    mapper = mapper_for(settings, names)
    chosen = choose_columns(names, mapper, line, alone)
    if settings.ops and settings.op_field == "op" and "op" not in chosen:
        chosen = {name: i for i, name in enumerate(names)} | chosen  # which of them holds the ops?
    stored = {field: i for field, i in chosen.items() if i < len(header)}

    def batches() -> Iterator[RowBatch]:
        for numbers, table in read(stored or {"": 0}):
            for field in chosen.keys() - stored.keys():
                constant = constants[names[chosen[field]]]
                table = table.append_column(field, pa.repeat(constant, len(table)))
            yield RowBatch(numbers, table)

    timed = mapper.needs_ts or (mapper.ts is not None and "ts" in chosen)
    if mapper.ts and not timed:
        taken = {chosen.get(where.name or "") for where in value_expressions(mapper)}
        unread = {name: i for i, name in enumerate(header) if i not in taken}
        _refuse_unread_times(_sample(read(unread)) if unread else [], mapper, constants)
    return Source(mapper, batches, timed)


def _with_weight(settings: Settings, names: Collection[str]) -> Settings:
    """On a topic `weight` counts by default, but in a file it may as well be a parcel's."""
    if settings.weight_field is not None:
        return settings
    taken = map(simplify, asked_names(settings))
    if "weight" in {*map(simplify, names)} - {*taken}:
        raise FileProblem(
            "it has a column `weight`; set `weight_field` to weight if that says how much an "
            "event counts, as it does on a topic, or else to ''"
        )
    return settings.model_copy(update={"weight_field": ""})


def _sample(batches: Iterator[RowBatch]) -> list[Record]:
    rows = islice((row for batch in batches for row in batch.rows()), SAMPLE_RECORDS)
    return [record for _, record in rows if isinstance(record, dict)]


def _refuse_unread_times(sample: list[Record], mapper: Mapper, constants: Record) -> None:
    items = (item for record in sample for item in items_of(record | constants, mapper))
    if reason := unread_times(items, mapper):
        raise FileProblem(reason)


def _json_lines(file: Unpacked) -> Iterator[RowBatch]:
    return (RowBatch(numbers, _parsed(lines)) for numbers, lines in file.filled(("#", "//")))


def _json_objects(path: Path, form: str) -> Iterator[RowBatch]:
    import duckdb  # slow to import, and few files need it

    config: dict[str, Any] = {"threads": 1, "memory_limit": "400MB", "temp_directory": ""}
    with duckdb.connect(config=config | {"autoinstall_known_extensions": False}) as database:
        try:
            database.execute("FROM read_json_objects(?, format = ?)", [str(path), form])
            first = 1
            while rows := database.fetchmany(2_048):
                yield RowBatch(range(first, first + len(rows)), _parsed(row[0] for row in rows))
                first += len(rows)
        except duckdb.Error as error:
            cause = re.sub(r'^[^:]*: | (in|of) file "[^"]*"', "", str(error).splitlines()[0])
            raise FileProblem(f"it is not JSON Lines, nor an array of objects: {cause}") from None


def _parsed(texts: Iterable[str | None]) -> Iterator[object]:
    for text in texts:
        try:
            yield from_connect(_parse(value := (text or "null").encode()))
        except BadRecord as verdict:
            at = re.search(r"\(byte (\d+)\)$", verdict.reason)
            there = f" at {quote(value[int(at[1]) :][:20].decode(errors='replace'))}" if at else ""
            yield BadRecord(verdict.reason + there, verdict.setting)
