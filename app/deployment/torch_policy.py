"""An agent as a torch module that both export formats trace."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from inferl.app.deployment.agent import Agent
from inferl.app.deployment.masks import list_mask_inputs, parse_tensor_masks
from inferl.app.deployment.preprocessing import TorchPreprocessor, copy_to_tensor
from inferl.datamodules.envs.action_masks import MASK_KEY
from inferl.datamodules.envs.actions import (
    MAX_SINH_ARGUMENT,
    DiscreteDecoder,
    FactorizedDecoder,
)
from inferl.modules.objectives.factorized import make_padded_columns

TRACED_BATCH_SIZE = 2  # torch would treat a size of 1 as a constant


class TorchPolicy(nn.Module):
    """The encoder, the normalizer, the networks and the decoder, as operations that ONNX has.

    Attributes:
        leaves: The space of each input, by name. Any `action_mask` follows the observation's.
        mask_names: The inputs that hold the action mask.
        has_joint_outputs: Whether the network has one output per combination of factors.
        output_names: `action`, followed by any of `q_values`, `logits` and `value`.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        self.preprocessor = TorchPreprocessor(agent.spaces, agent.normalizer)
        self.leaves = dict(self.preprocessor.leaves)
        self.dtypes = list(agent.spaces.dtypes["observation"])
        self.mask_names = list_mask_inputs(agent.spaces)
        if MASK_KEY in self.mask_names:
            self.leaves[MASK_KEY] = spaces.MultiBinary(agent.spaces.mask_size)
            self.dtypes.append("bool")
        self.network = agent.module.to_torch_module()
        self.critic = agent.module.copy_critic()
        self.action_dtype = getattr(torch, agent.spaces.dtypes["action"])
        names = ["action", agent.module.get_output_name(), None if self.critic is None else "value"]
        self.output_names = list(filter(None, names))
        self.has_joint_outputs = "q_values" in names
        self.float().eval().requires_grad_(False)

    def forward(self, *batches: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Map a batch for each of `leaves` to a batch for each of `output_names`."""
        inputs, output = self.compute_outputs(batches)
        reward_scale = self.agent.normalizer.reward_scale
        results = {"action": self._decode(output).to(self.action_dtype)}
        for name in self.output_names[1:]:
            if name == "value" and self.critic is not None:
                results[name] = self.critic(inputs)[:, 0] * reward_scale
            else:
                results[name] = output * reward_scale if name == "q_values" else output
        return tuple(results.values())

    def compute_outputs(self, batches: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the network's inputs, and its outputs after masking."""
        inputs = self.preprocessor.preprocess_leaves(batches[: len(self.preprocessor.leaves)])
        output = self.network(inputs)
        if self.mask_names:
            batch_by_name = dict(zip(self.leaves, batches, strict=True))
            mask_batches = [batch_by_name[name] for name in self.mask_names]
            masks = parse_tensor_masks(mask_batches, self.agent.spaces.mask_size)
            output = self.agent.module.mask_outputs(output, masks)
        return inputs, output

    def make_examples(self, batch_shape: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
        """Return an input of zeros for each of `leaves`, with the leading axes `batch_shape`."""
        pairs = zip(self.leaves.values(), self.dtypes, strict=True)
        return tuple(
            copy_to_tensor(np.zeros((*batch_shape, *(leaf.shape or ())), dtype))
            for leaf, dtype in pairs
        )

    def _decode(self, output: torch.Tensor) -> torch.Tensor:
        decoder = self.agent.spaces.decode
        if isinstance(decoder, DiscreteDecoder):
            return output.argmax(1) + decoder.start_index
        if isinstance(decoder, FactorizedDecoder):
            return self._decode_factors(output, decoder)
        vector = output.double()
        if decoder.use_sinh is not None:  # ONNX Runtime has no float64 Sinh
            exponential = output.clamp(-MAX_SINH_ARGUMENT, MAX_SINH_ARGUMENT).double().exp()
            vector = torch.where(
                copy_to_tensor(decoder.use_sinh), (exponential - 1 / exponential) / 2, vector
            )
        action = copy_to_tensor(decoder.center) + copy_to_tensor(decoder.width) * vector
        low, high = (
            copy_to_tensor(bound.astype(np.float64)) for bound in (decoder.low, decoder.high)
        )
        action = action.maximum(low).minimum(high).reshape(-1, *decoder.space.shape)
        return action.round() if decoder.is_rounded else action

    def _decode_factors(self, output: torch.Tensor, decoder: FactorizedDecoder) -> torch.Tensor:
        if self.has_joint_outputs:
            joint_indices = np.array(list(np.ndindex(decoder.sizes)))
            indices = copy_to_tensor(joint_indices)[output.argmax(1)]
        else:
            indices = output[:, copy_to_tensor(make_padded_columns(decoder.sizes))].argmax(2)
        start = copy_to_tensor(decoder.start.astype(np.int64))
        return start + indices.reshape(-1, *start.shape)


class UnbatchedPolicy(nn.Module):
    """The same policy on one observation, with no batch axis.

    Code such as `x.view(len(x), -1)` makes torch trace a constant batch size. Samples are
    independent of each other in every valid network, so a loop over this gives the same results.
    """

    def __init__(self, policy: TorchPolicy) -> None:
        super().__init__()
        self.policy = policy
        self.eval()

    def forward(self, *observation: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(output[0] for output in self.policy(*(leaf[None] for leaf in observation)))
