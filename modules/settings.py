"""Config sections for networks, rules, optimizers and algorithms. This does not import torch.

The docstring below each field is its description in docs/keys.md.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Interval, Len, MaxLen

from inferl.datamodules.settings import (
    AlgoSettings,
    EpisodeSettings,
    Fraction,
    PositiveInt,
    ReplaySettings,
    RolloutSettings,
)

PositiveFraction = Annotated[float, Interval(gt=0, le=1)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]
DecayRate = Annotated[float, Interval(ge=0, lt=1)]
LayerSizes = Annotated[list[PositiveInt], MaxLen(1000)]
Activation = Literal["relu", "leaky_relu", "tanh", "sigmoid"]
ConvLayerSpec = Annotated[list[PositiveInt], Len(3, 3)]


@dataclass
class NetSettings:
    conv: Annotated[list[ConvLayerSpec], MaxLen(100)] | None = None
    """`[filters, kernel size, stride]` per layer, for images. None selects them: docs/images.md."""
    hidden: LayerSizes = field(default_factory=lambda: [128, 128])
    """The sizes of the dense hidden layers."""
    activation: Activation = "relu"
    """The activation function of every hidden layer."""
    negative_slope: PositiveFraction = 0.01
    """The slope of `leaky_relu` below zero."""
    layer_norm: bool = False
    """Normalize each hidden layer before its activation, with no learned scale or shift."""
    mupc: bool = False
    """μPC: skip connections, multipliers for width and depth, and N(0, 1) in place of `init`."""
    init: Literal["torch", "wide", "lecun", "glorot"] = "torch"
    """The parameter initialization scheme. docs/predictive-coding.md lists the bounds of each."""
    layers: str | None = None
    """`my_module:function` builds the network and any critic, replacing their architecture keys."""
    backend: Literal["auto", "compiled", "torch", "graph"] = "auto"
    """`auto` selects `compiled` (Numba) on the CPU and `graph` on a GPU, else eager `torch`."""
    fuse: bool | None = None
    """Fuse a graph's kernels with torch.compile. If None, only for dense networks on a GPU."""


@dataclass
class OptimSettings:
    name: Literal["adam", "adamw", "sgd", "rmsprop"] = "adam"
    """The optimizer, as in torch.optim."""
    lr: NonNegativeFloat = 1e-3
    """The learning rate."""
    decay_steps: PositiveInt | None = None
    """If set, the learning rate decays linearly over this many environment steps."""
    final_share: Fraction = 0.1
    """The learning rate after `decay_steps`, as a fraction of `lr`."""
    clip_norm: PositiveFloat | None = None
    """If set, a gradient with a larger L2 norm, over all ensemble members, is scaled to it."""
    weight_decay: NonNegativeFloat = 0.0
    """The L2 penalty coefficient, or the decoupled weight decay of AdamW."""
    momentum: DecayRate = 0.0
    """The momentum of SGD and RMSprop."""
    beta1: DecayRate = 0.9
    """The decay rate of the first moment estimate in Adam and AdamW."""
    beta2: DecayRate = 0.999
    """The decay rate of the second moment estimate in Adam and AdamW."""
    eps: PositiveFloat = 1e-8
    """The term added to the denominator in Adam, AdamW and RMSprop."""

    def compute_lr(self, steps: int) -> float:
        """Return the learning rate after `steps` environment steps, which may be a tensor."""
        if not self.decay_steps:
            return self.lr
        elapsed_steps = steps - (steps > self.decay_steps) * (steps - self.decay_steps)
        return self.lr * (1 - elapsed_steps / self.decay_steps * (1 - self.final_share))


@dataclass
class DiagnosticSettings:
    every: PositiveInt | Literal["auto"] | None = "auto"
    """Environment steps between measurements. `auto` grows with the step. None disables them."""
    settling: bool = True
    """Include the slow metrics: energies, spectral norms, and the PC-backprop gradient cosine."""
    optimum: bool = False
    """Log the errors relative to the optimal values and policy. It requires a transition table."""


@dataclass
class EpsilonSettings:
    schedule: Literal["linear", "exponential"] = "linear"
    """The decay schedule of ε, the probability of a random action."""
    start: Fraction = 1.0
    """The initial ε."""
    end: Fraction = 0.05
    """The final ε."""
    decay: PositiveInt = 10_000
    """The duration of the linear schedule, or the time constant of the exponential one."""
    unit: Literal["steps", "episodes"] = "steps"
    """The unit of `decay`."""

    def compute_epsilon(self, steps: int, episodes: int) -> float:
        """Return the random-action probability after `steps` steps and `episodes` episodes."""
        elapsed = (steps if self.unit == "steps" else episodes) / self.decay
        remaining = math.exp(-elapsed) if self.schedule == "exponential" else max(1 - elapsed, 0.0)
        return self.end + (self.start - self.end) * remaining


@dataclass
class QSettings(ReplaySettings):
    loss: Literal["squared", "huber", "clamp"] = "squared"
    """The TD loss. `clamp` also uses the other actions' current values as their targets."""
    huber_delta: PositiveFloat = 1.0
    """The absolute TD error at which the Huber loss changes from quadratic to linear."""
    reduction: Literal["sum", "mean"] = "sum"
    """The loss reduction over the batch. Under PC it changes inference, not only the step size."""
    target_every: PositiveInt = 100
    """Environment steps between target network updates."""
    tau: PositiveFraction = 1.0
    """τ, the Polyak averaging coefficient of a target network update. 1 is a hard update."""
    epsilon: EpsilonSettings = field(default_factory=EpsilonSettings)

    def schedules_use_episodes(self) -> bool:
        return self.epsilon.unit == "episodes"


@dataclass
class PosteriorSettings:
    sigma: Annotated[float, Ge(1e-6)] = 0.001
    """σ, the standard deviation of the likelihood of a target."""
    kl_weight: NonNegativeFloat = 1.0
    """λ, the weight of the KL term, or of the entropy under the flat prior."""
    prior: Literal["gaussian", "flat"] = "gaussian"
    """The weight prior. Under `flat`, the scales of unused weights grow without bound."""
    prior_scale: Annotated[float, Ge(1e-6)] = 0.1
    """The standard deviation of the zero-mean Gaussian prior."""
    initial_scale: Annotated[float, Ge(1e-6)] = 0.017
    """The initial posterior standard deviation of every weight."""


@dataclass
class VariationalSettings(PosteriorSettings, QSettings):
    data: Literal["replay", "table"] = "replay"
    epsilon: EpsilonSettings = field(default_factory=lambda: EpsilonSettings(start=0.0, end=0.0))
    draw: Literal["episode", "step"] = "episode"
    """How often exploration resamples the weight noise and the ensemble member."""
    target_draw: Literal["mean", "row"] = "mean"
    """TD targets use the posterior mean, or one weight sample per transition, which is slower."""
    members: Annotated[int, Interval(ge=1, le=1000)] = 1
    """The ensemble size."""
    bootstrap: PositiveFraction = 1.0
    """The fraction of transitions that each ensemble member trains on."""
    random_prior: NonNegativeFloat = 0.0
    """The scale of each member's fixed randomized prior function. 0 disables it."""

    def get_memory_multipliers(self) -> tuple[int, int]:
        return 4 * self.members, self.members  # means, scales, samples and prior functions


@dataclass
class PolicySettings(AlgoSettings):
    reduction: Literal["sum", "mean"] = "mean"
    """The policy loss reduction: the batch mean, or the batch sum times `rho`."""
    rho: PositiveFloat = 0.05
    """ρ, the scale of a summed policy loss."""
    nudge: Annotated[float, Interval(ge=1e-6, le=1e6)] | None = 0.05
    """Scales the policy loss during PC inference: see docs/policies.md. None disables scaling."""
    entropy_bonus: NonNegativeFloat = 0.0
    """β, the coefficient of the policy's mean entropy, under either reduction."""
    output_scale: NonNegativeFloat = 0.1
    """The initial scale of the policy's output layer. If small, the policy is nearly constant."""
    initial_std: PositiveFloat = 0.5
    """The initial standard deviation of continuous actions, with their bounds scaled to ±1."""
    squash_mean: bool = False
    """Apply tanh to the mean of continuous actions."""


@dataclass
class CEMSettings(PolicySettings, EpisodeSettings):
    elite_share: PositiveFraction = 0.3
    """The fraction of each batch's episodes to imitate, by highest discounted return."""


@dataclass
class ReinforceSettings(PolicySettings, EpisodeSettings):
    normalise_advantages: bool = True
    """Standardize the returns of each batch, so that their mean is the baseline."""
    discount_gradient: bool = False
    """Weight step t of an episode by γ^t, as in the unbiased policy gradient."""


@dataclass
class CriticSettings:
    hidden: LayerSizes | None = None
    """The critic's hidden layer sizes. If None, `net.hidden`. Incompatible with `net.layers`."""
    activation: Activation | None = None
    """The critic's activation. If None, `net.activation`. Incompatible with `net.layers`."""
    lr: NonNegativeFloat | None = None
    """The critic's learning rate. If None, `optim.lr`. The other `optim` keys apply unchanged."""
    loss: Literal["mse", "sse"] = "mse"
    """The critic's loss: the mean of the squared errors, or half their sum."""

    def resolve_network_settings(self, net: NetSettings) -> NetSettings:
        """Return the critic's network settings: those of `net`, overridden by the critic's."""
        hidden = net.hidden if self.hidden is None else self.hidden
        return replace(net, hidden=hidden, activation=self.activation or net.activation)


@dataclass
class A2CSettings(PolicySettings, RolloutSettings):
    critic: CriticSettings = field(default_factory=CriticSettings)


@dataclass
class PPOSettings(A2CSettings):
    rollout_steps: PositiveInt = 2048
    epochs: PositiveInt = 10
    batch_size: PositiveInt | None = 64
    normalise_advantages: bool = True
    clip: Annotated[float, Interval(gt=0, lt=1)] = 0.2
    """ε: the surrogate objective clips the probability ratio to [1 - ε, 1 + ε]."""
