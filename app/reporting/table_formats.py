"""Formats numbers, and tables as Markdown and LaTeX. Text is escaped, so it is never markup."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from inferl.app.reporting.statistics import IntervalEstimate

type Cell = str | int | float | IntervalEstimate | None

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # At the start of a row, `[` or `*` would be an argument of `\\`. `--` would be a dash.
    **{character: f"{{{character}}}" for character in "[]*"},
    "-": "-{}",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
}


class Table(NamedTuple):
    """The first `text_column_count` columns are aligned to the left, and the rest to the right."""

    header: list[str]
    rows: list[list[Cell]]
    text_column_count: int = 1


def format_number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def format_interval(estimate: IntervalEstimate) -> str:
    """Return "" for one seed or equal values, where the interval has zero width."""
    if estimate.low < estimate.high:
        return f"[{format_number(estimate.low)}, {format_number(estimate.high)}]"
    return ""


def format_markdown(table: Table) -> str:
    header, *rows = _format_cells(table, _escape_markdown, str)
    alignments = ["---"] * table.text_column_count
    alignments += ["---:"] * (len(header) - len(alignments))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, alignments, *rows])


def format_latex(table: Table) -> str:
    """Return a `tabular` that needs the package booktabs."""
    cells = _format_cells(table, _escape_latex, _convert_number_to_latex)
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    alignments = ("l" * table.text_column_count).ljust(len(table.header), "r")
    lines = [r"% \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    return "\n".join([*lines, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _format_cells(
    table: Table, escape_text: Callable[[str], str], convert_number: Callable[[str], str]
) -> list[list[str]]:
    def format_cell(cell: Cell) -> str:
        if isinstance(cell, str):
            return escape_text(re.sub(r"[\s\x00-\x1f\x7f]+", " ", cell))
        if isinstance(cell, IntervalEstimate):
            return convert_number(f"{format_number(cell.value)} {format_interval(cell)}".strip())
        return convert_number(format_number(cell))

    rows: list[list[Cell]] = [[*table.header], *table.rows]
    return [list(map(format_cell, row)) for row in rows]


def _escape_markdown(text: str) -> str:
    """Escape inline markup, HTML, mathematics, emoji codes and URLs."""
    return re.sub(r"[\\`*_\[\]<>|~$&:]|(?<=www)\.", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    escaped = "".join(LATEX_ESCAPES.get(char) or _convert_greek_letter(char) for char in text)
    return re.sub(r"-\{\}(?!-)", "-", escaped)


def _convert_greek_letter(character: str) -> str:
    """pdfLaTeX rejects Greek text, as in the label μPC. Return other characters unchanged."""
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "")
    match = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (?:FINAL )?(\w+)", name)
    if not match:
        return character
    letter = match[2].lower().replace("lamda", "lambda")
    if match[1] == "SMALL":
        return "o" if letter == "omicron" else rf"\ensuremath{{\{letter}}}"
    latin_equivalents = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))
    return latin_equivalents.get(character, rf"\ensuremath{{\{letter.capitalize()}}}")


def _convert_number_to_latex(text: str) -> str:
    return re.sub(r"(?<!e)-", "$-$", text).replace("–", "--")
