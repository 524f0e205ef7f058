"""CSV files, as spreadsheets open and save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from atlasfusion.errors import InputError

LARGEST_TABLE_BYTES = 4 * 2**20
_DELIMITERS = ",;\t|"
# A spreadsheet runs text that starts so, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]?\d+)?")


def write_csv(path: Path | str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which no text can run as a formula. None is an empty cell. Not atomic by itself."""
    _write_text(Path(path), _rendered((header, *rows), ","))


def read_text(path: Path) -> str:
    """Return a small UTF-8 text file."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > LARGEST_TABLE_BYTES:
        raise InputError(f"{path} is larger than {LARGEST_TABLE_BYTES // 2**20} MB. Check that it is the table.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).') from None
    if control := re.search(r"[\x00-\x08\x0e-\x1f\x7f]", text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{path}, line {line} holds an invisible control character. Type that line again.")
    return unicodedata.normalize("NFC", text)


def read_csv(
    path: Path, columns: Mapping[str, Collection[str]], *, required: Collection[str], strict: bool = False
) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the cells, by column, of each row under the header that is not empty or a comment.

    `columns` gives each column's accepted headings, in lower case without punctuation. The header is the first row
    that has the `required` ones, whatever the delimiter. Other columns are passed over, or refused if `strict`.
    """
    _, header, body = _parse(path, columns, required, strict)
    return [
        (line, dict.fromkeys(columns, "") | _by_column(path, line, header, cells, required)) for line, cells in body
    ]


def append_csv(
    path: Path,
    columns: Mapping[str, Collection[str]],
    rows: Iterable[Mapping[str, object]],
    *,
    required: Collection[str],
) -> None:
    """Add rows to a user's table in its own delimiter and column order, keeping all else. Not atomic by itself."""
    delimiter, header, _ = _parse(path, columns, required)
    added = _rendered(([row.get(column or "") for column in header] for row in rows), delimiter)
    _write_text(path, read_text(path).rstrip("\n") + "\n" + added)


def _rendered(rows: Iterable[Sequence[object]], delimiter: str) -> str:
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return table.getvalue()


def _write_text(path: Path, text: str) -> None:
    # Excel needs the byte order mark to read accents; scripts are better off without it.
    path.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def _parse(
    path: Path, columns: Mapping[str, Collection[str]], required: Collection[str], strict: bool = False
) -> tuple[str, list[str | None], list[tuple[int, list[str]]]]:
    """Return the delimiter, the column under each heading, and the numbered rows of data."""
    text = read_text(path)
    column_of = {heading: column for column, headings in columns.items() for heading in headings}
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check that it is a CSV file.") from None
        for number, (line, row) in enumerate(rows):
            header = [column_of.get(re.sub(r"[\W_]", "", cell.casefold())) for cell in row]
            if all(column in header for column in required):
                if twice := next((column for column in columns if header.count(column) > 1), None):
                    raise InputError(f'{path}, line {line}: two columns give the "{twice}". Remove one.')
                body = [(line, cells) for line, cells in rows[number + 1 :] if cells != row and _has_data(cells)]
                if strict:
                    _check_all_known(path, header, [(line, row), *body], columns)
                return delimiter, header, body
    wanted = ",".join(required)
    raise InputError(f'{path} has no header row with the columns {wanted}. Make its first line "{wanted}".')


def _check_all_known(
    path: Path, header: list[str | None], rows: list[tuple[int, list[str]]], columns: Iterable[str]
) -> None:
    """`rows` start with the headings."""
    for number, (line, cells) in enumerate(rows):
        for column, cell in zip(header, cells, strict=False):
            if column is None and (text := cell.strip()):
                problem = f'"{text}" is in a column with no heading' if number else f'the column "{text}" is not known'
                raise InputError(f"{path}, line {line}: {problem}. Use: {', '.join(columns)}.")


def _has_data(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return bool(filled) and not filled[0].startswith("# ")


def _by_column(
    path: Path, line: int, header: list[str | None], cells: list[str], required: Iterable[str]
) -> dict[str, str]:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise InputError(f"{path}, line {line} has more cells than the header. Put quotes around text with a comma.")
    if any("\n" in cell.strip() for column, cell in zip(header, cells, strict=False) if column):
        raise InputError(f"{path}, line {line}: a cell runs over several lines. Look for a quote that is not closed.")
    found = {column: _as_typed(cell.strip()) for column, cell in zip(header, cells, strict=False) if column}
    if absent := next((column for column in required if column not in found), None):
        raise InputError(f'{path}, line {line} ends before the column "{absent}". Complete the row, or remove it.')
    return found


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
