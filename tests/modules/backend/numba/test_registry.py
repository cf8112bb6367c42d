import inspect

import pytest

from inferl.modules.backend import convolution, linear_system, ops
from inferl.modules.backend.numba.fingerprint import IMPLEMENTATION_ATTRIBUTE
from inferl.modules.backend.numba.registry import register_pending_definitions

LATE_SOURCE = """
from typing import NamedTuple

@portable
class Offset(NamedTuple):
    amount: int

    def add_amount(self, x):
        return x + self.amount

@portable
def apply_offset(offset, x):
    return offset.add_amount(x)
"""


@pytest.mark.parametrize("module", [convolution, linear_system, ops])
def test_implementations_have_parameters_of_torch_functions(module):
    register_pending_definitions()
    functions = [item for item in vars(module).values() if inspect.isfunction(item)]
    registered = [function for function in functions if IMPLEMENTATION_ATTRIBUTE in vars(function)]
    assert registered
    for function in registered:
        implementation = getattr(function, IMPLEMENTATION_ATTRIBUTE)
        expected = list(inspect.signature(function).parameters)
        assert list(inspect.signature(implementation).parameters) == expected


def test_definitions_decorated_after_first_compilation_are_registered(user_project, negate):
    assert user_project.run_kernel(negate, 3) == (-3, True)
    user_project.write_module("user_late", LATE_SOURCE)
    module = user_project.import_module("user_late")
    assert user_project.run_kernel(module.apply_offset, module.Offset(2), 3) == (5, True)
