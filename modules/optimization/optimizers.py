"""Steps the state of torch's optimizers on one flat vector, on Numba or in a graph.

torch's own steps read a learning rate that is a tensor on the host, and cannot be traced.
"""

import math

import numpy as np
import torch

from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import Array, portable
from inferl.modules.settings import OptimSettings

# Adam flushes smaller magnitudes to zero, since subnormal numbers are slow on many processors.
# The moments of dead units decay into that range. Under a Gaussian prior so do their weights, and
# the squares of those weights sooner still.
MIN_MOMENT_MAGNITUDE = 1e-30
MIN_PARAMETER_MAGNITUDE = 1e-15
RMSPROP_DECAY = 0.99


def make_optimizer(settings: OptimSettings, flat: torch.Tensor) -> torch.optim.Optimizer:
    """Build the optimizer `settings.name` for the parameter vector `flat`."""
    lr = settings.lr
    weight_decay = settings.weight_decay
    if settings.name == "sgd":
        return torch.optim.SGD([flat], lr, momentum=settings.momentum, weight_decay=weight_decay)
    if settings.name == "rmsprop":
        return torch.optim.RMSprop(
            [flat],
            lr,
            RMSPROP_DECAY,
            settings.eps,
            weight_decay=weight_decay,
            momentum=settings.momentum,
        )
    adam_class = torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW
    betas = (settings.beta1, settings.beta2)
    return adam_class([flat], lr, betas, eps=settings.eps, weight_decay=weight_decay, fused=True)


class OptimizerStep:
    """Selects the fastest implementation of an optimizer's step.

    Each updates the optimizer's state in place, so a checkpoint can be resumed on any back end.
    The Numba implementations support neither weight decay nor `momentum`.

    Attributes:
        step: Takes the learning rate, as a number or a tensor of shape [], and applies the
            parameter vector's `grad`.
    """

    def __init__(
        self, settings: OptimSettings, optimizer: torch.optim.Optimizer, backend: Backend
    ) -> None:
        self._settings = settings
        self._backend = backend
        (flat,) = optimizer.param_groups[0]["params"]
        self._state = state = optimizer.state[flat] if _list_state_keys(settings) else {}
        for key in _list_state_keys(settings):
            initial = torch.zeros(()) if key == "step" else torch.zeros_like(flat)
            state[key] = state.get(key, initial).to(flat.device)
        self._parameters = flat.detach()
        self._gradient = flat.grad
        self._arrays = [backend.view_tensor(tensor) for tensor in (flat, flat.grad)]
        self._arrays += [backend.view_tensor(state[key]) for key in _list_state_keys(settings)]
        self.step = self._step_torch
        if backend.compiled and not (settings.weight_decay or settings.momentum):
            steps = {"sgd": self._step_sgd, "adam": self._step_adam, "adamw": self._step_adam}
            self.step = steps.get(settings.name, self._step_torch)

    def _step_sgd(self, lr: Array) -> None:
        self._backend.call(_apply_sgd, *self._arrays, lr)

    def _step_adam(self, lr: Array) -> None:
        settings = self._settings
        self._backend.call(
            _apply_adam, *self._arrays, lr, settings.beta1, settings.beta2, settings.eps
        )

    def _step_torch(self, lr: Array) -> None:
        settings = self._settings
        state = self._state
        direction = self._gradient
        if settings.weight_decay and settings.name == "adamw":
            self._parameters.mul_(1 - lr * settings.weight_decay)
        elif settings.weight_decay:
            direction = direction.add(self._parameters, alpha=settings.weight_decay)
        if "step" in state:
            state["step"].add_(1)
        if "exp_avg" in state:
            step_count = state["step"].double()
            lr = lr / (1 - settings.beta1**step_count)
            norm = _update_second_moment(state["exp_avg_sq"], direction, settings.beta2)
            norm = norm.mul_((1 - settings.beta2**step_count).rsqrt()).add_(settings.eps)
            direction = state["exp_avg"].lerp_(direction, 1 - settings.beta1) / norm
        elif "square_avg" in state:
            norm = _update_second_moment(state["square_avg"], direction, RMSPROP_DECAY)
            direction = direction / norm.add_(settings.eps)
        if "momentum_buffer" in state:
            direction = state["momentum_buffer"].mul_(settings.momentum).add_(direction)
        self._parameters.sub_(lr * direction)


def _list_state_keys(settings: OptimSettings) -> list[str]:
    """Return the names of the tensors in torch's state for the optimizer."""
    if settings.name in ("adam", "adamw"):
        return ["step", "exp_avg", "exp_avg_sq"]
    keys = ["step", "square_avg"] if settings.name == "rmsprop" else []
    return [*keys, "momentum_buffer"] if settings.momentum else keys


def _update_second_moment(moment: Array, gradient: Array, decay: float) -> Array:
    """Update the moving average `moment` in place, and return its square root."""
    return moment.mul_(decay).addcmul_(gradient, gradient, value=1 - decay).sqrt()


@portable
def _apply_sgd(parameters: Array, gradient: Array, lr: float) -> None:
    step_size = parameters.dtype.type(lr)
    for i in range(len(parameters)):
        parameters[i] -= step_size * gradient[i]


@portable
def _apply_adam(
    parameters: Array,
    gradient: Array,
    step_count: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    """Apply one step of Adam (Kingma and Ba, 2015) in place. `step_count` has shape []."""
    step_count[()] += 1
    step = float(step_count[()])
    cast = parameters.dtype.type
    step_size = cast(lr / (1 - beta1**step))
    bias_correction = cast(1 / math.sqrt(1 - beta2**step))
    first_rate = cast(1 - beta1)
    second_rate = cast(1 - beta2)
    epsilon = cast(eps)
    min_moment = cast(MIN_MOMENT_MAGNITUDE)
    min_parameter = cast(MIN_PARAMETER_MAGNITUDE)
    zero = cast(0)
    for i in range(len(parameters)):
        first_moment = exp_avg[i] + first_rate * (gradient[i] - exp_avg[i])
        second_moment = exp_avg_sq[i] + second_rate * (gradient[i] * gradient[i] - exp_avg_sq[i])
        exp_avg[i] = zero if abs(first_moment) < min_moment else first_moment
        exp_avg_sq[i] = zero if second_moment < min_moment else second_moment
        value = parameters[i] - step_size * first_moment / (
            np.sqrt(second_moment) * bias_correction + epsilon
        )
        parameters[i] = zero if abs(value) < min_parameter else value
