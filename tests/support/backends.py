"""Marks that parametrize a test over the back ends, as the argument `backend_name`.

Each combination of rule, loss type, network type and dtype is a separate Numba kernel, which takes
up to 30 s to compile. The tests of the rules and losses run every combination on torch, and compile
only these, which include every rule and solver:

    backpropagation      ActionValueLoss, PolicyLoss(Normal)
    equilibrium solver   ActionValueLoss, PolicyLoss(Normal), SquaredErrorLoss
    sequential solver    ActionValueLoss, SquaredErrorLoss
    the others           ActionValueLoss

The training tests compile the sequential solver with both policy losses, in float32. `make test`
compiles only backpropagation and the default solver, and `make test-kernels` the others too.
"""

import os

import pytest

from support.helpers import needs_gpu

COMPILES_ALL_KERNELS = bool(os.environ.get("INFERL_TEST_ALL_KERNELS"))

all_backends = pytest.mark.parametrize(
    "backend_name", ["compiled", "torch", pytest.param("cuda", marks=needs_gpu)]
)


def is_kernel_tested(settings):
    """Return whether this run of the tests compiles the rule with the keys `settings`."""
    name = settings.get("name", "pc")
    is_default = name == "bp" or (name, settings.get("solver", "sequential")) == (
        "pc",
        "sequential",
    )
    return is_default or COMPILES_ALL_KERNELS


def skip_untested_kernel(backend_name, settings):
    if backend_name == "compiled" and not is_kernel_tested(settings):
        pytest.skip("compiled by `make test-kernels`")


def parametrize_backends(name, values, *, compiled_values):
    """Run each of `values` on torch, and each of `compiled_values` on Numba too."""
    parameters = [("compiled", value) for value in compiled_values]
    parameters += [("torch", value) for value in values]
    parameters += [pytest.param("cuda", value, marks=needs_gpu) for value in values]
    return pytest.mark.parametrize(("backend_name", name), parameters)
