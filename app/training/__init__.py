"""One training run: building, launching, signals and exit codes."""
