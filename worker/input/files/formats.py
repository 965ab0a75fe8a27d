"""Opens a file in the format that its name says."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from edgewake.schemas.decoding import check_size, make_parser
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote
from edgewake.worker.input.files.columns import choose_columns, refuse_unread_times
from edgewake.worker.input.files.delimited import read_delimited
from edgewake.worker.input.files.source import FileProblem, Rows, Source

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def open_source(path: Path, settings: Settings) -> Source:
    """Load a file and find its columns. Raises EdgewakeError, naming the cause and the line."""
    settings = settings.model_copy(update={"weight_field": settings.weight_field or ""})
    try:
        source = _open(Path(path), settings)
        _refuse_absent_weights(source)
        return source
    except FileProblem as problem:
        where = f", line {problem.line}" if problem.line else ""
        raise EdgewakeError(f"{path}{where}: {problem}") from None
    except (pa.ArrowException, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise EdgewakeError(f"{path} is damaged, or not what its name says: {error}") from None


def _open(path: Path, settings: Settings) -> Source:
    mapper = Mapper(settings)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (*DELIMITED, *JSON_LINES, ".parquet"):
        raise FileProblem(
            "its name must end in .csv, .tsv, .jsonl, .parquet or .txt, and maybe .gz"
        )
    data = path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    if suffix == ".parquet":
        return _open_parquet(data, mapper)
    text = _decode(data)
    if suffix in JSON_LINES:
        return _open_json_lines(text, mapper)
    if suffix == ".txt" and mapper.text:
        return _open_documents(text, settings)
    table, header, lines = read_delimited(text, mapper)
    return _from_table(table, header, lines, mapper, "line")


def _refuse_absent_weights(source: Source) -> None:
    """One row may leave its weight out, but if all do, the setting is at fault."""
    name = source.mapper.weight and source.mapper.weight.name
    records = (record for _, record in source.rows())
    if name and not any(not isinstance(r, dict) or r.get(name) is not None for r in records):
        raise FileProblem(f"no row has a value in {quote(name)}, which `weight_field` names")


def _decode(data: bytes) -> str:
    """Return the text, with every line ending in a line feed alone."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileProblem("the text is not UTF-8; save the file as UTF-8", line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _filled_lines(text: str) -> list[tuple[int, str]]:
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _open_documents(text: str, settings: Settings) -> Source:
    if settings.filter or settings.weight_field:
        raise FileProblem("a .txt file has no fields for `filter` or `weight_field` to read")
    mapper = Mapper(settings.model_copy(update={"text": "text", "ts_field": "", "op_field": ""}))

    def rows() -> Iterator[tuple[int, object]]:
        for number, line in _filled_lines(text):
            try:
                check_size(line.encode())
            except BadRecord as verdict:
                yield number, verdict
            else:
                yield number, {"text": line.strip()}

    return Source(mapper, rows, timed=False)


def _open_json_lines(text: str, mapper: Mapper) -> Source:
    """Parse as on a topic: inferring a type for each column would round 64-bit ids."""
    lines, parse = _filled_lines(text), make_parser("json")
    if lines and (lines[0][1].lstrip().startswith("[") or lines[0][1].strip() == "{"):
        raise FileProblem("JSON Lines has one whole object on each line, and no array", lines[0][0])

    def rows() -> Iterator[tuple[int, object]]:
        for number, line in lines:
            try:
                yield number, parse(line.encode())
            except BadRecord as verdict:
                yield number, verdict

    timed = _has_times(rows, mapper)
    for _, record in () if timed else islice(rows(), 100):
        refuse_unread_times(record if isinstance(record, dict) else (), mapper)
    return Source(mapper, rows, timed)


def _has_times(rows: Rows, mapper: Mapper) -> bool:
    if mapper.needs_ts or not mapper.ts:
        return mapper.needs_ts
    return any(isinstance(record, dict) and record.get("ts") is not None for _, record in rows())


def _open_parquet(data: bytes, mapper: Mapper) -> Source:
    file = pq.ParquetFile(pa.BufferReader(data))
    header = file.schema_arrow.names
    chosen = {field: header[i] for field, i in choose_columns(header, mapper, None).items()}
    stored = file.read(columns=sorted(set(chosen.values())))
    table = pa.table({field: stored[name] for field, name in chosen.items()})
    plain = pa.schema([field.with_type(_plain_type(field.type)) for field in table.schema])
    return _from_table(
        table.cast(plain, safe=False), header, range(1, len(table) + 1), mapper, "row"
    )


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Unpack categories, and cut times to the microseconds that Python's datetime holds."""
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    return pa.timestamp("us") if pa.types.is_timestamp(kind) else kind


def _from_table(
    table: pa.Table, header: Sequence[str], numbers: Sequence[int], mapper: Mapper, unit: str
) -> Source:
    def rows() -> Iterator[tuple[int, object]]:
        records = (record for batch in table.to_batches(10_000) for record in batch.to_pylist())
        try:
            yield from zip(numbers, records, strict=True)
        except (ValueError, OverflowError) as error:
            raise EdgewakeError(f"the file holds a value that cannot be read: {error}") from None

    timed = mapper.needs_ts or (mapper.ts is not None and "ts" in table.column_names)
    if not timed:
        refuse_unread_times(header, mapper)
    return Source(mapper, rows, timed, unit, table)
