"""A CSV file whose content is stored in checkpoints, so that the two agree after a resume."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from inferl.app.artifacts import atomic_io


class ResumableCsvWriter:
    """Appends rows to `path`, and adds columns to `columns` as rows introduce them."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path
        self._columns = list(columns)
        self._segments = [self._format_rows([], include_header=True)]

    @property
    def text(self) -> str:
        return "".join(self._segments)

    def load_text(self, text: str) -> None:
        """Replace the content in memory. `rewrite_file` writes it."""
        self._columns = next(csv.reader(io.StringIO(text)))
        self._segments = [text]

    def read_rows(self) -> list[dict[str, float]]:
        """Return each row's non-empty cells."""
        rows = csv.DictReader(io.StringIO(self.text))
        return [{key: float(cell) for key, cell in row.items() if cell} for row in rows]

    def rewrite_file(self) -> None:
        atomic_io.write_text(self._path, self.text)

    def append_rows(self, rows: Sequence[dict[str, Any]]) -> None:
        """Append `rows`, with empty cells for the columns that a row lacks."""
        if not rows:
            return
        columns = dict.fromkeys(column for row in rows for column in row)
        if new_columns := [column for column in columns if column not in self._columns]:
            self._columns += new_columns
            old_rows = csv.DictReader(io.StringIO(self.text))
            self._segments = [self._format_rows(old_rows, include_header=True)]
            self.rewrite_file()
        self._segments.append(self._format_rows(rows))
        atomic_io.append_text(self._path, self._segments[-1])

    def _format_rows(self, rows: Iterable[dict[str, Any]], *, include_header: bool = False) -> str:
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, self._columns, lineterminator="\n")
        if include_header:
            writer.writeheader()
        writer.writerows(rows)
        return buffer.getvalue()
