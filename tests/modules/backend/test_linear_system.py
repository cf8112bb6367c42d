import numpy as np
from support.backends import all_backends
from support.helpers import make_backend

from inferl.modules.backend.linear_system import solve_gram_system


@all_backends
def test_solve_gram_system_matches_numpy(backend_name):
    backend = make_backend(backend_name)
    rng = np.random.default_rng(0)
    jacobian = rng.normal(size=(3, 5, 9))
    errors = rng.normal(size=(3, 9))
    gradient = rng.normal(size=(3, 5))
    scale = np.array([0.0, 0.5, 1e4])
    arrays = map(backend.as_float_array, (jacobian.reshape(15, 9), errors, gradient, scale))
    actual = backend.to_numpy(backend.call(solve_gram_system, *arrays))
    for row, (matrix, factor) in enumerate(zip(jacobian, scale, strict=True)):
        right_side = gradient[row] + factor * matrix @ errors[row]
        expected = np.linalg.solve(np.eye(5) + factor * matrix @ matrix.T, right_side)
        np.testing.assert_allclose(actual[row], expected, rtol=1e-9)
