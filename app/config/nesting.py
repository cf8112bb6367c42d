"""Converts mappings with dotted keys to nested dictionaries."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from inferl.app.config.yaml_io import MAX_NESTING_DEPTH, make_nesting_error
from inferl.errors import BadInputError

type _KeyPath = tuple[Any, ...]


def nest_keys(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `values` with its dotted keys nested. If two keys conflict, the later one applies."""
    return _build_tree(_iterate_leaves(values))


def nest_unique_keys(values: Mapping[Any, Any], source: str) -> dict[str, Any]:
    """Nest dotted keys, and raise BadInputError if `values` sets one key in two spellings."""
    leaves = list(_iterate_leaves(values))
    # `env:` without a value may accompany `env.id: ...`.
    section_names = {path[0] for path, _ in leaves if len(path) > 1}
    leaves = [
        (path, value)
        for path, value in leaves
        if not (value is None and len(path) == 1 and path[0] in section_names)
    ]
    leaf_paths: set[_KeyPath] = set()
    section_paths: set[_KeyPath] = set()
    for path in (tuple(map(str, path)) for path, value in leaves if not isinstance(value, Mapping)):
        parents = {path[:length] for length in range(1, len(path))}
        if conflicts := leaf_paths & {path, *parents} or section_paths & {path}:
            raise BadInputError(
                f"{source}: {'.'.join(min(conflicts)):.200} is set twice, in dotted and "
                "nested form. Remove one of them."
            )
        leaf_paths.add(path)
        section_paths.update(parents)
    return _build_tree(leaves)


def _iterate_leaves(
    values: Mapping[Any, Any], prefix: _KeyPath = ()
) -> Iterator[tuple[_KeyPath, Any]]:
    """Yield the path and value of each leaf. The keys of a mapping under `kwargs` are not split."""
    for key, value in values.items():
        names = [key] if "kwargs" in prefix else str(key).split(".")
        if len(names) > MAX_NESTING_DEPTH:
            raise make_nesting_error(f"The key {key!r:.60}")
        if isinstance(value, Mapping) and value:
            yield from _iterate_leaves(value, (*prefix, *names))
        else:
            yield (*prefix, *names), value


def _build_tree(leaves: Iterable[tuple[_KeyPath, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in leaves:
        is_empty_section = isinstance(value, Mapping)
        section = tree
        for name in path if is_empty_section else path[:-1]:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        if not is_empty_section:
            section[path[-1]] = value
    return tree
