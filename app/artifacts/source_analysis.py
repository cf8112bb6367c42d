"""Reads from Python source, without running it, which other code it depends on."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from typing import NamedTuple

ENTRY_POINT = re.compile(r"[\w.]+:[\w./-]*")
MODULE_NAME = re.compile(r"[\w.]+")
IMPORT_FUNCTIONS = {"import_module", "__import__", "resolve_name", "run_module"}
FILE_FUNCTIONS = {"spec_from_file_location", "SourceFileLoader", "run_path", "exec"}
COMMANDS = {"train", "resume", "evaluate", "compare", "sweep", "export", "load_agent", "reproduce"}


class Analysis(NamedTuple):
    """What a source file contains.

    Attributes:
        text: The part of the source that can affect a run.
        modules: Names that may be modules. Leading dots make a name relative, and `*` is a glob.
        files: Paths of Python files that it may execute.
        env_ids: The ids that it passes to `make`.
        has_computed_import: Whether it imports a module whose name is not a literal.
    """

    text: str
    modules: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    env_ids: frozenset[str] = frozenset()
    has_computed_import: bool = False


@functools.lru_cache(maxsize=1024)
def analyze_source(source: bytes, script_names: frozenset[str] | None = None) -> Analysis:
    """Analyze an imported module or, given `script_names`, those definitions of the main script."""
    try:
        lines = decode_source(source).split("\n")
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # importing it reports the error
        return Analysis(source.decode(errors="replace"))
    if script_names is None:
        for guard in filter(_is_main_guard, statements[::-1]):
            del lines[guard.lineno - 1 : guard.end_lineno]
            statements.remove(guard)
    else:
        statements = _slice_script(statements, script_names)
        lines = [line for statement in statements for line in _get_lines(statement, lines)]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    # Of the entry points that a module registers, only the run's own matters.
    registered = {node for call in _find_calls(nodes, {"register"}) for node in ast.walk(call)}
    strings = set(_find_strings(node for node in nodes if node not in registered))
    modules = set(_find_imports(nodes)) | set(filter(ENTRY_POINT.fullmatch, strings))
    has_computed_import = False
    for call in _find_calls(nodes, IMPORT_FUNCTIONS):
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        names = set(filter(MODULE_NAME.fullmatch, _find_strings(arguments)))
        if not (arguments and isinstance(arguments[0], ast.Constant)):
            has_computed_import = True
            names.update(filter(MODULE_NAME.fullmatch, strings), map(_get_name_pattern, nodes))
        modules |= names
        if len(arguments) > 1 and isinstance(package := arguments[1], ast.Constant):
            modules |= {str(package.value) + name for name in names if name.startswith(".")}
    executes_files = bool(_find_calls(nodes, FILE_FUNCTIONS))
    make_arguments = (node for call in _find_calls(nodes, {"make"}) for node in ast.walk(call))
    return Analysis(
        "\n".join(lines).rstrip(),
        frozenset(name.partition(":")[0] for name in modules),
        frozenset(name for name in strings if executes_files and name.endswith(".py")),
        frozenset(_find_strings(make_arguments)),
        has_computed_import,
    )


def _is_main_guard(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) == "__name__ == '__main__'"
    )


def _get_lines(statement: ast.stmt, lines: list[str]) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [ast.unparse(statement)]
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return lines[first - 1 : statement.end_lineno]


def _find_calls(nodes: Iterable[ast.AST], function_names: set[str]) -> list[ast.Call]:
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return [
        call
        for call in calls
        if getattr(call.func, "attr", getattr(call.func, "id", None)) in function_names
    ]


def _find_strings(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _find_imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name.replace("*", "__init__") for alias in node.names)


def _get_name_pattern(node: ast.AST) -> str:
    """Return `levels.*` for `f"levels.{name}"`, `"levels." + name` or `"levels.%s"`, else ""."""

    def convert(part: ast.AST) -> str:
        match part:
            case ast.Constant(value=str(text)):
                return re.sub(r"\{\w*\}|%[sd]", "*", text)
            case ast.JoinedStr():
                return "".join(map(convert, part.values))
            case ast.BinOp(op=ast.Add()):
                return convert(part.left) + convert(part.right)
            case ast.FormattedValue():
                return convert(part.value)
            case ast.Name(id="__package__" | "__name__"):
                return ""
        return "*"

    pattern = re.sub(r"\*+", "*", convert(node))
    return pattern if re.fullmatch(r"[\w.]+\*[\w.*]*", pattern) else ""


def _slice_script(statements: list[ast.stmt], names: frozenset[str]) -> list[ast.stmt]:
    """Return the statements that define or modify `names`, and those that they depend on."""
    statements = list(_flatten_script(statements))
    required_names = set(names)
    selected: set[ast.stmt] = set()
    # A function that defines and registers a class passes its arguments to it in a closure.
    factory_names = {
        statement.name
        for statement in statements
        if isinstance(statement, ast.FunctionDef) and _find_calls(ast.walk(statement), {"register"})
    }

    def is_required(statement: ast.stmt) -> bool:
        factory_calls = _find_calls(ast.walk(statement), factory_names & required_names)
        return bool(factory_calls or _find_written_names(statement) & (required_names | {"*"}))

    while added := set(filter(is_required, set(statements) - selected)):
        selected |= added
        required_names.update(*map(_find_free_names, added))
    return [statement for statement in statements if statement in selected]


def _find_free_names(node: ast.AST) -> set[str]:
    """Return the names that `node` uses, without the parameters and locals of its functions."""
    if isinstance(node, ast.Name):
        return {node.id}
    names: set[str] = set().union(*map(_find_free_names, ast.iter_child_nodes(node)))
    if not isinstance(node, ast.FunctionDef):
        return names
    outer_names = set().union(*map(_find_free_names, [node.args, *node.decorator_list]))
    for child in ast.walk(node):
        match child:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                names.discard(name)
            case ast.Global() | ast.Nonlocal():
                outer_names.update(child.names)
    return names | outer_names


def _flatten_script(statements: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """Omit calls of inferl's commands, and open the blocks that hold them. Split imports."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module, level = statement.module, statement.level
            yield from (ast.ImportFrom(module, [alias], level) for alias in statement.names)
        elif isinstance(statement, ast.ExceptHandler | ast.match_case):
            yield from _flatten_script(statement.body)
        elif not isinstance(statement, ast.stmt):
            continue
        elif _is_main_guard(statement) or _calls_command(statement):
            yield from _flatten_script(ast.iter_child_nodes(statement))
        else:
            yield statement


def _calls_command(statement: ast.stmt) -> bool:
    """A method such as `model.train()` is not one of inferl's commands."""
    return not isinstance(statement, ast.ClassDef) and any(
        isinstance(call.func, ast.Name) or ast.unparse(call.func).startswith("inferl.")
        for call in _find_calls(ast.walk(statement), COMMANDS)
    )


def _find_written_names(node: ast.AST) -> set[str]:
    """Return the names that `node` binds or may mutate. `<lambda>` stands for a registered one."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            declarations = (child for child in ast.walk(node) if isinstance(child, ast.Global))
            return {node.name}.union(*(declaration.names for declaration in declarations))
        case ast.alias():
            return {node.asname or node.name.partition(".")[0]}
        case ast.Call() if _find_calls([node], {"register"}):
            return {"<lambda>"} if any(isinstance(n, ast.Lambda) for n in ast.walk(node)) else set()
        case ast.Expr(value=ast.Call(func=ast.Attribute() as method) as call) if not _find_calls(
            [call], {"register"}
        ):
            return _get_root_names(method)
        case (
            ast.Name(ctx=ast.Store())
            | ast.Attribute(ctx=ast.Store())
            | ast.Subscript(ctx=ast.Store())
        ):
            return _get_root_names(node)
    return set().union(*map(_find_written_names, ast.iter_child_nodes(node)))


def _get_root_names(node: ast.AST) -> set[str]:
    """Return {"a"} for `a.b[c]`, and an empty set if the expression starts with no name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()
