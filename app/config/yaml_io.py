"""Size-limited YAML in which `1e6` and `010` are decimal, `None` is null, `no` is false."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from inferl.app.config.separators import describe_ambiguity, find_ambiguous_pair
from inferl.errors import BadInputError

MAX_FILE_BYTES = 1_000_000
MAX_YAML_NODES = 10_000
MAX_NESTING_DEPTH = 16
MAX_NUMBER_LENGTH = 4300  # Python's limit for conversion between int and str

_TAG_PREFIX = "tag:yaml.org,2002:"
_BOOLEAN_STRINGS = "yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF"
# The quantifiers are possessive: backtracking would be quadratic in the number of digits.
_DIGITS = "[0-9][0-9_]*+"
_SCALAR_PATTERNS = {
    "null": "~|null|Null|NULL|None|",
    "bool": f"true|True|TRUE|false|False|FALSE|{_BOOLEAN_STRINGS}",
    "int": f"[-+]?{_DIGITS}",
    "float": rf"[-+]?(({_DIGITS}\.?[0-9]*+|\.[0-9]++)([eE][-+]?[0-9]++)?|\.inf)|\.nan",
    "merge": "<<",
}


@dataclass(frozen=True, repr=False)
class Scalar:
    """A number or boolean whose source `text` differs from `str(value)`, such as 007 or 1.10."""

    text: str
    value: bool | int | float

    def __repr__(self) -> str:
        return self.text


def make_nesting_error(source: str) -> BadInputError:
    return BadInputError(f"{source} nests more than {MAX_NESTING_DEPTH} levels deep.")


def make_number_length_error(source: str) -> BadInputError:
    return BadInputError(f"{source} has a number of more than {MAX_NUMBER_LENGTH:,} digits.")


def _make_node_count_error(source: str) -> BadInputError:
    return BadInputError(f"{source} has more than {MAX_YAML_NODES:,} values.")


class _ConfigLoader(yaml.SafeLoader):
    """Resolves scalars by _SCALAR_PATTERNS, and rejects duplicate keys and ambiguous commas."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def __init__(self, stream: str | bytes, source: str) -> None:
        super().__init__(stream)
        self._source = source
        self._node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Validate each node as it is parsed, so that oversized input fails early."""
        self._node_count += 1
        if self._node_count > MAX_YAML_NODES:
            raise _make_node_count_error(self._source)
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.CollectionNode) and not is_alias:
            if pair := find_ambiguous_pair(node):
                left, right = pair
                raise BadInputError(
                    f"{self._source}, line {left.start_mark.line + 1}: "
                    f"{describe_ambiguity(left.value, right.value)}, "
                    "and put a space after each comma between items."
                )
            if isinstance(node, yaml.MappingNode):
                self._validate_keys(node)
        return node

    def _validate_keys(self, node: yaml.MappingNode) -> None:
        """Reject duplicate keys, such as 1 and 01. A key named `on` or `no` remains a string."""
        names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if re.fullmatch(_BOOLEAN_STRINGS, key.value):
                key.tag = f"{_TAG_PREFIX}str"
            name = key.value if key.value == "<<" else unwrap_scalars(self.construct_object(key))
            if name in names:
                problem = f"{key.value:.80} is set twice"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            names.add(name)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {unwrap_scalars(key): value for key, value in mapping.items()}

    def construct_typed_scalar(self, node: yaml.ScalarNode) -> Any:
        """Construct a bool, int or float, as a Scalar if its source text would be lost."""
        source_text = str(self.construct_scalar(node))
        if len(source_text) > MAX_NUMBER_LENGTH:
            raise make_number_length_error(self._source)
        if node.tag == f"{_TAG_PREFIX}int":
            value = self.construct_integer(node)
        else:
            value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return value if str(value) == source_text else Scalar(source_text, value)

    def construct_integer(self, node: yaml.ScalarNode) -> Any:
        return int(node.value.replace("_", ""))


class SweepLoader(_ConfigLoader):
    """Reads numbers as `wandb sweep` does, with `yaml.safe_load`: 010 is 8 and 0x10 is 16.

    An agent passes other unquoted scalars, such as 1e-3 and None, on the command line, so the
    base class's rules apply to them.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = yaml.resolver.Resolver().resolve(kind, value, implicit)
        is_number = tag in (f"{_TAG_PREFIX}int", f"{_TAG_PREFIX}float")
        return tag if is_number else super().resolve(kind, value, implicit)

    def construct_integer(self, node: yaml.ScalarNode) -> Any:
        try:
            return self.construct_yaml_int(node)
        except ValueError:  # 08 is not octal, so W&B passes it as text
            return super().construct_integer(node)


class _ConfigDumper(yaml.SafeDumper):
    """Quotes each string that _ConfigLoader or `yaml.safe_load` would parse as another type."""


for _tag, _pattern in _SCALAR_PATTERNS.items():
    for _class in (_ConfigLoader, _ConfigDumper):
        _class.add_implicit_resolver(f"{_TAG_PREFIX}{_tag}", re.compile(f"({_pattern})$"), None)
for _tag in ("bool", "int", "float"):
    _ConfigLoader.add_constructor(f"{_TAG_PREFIX}{_tag}", _ConfigLoader.construct_typed_scalar)


def unwrap_scalars(value: Any) -> Any:
    """Return a copy of `value` with each Scalar replaced by its number or boolean."""
    if isinstance(value, dict):
        return {key: unwrap_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unwrap_scalars(item) for item in value]
    return value.value if isinstance(value, Scalar) else value


def parse_yaml(
    text: str | bytes, source: str, loader_class: type[_ConfigLoader] = _ConfigLoader
) -> Any:
    """Parse one YAML document. The result may contain Scalars. `source` names it in errors."""
    try:
        loader = loader_class(text, source)
        root = loader.get_single_node()
        if root is None:
            return None
        _validate_expanded_size(root, source)
        return loader.construct_document(root)
    except RecursionError:
        raise make_nesting_error(source) from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = f"{source} is not valid YAML{line}: {error.problem}.{_format_advice(error)}"
        raise BadInputError(message) from None
    except BadInputError:
        raise
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadInputError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _format_advice(error: yaml.MarkedYAMLError) -> str:
    """Name a likely cause of `error` that PyYAML's message omits, or return ""."""
    if str(error.problem).endswith("but got '{'"):
        return " Quote a ${...} that is inside braces or brackets."
    if error.problem_mark and ":\N{NO-BREAK SPACE}" in str(error.problem_mark.buffer):
        return " Replace the non-breaking space (U+00A0) after a colon by a space."
    return ""


def _validate_expanded_size(root: yaml.Node, source: str) -> None:
    """Apply the size limits with aliases expanded: a few lines can denote a billion values."""
    pending = [(root, 0)]
    node_count = 0
    character_count = 0
    while pending:
        node, depth = pending.pop()
        node_count += 1
        if depth > MAX_NESTING_DEPTH:
            raise make_nesting_error(source)
        if node_count > MAX_YAML_NODES:
            raise _make_node_count_error(source)
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            pending += [(item, depth + 1) for pair in node.value for item in pair]
        elif (character_count := character_count + len(node.value)) > MAX_FILE_BYTES:
            raise BadInputError(f"{source} expands to more than {MAX_FILE_BYTES:,} characters.")


def read_yaml(path: Path) -> dict[Any, Any]:
    """Read a YAML mapping as built-in types."""
    return dict(unwrap_scalars(read_with_source_text(path)))


def read_with_source_text(
    path: Path, loader_class: type[_ConfigLoader] = _ConfigLoader
) -> dict[Any, Any]:
    """Read a YAML mapping, with a Scalar for each value whose meaning depends on its type."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    values = parse_yaml(data, str(path), loader_class)
    if not isinstance(values, dict):
        raise BadInputError(f"{path} must contain a YAML mapping, such as `steps: 1000`.")
    return values


def dump_yaml(values: Any) -> str:
    """Serialize built-in `values` in their key order, so that `parse_yaml` restores them."""
    return yaml.dump(values, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)
