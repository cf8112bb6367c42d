import numpy as np
import pytest
from support.helpers import make_backend

from inferl.modules.backend import ops

GUARD_SIZE = 16  # elements on each side of an output, which detect out-of-bounds writes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_linear_primitives_match_numpy_at_tile_boundaries(dtype):
    rng = np.random.default_rng(0)
    call = make_backend("compiled").call

    def sample_integers(*shape):
        """Sample integer values, whose sums are exact in any order."""
        return rng.integers(-9, 9, shape).astype(dtype)

    sizes = [*rng.integers(1, 150, (60, 3)), (1, 1, 1), (300, 300, 300)]
    for row_count, input_count, output_count in sizes:
        inputs = sample_integers(row_count, input_count)
        weight = sample_integers(1, input_count, output_count)
        bias = sample_integers(1, output_count)
        errors = sample_integers(row_count, output_count)
        assert (call(ops.apply_linear, inputs, weight, bias) == inputs @ weight[0] + bias).all()
        assert (call(ops.matmul_transposed, errors, weight) == errors @ weight[0].T).all()

        buffer = np.full(weight.size + 2 * GUARD_SIZE, np.nan, dtype)
        weight_gradient = buffer[GUARD_SIZE:-GUARD_SIZE].reshape(weight.shape)
        bias_gradient = bias.copy()
        call(ops.write_linear_gradient, inputs, errors, weight_gradient, bias_gradient)
        assert (weight_gradient == inputs.T @ errors).all()
        assert (bias_gradient == errors.sum(0)).all()
        assert np.isnan([buffer[:GUARD_SIZE], buffer[-GUARD_SIZE:]]).all()
