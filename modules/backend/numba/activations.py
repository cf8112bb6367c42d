"""Numba implementations of the activation primitives that `backend/ops.py` documents."""

import numpy as np

from inferl.modules.backend.activation_types import RELU, TANH
from inferl.modules.backend.numba.arrays import allocate_like
from inferl.modules.backend.portable import Array, portable


@portable
def _compute_tanh(x: float) -> float:
    """Evaluate Lambert's continued fraction at x/8, then the double-angle formula three times.

    Unlike libm's tanh, this vectorizes.
    """
    y = (20.0 if x > 20 else -20.0 if x < -20 else x) / 8
    square = y * y
    numerator = y * (135135 + square * (17325 + square * (378 + square)))
    denominator = 135135 + square * (62370 + square * (3150 + square * 28))
    for _ in range(3):
        next_numerator = 2 * numerator * denominator
        denominator = numerator * numerator + denominator * denominator
        numerator = next_numerator
    return numerator / denominator


def apply_activation(activation: int, values: Array) -> Array:
    result = allocate_like(values)
    source = values.ravel()
    target = result.ravel()
    zero = values.dtype.type(0)
    if activation == RELU:
        for i in range(len(source)):
            target[i] = zero if source[i] < zero else source[i]
    elif activation == TANH:
        for i in range(len(source)):
            target[i] = _compute_tanh(source[i])
    else:
        for i in range(len(source)):
            target[i] = 0.5 + 0.5 * _compute_tanh(0.5 * source[i])
    return result


def multiply_activation_derivative(activation: int, activity: Array, errors: Array) -> Array:
    source = activity.ravel()
    target = errors.ravel()
    zero = errors.dtype.type(0)
    one = errors.dtype.type(1)
    if activation == RELU:
        for i in range(len(source)):
            target[i] = target[i] if source[i] > zero else zero
    elif activation == TANH:
        for i in range(len(source)):
            target[i] *= one - source[i] * source[i]
    else:
        for i in range(len(source)):
            target[i] *= source[i] * (one - source[i])
    return errors


def scale_nonpositive(values: Array, signs: Array, factor: float) -> Array:
    result = allocate_like(values)
    source = values.ravel()
    sign = signs.ravel()
    target = result.ravel()
    slope = values.dtype.type(factor)
    for i in range(len(source)):
        target[i] = source[i] if sign[i] > 0 else slope * source[i]
    return result


def write_softplus(values: Array, sigmoid: Array, result: Array) -> None:
    """Write max(x, 0) - log(1 - sigmoid(-|x|)), with the logarithm as a series that vectorizes."""
    float_type = values.dtype.type
    for i in range(len(values)):
        min_sigmoid = float_type(1) - sigmoid[i] if values[i] > 0 else sigmoid[i]
        ratio = min_sigmoid / (float_type(2) - min_sigmoid)
        series = float_type(0)
        for power in range(31, 0, -2):
            series = series * (ratio * ratio) + float_type(2 / power)
        result[i] = (values[i] if values[i] > 0 else float_type(0)) + ratio * series


def softmax(logits: Array) -> tuple[Array, Array]:
    result = allocate_like(logits)
    log_sum_exp = np.empty(len(logits))
    for row in range(len(logits)):
        max_logit = logits[row, 0]
        total = 0.0
        for column in range(logits.shape[1]):
            max_logit = max(max_logit, logits[row, column])
        for column in range(logits.shape[1]):
            shifted_logit = logits[row, column] - max_logit
            result[row, column] = np.exp(shifted_logit) if shifted_logit != 0 else 1
            total += result[row, column]
        log_sum_exp[row] = max_logit + np.log(total)
        for column in range(logits.shape[1]):
            result[row, column] /= total
    return result, log_sum_exp
