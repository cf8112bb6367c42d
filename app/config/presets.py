"""Finds the packaged presets and other config files by name."""

import os
from pathlib import Path

from inferl import configs
from inferl.errors import BadInputError, format_suggestion

CONFIG_DIRECTORY = Path(configs.__file__).parent


def list_presets() -> dict[str, Path]:
    """Return the path of each preset, by name."""
    return list_config_files("presets")


def list_config_files(subdirectory: str) -> dict[str, Path]:
    """Return the packaged YAML files under `subdirectory`, sorted by name.

    Files whose names start with an underscore are omitted, since they exist only to be extended.
    """
    root = CONFIG_DIRECTORY / subdirectory
    paths_by_name = {
        path.relative_to(root).with_suffix("").as_posix(): path for path in root.rglob("[!_]*.yaml")
    }
    return dict(sorted(paths_by_name.items()))


def find_config_file(source: str, base_directory: Path) -> Path:
    """Return the path of the preset `source`, or of that file relative to `base_directory`."""
    preset_paths = list_presets()
    if source.lower() in preset_paths:
        return preset_paths[source.lower()]
    path = base_directory / Path(source).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") or os.path.isfile(path):
        return path
    advice = format_suggestion(source.lower(), preset_paths) or " `inferl list` lists the presets."
    raise BadInputError(f"Unknown preset {source[:200]!r}.{advice}")
