"""The top-level config dataclass, and the sections that only the application reads.

The docstring below each field is its description in docs/keys.md.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval, Len, MaxLen, Predicate

from inferl.datamodules.settings import AlgoSettings, Budget, EnvSettings, ObjectSpec, PositiveInt
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.rules.settings import RuleSettings
from inferl.modules.settings import (
    DiagnosticSettings,
    NetSettings,
    OptimSettings,
    QSettings,
)

BUDGET_KEYS = ("steps", "episodes", "updates")
# Each selects a class that declares further keys.
SCHEMA_KEYS = ("algo.name", "rule.name", "rule.solver")
# Keys and sections that affect how a run is executed and recorded, but not what it learns.
RUNTIME_KEYS = (
    *("out", "ckpt_path", "threads", "env.subprocesses", "algo.buffer_folder"),
    *("allow_code_changes", "env.isolate", "env.info_keys"),
    *("checkpoint", "eval", "log", "diagnostics", "wandb", "callbacks", "loggers"),
)
# Keys that affect a run's results only by rounding.
HARDWARE_KEYS = ("net.backend", "net.fuse", "trainer.accelerator", "trainer.strategy")


@dataclass
class CheckpointSettings:
    every: PositiveInt | None = None
    """Environment steps between checkpoints. If None, saving takes about 2% of the run time."""
    resumable_best: bool = False
    """Store the replay buffer in best.ckpt too, so that training can resume from that file."""


@dataclass
class EvalSettings:
    every: PositiveInt | None = 10_000
    """Environment steps between the evaluations that select best.ckpt. None disables them."""
    episodes: PositiveInt = 5
    """Episodes per evaluation."""
    step_cap: PositiveInt | None = None
    """Maximum evaluation episode length if the environment has no time limit. None is 100,000."""


@dataclass
class LogSettings:
    every: PositiveInt = 1000
    """Environment steps between rows of metrics.csv."""
    progress: bool = True
    """Show the progress bar."""


@dataclass
class TrainerSettings:
    accelerator: Literal["cpu", "gpu", "cuda", "auto"] = "cpu"
    """The device type. Small dense networks train fastest on the CPU."""
    devices: PositiveInt | list[Annotated[int, Ge(0)]] | Literal["auto", -1] = 1
    """The number of ranks per node, or a list of GPU indices."""
    num_nodes: PositiveInt = 1
    """The number of nodes."""
    strategy: Literal["auto", "ddp"] = "auto"
    """`auto` selects DDP if there is more than one rank."""
    precision: Literal[32, 64, "32-true", "64-true", "bf16", "bf16-mixed"] = 32
    """bf16 requires the torch back end. Predictive coding still trains in float32 under it."""


def _is_valid_project_name(name: str) -> bool:
    r"""without / \ # ? % :"""  # shown in the description of the type
    return set(name).isdisjoint("/\\#?%:")


@dataclass
class WandbSettings:
    mode: Literal["offline", "online", "disabled"] | None = None
    """If None: `WANDB_MODE` if set, online under a sweep agent, and otherwise offline."""
    project: Annotated[str, MaxLen(128), Predicate(_is_valid_project_name)] | None = None
    """The project name. If None: `WANDB_PROJECT` if set, and otherwise `inferl`."""
    entity: str | None = None
    """The user or team."""
    name: str | None = None
    """The run's display name."""
    group: str | None = None
    """The run's group."""
    tags: list[Annotated[str, Len(1, 64)]] = field(default_factory=list)
    """The run's tags."""
    notes: str | None = None
    """The run's description."""


@dataclass
class Config:
    """All config keys. The classes of `algo` and `rule` depend on the names selected in them."""

    seed: Annotated[int, Ge(0)] = 0
    """The seed from which all random number generators are derived."""
    out: str | None = None
    """The run directory. If None, a new one is created under runs/."""
    threads: Annotated[int, Interval(ge=1, le=1024)] = 1
    """CPU threads per rank."""
    steps: PositiveInt | None = 100_000
    """The budget in environment steps, summed over environments and ranks."""
    episodes: PositiveInt | None = None
    """The budget in episodes. Setting any budget key replaces the preset's budget."""
    updates: PositiveInt | None = None
    """The budget in parameter updates."""
    ckpt_path: str | None = None
    """A checkpoint to continue from, in a new run directory."""
    init_from: str | None = None
    """A run directory or checkpoint whose weights and normalizers a new run starts from."""
    allow_code_changes: bool = False
    """Resume even if user source files changed since the checkpoint. It is not stored."""
    callbacks: list[ObjectSpec] = field(default_factory=list)
    """Additional Lightning callbacks. `${oc.env:NAME}` in `init_args` reads a variable."""
    loggers: list[ObjectSpec] = field(default_factory=list)
    """Additional Lightning loggers, in the same form as `callbacks`."""
    env: EnvSettings = field(default_factory=EnvSettings)
    net: NetSettings = field(default_factory=NetSettings)
    rule: RuleSettings = field(default_factory=make_rule_settings)
    optim: OptimSettings = field(default_factory=OptimSettings)
    algo: AlgoSettings = field(default_factory=QSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    log: LogSettings = field(default_factory=LogSettings)
    diagnostics: DiagnosticSettings = field(default_factory=DiagnosticSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    @property
    def budget(self) -> Budget:
        return Budget(self.steps, self.episodes, self.updates)

    @property
    def initial_checkpoint_path(self) -> Path | None:
        return Path(self.ckpt_path).expanduser().absolute() if self.ckpt_path else None


def has_key_prefix(key: str, prefixes: Iterable[str]) -> bool:
    """Return whether the dotted `key` equals one of `prefixes`, or is nested under one."""
    return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)


def flatten_config(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested `values` by dotted key. An empty mapping is a leaf."""
    flat_values = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            flat_values.update(flatten_config(value, f"{prefix}{name}."))
        else:
            flat_values[f"{prefix}{name}"] = value
    return flat_values
