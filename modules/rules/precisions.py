"""The precision π_l of each hidden layer, in the energy E = ½ Σ_l π_l |e_l|² + loss."""

import math
from typing import NamedTuple

import numpy as np

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import Network
from inferl.modules.rules.settings import LocalSettings

# Bounds π_l / π_{l+1} for a sample whose layer has no active unit, and so no gain.
MIN_MATCHED_RATIO = 0.01


class LayerVariances(NamedTuple):
    """Each list has one vector of shape [batch] per hidden layer.

    Matched precisions grow exponentially with depth. Their inverses may underflow to zero, and
    their ratios stay in range.
    """

    variances: list[Array]  # 1 / π_l
    ratios: list[Array]  # π_{l+1} / π_l, where the output has π = 1


@portable
class Precisions(NamedTuple):
    """The value of `rule.precisions`."""

    fixed: np.ndarray  # one value for all hidden layers, or one for each
    gain_factor: float  # c in π_l = c·π_{l+1}·s², for the layer's gain s
    gain_iterations: int  # the power iterations that estimate s; 0 selects `fixed`
    is_unit: bool  # whether every precision is 1

    def compute_variances(self, network: Network, activities: list[Array]) -> LayerVariances:
        """Evaluate the precisions at the feedforward `activities`."""
        variance = ops.fill_sample_vector(activities[0], 1.0)
        variances = [variance for _ in activities]
        ratios = [variance for _ in activities]
        if self.is_unit:
            return LayerVariances(variances, ratios)
        for layer in range(len(activities) - 1, -1, -1):
            if self.gain_iterations > 0:
                squared_gain = _estimate_squared_gain(
                    network, layer + 1, activities[layer], self.gain_iterations
                )
                ratio = 1 / ops.clip(self.gain_factor * squared_gain, MIN_MATCHED_RATIO, math.inf)
            else:
                ratio = 1 / (float(self.fixed[layer % len(self.fixed)]) * variance)
            variance = ratio * variance
            ratios[layer] = ratio
            variances[layer] = variance
        return LayerVariances(variances, ratios)


def make_precisions(settings: LocalSettings) -> Precisions:
    is_matched = settings.precisions == "matched"
    fixed = np.array(1.0 if is_matched else settings.precisions, float, ndmin=1)
    return Precisions(
        fixed,
        settings.gain_factor,
        settings.gain_iterations if is_matched else 0,
        is_unit=not is_matched and bool((fixed == 1).all()),
    )


@portable
def _estimate_squared_gain(
    network: Network, layer: int, activity: Array, iteration_count: int
) -> Array:
    """Estimate the squared spectral norm of each sample's Jacobian of `layer`. Shape [batch].

    Power iteration starts from the squared activity: a constant vector is in the null space of
    layer normalization, and so is the activity itself.
    """
    vector = activity * activity
    norm = ops.dot_rows(vector, vector) ** 0.5
    for _ in range(iteration_count):
        unit_vector = ops.scale_rows(1 / (norm + DIVISION_EPSILON), vector)
        jvp = network.compute_input_jvp(layer, activity, unit_vector)
        vector = network.compute_input_vjp(layer, activity, jvp)
        norm = ops.dot_rows(vector, vector) ** 0.5
    return norm
