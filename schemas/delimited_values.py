"""Reads a record's value as one line of delimited text, whose cells are named 1, 2, 3 and so on."""

import csv
from collections.abc import Callable

from edgewake.schemas.decoding import check_size
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.settings import Settings


def make_cell_parser(settings: Settings, mapper: Mapper) -> Callable[[bytes], object]:
    """Make the function that gives a value's filled cells, or raises BadRecord.

    Raises EdgewakeError if a setting names a cell by anything but its number.
    """
    for where in mapper.chosen():
        for field in where.fields():
            if field not in where.metadata and not (field.isdecimal() and field[0] != "0"):
                raise EdgewakeError(
                    f"setting `{where.setting}`: a {settings.input_format} value has no header, so "
                    f"give the cell's number, from 1, in place of {field!r}"
                )
        for field in where.fields_compared_with_non_text():
            raise EdgewakeError(
                f"setting `{where.setting}`: cells are text, so compare {field!r} with text in "
                "single quotes, or wrap it in to_number()"
            )
    if settings.delimiter in '"\r\n':
        raise EdgewakeError("setting `delimiter`: it cannot be a quote or a line break")
    quoted, delimiter = settings.input_format == "csv", settings.delimiter

    def parse(value: bytes) -> object:
        check_size(value)
        try:
            line = value.decode("utf-8-sig").rstrip("\r\n")
            if quoted:
                [cells] = csv.reader(
                    [line], delimiter=delimiter, skipinitialspace=True, strict=True
                )
            else:
                cells = line.split("\t")
        except (ValueError, csv.Error) as error:
            reason = f"the value is not {settings.input_format}: {error}"
            raise BadRecord(reason, "input_format") from None
        if not quoted and "\n" in line:
            raise BadRecord("the value has more than one line", "input_format")
        return {str(n): text for n, cell in enumerate(cells, start=1) if (text := cell.strip())}

    return parse
