"""Run directories, checkpoints and their migrations."""
