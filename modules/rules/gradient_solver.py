"""The local inference dynamics of predictive coding (Algorithm 5 of the thesis).

All hidden values are updated simultaneously: x_l += rate * (e_l - g'(x_l) * e_{l+1} W_{l+1}ᵀ).
The subtracted term is called the feedback error here.
"""

import math
from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable
from inferl.modules.networks.network import ForwardResult
from inferl.modules.rules.local_energy import (
    LayerArrays,
    LocalEnergy,
    LocalOptions,
    make_local_options,
    take_layer_rows,
)
from inferl.modules.rules.predictive_coding import (
    ENERGY_RELATIVE_TOLERANCE,
    EnergyFunction,
    InferenceResult,
)
from inferl.modules.rules.settings import GradientSettings

BACKTRACK, HALVE, FIXED = range(3)
RATE_CONTROLS = {"backtrack": BACKTRACK, "halve": HALVE, "fixed": FIXED}
# Once halving has scaled the rate below this factor, steps are smaller than the rounding error.
MIN_STEP_SCALE = 2.0**-32


class DescentState(NamedTuple):
    """The iterate of one block of rows, and the previous iterate, which backtracking restores."""

    energy_function: LocalEnergy
    values: LayerArrays
    rates: Array  # shape [batch]
    previous_values: LayerArrays
    previous_errors: LayerArrays
    previous_feedback: LayerArrays
    previous_energy: Array  # shape [batch]


@portable
class GradientSolver(NamedTuple):
    """`rule.solver=gradient`."""

    step_count: int  # `rule.steps`
    rate: float  # `rule.rate`
    rate_control: int  # a value of `RATE_CONTROLS`
    starts_from_zero: bool  # `rule.start=zero`
    early_stop_tolerance: float  # `rule.early_stop`; 0 disables early stopping
    options: LocalOptions

    def minimize_energy(
        self, energy_function: EnergyFunction, feedforward: ForwardResult
    ) -> InferenceResult:
        if self.starts_from_zero:
            values = [ops.zeros_like(activity) for activity in feedforward.activities]
        else:
            values = energy_function.compute_feedforward_values(feedforward)
        energy = self.options.make_energy(energy_function, feedforward)
        blocks = ops.split_row_blocks(feedforward.output, energy_function.network.ensemble_size)
        # One block at a time stays in the cache, but halving needs the energy of all blocks.
        group_size = len(blocks) if self.rate_control == HALVE else 1
        for start in range(0, len(blocks), group_size):
            self.run_descent(energy, values, blocks[start : start + group_size])
        return energy.make_result(energy.evaluate_state(values))

    def run_descent(
        self, energy_function: LocalEnergy, values: LayerArrays, blocks: list[Array]
    ) -> None:
        """Run up to `step_count` steps, and update `values` at the row indices in `blocks`."""
        if len(values[0]) == 0:  # a rank's shard of a batch can be empty
            return
        states = [
            _make_descent_state(energy_function, values, row_indices, self.rate)
            for row_indices in blocks
        ]
        member_count = energy_function.function.network.ensemble_size
        # For each member: the factor on its rate, and its total energy before the previous step.
        step_scale = ops.fill_sample_vector(values[0][:member_count], 1.0)
        previous_total = ops.fill_sample_vector(step_scale, math.inf)
        for _ in range(self.step_count):
            stopped = self.early_stop_tolerance > 0
            for block in range(len(states)):
                states[block] = self.take_step(states[block], step_scale)
                stopped = stopped and not states[block].rates.any()
            if stopped:
                break
            if self.rate_control == HALVE:
                total = ops.sum_by_member(states[0].previous_energy, member_count)
                for block in range(1, len(states)):
                    total = total + ops.sum_by_member(states[block].previous_energy, member_count)
                step_scale = (
                    step_scale
                    * (step_scale >= MIN_STEP_SCALE)
                    * (0.5 + 0.5 * (total < previous_total))
                )
                previous_total = total
                if ops.can_exit_early(step_scale.sum() == 0):
                    break

        for block in range(len(states)):
            state = states[block]
            if self.rate_control == BACKTRACK:
                local_state = state.energy_function.evaluate_state(state.values)
                energy = state.energy_function.compute_energy(local_state)
                increased = _has_energy_increased(energy, state.previous_energy)
                _restore_rows(state.values, state.previous_values, increased)
            row_indices = blocks[block]
            for layer in range(len(values)):
                ops.put_rows_where(
                    values[layer], row_indices, state.values[layer], row_indices >= 0
                )

    def take_step(self, state: DescentState, step_scale: Array) -> DescentState:
        """Take one gradient step. `step_scale` multiplies the rates, and has shape [members]."""
        energy_function = state.energy_function
        values = state.values
        rates = state.rates
        previous_energy = state.previous_energy
        local_state = energy_function.evaluate_state(values)
        errors = local_state.weighted_errors
        feedback = energy_function.compute_feedback(local_state)
        if self.rate_control == FIXED and self.early_stop_tolerance == 0:
            energy = previous_energy  # unused with these settings
        else:
            energy = energy_function.compute_energy(local_state)
        if self.early_stop_tolerance > 0:
            energy_change = ops.absolute(previous_energy - energy)
            rates = rates * ~(energy_change <= self.early_stop_tolerance * ops.absolute(energy))
        if self.rate_control == BACKTRACK:
            increased = _has_energy_increased(energy, previous_energy)
            _restore_rows(values, state.previous_values, increased)
            _restore_rows(errors, state.previous_errors, increased)
            _restore_rows(feedback, state.previous_feedback, increased)
            energy = ops.where(increased, previous_energy, energy)
            rates = ops.where(increased, 0.5 * rates, rates)
        step_sizes = ops.scale_by_member(step_scale, rates)
        next_values = [
            ops.add_scaled_difference(values[layer], step_sizes, errors[layer], feedback[layer])
            for layer in range(len(values))
        ]
        if self.rate_control != BACKTRACK:  # release these arrays while they are still in the cache
            values = errors = feedback = next_values
        return DescentState(energy_function, next_values, rates, values, errors, feedback, energy)


def make_gradient_solver(settings: GradientSettings) -> GradientSolver:
    return GradientSolver(
        step_count=settings.steps,
        rate=settings.rate,
        rate_control=RATE_CONTROLS[settings.rate_control],
        starts_from_zero=settings.start == "zero",
        early_stop_tolerance=settings.early_stop,
        options=make_local_options(settings),
    )


@portable
def _make_descent_state(
    energy_function: LocalEnergy, batch_values: LayerArrays, row_indices: Array, rate: float
) -> DescentState:
    """Copy the rows at `row_indices`. An infinite previous energy disables the first backtrack."""
    values = take_layer_rows(batch_values, row_indices)
    block_energy_function = energy_function.select_rows(row_indices)
    rates = ops.fill_sample_vector(values[0], rate)
    previous_energy = ops.fill_sample_vector(values[0], math.inf)
    return DescentState(
        block_energy_function, values, rates, values, values, values, previous_energy
    )


@portable
def _has_energy_increased(energy: Array, previous_energy: Array) -> Array:
    """Return whether each energy is higher beyond the tolerance, or is NaN. Shape [batch]."""
    return ~(energy <= previous_energy + ENERGY_RELATIVE_TOLERANCE * ops.absolute(previous_energy))


@portable
def _restore_rows(arrays: LayerArrays, previous_arrays: LayerArrays, mask: Array) -> None:
    """Copy the rows where `mask` is true from `previous_arrays` to `arrays`."""
    row_indices = ops.arange_rows(mask)
    for layer in range(len(arrays)):
        ops.put_rows_where(arrays[layer], row_indices, previous_arrays[layer], mask)
