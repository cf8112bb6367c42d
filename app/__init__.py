"""Commands, configuration, training runs, experiments and reports."""

if not __name__.startswith("inferl."):  # a second copy would have classes of its own
    raise ImportError("Import this package as inferl.app.")
