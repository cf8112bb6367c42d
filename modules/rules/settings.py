"""The keys under `rule`, by the rule or solver that reads them. This does not import torch.

The docstring below each field is its description in docs/keys.md.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Interval, Len

from inferl.datamodules.settings import PositiveInt
from inferl.modules.settings import DecayRate, NonNegativeFloat, PositiveFloat, PositiveFraction

StepCount = Annotated[int, Ge(0)]
Gates = Literal["feedforward", "settled"]
Precision = Annotated[float, Interval(ge=1e-6, le=1e6)]


@dataclass
class NoSettings:
    """The settings of a rule or a solver that has no keys."""


@dataclass
class PredictiveCodingSettings:
    solver: str = "sequential"
    """The inference solver: one of docs/predictive-coding.md, or `my_module:MySolver`."""
    presynaptic: Literal["feedforward", "settled"] = "feedforward"
    """The presynaptic activity in the weight gradient: from before or after inference."""


@dataclass
class CentredSettings(PredictiveCodingSettings):
    gates: Gates = "settled"
    """Whether inference keeps each activation's feedforward slope, or follows the hidden values."""
    beta: PositiveFraction = 0.5
    """β: the target moves by this fraction of the residual, towards it and away from it in turn."""


@dataclass
class LocalSettings:
    gates: Gates = "feedforward"
    """Whether inference keeps each activation's feedforward slope, or follows the hidden values."""
    precisions: Precision | Annotated[list[Precision], Len(1)] | Literal["matched"] = 1.0
    """The weights of the hidden energies: one for all, one per layer, or matched to the gains."""
    gain_factor: PositiveFloat = 4.0
    """c: a matched precision is c·s² times the next layer's, for the gain s between them."""
    gain_iterations: PositiveInt = 4
    """The power iterations that estimate each gain, under matched precisions."""


@dataclass
class SequentialSettings(LocalSettings):
    sweeps: PositiveInt = 2
    """The number of passes over the layers."""


@dataclass
class DescentSettings(LocalSettings):
    gates: Gates = "settled"
    steps: StepCount = 32
    """The number of inference steps."""
    rate: PositiveFloat = 0.05
    """The inference step size at the start of each batch."""


@dataclass
class GradientSettings(DescentSettings):
    rate_control: Literal["backtrack", "halve", "fixed"] = "backtrack"
    """On an energy increase: undo the step and halve `rate`, only halve it, or neither."""
    start: Literal["feedforward", "zero"] = "feedforward"
    """The initial hidden activities."""
    early_stop: NonNegativeFloat = 0.0
    """Stop a sample once a step's relative energy change is below this value."""


@dataclass
class MomentumSettings(DescentSettings):
    momentum: DecayRate = 0.5
    """The fraction of each inference step that carries over to the next."""


@dataclass
class LagrangianSettings(DescentSettings):
    dual_rate: NonNegativeFloat = 1.0
    """α, the step size of the Lagrange multipliers."""


@dataclass
class IncrementalSettings(DescentSettings):
    steps: PositiveInt = 8


@dataclass
class LinearisedSettings:
    gates: Literal["feedforward"] = "feedforward"
    """This solver has only one choice."""


@dataclass
class EquilibriumSettings:
    gates: Literal["settled"] = "settled"
    """This solver has only one choice."""
    sweeps: PositiveInt = 32
    """The maximum number of iterations in each descent of a sample."""
    tolerance: NonNegativeFloat = 0.02
    """Stop a sample once its predicted relative energy decrease is below this value."""


@dataclass
class _RuleName:
    name: str = "pc"
    """`pc` (predictive coding), `bp` (backprop), `ipc`, `centred`, or `my_module:MyRule`."""


@dataclass
class RuleSettings(
    LagrangianSettings,
    MomentumSettings,
    GradientSettings,
    SequentialSettings,
    EquilibriumSettings,
    CentredSettings,
    _RuleName,
):
    """Every built-in key, so that a preset stays valid when the rule or the solver changes.

    Build it with `registry.make_rule_settings`, which applies the selected defaults and keys.
    """

    gates: Gates = SequentialSettings.gates  # type: ignore[assignment]
