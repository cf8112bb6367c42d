"""An output loss that autograd derives from a function. It runs on torch only."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON

type LossFunction = Callable[[torch.Tensor], torch.Tensor]

# The relative error within which a loss counts as ½c|output - target|².
SQUARED_LOSS_TOLERANCE = 1e-4


class AutogradLoss(NamedTuple):
    """Implements `OutputLoss`. Build it with `make_autograd_loss`.

    Attributes:
        function: Maps outputs [batch, outputs] to losses [batch], independently for each sample.
        batch_output: Fills the rows that `row_indices` omits, since `function` needs them all.
        row_indices: The samples that this loss covers.
        squared_weight: c, if the loss is ½c|output - target|². Shape [batch].
    """

    function: LossFunction
    batch_output: torch.Tensor
    row_indices: torch.Tensor
    squared_weight: torch.Tensor | None = None

    def compute_loss(self, output: torch.Tensor) -> torch.Tensor:
        losses = self.function(self.batch_output.index_copy(0, self.row_indices, output))
        return losses[self.row_indices].to(output.dtype)

    def compute_output_gradient(self, output: torch.Tensor) -> torch.Tensor:
        return torch.func.grad(lambda rows: self.compute_loss(rows).sum())(output).detach()

    def multiply_hessian(self, output: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
        """Multiply each row of `vectors` [batch, outputs] by that sample's Hessian."""
        compute_gradient = torch.func.grad(lambda rows: self.compute_loss(rows).sum())
        product: torch.Tensor = torch.func.vjp(compute_gradient, output)[1](vectors)[0]
        return product.detach()

    def estimate_curvature(self, output: torch.Tensor) -> torch.Tensor:
        """Return the second derivative along the gradient, or 0 where that is negative."""
        gradient = self.compute_output_gradient(output)
        curvature = ops.dot_rows(gradient, self.multiply_hessian(output, gradient))
        return torch.relu(curvature / (ops.dot_rows(gradient, gradient) + DIVISION_EPSILON))

    def get_squared_weight(self) -> torch.Tensor | None:
        return None if self.squared_weight is None else self.squared_weight[self.row_indices]

    def find_clip_boundary(self, output: torch.Tensor) -> None:
        return None

    def write_loss_parameter_gradient(
        self, output: torch.Tensor, output_error: torch.Tensor, gradient: torch.Tensor
    ) -> None:
        pass

    def select_rows(self, row_indices: torch.Tensor) -> "AutogradLoss":
        return self._replace(row_indices=self.row_indices[row_indices])


def make_autograd_loss(function: LossFunction, output: torch.Tensor) -> AutogradLoss:
    """Wrap `function`, and detect at the feedforward `output` whether it is a squared loss."""
    loss = AutogradLoss(function, output, ops.arange_rows(output))
    probe = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    product = loss.multiply_hessian(output, probe)
    weight = ops.dot_rows(probe, product) / ops.dot_rows(probe, probe)
    gradient = loss.compute_output_gradient(output)
    pairs = (
        (product, ops.scale_rows(weight, probe)),
        (2 * weight * loss.compute_loss(output), ops.dot_rows(gradient, gradient)),
    )
    is_squared = all(left.allclose(right, SQUARED_LOSS_TOLERANCE, atol=0) for left, right in pairs)
    return loss._replace(squared_weight=weight if is_squared else None)
