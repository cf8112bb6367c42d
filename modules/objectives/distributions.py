"""Action distributions, as functions of the network's output, evaluated at the sampled actions."""

import math
from typing import NamedTuple, Protocol, Self

from inferl.modules.backend import ops
from inferl.modules.backend.portable import Array, portable

HALF_LOG_TWO_PI = 0.5 * math.log(math.tau)


class Distribution(Protocol):
    """A policy π with one action per sample. `output` has shape [batch, outputs]."""

    def compute_log_prob(self, output: Array) -> Array:
        """Return log π(action). Shape [batch]."""

    def compute_score(self, output: Array) -> Array:
        """Return ∂log π(action)/∂output. Shape [batch, outputs]."""

    def estimate_log_prob_curvature(self) -> Array:
        """Return a scalar approximation of -∂²log π(action)/∂output²."""

    def compute_entropy(self, output: Array) -> Array:
        """Return the entropy of π. Shape [batch]."""

    def compute_entropy_gradient(self, output: Array) -> Array:
        """Return ∂entropy/∂output. Shape [batch, outputs]."""

    def write_log_std_gradient(
        self, output: Array, output_error: Array, entropy_coefficient: Array, gradient: Array
    ) -> None:
        """Write the gradient of the log standard deviations, if the distribution has any.

        Args:
            output: Shape [batch, outputs].
            output_error: ∂E/∂output. Shape [batch, outputs].
            entropy_coefficient: The weight of the entropy bonus. Shape [batch].
            gradient: The destination. Shape [outputs].
        """

    def select_rows(self, row_indices: Array) -> Self:
        """Return the distribution of the samples at `row_indices`."""


@portable
class Categorical(NamedTuple):
    """A distribution over discrete actions, whose logits are the output."""

    action: Array  # shape [batch]

    def compute_log_prob(self, output: Array) -> Array:
        _, log_sum_exp = ops.softmax(output)
        return ops.gather_columns(output, self.action) - log_sum_exp

    def compute_score(self, output: Array) -> Array:
        probabilities, _ = ops.softmax(output)
        ones = ops.fill_sample_vector(output, 1.0)
        one_hot = ops.scatter_columns(ops.zeros_like(output), self.action, ones)
        return ops.subtract(one_hot, probabilities)

    def estimate_log_prob_curvature(self) -> Array:
        return 0.5

    def compute_entropy(self, output: Array) -> Array:
        probabilities, log_sum_exp = ops.softmax(output)
        return log_sum_exp - ops.dot_rows(probabilities, output)

    def compute_entropy_gradient(self, output: Array) -> Array:
        """Return p * (E_p[logit] - logit)."""
        probabilities, _ = ops.softmax(output)
        mean_logit = ops.dot_rows(probabilities, output)
        return ops.subtract(ops.scale_rows(mean_logit, probabilities), probabilities * output)

    def write_log_std_gradient(
        self, output: Array, output_error: Array, entropy_coefficient: Array, gradient: Array
    ) -> None:
        pass

    def select_rows(self, row_indices: Array) -> "Categorical":
        return Categorical(ops.take_rows(self.action, row_indices))


@portable
class FactorizedCategorical(NamedTuple):
    """Independent categorical distributions, whose logits are consecutive blocks of the output.

    The blocks are padded to one width, so that each factor is one row of a `Categorical`.

    Attributes:
        action: The index of each factor. Shape [batch, factors].
        logit_offset: 0, or MASKED_VALUE for padding and for masked values. Shape [batch, padded].
        source_columns: The output's column for each padded column. Shape [padded].
        value_columns: The padded column for each column of the output. Shape [outputs].
    """

    action: Array
    logit_offset: Array
    source_columns: Array
    value_columns: Array

    def split_factors(self, output: Array) -> tuple[Categorical, Array]:
        """Return one distribution of all factors, and its logits [batch * factors, width]."""
        row_count, factor_count = self.action.shape
        width = len(self.source_columns) // factor_count
        logits = output[:, self.source_columns] + self.logit_offset
        return (
            Categorical(self.action.reshape(row_count * factor_count)),
            logits.reshape(row_count * factor_count, width),
        )

    def remove_padding(self, gradient: Array) -> Array:
        """Map `gradient` [batch * factors, width] to shape [batch, outputs]."""
        return gradient.reshape(self.logit_offset.shape)[:, self.value_columns]

    def compute_log_prob(self, output: Array) -> Array:
        factors, logits = self.split_factors(output)
        return factors.compute_log_prob(logits).reshape(self.action.shape).sum(1)

    def compute_score(self, output: Array) -> Array:
        factors, logits = self.split_factors(output)
        return self.remove_padding(factors.compute_score(logits))

    def estimate_log_prob_curvature(self) -> Array:
        return 0.5  # the Hessian is block diagonal, with the blocks of a Categorical

    def compute_entropy(self, output: Array) -> Array:
        factors, logits = self.split_factors(output)
        return factors.compute_entropy(logits).reshape(self.action.shape).sum(1)

    def compute_entropy_gradient(self, output: Array) -> Array:
        factors, logits = self.split_factors(output)
        return self.remove_padding(factors.compute_entropy_gradient(logits))

    def write_log_std_gradient(
        self, output: Array, output_error: Array, entropy_coefficient: Array, gradient: Array
    ) -> None:
        pass

    def select_rows(self, row_indices: Array) -> "FactorizedCategorical":
        return FactorizedCategorical(
            ops.take_rows(self.action, row_indices),
            ops.take_rows(self.logit_offset, row_indices),
            self.source_columns,
            self.value_columns,
        )


@portable
def _squash_columns(output: Array, mask: Array | None) -> Array:
    """Apply tanh to the columns where `mask` is 1, or to all columns if it is None."""
    squashed = ops.apply_activation(ops.TANH, output)
    if mask is None:
        return squashed
    return ops.subtract(output, ops.scale_columns(ops.subtract(output, squashed), mask))


@portable
def _multiply_squash_derivative(mean: Array, mask: Array | None, score: Array) -> Array:
    """Multiply `score` by the derivative of `_squash_columns`, which is 1 at a mean masked to 0."""
    if mask is None:
        return ops.multiply_activation_derivative(ops.TANH, mean, score)
    return ops.multiply_activation_derivative(ops.TANH, ops.scale_columns(mean, mask), score)


@portable
class Normal(NamedTuple):
    """A diagonal Gaussian with state-independent standard deviations.

    Attributes:
        action: Shape [batch, outputs].
        log_std: log σ. Shape [outputs].
        squashed: Whether the mean is tanh(output) instead of the output.
        squash_mask: 1 for each squashed column and 0 for the others, or None for all columns.
    """

    action: Array
    log_std: Array
    squashed: bool
    squash_mask: Array | None = None

    def compute_mean(self, output: Array) -> Array:
        return _squash_columns(output, self.squash_mask) if self.squashed else output

    def standardize_action(self, output: Array) -> Array:
        """Return z = (action - mean) / σ. Shape [batch, outputs]."""
        deviation = ops.subtract(self.action, self.compute_mean(output))
        return ops.scale_columns(deviation, self.compute_inverse_std())

    def compute_inverse_std(self) -> Array:
        return ops.exp(-self.log_std)

    def compute_log_normalizer(self) -> Array:
        return self.log_std.sum() + HALF_LOG_TWO_PI * len(self.log_std)

    def compute_log_prob(self, output: Array) -> Array:
        z_score = self.standardize_action(output)
        return -0.5 * ops.dot_rows(z_score, z_score) - self.compute_log_normalizer()

    def compute_score(self, output: Array) -> Array:
        score = ops.scale_columns(self.standardize_action(output), self.compute_inverse_std())
        if not self.squashed:
            return score
        return _multiply_squash_derivative(self.compute_mean(output), self.squash_mask, score)

    def estimate_log_prob_curvature(self) -> Array:
        inverse_std = self.compute_inverse_std()
        return (inverse_std * inverse_std).sum() / len(inverse_std)

    def compute_entropy(self, output: Array) -> Array:
        half_dimension = ops.fill_sample_vector(output, 0.5 * len(self.log_std))
        return half_dimension + self.compute_log_normalizer()

    def compute_entropy_gradient(self, output: Array) -> Array:
        return ops.zeros_like(output)

    def write_log_std_gradient(
        self, output: Array, output_error: Array, entropy_coefficient: Array, gradient: Array
    ) -> None:
        """Write ∂E/∂log σ = Σ c (z² - 1) - Σ entropy_coefficient, where c = ∂E/∂log π.

        `output_error` is c times the score. Recovering c from it is valid on a clip boundary too.
        """
        score = self.compute_score(output)
        z_score = self.standardize_action(output)
        score_norm_squared = ops.dot_rows(score, score) + ops.DIVISION_EPSILON
        log_prob_gradient = ops.dot_rows(output_error, score) / score_norm_squared
        weighted_squares = ops.sum_columns(ops.scale_rows(log_prob_gradient, z_score * z_score))
        constant = log_prob_gradient.sum() + entropy_coefficient.sum()
        for i in ops.iterate_elements(gradient):
            gradient[i] = weighted_squares[i] - constant

    def select_rows(self, row_indices: Array) -> "Normal":
        action = ops.take_rows(self.action, row_indices)
        return Normal(action, self.log_std, self.squashed, self.squash_mask)


@portable
def compute_log_probs(distribution: Distribution, output: Array) -> Array:
    """Call `distribution.compute_log_prob`. This is the entry point for `Backend.call`."""
    return distribution.compute_log_prob(output)
