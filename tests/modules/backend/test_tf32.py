import pytest
import torch
from torch import backends

from inferl.modules.backend.dispatch import disable_reduced_precision

OPERATIONS = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
OPERATIONS += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
LEGACY_GETTERS = [
    torch.get_float32_matmul_precision,
    lambda: backends.cuda.matmul.allow_tf32,
    lambda: backends.cudnn.allow_tf32,
]


def read_settings():
    settings = [namespace.fp32_precision for namespace in OPERATIONS]
    for getter in LEGACY_GETTERS:
        try:
            settings.append(getter())
        except RuntimeError:
            settings.append("inconsistent")
    return settings


@pytest.fixture(autouse=True)
def _restore_defaults():
    yield
    torch.set_float32_matmul_precision("highest")
    for namespace in (backends, backends.cudnn, *OPERATIONS):
        namespace.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize(
    "statement",
    [
        "pass",
        "backends.fp32_precision = 'ieee'",
        "backends.fp32_precision = 'tf32'",
        "torch.set_float32_matmul_precision('high')",
        "torch.set_float32_matmul_precision('medium')",
        "backends.cuda.matmul.allow_tf32 = True; backends.cudnn.allow_tf32 = False",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.conv.fp32_precision = 'ieee'",
        "backends.mkldnn.conv.fp32_precision = backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "backends.cudnn.allow_tf32 = False; backends.cudnn.fp32_precision = 'tf32'",
        "torch.set_float32_matmul_precision('high'); backends.cuda.matmul.fp32_precision = 'ieee'",
    ],
)
def test_disable_reduced_precision_overrides_and_restores_settings(statement):
    exec(statement)
    expected = read_settings()
    device = torch.device("cpu")
    with pytest.raises(KeyError), disable_reduced_precision(device):
        with disable_reduced_precision(device):  # diagnostics nest it in the training step
            inner_settings = read_settings()
        outer_settings = read_settings()
        raise KeyError
    assert (
        outer_settings == inner_settings == [*["ieee"] * len(OPERATIONS), "highest", False, False]
    )
    assert read_settings() == expected


def test_disable_reduced_precision_preserves_setting_inheritance():
    backends.fp32_precision = "tf32"
    with disable_reduced_precision(torch.device("cpu")):
        pass
    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == backends.mkldnn.conv.fp32_precision == "ieee"
