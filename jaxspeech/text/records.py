"""Reading chosen columns of text from JSON Lines, CSV, TSV and Parquet, a few rows at a time."""

import itertools
import json
import logging
import os
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxspeech.errors import UserError, abridged
from jaxspeech.storage import PathLike
from jaxspeech.text import tables
from jaxspeech.text.reading import NOT_TEXT, file_lines, open_unpacked, unpacked_name
from jaxspeech.text.tables import column_key

log = logging.getLogger(__name__)

_FORMATS = ("jsonl", "csv", "tsv", "parquet")
_SAMPLE_ROWS = 100
"""The rows that show which columns a table has, and which of them hold text."""
_NUMBER = re.compile(r"[-+\d.,\s]*")


class Record(NamedTuple):
    """A row's values by column, and its place as in `line 3`. A nested column is named `outer.inner`."""

    place: str
    values: Mapping[str, Any]


def table_format(path: PathLike) -> str | None:
    """Which of `_FORMATS` a file's suffix names, whether or not it is compressed. None for plain text."""
    suffix = os.path.splitext(unpacked_name(os.fspath(path)))[1].lower().removeprefix(".")
    return "jsonl" if suffix in ("json", "ndjson") else suffix if suffix in _FORMATS else None


def read_texts(path: PathLike, column: str | None) -> Iterator[str]:
    """One text from each row of a table.

    Args:
      column: A name, or a number from 1 in a CSV or TSV file that has no header. By default the column
        `text`; or in JSON Lines and Parquet, the only one that holds text.
    """
    table = _Table(path, table_format(path) or "tsv", [column or "text"])
    keys = table.find([column or "text"])
    if not (keys or column or table.numbered) and len(table.text_columns()) == 1:
        keys = table.text_columns()
    if keys is None:
        raise table.refusal([column] if column else [], "column={}")
    return (text for (text,) in table.read(keys))


def read_pairs(path: PathLike, columns: tuple[str, str] | None) -> Iterator[tuple[str, ...]]:
    """A source and a target from each row of a table. A file with no table's suffix is read as TSV.

    Args:
      columns: Two names, or two numbers from 1 in a CSV or TSV file that has no header. By default the
        columns `source` and `target`, or the first two of a TSV file in which just those hold text.
    """
    wanted, format = columns or ("source", "target"), table_format(path) or "tsv"
    table = _Table(path, format, wanted)
    keys = table.find(wanted)
    if not (keys or columns) and format == "tsv" and table.text_columns() == ["1", "2"]:
        keys = ["1", "2"]
    if keys is None:
        raise table.refusal(columns or [], "source={},target={}")
    return table.read(keys)


def read_columns(
    path: PathLike, needed: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]]
) -> Iterator[Record]:
    """Each row's texts by role, from a table that has a header.

    Args:
      needed: The names that each role's column may have. A role is also the hparam that chooses its column.
      optional: The same for columns that need not be there. Of several, the first name is taken.
    """
    format = table_format(path) or "tsv"
    tables = (_Table(path, format, wanted) for wanted in itertools.product(*needed.values()))
    table = next((x for x in tables if not x.numbered or "".join(x.wanted).isdecimal()), None)
    table = table or _Table(path, format, [names[0] for names in needed.values()])
    columns = {}
    for role, names in {**needed, **optional}.items():
        found = list(dict.fromkeys(key for name in names for key in table.find([name]) or ()))
        if role in needed and len(found) != 1:
            raise table.refusal([] if len(names) > 1 else names, ",".join(f"{x}={{}}" for x in needed))
        if found:
            columns[role] = found[0]
    rows = table.records(list(columns.values()))
    return (Record(place, dict(zip(columns, texts, strict=True))) for place, texts in rows)


class _Table:
    """An open table, whose first rows have been read.

    Attributes:
      columns: The names of its columns.
      numbered: Whether those are numbers from 1, since no header has the names in `wanted`.
    """

    def __init__(self, path: PathLike, format: str, wanted: Sequence[str]) -> None:
        self._path, self.wanted, self.numbered = path, wanted, False
        if format in ("csv", "tsv"):
            rows = tables.csv_rows(path, wanted) if format == "csv" else tables.tsv_rows(path)
            by_number = "".join(wanted).isdecimal()
            header, rows = (None, rows) if by_number else tables.find_header(path, rows, wanted)
            self._rest, self.numbered = _delimited(path, header, rows), header is None
        else:
            self._rest = _json_lines(path) if format == "jsonl" else _parquet(path)
        self._top = list(itertools.islice(self._rest, _SAMPLE_ROWS))
        if not self._top:
            raise UserError(f"{path} has no rows")
        self.columns = list(dict.fromkeys(name for record in self._top for name in record.values))

    def text_columns(self) -> list[str]:
        """The columns that hold more than numbers, below what may be a header."""
        records = self._top[self.numbered :] or self._top
        cells = (cell for record in records for cell in record.values.items())
        texts = {name for name, value in cells if _holds_text(value)}
        return [name for name in self.columns if name in texts]

    def find(self, names: Sequence[str]) -> list[str] | None:
        """The one column that each name means, if there is one. `de` may mean `translation.de`."""
        found = []
        for key in map(column_key, names):
            exact = [name for name in self.columns if column_key(name) == key]
            matches = exact or [name for name in self.columns if column_key(name).endswith(f".{key}")]
            if len(matches) != 1 or not (exact or key != "text" or matches == self.text_columns()):
                return None
            found += matches
        return found

    def refusal(self, asked: Sequence[str], hparams: str) -> UserError:
        """The error that lists the columns. `hparams` has a `{}` for each that must be chosen."""
        names = " and ".join(map(repr, asked))
        fault = f"cannot find {names}" if asked else "cannot tell which columns to read"
        by_name = hparams.format("NAME", "NAME")
        if not self.numbered:
            listed = abridged(map(repr, self.columns), 20)
            return UserError(f"{fault} in {self._path}, which has the columns {listed}; give {by_name}")
        widest = max((record.values for record in self._top[:5]), key=lambda x: sum(map(bool, x.values())))
        listed = abridged((f"{number}: {cell[:40]!r}" for number, cell in widest.items()), 20)
        return UserError(
            f"{fault} in {self._path}, whose columns start with {listed}. If that is a header, give "
            f"{by_name}; if not, give numbers, as in {hparams.format(1, 2)}"
        )

    def read(self, columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
        return (texts for _, texts in self.records(columns))

    def records(self, columns: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each row's place, and its texts in these columns."""
        if others := [name for name in self.text_columns() if name not in columns]:
            chosen, unread = (abridged(map(repr, names), 20) for names in (columns, others))
            log.info("of the columns of %s, reading %s and not %s", self._path, chosen, unread)
        for record in itertools.chain(self._top, self._rest):
            yield record.place, tuple(self._text(record, column) for column in columns)

    def _text(self, record: Record, column: str) -> str:
        value = record.values.get(column)
        if column not in record.values:
            fault = f"has no column {column!r}"
        elif not isinstance(value, str | int | float | None):
            fault = f"has a value of type {type(value).__name__} in the column {column!r}, and not text"
        elif NOT_TEXT.search(text := "" if value is None else str(value)):
            fault = f"has a NUL or half a character in the column {column!r}"
        else:
            return text
        raise UserError(f"{self._path}, {record.place}, {fault}; mend that row, or choose another column")


def _holds_text(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and not _NUMBER.fullmatch(value))


def _delimited(path: PathLike, header: list[str] | None, rows: tables.Rows) -> Iterator[Record]:
    """The records of a CSV or TSV file. Without a header, it is as wide as most of its first rows."""
    top = list(itertools.islice(rows, _SAMPLE_ROWS))
    width = max(statistics.multimode(len(row.cells) for row in top), default=0)
    names = header or [str(number + 1) for number in range(width)]
    keys = [column_key(name) for name in names if name.strip()]
    if len(set(keys)) < len(keys):
        raise UserError(f"{path} has two columns of one name among {abridged(names, 20)}; rename one")
    for row in itertools.chain(top, rows):
        tables.check_width(path, row, 0, len(names))
        yield Record(f"line {row.line}", dict(zip(names, row.cells, strict=False)))


def _json_lines(path: PathLike) -> Iterator[Record]:
    for number, line in enumerate(file_lines(path), 1):
        if line.strip():
            try:
                values = dict(_flatten(json.loads(line)))
            except (ValueError, AttributeError, RecursionError):
                raise UserError(
                    f"{path}, line {number}, is not a JSON object; write one on each line, "
                    "as `jq -c '.[]'` does with an array"
                ) from None
            yield Record(f"line {number}", values)


def _parquet(path: PathLike) -> Iterator[Record]:
    import pyarrow
    from pyarrow import parquet

    with open_unpacked(path) as file:
        try:
            table = parquet.ParquetFile(
                file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            # Times are no text, and converting some of them needs pandas.
            names = [field.name for field in table.schema_arrow if not pyarrow.types.is_temporal(field.type)]
            batches = table.iter_batches(_SAMPLE_ROWS, columns=names, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Record(f"row {number}", dict(_flatten(row)))
        except (pyarrow.ArrowException, ValueError) as error:
            raise UserError(f"{path} is damaged, or not Parquet ({error}); get a new copy") from None


def _flatten(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
