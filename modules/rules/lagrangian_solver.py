"""PC-ALM (Seely and Gould, 2026): inference on an augmented Lagrangian.

Each hidden layer has a multiplier λ, which starts at zero. A step descends

    loss + Σ_l ½ π_l |e_l + λ_l / π_l|²

in the hidden values, and then adds α·e_l to λ_l. The weight gradient uses π_l e_l + λ_l, with λ
from before its last update. In a linear network, e vanishes and λ converges to backprop's error.
"""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.portable import portable
from inferl.modules.networks.network import ForwardResult
from inferl.modules.rules.local_energy import (
    LayerArrays,
    LocalOptions,
    LocalState,
    make_local_options,
)
from inferl.modules.rules.predictive_coding import EnergyFunction, InferenceResult
from inferl.modules.rules.settings import LagrangianSettings


@portable
class LagrangianSolver(NamedTuple):
    """`rule.solver=alm`. The energy that it reports excludes the multipliers."""

    step_count: int
    rate: float
    dual_rate: float  # α
    options: LocalOptions

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        energy = self.options.make_energy(energy_function, feedforward)
        values = energy_function.compute_feedforward_values(feedforward)
        multipliers = [ops.zeros_like(layer_values) for layer_values in values]
        rate = ops.fill_sample_vector(feedforward.output, self.rate)
        dual_rate = ops.fill_sample_vector(feedforward.output, self.dual_rate)
        state = energy.evaluate_state(values)
        for _ in range(self.step_count):
            # This is the previous step's update of λ. The initial errors are zero.
            for layer in range(len(values)):
                error = state.errors[layer]
                multipliers[layer] = ops.add_scaled(multipliers[layer], dual_rate, error)
            augmented = _add_multipliers(state, multipliers)
            feedback = energy.compute_feedback(augmented)
            for layer in range(len(values)):
                values[layer] = ops.add_scaled_difference(
                    values[layer], rate, augmented.weighted_errors[layer], feedback[layer]
                )
            state = energy.evaluate_state(values)
        errors, output, output_error, final_energy, _, is_tangent = energy.make_result(state)
        weighted_errors = _add_multipliers(state, multipliers).weighted_errors
        return InferenceResult(
            errors, output, output_error, final_energy, weighted_errors, is_tangent
        )


def make_lagrangian_solver(settings: LagrangianSettings) -> LagrangianSolver:
    options = make_local_options(settings)
    return LagrangianSolver(settings.steps, settings.rate, settings.dual_rate, options)


@portable
def _add_multipliers(state: LocalState, multipliers: LayerArrays) -> LocalState:
    errors, weighted_errors, activities, output = state
    sums = [weighted_errors[layer] + multipliers[layer] for layer in range(len(errors))]
    return LocalState(errors, sums, activities, output)
