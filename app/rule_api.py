"""The public functions that run a learning rule outside training. They import torch when called."""

from typing import TYPE_CHECKING, Any

from inferl.app.config.conflicts import warn_of_unused_rule_keys
from inferl.app.config.loading import parse_override_layers
from inferl.app.config.resolution import resolve_config
from inferl.app.training.objects import replace_objects
from inferl.modules.rules.settings import RuleSettings

if TYPE_CHECKING:
    import torch

    from inferl.modules.objectives.autograd_loss import LossFunction
    from inferl.modules.rules.standalone import Inference


def run_inference(
    network: "torch.nn.Module",
    inputs: "torch.Tensor",
    loss_function: "LossFunction",
    **rule_keys: Any,
) -> "Inference":
    """Run predictive coding on one batch, and leave `network` unchanged.

    Args:
        network: A `torch.nn.Sequential`.
        inputs: Its input, with a leading batch axis.
        loss_function: Maps its output to one loss per sample.
        **rule_keys: Config keys under `rule`, such as `solver="gradient"` or `sweeps=8`.

    Returns:
        `energy`, `errors`, `activities`, `output`, `gradients` and `energy_trace`.
    """
    settings = _resolve_rule_settings(rule_keys)
    from inferl.modules.rules.standalone import Inference

    return Inference(network, inputs, loss_function, settings)


def check_rule(*, compile_kernel: bool = True, **rule_keys: Any) -> dict[str, bool | None]:
    """Raise AssertionError unless a rule and its solver meet the assumptions of training.

    Args:
        compile_kernel: Also compare the Numba kernel with torch, if the classes are `portable`.
        **rule_keys: Config keys under `rule`. `name` and `solver` may be classes.

    Returns:
        `compiled`: whether they support the Numba back end. `local`: whether the solver reads only
        adjacent layers, or None if the rule has no solver.
    """
    settings = _resolve_rule_settings(rule_keys)
    from inferl.modules.rules.contract import check_contract

    return check_contract(settings, compile_kernel=compile_kernel)


def _resolve_rule_settings(rule_keys: dict[str, Any]) -> RuleSettings:
    layers = parse_override_layers(replace_objects([{"rule": rule_keys}]))
    settings = resolve_config([], layers).rule
    warn_of_unused_rule_keys(settings)
    return settings
