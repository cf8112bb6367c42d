"""The per-sample line search of the equilibrium solver."""

from typing import NamedTuple

from inferl.modules.backend import ops
from inferl.modules.backend.ops import DIVISION_EPSILON
from inferl.modules.backend.portable import Array, portable
from inferl.modules.rules.predictive_coding import EnergyFunction

MAX_LINE_SEARCH_STEPS = 3
# Each trial multiplies the step size by a factor in this range.
MIN_STEP_FACTOR = 1e-4
MAX_STEP_FACTOR = 10.0
# A sample's search ends if the factor is in this range.
MIN_CONVERGED_FACTOR = 0.9
MAX_CONVERGED_FACTOR = 1.1


@portable
class SolverState(NamedTuple):
    """An iterate of the equilibrium solver, for a subset of the samples."""

    errors: Array  # the layers concatenated, with shape [batch, hidden]
    activities: list[Array]  # one per hidden layer
    output: Array  # shape [batch, outputs]
    energy: Array  # shape [batch]

    def select_rows(self, row_indices: Array) -> "SolverState":
        return SolverState(
            ops.take_rows(self.errors, row_indices),
            [ops.take_rows(activity, row_indices) for activity in self.activities],
            ops.take_rows(self.output, row_indices),
            ops.take_rows(self.energy, row_indices),
        )

    def write_rows(self, row_indices: Array, source: "SolverState", mask: Array) -> None:
        """Copy row i of `source` to row row_indices[i], for each i where mask[i] is true."""
        ops.put_rows_where(self.errors, row_indices, source.errors, mask)
        for layer in range(len(self.activities)):
            ops.put_rows_where(self.activities[layer], row_indices, source.activities[layer], mask)
        ops.put_rows_where(self.output, row_indices, source.output, mask)
        ops.put_rows_where(self.energy, row_indices, source.energy, mask)


@portable
class LineSearchState(NamedTuple):
    """The line origin - step_size * direction in error space, for a subset of the samples.

    Attributes:
        origin: Shape [batch, hidden].
        direction: Shape [batch, hidden].
        initial_energy: The energy at `origin`. Shape [batch].
        directional_derivative: ∇E·direction, the rate of decrease at `origin`. Shape [batch].
        predicted_minimum: The minimum energy of the linearized network. Shape [batch].
    """

    origin: Array
    direction: Array
    initial_energy: Array
    directional_derivative: Array
    predicted_minimum: Array

    def select_rows(self, row_indices: Array) -> "LineSearchState":
        return LineSearchState(
            ops.take_rows(self.origin, row_indices),
            ops.take_rows(self.direction, row_indices),
            ops.take_rows(self.initial_energy, row_indices),
            ops.take_rows(self.directional_derivative, row_indices),
            ops.take_rows(self.predicted_minimum, row_indices),
        )


@portable
def run_line_search(
    energy_function: EnergyFunction,
    line: LineSearchState,
    initial_state: SolverState,
    active: Array,
    tolerance: float,
) -> SolverState:
    """Try a step size of 1, then the minimizer of the parabola fitted to each previous trial.

    Args:
        energy_function: The energy of the samples in `line`.
        line: The line to search.
        initial_state: The state at `line.origin`.
        active: Samples where it is false keep `initial_state`. Shape [batch].
        tolerance: A sample stops within this relative distance of `line.predicted_minimum`.

    Returns:
        For each sample, the state with the lowest energy among `initial_state` and the trials.
    """
    best = initial_state
    row_indices = ops.arange_rows(line.initial_energy)
    step_size = ops.fill_sample_vector(line.initial_energy, 1.0)
    for trial in range(MAX_LINE_SEARCH_STEPS):
        errors = ops.add_scaled(line.origin, -step_size, line.direction)
        activities, output = energy_function.forward_from_errors(errors)
        energy = 0.5 * ops.dot_rows(errors, errors) + energy_function.loss.compute_loss(output)
        candidate = SolverState(errors, activities, output, ops.copy(energy))
        improved = active & (energy < ops.take_rows(best.energy, row_indices))
        if trial == 0:  # most rows improve, so copying the others is faster
            best = candidate
            best.write_rows(row_indices, initial_state, ~improved)
        else:
            best.write_rows(row_indices, candidate, improved)
        if trial == MAX_LINE_SEARCH_STEPS - 1:
            break

        linear_decrease = line.directional_derivative * step_size
        quadratic_term = ops.clip(
            energy - line.initial_energy + linear_decrease, DIVISION_EPSILON, 1 / DIVISION_EPSILON
        )
        factor = 0.5 * linear_decrease / quadratic_term
        unconverged = ops.absolute((energy - line.predicted_minimum) / energy) > tolerance
        active = (
            active
            & unconverged
            & ((factor < MIN_CONVERGED_FACTOR) | (factor > MAX_CONVERGED_FACTOR))
        )
        active_indices = ops.find_active_rows(active, energy_function.network.ensemble_size)
        if len(active_indices) == 0:
            break
        active = ops.take_rows(active, active_indices)
        step_size = ops.take_rows(
            step_size * ops.clip(factor, MIN_STEP_FACTOR, MAX_STEP_FACTOR), active_indices
        )
        if len(active_indices) < len(energy):
            row_indices = ops.take_rows(row_indices, active_indices)
            energy_function = energy_function.select_rows(active_indices)
            line = line.select_rows(active_indices)
    return best
