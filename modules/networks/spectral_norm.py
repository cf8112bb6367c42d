"""Estimates the spectral norm of a layer whose Jacobian is not available as a matrix."""

from collections.abc import Callable

import torch
from torch.nn import functional

POWER_ITERATION_COUNT = 30
FINITE_DIFFERENCE_STEP = 0.01


def estimate_spectral_norm(
    function: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor
) -> float:
    """Run power iteration on JᵀJ, with finite differences for Jv and autograd for Jᵀu.

    Args:
        function: Maps each row independently.
        inputs: The points at which the Jacobian J is evaluated. Shape [rows, features].

    Returns:
        The largest singular value of J, maximized over the rows.
    """
    output, compute_vjp = torch.func.vjp(function, inputs)[:2]
    vector = torch.randn(inputs.shape, generator=torch.Generator().manual_seed(0)).to(inputs)
    for _ in range(POWER_ITERATION_COUNT):
        perturbed_output = function(inputs + FINITE_DIFFERENCE_STEP * functional.normalize(vector))
        (vector,) = compute_vjp((perturbed_output - output) / FINITE_DIFFERENCE_STEP)
    return float(vector.norm(dim=1).max().sqrt())
