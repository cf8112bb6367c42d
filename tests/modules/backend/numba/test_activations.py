import numpy as np
import pytest
import torch
from support.helpers import make_backend

from inferl.modules.backend import ops


@pytest.mark.parametrize("name", ops.ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-7), (torch.float64, 2e-15)])
def test_apply_activation_matches_torch(name, dtype, tolerance):
    extremes = torch.tensor([0, 1e-30, 1e30, -1e30, torch.inf, -torch.inf, torch.nan])
    values = torch.cat([torch.linspace(-50, 50, 5001), extremes]).to(dtype)[None]
    backend = make_backend("compiled")
    actual = backend.call(ops.apply_activation, ops.ACTIVATIONS[name], values.numpy())
    np.testing.assert_allclose(actual, getattr(torch, name)(values), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 2e-15)])
def test_write_softplus_has_small_relative_error_at_any_magnitude(dtype, tolerance):
    values = torch.cat([torch.linspace(-60, 60, 5001), torch.tensor([0, 1e30])]).to(dtype)
    actual = torch.empty_like(values).numpy()
    backend = make_backend("compiled")
    backend.call(ops.write_softplus, values.numpy(), values.sigmoid().numpy(), actual)
    np.testing.assert_allclose(actual, np.logaddexp(0, values.double().numpy()), rtol=tolerance)
