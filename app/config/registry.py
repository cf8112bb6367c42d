"""Maps `algo.name` to the algorithm's settings class, LightningModule and DataModule."""

import inspect
from typing import Any, NamedTuple, cast

from inferl.datamodules.settings import (
    AlgoSettings,
    EpisodeSettings,
    ReplaySettings,
    RolloutSettings,
)
from inferl.errors import BadInputError, format_suggestion
from inferl.importing import format_import_error, import_object
from inferl.modules.settings import (
    A2CSettings,
    CEMSettings,
    PPOSettings,
    QSettings,
    ReinforceSettings,
    VariationalSettings,
)


class AlgorithmEntry(NamedTuple):
    """An algorithm's settings class, and the import path of its LightningModule.

    The module is imported only when a run needs it, because it imports torch.
    """

    settings: type[AlgoSettings]
    module: str


ALGORITHMS = {
    "dqn": AlgorithmEntry(QSettings, "inferl.modules.dqn:DQN"),
    "ddqn": AlgorithmEntry(QSettings, "inferl.modules.dqn:DoubleDQN"),
    "vdqn": AlgorithmEntry(VariationalSettings, "inferl.modules.vdqn:VDQN"),
    "dvdqn": AlgorithmEntry(VariationalSettings, "inferl.modules.vdqn:DoubleVDQN"),
    "tabular": AlgorithmEntry(QSettings, "inferl.modules.tabular:TabularQ"),
    "cem": AlgorithmEntry(CEMSettings, "inferl.modules.cem:CEM"),
    "reinforce": AlgorithmEntry(ReinforceSettings, "inferl.modules.reinforce:Reinforce"),
    "a2c": AlgorithmEntry(A2CSettings, "inferl.modules.actor_critic:A2C"),
    "ppo": AlgorithmEntry(PPOSettings, "inferl.modules.actor_critic:PPO"),
}
DATAMODULE_BY_SETTINGS = {
    ReplaySettings: "inferl.datamodules.replay:ReplayDataModule",
    EpisodeSettings: "inferl.datamodules.episodes:EpisodeDataModule",
    RolloutSettings: "inferl.datamodules.rollout:RolloutDataModule",
}
# By the value of `algo.data`.
TABULAR_DATAMODULES = {
    "table": "inferl.datamodules.tabular:TransitionTableDataModule",
    "supervised": "inferl.datamodules.tabular:OptimalValueDataModule",
}


def resolve_algorithm(name: str) -> AlgorithmEntry:
    """Return the entry of a built-in algorithm, or of a custom one named `my_module:MyClass`."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" in name:
        return AlgorithmEntry(_import_settings_class(name), name)
    advice = format_suggestion(name, ALGORITHMS) or f" Choose from {', '.join(ALGORITHMS)}."
    raise BadInputError(
        f"algo.name: unknown algorithm {name[:200]!r}.{advice} "
        "Name a custom algorithm as my_module:MyClass."
    )


def get_datamodule_path(algo: dict[str, Any]) -> str:
    """Return the import path of the DataModule for the values of the `algo` section."""
    settings_class = resolve_algorithm(algo["name"]).settings
    default_path = next(
        path for base, path in DATAMODULE_BY_SETTINGS.items() if issubclass(settings_class, base)
    )
    return TABULAR_DATAMODULES.get(algo.get("data", ""), default_path)


def _import_settings_class(name: str) -> type[AlgoSettings]:
    """Return the `settings` annotation of the custom algorithm class at the import path `name`."""
    try:
        algorithm_class = import_object(name)
        bases = algorithm_class.__mro__ if isinstance(algorithm_class, type) else ()
        annotations = [inspect.get_annotations(base, eval_str=True) for base in bases]
    except Exception as error:  # user code may raise anything
        raise BadInputError(
            f"algo.name: cannot load {name!r}. {format_import_error(error)}"
        ) from error
    declared_classes = [hints["settings"] for hints in annotations if "settings" in hints]
    settings_class, *inherited_classes = declared_classes or [object]
    is_supported = isinstance(settings_class, type) and issubclass(
        settings_class, tuple(DATAMODULE_BY_SETTINGS)
    )
    if not (hasattr(algorithm_class, "learn") and is_supported):
        raise BadInputError(
            f"algo.name: {name} must be a subclass of an algorithm, with a `settings` annotation."
        )
    if hasattr(algorithm_class, "settings"):
        raise BadInputError(f"algo.name: in {name}, write `settings: ...`, not `settings = ...`.")
    _validate_settings_class(settings_class, inherited_classes)
    return cast(type[AlgoSettings], settings_class)


def _validate_settings_class(settings_class: Any, inherited_classes: list[type]) -> None:
    subject = f"algo.name: the class {settings_class.__name__}"
    if "__dataclass_fields__" not in vars(settings_class):
        raise BadInputError(f"{subject} needs @dataclass.")
    for base in inherited_classes:
        if not issubclass(settings_class, base):
            raise BadInputError(
                f"{subject} must extend {base.__name__}, which its algorithm reads."
            )
    assigned_fields = settings_class.__dataclass_fields__.keys() & vars(settings_class).keys()
    for name in assigned_fields - inspect.get_annotations(settings_class).keys():
        raise BadInputError(f"{subject} must give {name} a type, or its new default is ignored.")
