"""Generates keys.md from the config schema: python docs/make_keys.py"""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from inferl.app.config.registry import ALGORITHMS
from inferl.app.config.schema import Config
from inferl.app.config.type_hints import describe_type, get_field_types
from inferl.modules.rules.registry import RULES, SOLVERS
from inferl.modules.rules.settings import RuleSettings

PAGE_PATH = Path(__file__).with_name("keys.md")
INTRODUCTION = """# Config keys

`python docs/make_keys.py` generates this page from the schema. Presets override these defaults, and
a run's `config.yaml` has the values that it used. [Configuring](configuring.md) has the syntax.
"""
TABLE_HEADER = ["| Key | Default | Description | Type |", "|---|---|---|---|"]


def read_field_docstrings(section_class: type) -> dict[str, str]:
    """Return the docstring below each field of `section_class`, including inherited fields."""
    docstrings = {}
    for base in filter(is_dataclass, reversed(section_class.__mro__)):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for statement, following in pairwise(definition.body):
            if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                docstrings[statement.target.id] = following.value.value
    return docstrings


def generate_rows(settings: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the Markdown table row of each value in `settings`."""
    docstrings = read_field_docstrings(type(settings))
    for name, hint in get_field_types(type(settings)).items():
        key = prefix + name
        default = getattr(settings, name)
        if is_dataclass(default):
            yield from generate_rows(default, f"{key}.")
        else:
            yield key, f"| `{key}` | `{default}` | {docstrings[name]} | `{describe_type(hint)}` |"


def list_rule_rows() -> list[str]:
    """Return the rows under `rule`. Each names the rules and solvers that read it."""
    readers_by_row: dict[str, list[str]] = {}
    for name, entry in (RULES | SOLVERS).items():
        for _, row in generate_rows(entry.settings(), "rule."):
            readers_by_row.setdefault(row, []).append(name)
    name_row = dict(generate_rows(RuleSettings(), "rule."))["rule.name"]
    return [
        name_row,
        *(
            row.replace(". | `", f". For {', '.join(names)}. | `")
            for row, names in sorted(readers_by_row.items())
        ),
    ]


def render_page() -> str:
    """Return a table per section. Rows under `algo` are grouped by the algorithms sharing them."""
    rows_by_title: dict[str, list[str]] = {}
    for key, row in generate_rows(Config(rule=RuleSettings())):
        title = key.partition(".")[0] if "." in key else "Top level"
        rows_by_title.setdefault(title, []).append(row)
    del rows_by_title["algo"]
    rows_by_title["rule"] = list_rule_rows()
    algorithms_by_row: dict[str, list[str]] = {}
    for name, entry in ALGORITHMS.items():
        for _, row in generate_rows(entry.settings(), "algo."):
            algorithms_by_row.setdefault(row, []).append(name)
    for row, names in algorithms_by_row.items():
        title = "algo" if len(names) == len(ALGORITHMS) else f"algo, for {', '.join(names)}"
        rows_by_title.setdefault(title, []).append(row)
    tables = (
        "\n".join([f"## {title}", "", *TABLE_HEADER, *rows, ""])
        for title, rows in rows_by_title.items()
    )
    return "\n".join([INTRODUCTION, *tables])


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
