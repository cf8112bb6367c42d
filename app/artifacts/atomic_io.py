"""Writes that leave either the old file or the complete new one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from inferl.errors import BadInputError


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once the block has completed."""
    # The name is fixed, so the next write reclaims what a killed process left. The run directory's
    # lock excludes other writers.
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError into a BadInputError that names `path`, which the user chose."""
    try:
        yield
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}.") from None


def slugify_label(label: str) -> str:
    """Return `label` as a directory name."""
    return re.sub(r"[^\w.]+", "-", label)[:100]


def write_text(path: Path, text: str) -> None:
    with open_atomic(path) as file:
        file.write(text.encode())


def append_text(path: Path, text: str) -> None:
    """Append all of `text` or, on a full disk, none of it."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(text.encode())
    except OSError:
        os.truncate(path, size)
        raise
