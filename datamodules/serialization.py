"""Converts experience to and from the tensors and built-in types that a checkpoint can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from inferl.datamodules.interface import EnvStep, Episodes, Minibatch, Transitions, load_batch

_BATCH_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (Transitions, Minibatch, Episodes)}


def to_tensors(columns: EnvStep | Transitions) -> dict[str, torch.Tensor]:
    """Return the arrays in `columns` as tensors, by field name and without copying."""
    return {name: torch.from_numpy(column) for name, column in columns._asdict().items()}


def from_tensors[Columns: (EnvStep, Transitions)](
    columns_type: type[Columns], tensors: Mapping[str, torch.Tensor]
) -> Columns:
    """Invert `to_tensors`, without copying."""
    return columns_type(**{name: tensor.numpy() for name, tensor in tensors.items()})


def serialize_transition(transition: Transitions) -> dict[str, Any]:
    """Convert the arrays of a single transition to tensors, and its scalars to built-in types."""
    fields = {name: np.asarray(value) for name, value in transition._asdict().items()}
    return {
        name: torch.from_numpy(value) if value.ndim else value.item()
        for name, value in fields.items()
    }


def deserialize_transition(state: dict[str, Any]) -> Transitions:
    return Transitions(**{name: _deserialize_field(value) for name, value in state.items()})


def serialize_batch(batch: Any) -> dict[str, Any]:
    batch = load_batch(batch)
    return {"type": type(batch).__name__, "fields": list(map(_serialize_field, batch))}


def deserialize_batch(state: dict[str, Any]) -> Any:
    return _BATCH_TYPES[state["type"]](*map(_deserialize_field, state["fields"]))


def _serialize_field(value: Any) -> Any:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _deserialize_field(value: Any) -> Any:
    if isinstance(value, tuple):
        return slice(*value)
    return value.numpy() if torch.is_tensor(value) else value
