"""Temporarily disables TF32 and bfloat16 arithmetic on float32 tensors.

torch has two APIs for this: the legacy flags, and a hierarchy of `fp32_precision` settings in which
"none" inherits from the parent. Reading a legacy flag raises if the two disagree, so both are set.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

# Each is a (backend, operation) pair.
_PARENT_SETTINGS = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")]
_CUDNN_SETTINGS = [("cuda", "conv"), ("cuda", "rnn")]
_OTHER_SETTINGS = [("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn")]


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Select deterministic cuDNN and IEEE float32, and restore the previous settings on exit."""
    with ExitStack() as stack:
        # With the parents unset, each getter returns the stored value and not an inherited one.
        _override_settings(stack, _PARENT_SETTINGS, "none")
        _override_settings(stack, _OTHER_SETTINGS, "ieee")
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")

        # `cudnn.flags` reads the legacy flag, so the settings must first agree with it.
        _override_settings(stack, _CUDNN_SETTINGS, "tf32")
        try:
            _ = torch.backends.cudnn.allow_tf32
        except RuntimeError:  # the legacy flag is False
            _override_settings(stack, _CUDNN_SETTINGS, "none")
        with torch.backends.cudnn.flags(
            enabled=True, deterministic=True, allow_tf32=False, fp32_precision="ieee"
        ):
            yield


def _override_settings(stack: ExitStack, settings: list[tuple[str, str]], precision: str) -> None:
    """Set each of `settings` to `precision` until `stack` closes."""
    for setting in settings:
        stack.callback(_set_precision, setting, torch._C._get_fp32_precision_getter(*setting))
        _set_precision(setting, precision)


def _set_precision(setting: tuple[str, str], precision: str) -> None:
    # The public `mkldnn.fp32_precision` property writes the generic setting, so it cannot be used.
    # Writing an equal value would replace cuDNN's default, which follows its parent once set.
    if torch._C._get_fp32_precision_getter(*setting) != precision:
        torch._C._set_fp32_precision_setter(*setting, precision)
