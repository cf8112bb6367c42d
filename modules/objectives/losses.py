"""Per-sample losses on the network's output.

Every loss has one weight per sample: 1 for a sum, and 1 / global batch size for a mean. The ranks
can therefore add their gradients without rescaling.
"""

from typing import NamedTuple, Protocol, Self

from inferl.errors import TrainingError
from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.objectives.distributions import Distribution


def validate_sample_shapes(samples: Array, /, **vectors: Array) -> None:
    """Raise TrainingError unless every array in `vectors` has shape [len(samples)].

    Numba kernels have no bounds checks, and users' algorithms supply these arrays too.
    """
    expected_shape = (len(samples),)
    for name, vector in vectors.items():
        if vector.shape != expected_shape:
            actual_shape = tuple(vector.shape)
            raise TrainingError(
                f"The algorithm's {name} have the shape {actual_shape}, not {expected_shape}."
            )


class ClipBoundary(NamedTuple):
    """The non-differentiable point at which a decreasing term of the loss becomes constant.

    Attributes:
        normal: The gradient of the term without clipping. Shape [batch, outputs].
        distance: The first-order decrease of the term up to the boundary, which is negative
            beyond it. Shape [batch].
    """

    normal: Array
    distance: Array


class OutputLoss(Protocol):
    """A loss that is independent between samples. `output` has shape [batch, outputs]."""

    def compute_loss(self, output: Array) -> Array:
        """Return the loss of each sample. Shape [batch]."""

    def compute_output_gradient(self, output: Array) -> Array:
        """Return ∂loss/∂output. Shape [batch, outputs]."""

    def estimate_curvature(self, output: Array) -> Array:
        """Approximate the second derivative, which scales a Newton step. Shape [batch]."""

    def get_squared_weight(self) -> Array | None:
        """Return c if the loss is ½c|output - target|² on any number of outputs. Shape [batch]."""

    def find_clip_boundary(self, output: Array) -> ClipBoundary | None:
        """Return the clip boundary, if any. An equilibrium on it has a nonzero gradient."""

    def write_loss_parameter_gradient(
        self, output: Array, output_error: Array, gradient: Array
    ) -> None:
        """Write the gradient of any trainable parameters that are not the network's."""

    def select_rows(self, row_indices: Array) -> Self:
        """Return the loss of the samples at `row_indices`."""


@portable
class SquaredErrorLoss(NamedTuple):
    """½ weight * |output - target|²."""

    target: Array  # shape [batch, outputs]
    weight: Array  # shape [batch]

    def compute_loss(self, output: Array) -> Array:
        residual = ops.subtract(output, self.target)
        return 0.5 * self.weight * ops.dot_rows(residual, residual)

    def compute_output_gradient(self, output: Array) -> Array:
        return ops.scale_rows(self.weight, ops.subtract(output, self.target))

    def estimate_curvature(self, output: Array) -> Array:
        return self.weight

    def get_squared_weight(self) -> Array | None:
        return self.weight

    def find_clip_boundary(self, output: Array) -> None:
        return None

    def write_loss_parameter_gradient(
        self, output: Array, output_error: Array, gradient: Array
    ) -> None:
        pass

    def select_rows(self, row_indices: Array) -> "SquaredErrorLoss":
        return SquaredErrorLoss(
            ops.take_rows(self.target, row_indices), ops.take_rows(self.weight, row_indices)
        )


@portable
class ScalarSquaredErrorLoss(SquaredErrorLoss):
    """`SquaredErrorLoss` for a network with one output. Its kernels omit the Gauss-Newton code."""

    def get_squared_weight(self) -> None:
        return None

    def select_rows(self, row_indices: Array) -> "ScalarSquaredErrorLoss":
        return ScalarSquaredErrorLoss(
            ops.take_rows(self.target, row_indices), ops.take_rows(self.weight, row_indices)
        )


@portable
class ActionValueLoss(NamedTuple):
    """The weighted Huber loss of r = output[action] - target. The other outputs have no error.

    It is ½r² for |r| ≤ `huber_delta` and linear beyond, so infinity gives the squared loss.
    Each array has shape [batch].
    """

    action: Array
    target: Array
    weight: Array
    huber_delta: float

    def compute_residuals(self, output: Array) -> tuple[Array, Array]:
        """Return r, and r clipped to ±`huber_delta`. Both have shape [batch]."""
        residual = ops.gather_columns(output, self.action) - self.target
        return residual, ops.clip(residual, -self.huber_delta, self.huber_delta)

    def compute_loss(self, output: Array) -> Array:
        residual, clipped = self.compute_residuals(output)
        return self.weight * clipped * (residual - 0.5 * clipped)

    def compute_output_gradient(self, output: Array) -> Array:
        _, clipped = self.compute_residuals(output)
        return ops.scatter_columns(ops.zeros_like(output), self.action, self.weight * clipped)

    def estimate_curvature(self, output: Array) -> Array:
        # In the linear region, use the curvature of the tangent quadratic upper bound.
        residual, clipped = self.compute_residuals(output)
        return ops.where(residual == clipped, self.weight, self.weight * clipped / residual)

    def get_squared_weight(self) -> None:
        return None

    def find_clip_boundary(self, output: Array) -> None:
        return None

    def write_loss_parameter_gradient(
        self, output: Array, output_error: Array, gradient: Array
    ) -> None:
        pass

    def select_rows(self, row_indices: Array) -> "ActionValueLoss":
        return ActionValueLoss(
            ops.take_rows(self.action, row_indices),
            ops.take_rows(self.target, row_indices),
            ops.take_rows(self.weight, row_indices),
            self.huber_delta,
        )


@portable
class PolicyLoss(NamedTuple):
    """A surrogate term, -advantage * log π(action), minus an entropy bonus.

    The surrogate is constant once log(π / π_old) has passed `log_ratio_bound` in the direction of
    the advantage's sign. With the importance ratio, that is PPO's clipped objective.

    Attributes:
        policy: π, with the sampled actions.
        advantage: The advantage times the sample's weight. Shape [batch].
        old_log_prob: log π_old(action). Shape [batch].
        log_ratio_bound: The value of log(π / π_old) at the clip boundary. Shape [batch].
        entropy_coefficient: The entropy coefficient. Shape [batch].
        uses_importance_ratio: Whether π / π_old replaces log π in the surrogate.
        has_entropy_bonus: If false, the entropy is not computed.
    """

    policy: Distribution
    advantage: Array
    old_log_prob: Array
    log_ratio_bound: Array
    entropy_coefficient: Array
    uses_importance_ratio: bool
    has_entropy_bonus: bool = True

    def compute_surrogate(self, output: Array) -> tuple[Array, Array, Array]:
        """Evaluate the surrogate term.

        Returns:
            The clipped value, its derivative with respect to log π on the unclipped side of the
            boundary, and `ClipBoundary.distance`. Each has shape [batch].
        """
        log_ratio = self.policy.compute_log_prob(output) - self.old_log_prob
        margin = self.log_ratio_bound - log_ratio
        clipped = ops.where(self.advantage * margin >= 0, log_ratio, self.log_ratio_bound)
        if self.uses_importance_ratio:
            surrogate = -self.advantage * ops.exp(clipped)
            return surrogate, surrogate, -surrogate * margin
        surrogate = -self.advantage * (clipped + self.old_log_prob)
        return surrogate, -self.advantage, self.advantage * margin

    def compute_loss(self, output: Array) -> Array:
        surrogate, _, _ = self.compute_surrogate(output)
        if not self.has_entropy_bonus:
            return surrogate
        return surrogate - self.entropy_coefficient * self.policy.compute_entropy(output)

    def compute_output_gradient(self, output: Array) -> Array:
        _, derivative, distance = self.compute_surrogate(output)
        gradient = ops.scale_rows(derivative * (distance >= 0), self.policy.compute_score(output))
        if not self.has_entropy_bonus:
            return gradient
        return ops.add_scaled(
            gradient, -self.entropy_coefficient, self.policy.compute_entropy_gradient(output)
        )

    def estimate_curvature(self, output: Array) -> Array:
        # Only -log π with a positive advantage is convex, and its bound is then unreachable.
        curvature = 0.0 if self.uses_importance_ratio else self.policy.estimate_log_prob_curvature()
        return curvature * self.advantage * (self.advantage > 0)

    def get_squared_weight(self) -> None:
        return None

    def find_clip_boundary(self, output: Array) -> ClipBoundary:
        _, derivative, distance = self.compute_surrogate(output)
        return ClipBoundary(ops.scale_rows(derivative, self.policy.compute_score(output)), distance)

    def write_loss_parameter_gradient(
        self, output: Array, output_error: Array, gradient: Array
    ) -> None:
        self.policy.write_log_std_gradient(output, output_error, self.entropy_coefficient, gradient)

    def select_rows(self, row_indices: Array) -> "PolicyLoss":
        return PolicyLoss(
            self.policy.select_rows(row_indices),
            ops.take_rows(self.advantage, row_indices),
            ops.take_rows(self.old_log_prob, row_indices),
            ops.take_rows(self.log_ratio_bound, row_indices),
            ops.take_rows(self.entropy_coefficient, row_indices),
            self.uses_importance_ratio,
            self.has_entropy_bonus,
        )
