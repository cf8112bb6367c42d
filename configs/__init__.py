"""Presets, experiments and sweep files."""

if not __name__.startswith("inferl."):  # a second copy would define duplicate classes
    raise ImportError("Import this package as inferl.configs.")
