import numpy as np
from support.backends import all_backends
from support.helpers import make_backend

from inferl.modules.backend import ops


@all_backends
def test_member_primitives_follow_row_layout(backend_name):
    backend = make_backend(backend_name)
    values = backend.as_float_array(np.arange(6.0))
    scale = backend.as_float_array(np.array([1.0, 10.0]))
    blocks = backend.call(ops.split_rows, values, 2, 5)
    assert [block.tolist() for block in blocks] == [[0, 1, 3, 4], [2, 5]]
    assert backend.call(ops.sum_by_member, values, 2).tolist() == [3, 12]
    assert backend.call(ops.scale_by_member, scale, values).tolist() == [0, 1, 2, 30, 40, 50]
