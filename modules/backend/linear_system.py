"""The primitives of a Gauss-Newton step's linear system, and their torch implementations."""

import torch

from inferl.modules.backend.portable import Array, register_primitive


@register_primitive
def tile_identity(template: Array, count: int) -> Array:
    """Stack `count` identity matrices with the column count and dtype of `template`."""
    identity = torch.eye(template.shape[1], dtype=template.dtype, device=template.device)
    return identity.repeat(count, 1)


@register_primitive
def solve_gram_system(jacobian: Array, errors: Array, gradient: Array, scale: Array) -> Array:
    """Solve (I + s·JJᵀ) λ = g + s·Je for each sample, by Cholesky factorization.

    The system is formed in float64, because its condition number is about 1 + s·|J|².

    Args:
        jacobian: J, with each sample's rows consecutive. Shape [batch * outputs, hidden].
        errors: e. Shape [batch, hidden].
        gradient: g. Shape [batch, outputs].
        scale: s, which is not negative. Shape [batch].

    Returns:
        λ. Shape [batch, outputs].
    """
    jacobian = jacobian.unflatten(0, gradient.shape).double()
    scale = scale[:, None, None]
    matrix = scale * (jacobian @ jacobian.mT)
    matrix.diagonal(dim1=1, dim2=2).add_(1)
    right_side = gradient.unsqueeze(2) + scale * (jacobian @ errors.double().unsqueeze(2))
    # Unlike `cholesky` and `cholesky_solve`, these calls do not synchronize with the host.
    factor = torch.linalg.cholesky_ex(matrix).L
    solution = torch.linalg.solve_triangular(factor, right_side, upper=False)
    solution = torch.linalg.solve_triangular(factor.mT, solution, upper=True)
    return solution.squeeze(2).to(gradient.dtype)
