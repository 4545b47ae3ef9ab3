"""Reading CSV and tab-separated files as spreadsheets save them."""

import csv
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from jaxspeech.errors import UserError
from jaxspeech.storage import PathLike
from jaxspeech.text.reading import input_lines, read_lines

_HEADER_ROWS = 5
"""A header may be this far down, below a title or Excel's `sep=` line."""

_CELL = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_SPREADSHEET_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*+")


def _places(fields: Sequence[str], columns: Sequence[str]) -> list[int] | None:
    """Where each column is, if these fields are a header that has them all."""
    names = [field.strip().lower().replace(" ", "_") for field in fields]
    wanted = [column.lower() for column in columns]
    return [names.index(column) for column in wanted] if set(wanted) <= set(names) else None


def read_table(path: PathLike, columns: Sequence[str]) -> list[dict[str, str]]:
    """The rows of a CSV file with a header, divided by commas, semicolons or tabs."""
    lines = [line + "\n" for line in read_lines(path) if line.strip(" \t,;")]
    try:
        for start, first in enumerate(lines[:_HEADER_ROWS]):
            rows = csv.reader(lines[start:], delimiter=max(",;\t", key=first.count), skipinitialspace=True)
            if places := _places(header := next(rows), columns):
                break
        else:
            found = f"it starts with {lines[0].strip()[:200]!r}" if lines else "it is empty"
            raise UserError(f"{path} needs a header with the columns {', '.join(columns)}, but {found}")
        table = []
        for number, row in enumerate(rows, 1):
            if len(row) <= max(places) or any(field.strip() for field in row[len(header) :]):
                raise UserError(
                    f"{path}: row {number} has {len(row)} fields, but the header has {len(header)}"
                )
            table.append({column: row[at].strip() for column, at in zip(columns, places, strict=True)})
    except csv.Error as error:
        raise UserError(f"cannot read {path} as CSV: {error}") from None
    return table


def read_two_columns(path: PathLike, names: tuple[str, str]) -> Iterator[tuple[str, str]]:
    """The first two columns of a tab-separated file, or those that a header names. Neither is put in NFC."""
    rows = ((number, fields) for number, fields in enumerate(_tabbed(path), 1) if "".join(fields).strip())
    top, places = list(itertools.islice(rows, _HEADER_ROWS)), [0, 1]
    for index, (_, fields) in enumerate(top):
        if named := _places(fields, names):
            top, places = top[index + 1 :], named
            break
    for number, fields in itertools.chain(top, rows):
        if len(fields) <= max(places):
            raise UserError(f"{path}, line {number}, has no tab between a source and a target")
        yield fields[places[0]], fields[places[1]]


def _tabbed(path: PathLike) -> Iterator[list[str]]:
    """Quotation marks are text, unless every one in the file is as a spreadsheet writes it."""

    def lines() -> Iterator[str]:
        return input_lines([os.fspath(path)], normalised=False)

    quoted = all(_SPREADSHEET_ROW.fullmatch(line) for line in lines() if '"' in line)
    for number, line in enumerate(lines(), 1):
        try:
            yield next(csv.reader([line], delimiter="\t")) if quoted and '"' in line else line.split("\t")
        except csv.Error as error:
            raise UserError(f"{path}, line {number}: {error}") from None
