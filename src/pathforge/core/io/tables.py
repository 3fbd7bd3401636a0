"""Tables as people save them, with every cell kept as text, and tables for them to open."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook

from pathforge.utils import limits
from pathforge.utils.errors import InputError, some_of, suggestion
from pathforge.utils.files import read_bytes, read_text, replacing, write_text

Line = tuple[int, list[str]]
_Cell = tuple[int, int]
_RawGrid = list[tuple[int, Sequence[object]]]

_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_DELIMITERS = ",;\t|"
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
_INVISIBLE = dict.fromkeys([0xFEFF, 0x200B])


@dataclass(frozen=True)
class Table:
    """A header, and the numbered lines below it, each as wide as the header."""

    name: str
    header: list[str]
    lines: list[Line]

    def has(self, column: str) -> bool:
        """Tell whether a column is there, whatever its case or spacing."""
        return folded(column) in map(folded, self.header)

    def column(self, column: str, setting: str | None = None) -> list[str]:
        """Return a column's cells. One that is absent is blank, unless ``setting`` asks for it."""
        places = [i for i, title in enumerate(self.header) if folded(title) == folded(column)]
        found = [[cells[place] for _, cells in self.lines] for place in places]
        if any(other != found[0] for other in found):
            raise InputError(f"{self.name} has {len(found)} different columns named {column!r}.")
        if not found and setting:
            raise _no_column(self.name, column, self.header, setting)
        return found[0] if found else [""] * len(self.lines)


def folded(title: str) -> str:
    """Reduce a name to what matters when it is matched."""
    return "_".join(unicodedata.normalize("NFKC", title).casefold().replace("_", " ").split())


def read_table(path: Path, key_column: str, setting: str, sheet: str | None = None) -> Table:
    """Read the table whose header is the first line that holds ``key_column``."""
    grids = read_grids(path, sheet)
    headers = {
        label: index
        for label, grid in grids.items()
        if (index := _header_index(grid, key_column)) is not None
    }
    if not headers:
        lines = [cells for grid in grids.values() for _, cells in grid[:10]]
        if not lines:
            raise InputError(f"{path.name} is empty.")
        fullest = max(lines, key=lambda cells: sum(map(bool, cells)))
        raise _no_column(path.name, key_column, fullest, setting)
    if is_workbook(path) and len(headers) > 1:
        raise InputError(
            f"{path.name} has a {key_column!r} column on the sheets {some_of(list(headers))}. "
            "Choose one with experiment.annotation_sheet."
        )
    label = max(headers, key=lambda label: len(grids[label][headers[label]][1]))
    return table_from(path.name, grids[label][headers[label] :])


def table_from(name: str, grid: Sequence[Line]) -> Table:
    """Take the first line as the header."""
    (_, header), *body = grid
    lines = []
    for number, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{name}, line {number}: {len(cells)} cells under {len(header)} column names. "
                "Put quotes around a value that holds the separator."
            )
        if cells != header:
            lines.append((number, (cells + [""] * len(header))[: len(header)]))
    return Table(name, header, lines)


def is_workbook(path: Path) -> bool:
    """Tell a spreadsheet from delimited text."""
    return path.suffix.lower() in _WORKBOOK_SUFFIXES


def read_grids(path: Path, sheet: str | None = None) -> dict[str, list[Line]]:
    """Return the lines that are not blank, for each sheet or under each possible separator."""
    if is_workbook(path):
        grids = _read_sheets(path, sheet)
    elif sheet:
        raise InputError(f"experiment.annotation_sheet is set, but {path.name} has no sheets.")
    else:
        grids = _read_delimited(path)
    return {
        label: [(n, cells) for n, row in grid if any(cells := [_text(value) for value in row])]
        for label, grid in grids.items()
    }


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a CSV atomically. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    for values in (columns, *([row.get(column) for column in columns] for row in rows)):
        writer.writerow(f"'{value}" if _is_formula(value) else value for value in values)
    write_text(path, text.getvalue())


def write_workbook(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write one sheet atomically. Every cell is text, and never a number, link or formula."""
    from xlsxwriter import Workbook

    with replacing(path) as draft, Workbook(draft, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for row, cells in enumerate(rows):
            for column, text in enumerate(cells):
                sheet.write_string(row, column, text)


def _is_formula(value: object) -> bool:
    if not isinstance(value, str) or not value.startswith(_FORMULA_STARTS):
        return False
    return not value[1:].replace(".", "", 1).isdecimal() or value[0] not in "+-"


def _header_index(grid: Sequence[Line], key_column: str) -> int | None:
    key = folded(key_column)
    holding = [i for i, (_, cells) in enumerate(grid) if key in map(folded, cells)]
    # A title may be that very word, but it stands alone on its line.
    return next((i for i in holding if sum(map(bool, grid[i][1])) > 1), next(iter(holding), None))


def _no_column(table: str, column: str, header: Sequence[str], setting: str) -> InputError:
    titles = [title for title in header if title]
    return InputError(
        f"{table} has no column {column!r}.{suggestion(column, titles)} "
        f"Its columns are {some_of(titles, 12)}; {setting}."
    )


def _read_delimited(path: Path) -> dict[str, _RawGrid]:
    text = read_text(path, limits.TABLE_BYTES)
    limits.TABLE_ROWS.check(max(map(text.count, "\r\n")), path.name)
    limits.TABLE_CELLS.check(max(map(text.count, _DELIMITERS)), path.name)

    def parse(delimiter: str, *, strict: bool) -> _RawGrid:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        grid: _RawGrid = []
        try:
            grid.extend((reader.line_num, row) for row in reader)
        except csv.Error as error:
            line = grid[-1][0] + 1 if grid else 1
            raise InputError(
                f"{path.name}, line {line}: a quote is left open ({error})."
            ) from error
        width = max((len(row) for _, row in grid), default=0)
        limits.TABLE_CELLS.check(len(grid) * width, path.name)
        return grid

    grids = {delimiter: parse(delimiter, strict=False) for delimiter in _DELIMITERS}
    likeliest = max(grids, key=lambda delimiter: sum(len(row) for _, row in grids[delimiter]))
    # A cell that spans lines may be a stray quote swallowing the rows after it.
    if any("\n" in str(cell) for _, row in grids[likeliest] for cell in row):
        parse(likeliest, strict=True)
    return grids


def _read_sheets(path: Path, sheet: str | None) -> dict[str, _RawGrid]:
    content, cells = io.BytesIO(read_bytes(path, limits.TABLE_BYTES)), 0
    grids: dict[str, _RawGrid] = {}
    knows_merges = path.suffix.lower() != ".ods"
    try:
        parts = ZipFile(content).infolist() if is_zipfile(content) else []
        limits.WORKBOOK_BYTES.check(sum(part.file_size for part in parts), path.name)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                if sheet is None or folded(name) == folded(sheet):
                    found = workbook.get_sheet_by_name(name, load_merged_cells=knows_merges)
                    last_row, last_column = found.end or (0, 0)
                    cells += (last_row + 1) * (last_column + 1)
                    limits.TABLE_CELLS.check(cells, path.name)
                    merges = found.merged_cell_ranges if knows_merges else []
                    grids[name] = list(enumerate(_filled_down(found.to_python(False), merges), 1))
            if not grids:
                known = some_of(workbook.sheet_names, 12)
                raise InputError(f"{path.name} has no sheet {sheet!r}, only {known}.")
    except (OSError, BadZipFile, CalamineError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from error
    return grids


def _filled_down(rows: list[list[Any]], merges: Iterable[tuple[_Cell, _Cell]]) -> list[list[Any]]:
    """A patient or label that is merged down a column belongs to each of its rows."""
    for (top, left), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # A workbook stores 7 as 7.0.
        value = int(value)
    return unicodedata.normalize("NFC", str(value)).translate(_INVISIBLE).strip()
