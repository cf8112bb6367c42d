import numpy as np
import psutil
from support.helpers import make_backend

from inferl.modules.backend import ops
from inferl.modules.backend.portable import portable


@portable
def allocate_temporaries(matrix, repeat_count):
    """Allocate arrays of many sizes, and return a copy of `matrix` that was allocated first."""
    result = ops.copy(matrix)
    for _ in range(repeat_count):
        for row_count in range(len(matrix) + 1):
            ops.zeros_like(matrix[:row_count])
    return result


def test_allocator_reuses_temporaries_and_preserves_results():
    matrices = np.random.default_rng(0).normal(size=(20, 70, 500))
    backend = make_backend("compiled")
    results = [backend.call(allocate_temporaries, matrix, 1) for matrix in matrices]
    process = psutil.Process()
    initial_rss = process.memory_info().rss
    for _ in range(20):  # each run creates a new `Backend`
        make_backend("compiled").call(allocate_temporaries, matrices[0], 3)
    assert process.memory_info().rss - initial_rss < 5e6
    np.testing.assert_array_equal(results, matrices)
