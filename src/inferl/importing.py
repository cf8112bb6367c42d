"""Imports users' modules from the working directory or `sys.path`, and records their source."""

import os
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from inferl.object_registry import (
    FACTORY_SUFFIX,
    UnavailableObjectError,
    get_registered_object,
    is_process_local,
)

# In a checkout, the subpackages are symbolic links, so a file has two paths.
_PACKAGE_DIRECTORIES = [Path(__file__).parent, *Path(__file__).parent.glob("*/")]
_LIBRARY_DIRECTORIES = tuple(
    f"{directory}{os.sep}"
    for directory in (
        Path(os.__file__).parent,
        *_PACKAGE_DIRECTORIES,
        *map(Path.resolve, _PACKAGE_DIRECTORIES),
    )
)
_loaded_sources: dict[str, bytes] = {}  # by file name


def import_object(name: str) -> Any:
    """Return the object `my_module:name`, the module `my_module:`, or a registered object."""
    if (registered := get_registered_object(name)) is not None:
        return registered
    add_working_directory_to_path()
    try:
        return pkgutil.resolve_name(name.removesuffix(FACTORY_SUFFIX))
    except (AttributeError, ValueError):
        if is_process_local(name):
            raise UnavailableObjectError(name) from None
        raise


def add_working_directory_to_path() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that no file there can shadow a library


def format_import_error(error: Exception) -> str:
    """Describe an exception from users' code, with a suggestion if a module was not found."""
    if isinstance(error, UnavailableObjectError):
        return f"{error}."
    reason = f"{type(error).__name__}: {str(error).rstrip('.')}"
    if not (isinstance(error, ModuleNotFoundError) and error.name):
        return f"{reason}."
    if error.name.partition(".")[0] in ("app", "datamodules", "modules"):
        return f"{reason}. inferl's own modules start with `inferl.`."
    return f"{reason}. If it is yours, run from its directory or put that on PYTHONPATH."


def is_user_file(file_name: object) -> bool:
    """Return whether `file_name` is Python source outside inferl and the installed libraries."""
    return (
        isinstance(file_name, str)
        and file_name.endswith(".py")
        and not file_name.startswith(_LIBRARY_DIRECTORIES)
        and {"site-packages", "dist-packages"}.isdisjoint(file_name.split(os.sep))
    )


def find_top_level_spec(name: str) -> ModuleSpec | None:
    """Return the spec that a first import of `name` would use. Nothing is imported or recorded."""
    finders = (finder for finder in sys.meta_path if not isinstance(finder, _SourceRecorder))
    return _find_spec(finders, name)


def _find_spec(
    finders: Iterable[Any], name: str, path: Any = None, target: Any = None
) -> ModuleSpec | None:
    specs = (
        finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec")
    )
    return next(filter(None, specs), None)


def get_loaded_source(file_name: str) -> bytes | None:
    """Return the file's content when this process imported it, or inferl if that was later."""
    return _loaded_sources.get(file_name)


def _record_source(file_name: Any) -> None:
    if is_user_file(file_name):
        with suppress(OSError):
            _loaded_sources[file_name] = Path(file_name).read_bytes()


class _SourceRecorder:
    """An import hook, since Python keeps no copy of the source that it has loaded."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        if spec := _find_spec(later_finders, name, path, target):
            _record_source(spec.origin)
        return spec


def _start_recording_sources() -> None:
    for module in list(sys.modules.values()):
        with suppress(AttributeError):  # `getattr` would make a lazy module load
            _record_source(object.__getattribute__(module, "__file__"))
    sys.meta_path.insert(0, _SourceRecorder())


_start_recording_sources()
