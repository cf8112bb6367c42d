"""Writes checkpoint files atomically, and reads them without running pickled code."""

import pickle
import shlex
import zipfile
import zlib
from pathlib import Path
from typing import Any

import inferl.app.training.preload  # noqa: F401

# isort: split
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch.utils._pytree import tree_leaves, tree_map_only

from inferl.app.artifacts import atomic_io
from inferl.app.artifacts.migrations import migrate_checkpoint
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.registry import get_datamodule_path
from inferl.errors import BadInputError, TrainingError

FORMAT_VERSION = 5


class UnreadableCheckpointError(BadInputError):
    """The checkpoint file is missing, corrupt or not a checkpoint."""


def load_checkpoint(path: Path, *, include_experience: bool = True) -> dict[str, Any]:
    """Return the migrated checkpoint, with memory-mapped tensors whose checksums are verified.

    Args:
        path: The checkpoint file.
        include_experience: If false, the DataModule's `ranks` is empty. The buffers are then not
            read, so the time does not depend on their size.
    """
    try:
        return _read_file(path, include_experience)
    except UnreadableCheckpointError as error:
        raise UnreadableCheckpointError(f"{error}{_format_recovery_commands(path)}") from None


def _format_recovery_commands(path: Path) -> str:
    """Return the commands that use best.ckpt, if `path` is a last.ckpt beside an intact one."""
    run = RunDirectory(path.parent.parent)
    if path != run.last_checkpoint_path:
        return ""
    try:
        checkpoint = _read_file(run.best_checkpoint_path, include_experience=True)
    except BadInputError:
        return ""
    directory, config, best, last = (
        shlex.quote(str(item))
        for item in (run.path, run.config_path, run.best_checkpoint_path, run.last_checkpoint_path)
    )
    training_command = (
        f"cp {best} {last} && inferl resume {directory}"
        if is_resumable(checkpoint)
        else f"inferl train {config} init_from={best}"
    )
    step_count = get_datamodule_state(checkpoint)["progress"]["steps"]
    return (
        f" {run.best_checkpoint_path} is intact, from step {step_count:,}. To use it:\n"
        f"  inferl eval {directory} checkpoint=best\n"
        f"  inferl export {directory} policy.onnx checkpoint=best\n"
        f"  {training_command}"
    )


def _read_file(path: Path, include_experience: bool) -> dict[str, Any]:
    if not path.is_file():
        raise UnreadableCheckpointError(f"There is no checkpoint at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            checkpoint = _read_archive(path, archive, include_experience)
    except pickle.UnpicklingError:
        raise UnreadableCheckpointError(
            f"{path} is rejected: it holds more than tensors and built-in types."
        ) from None
    except Exception as error:  # corruption raises errors of almost any type
        cause = str(error).partition("\n")[0]
        raise UnreadableCheckpointError(f"{path} is corrupt: {cause}.") from None
    upgrade_checkpoint(checkpoint, str(path))
    return dict(checkpoint)


def _read_archive(path: Path, archive: zipfile.ZipFile, include_experience: bool) -> Any:
    """Load the file and verify its checksums, which `torch.load` does not."""
    storage_checksums = set()
    for entry in archive.infolist():
        if entry.filename.split("/")[1:-1] == ["data"]:
            storage_checksums.add((entry.file_size, entry.CRC))
        else:
            archive.read(entry)  # raises if the checksum does not match
    checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    if not include_experience and isinstance(checkpoint, dict):
        for state in checkpoint.values():
            if isinstance(state, dict) and "ranks" in state:
                state["ranks"] = []
    # torch does not report which entry holds a tensor, so any entry of that size may match.
    tensors = filter(torch.is_tensor, tree_leaves(checkpoint))
    storages = {(storage := tensor.untyped_storage()).data_ptr(): storage for tensor in tensors}
    for storage in storages.values():
        data = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
        if len(data) and (len(data), zlib.crc32(data.data)) not in storage_checksums:
            raise ValueError("a checksum does not match")
    return checkpoint


def is_resumable(checkpoint: dict[str, Any]) -> bool:
    """Return whether `checkpoint` has the state of training, besides the weights."""
    return "optimizer_states" in checkpoint


def upgrade_checkpoint(checkpoint: Any, path: str) -> None:
    """Migrate `checkpoint` in place to the current format. `path` names it in errors."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BadInputError(
            f"{path} has format version {version}, which is newer than this release's "
            f"({FORMAT_VERSION}). Upgrade inferl to open it."
        )
    is_released = version in range(1, FORMAT_VERSION + 1)
    if not is_released or not {"config", "spaces", "state_dict"} <= checkpoint.keys():
        raise UnreadableCheckpointError(f"{path} is not an inferl checkpoint.")
    migrate_checkpoint(checkpoint)


def get_datamodule_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the DataModule's state, which Lightning stores under its class name."""
    class_path = get_datamodule_path(checkpoint["config"]["algo"])
    state: dict[str, Any] = checkpoint[class_path.partition(":")[2]]
    return state


class AtomicCheckpointIO(TorchCheckpointIO):
    """Streams checkpoints to disk. Lightning's own writer buffers the whole file in memory.

    Attributes:
        preloaded: Results of `load_checkpoint` by path. Each replaces one read of that file.
    """

    def __init__(self) -> None:
        super().__init__()
        self.preloaded: dict[Path, dict[str, Any]] = {}

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "format_version" not in checkpoint:
            raise TrainingError("The algorithm's on_save_checkpoint must call super().")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with atomic_io.open_atomic(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:
                # torch's writer fails again as it closes, which hides a full disk.
                raise (error.__context__ or error) from None
            file.flush()
            if unsafe_globals := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
                raise TrainingError(
                    "A checkpoint can hold only tensors and built-in types, and this one needs "
                    f"{', '.join(sorted(unsafe_globals))}. See the algorithm's on_save_checkpoint."
                )

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        checkpoint = self.preloaded.pop(Path(path), None) or load_checkpoint(Path(path))
        # Optimizers keep the tensors that they load, which would keep the replaced file on disk.
        states = tree_map_only(torch.Tensor, torch.clone, checkpoint["optimizer_states"])
        return {**checkpoint, "optimizer_states": states}
