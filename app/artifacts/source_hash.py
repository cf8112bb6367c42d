"""Hashes the user's own code that a run depends on, so that studies and resumes detect edits.

The files are found by static analysis, starting from the config and the environment's spec. So the
set does not depend on what else a process has imported.
"""

import hashlib
import importlib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.util import resolve_name
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferl.app.artifacts.source_analysis import ENTRY_POINT, MODULE_NAME, analyze_source
from inferl.app.config.schema import Config
from inferl.errors import BadInputError
from inferl.importing import (
    add_working_directory_to_path,
    find_top_level_spec,
    get_loaded_source,
    is_user_file,
)
from inferl.object_registry import list_object_references

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

MAIN_MODULES = ("__main__", "__mp_main__")  # multiprocessing imports the script as the second


def hash_sources(config: Config, from_disk: bool = False) -> dict[str, str]:
    """Return the SHA-256 of each source file, sorted by key. No key holds a path.

    Args:
        config: Its `env`, `net.layers`, `algo` and `rule` name the code.
        from_disk: Hash what a new process would load, not what this process has loaded.

    Returns:
        Hashes by module name. `__main__` covers only the script's definitions that the run uses.
    """
    return _SourceGraph(config, from_disk).compute_hashes()


def require_unchanged_sources(saved_hashes: dict[str, str], config: Config) -> None:
    """Raise BadInputError if a file's hash differs from the one in `saved_hashes`."""
    if config.allow_code_changes or not saved_hashes:
        return
    graph = _SourceGraph(config, from_disk=False)
    changed = [
        str(graph.paths.get(key, key))
        for key, digest in graph.compute_hashes().items()
        if saved_hashes.get(key, digest) != digest
    ]
    if changed:
        raise BadInputError(
            f"Code has changed since the checkpoint was saved: {', '.join(changed)}. Continuing "
            "would mix the results of both versions. Revert the edit, start a new run, or pass "
            "allow_code_changes=true."
        )


class _SourceGraph:
    """The transitive dependencies of a config, excluding installed libraries."""

    def __init__(self, config: Config, from_disk: bool) -> None:
        from inferl.datamodules.envs.specs import (
            load_spec,  # here, so --help does not import Gymnasium
        )

        self.paths: dict[str, Path] = {}
        self._from_disk = from_disk
        self._texts: dict[str, str] = {}
        self._visited: set[str] = set()
        self._script_names: set[str] = set()
        add_working_directory_to_path()
        importlib.invalidate_caches()
        spec = None
        with suppress(BadInputError):  # making the environment reports the error
            spec = load_spec(config.env)
        values = asdict(config)
        arguments = [config.env.kwargs, config.env.wrappers, values["algo"], values["rule"]]
        arguments.append(spec.kwargs if spec else {})
        self._argument_strings = set(_walk_strings(arguments))
        if spec:
            self._add_spec(spec, vectorize=config.env.vectorize)
            if self._texts and ":" not in config.env.id:  # no module is known to register it
                self._texts[f"the registration of {spec.id}"] = _describe_spec(spec)
        names = {config.env.id, config.net.layers or "", *self._argument_strings}
        for name, _ in config.env.list_wrappers():
            if ":" not in name:  # a dotted path, as LightningCLI writes it
                names.add(":".join(name.rsplit(".", 1)))
        for name in sorted(names.union(*map(list_object_references, names))):
            if ENTRY_POINT.fullmatch(name):
                self._add_reference(name)

    def compute_hashes(self) -> dict[str, str]:
        texts = sorted(self._texts.items())
        return {key: hashlib.sha256(text.encode()).hexdigest() for key, text in texts}

    def _add_spec(self, spec: "EnvSpec", *, vectorize: bool = False) -> None:
        from inferl.datamodules.envs.specs import list_code_references

        for reference in list_code_references(spec, vectorize=vectorize):
            self._add_reference(reference)

    def _add_reference(self, reference: str) -> None:
        module_name, _, qualified_name = reference.partition(":")
        if module_name not in MAIN_MODULES:
            self._add_module(module_name)
            return
        script = sys.modules["__main__"]
        file_name = getattr(sys.modules.get(module_name, script), "__file__", None)
        names = set(qualified_name.split("."))
        if file_name and is_user_file(file_name) and not names <= self._script_names:
            self._script_names |= names
            self._add_file("__main__", file_name, script.__package__ or "")

    def _add_module(self, name: str) -> None:
        """Add the files that importing `name` runs, which include its parent packages'."""
        if name in self._visited or not re.fullmatch(r"[\w*]+(\.[\w*]+)*", name):
            return
        self._visited.add(name)
        parts = name.split(".")
        directories: list[str] | None = None
        for depth, part in enumerate(parts):
            module_name = ".".join(parts[: depth + 1])
            if "*" in part:
                for match in _glob_modules(part, sys.path if directories is None else directories):
                    self._add_module(".".join([*parts[:depth], match, *parts[depth + 1 :]]))
                return
            file_name, directories = self._locate_module(module_name, directories)
            if file_name and not is_user_file(file_name):
                return
            if file_name and module_name not in self.paths:
                package = module_name if directories else module_name.rpartition(".")[0]
                self._add_file(module_name, file_name, package)

    def _locate_module(
        self, name: str, directories: list[str] | None
    ) -> tuple[str | None, list[str]]:
        """Return the module's file and its submodules' directories, without importing it."""
        if name in MAIN_MODULES:
            return None, []
        spec = None if self._from_disk else getattr(sys.modules.get(name), "__spec__", None)
        if spec is None and directories is None:  # editable installs have finders of their own
            spec = find_top_level_spec(name)
        if spec is not None:
            return spec.origin, list(spec.submodule_search_locations or ())
        stems = [Path(directory, name.rpartition(".")[2]) for directory in directories or ()]
        for stem in stems:
            if (stem / "__init__.py").is_file():
                return str(stem / "__init__.py"), [str(stem)]
            if stem.with_suffix(".py").is_file():
                return f"{stem}.py", []
        return None, [str(stem) for stem in stems if stem.is_dir()]

    def _add_file(self, key: str, file_name: str, package: str) -> None:
        from inferl.datamodules.envs.specs import get_registered_spec

        path, is_script = Path(file_name), key == "__main__"
        is_loaded = (is_script or key in sys.modules) and not self._from_disk
        source = get_loaded_source(file_name) if is_loaded else None
        if source is None and not path.is_file():
            return
        script_names = frozenset(self._script_names) if is_script else None
        analysis = analyze_source(path.read_bytes() if source is None else source, script_names)
        self.paths[key], self._texts[key] = path, analysis.text
        names = set(analysis.modules)
        if analysis.has_computed_import:
            names.update(filter(MODULE_NAME.fullmatch, self._argument_strings))
        for name in sorted(names):
            with suppress(ImportError):  # it is relative, and there is no such parent package
                self._add_module(resolve_name(name, package))
        for name in sorted(analysis.files - self.paths.keys()):
            for candidate in (path.parent / name, Path(name).absolute()):
                if candidate.name not in self.paths and is_user_file(str(candidate)):
                    self._add_file(candidate.name, str(candidate), "")
        for env_id in sorted(analysis.env_ids):
            if spec := get_registered_spec(env_id):
                self._add_spec(spec)


def _glob_modules(pattern: str, directories: list[str]) -> list[str]:
    files = [
        file
        for directory in directories
        if is_user_file(os.path.join(directory, "__init__.py"))
        for suffix in (".py", "/__init__.py")
        for file in Path(directory).glob(pattern + suffix)
    ]
    return sorted(file.parent.name if file.stem == "__init__" else file.stem for file in files)


def _walk_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk_strings(item)


def _describe_spec(spec: "EnvSpec") -> str:
    """Return what `gym.register` was given, in a form that is equal on every machine."""
    import numpy as np

    from inferl.datamodules.envs.specs import list_code_references

    def normalize(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, str):
            return os.path.basename(value) if os.path.isabs(value) else value
        if isinstance(value, dict):
            return [[normalize(key), normalize(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return list(map(normalize, value))
        return value if isinstance(value, int | float) else None

    references = [name.replace("__mp_main__", "__main__") for name in list_code_references(spec)]
    arguments = [spec.kwargs, *(wrapper.kwargs for wrapper in spec.additional_wrappers)]
    bound_arguments = getattr(spec.entry_point, "keywords", None)
    return json.dumps(normalize([references, spec.max_episode_steps, arguments, bound_arguments]))
