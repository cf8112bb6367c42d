"""Inference by gradient descent with heavy-ball momentum m, on all layers at once:

u ← m·u + ∂E/∂x,    x ← x - rate·u.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.portable import portable
from inferl.modules.networks.network import ForwardResult
from inferl.modules.rules.local_energy import LocalOptions, make_local_options
from inferl.modules.rules.predictive_coding import EnergyFunction, InferenceResult
from inferl.modules.rules.settings import MomentumSettings


@portable
class MomentumSolver(NamedTuple):
    """`rule.solver=momentum`."""

    step_count: int
    rate: float
    momentum: float
    options: LocalOptions

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        energy = self.options.make_energy(energy_function, feedforward)
        values = energy_function.compute_feedforward_values(feedforward)
        velocities = [ops.zeros_like(layer_values) for layer_values in values]
        step_size = ops.fill_sample_vector(feedforward.output, -self.rate)
        momentum = ops.fill_sample_vector(feedforward.output, self.momentum)
        for _ in range(self.step_count):
            state = energy.evaluate_state(values)
            feedback = energy.compute_feedback(state)
            for layer in range(len(values)):
                gradient = ops.subtract(feedback[layer], state.weighted_errors[layer])
                velocities[layer] = ops.add_scaled(gradient, momentum, velocities[layer])
                values[layer] = ops.add_scaled(values[layer], step_size, velocities[layer])
        return energy.make_result(energy.evaluate_state(values))


def make_momentum_solver(settings: MomentumSettings) -> MomentumSolver:
    options = make_local_options(settings)
    return MomentumSolver(settings.steps, settings.rate, settings.momentum, options)
