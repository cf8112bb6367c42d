"""Centred nudging (Pinchetti et al., 2025): updates alternate between nudges of +β and -β.

A nudge replaces the target y by output + β·(y - output), at the feedforward output, and the
gradient is divided by β. For a general loss L, with δ the change in the output, that is

    β² · L(feedforward output + δ / β),

which multiplies the gradient by β and keeps the curvature. Errors of order β then cancel between
consecutive updates. With feedforward gates and activity there are none, and β has no effect.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import Network, compute_outputs
from inferl.modules.objectives.losses import ClipBoundary, OutputLoss
from inferl.modules.rules.predictive_coding import PredictiveCoding, make_predictive_coding
from inferl.modules.rules.settings import RuleSettings


@portable
class NudgedLoss(NamedTuple):
    """The loss `base`, nudged by β."""

    base: OutputLoss
    feedforward_output: Array  # shape [batch, outputs]
    beta: Array  # shape [batch]

    def map_output(self, output: Array) -> Array:
        """Return the argument of `base`."""
        start = self.feedforward_output
        return ops.add_scaled_difference(start, 1 / self.beta, output, start)

    def compute_loss(self, output: Array) -> Array:
        return self.beta * self.beta * self.base.compute_loss(self.map_output(output))

    def compute_output_gradient(self, output: Array) -> Array:
        return ops.scale_rows(self.beta, self.base.compute_output_gradient(self.map_output(output)))

    def estimate_curvature(self, output: Array) -> Array:
        return self.base.estimate_curvature(self.map_output(output))

    def get_squared_weight(self) -> Array | None:
        return self.base.get_squared_weight()

    def find_clip_boundary(self, output: Array) -> ClipBoundary | None:
        return _scale_boundary(self.base.find_clip_boundary(self.map_output(output)), self.beta)

    def write_loss_parameter_gradient(
        self, output: Array, output_error: Array, gradient: Array
    ) -> None:
        pass

    def select_rows(self, row_indices: Array) -> "NudgedLoss":
        return NudgedLoss(
            self.base.select_rows(row_indices),
            ops.take_rows(self.feedforward_output, row_indices),
            ops.take_rows(self.beta, row_indices),
        )


@portable
def _scale_boundary(boundary: ClipBoundary | None, beta: Array) -> ClipBoundary | None:
    if boundary is None:
        return None
    return ClipBoundary(ops.scale_rows(beta, boundary.normal), beta * beta * boundary.distance)


@portable
class NudgedRule(NamedTuple):
    """Predictive coding with one nudge. A policy's log std gets its feedforward gradient."""

    rule: PredictiveCoding
    beta: float

    def write_gradients(
        self, network: Network, inputs: Array, loss: OutputLoss, gradient: Array
    ) -> tuple[Array, Array]:
        output = compute_outputs(network, inputs)
        nudged_loss = NudgedLoss(loss, output, ops.fill_sample_vector(output, self.beta))
        _, energy = self.rule.write_gradients(network, inputs, nudged_loss, gradient)
        network_gradient = gradient[: len(network.parameters)]
        factor = ops.cast_scalar(gradient, 1 / self.beta)
        for i in ops.iterate_elements(network_gradient):
            network_gradient[i] *= factor
        loss_gradient = loss.compute_output_gradient(output)
        loss.write_loss_parameter_gradient(output, loss_gradient, gradient[len(network_gradient) :])
        return loss.compute_loss(output).sum(), energy / self.beta**2


@portable
class CentredRule(NamedTuple):
    """`rule.name=centred`."""

    rule: PredictiveCoding
    beta: float

    def schedule_steps(
        self, backend: Backend, network: Network, inputs: Array, update_index: int
    ) -> list[NudgedRule]:
        return [NudgedRule(self.rule, -self.beta if update_index % 2 else self.beta)]


def make_centred_rule(settings: RuleSettings) -> CentredRule:
    return CentredRule(make_predictive_coding(settings), settings.beta)
