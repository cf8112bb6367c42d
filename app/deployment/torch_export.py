"""Serializes a policy with `torch.export`, whose archives hold a graph and no Python code.

TorchScript is not an option: torch 2.11 deprecates it, and torch 2.16 has no `torch.jit.load`.
"""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map

from inferl.app.deployment.export_validation import ExportError, ModelFunction
from inferl.app.deployment.observations import nest_leaf_values
from inferl.app.deployment.torch_policy import TRACED_BATCH_SIZE, TorchPolicy, UnbatchedPolicy
from inferl.datamodules.envs.observations import iterate_leaf_values

METADATA_FILENAME = "metadata.json"


class _StructuredPolicy(nn.Module):
    """Maps a batch with the structure of the observation space, and any mask, to named outputs."""

    def __init__(self, policy: TorchPolicy, model: Callable[..., Any]) -> None:
        super().__init__()
        self.space = policy.agent.spaces.encode.space
        self.output_names = policy.output_names
        self.model = model

    def forward(
        self, observation: Any, action_mask: torch.Tensor | None = None
    ) -> dict[str, torch.Tensor]:
        masks = [] if action_mask is None else [action_mask]
        outputs = self.model(*iterate_leaf_values(self.space, observation), *masks)
        return dict(zip(self.output_names, outputs, strict=True))


class _SampleLoop(nn.Module):
    def __init__(self, sample_model: nn.Module) -> None:
        super().__init__()
        self.sample_model = sample_model

    def forward(self, *observation: torch.Tensor) -> Any:
        from torch._higher_order_ops.map import map as map_rows

        def run_sample(leaves: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            return tuple(output.clone() for output in self.sample_model(*leaves))  # no aliases

        return map_rows(run_sample, observation)


def serialize_batched(policy: TorchPolicy, metadata: dict[str, str]) -> bytes:
    with _translate_errors():
        return _serialize_model(policy, policy, metadata)


def serialize_sample_loop(policy: TorchPolicy, metadata: dict[str, str]) -> bytes:
    """Export a model of one sample, inside a loop over the batch."""
    with _translate_errors():
        program = torch.export.export(UnbatchedPolicy(policy), policy.make_examples(()))
        sample_model = program.run_decompositions().module(check_guards=False)
        return _serialize_model(policy, _SampleLoop(sample_model), metadata)


def load_model(data: bytes, policy: TorchPolicy) -> ModelFunction:
    with _translate_errors():
        model = torch.export.load(io.BytesIO(data)).module()

    def run_model(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = model(*_nest_arguments(policy, map(torch.tensor, batch.values())))
        return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}

    return run_model


def _nest_arguments(policy: TorchPolicy, batches: Iterator[torch.Tensor]) -> tuple[Any, ...]:
    """Convert a batch for each of `policy.leaves` to the observation and any action mask."""
    return nest_leaf_values(policy.agent.spaces.encode.space, batches), *batches


def _serialize_model(policy: TorchPolicy, model: nn.Module, metadata: dict[str, str]) -> bytes:
    examples = _nest_arguments(policy, iter(policy.make_examples((TRACED_BATCH_SIZE,))))
    batch = torch.export.Dim("batch")
    program = torch.export.export(
        _StructuredPolicy(policy, model),
        examples,
        dynamic_shapes=tree_map(lambda _: {0: batch}, examples),
    )
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # has this machine's paths
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={METADATA_FILENAME: json.dumps(metadata)})
    return buffer.getvalue()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tracing runs the user's network, and has no common error class
        raise ExportError(error) from error
