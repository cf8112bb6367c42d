"""Maps `rule.name` and `rule.solver` to their keys and implementations. This does not import torch.

A custom rule or solver is a dataclass or a NamedTuple, and its fields are its keys.
"""

import copy
import dataclasses
import pkgutil
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple, get_type_hints

from inferl.errors import BadInputError, format_suggestion
from inferl.importing import format_import_error, import_object
from inferl.modules.rules.settings import (
    CentredSettings,
    EquilibriumSettings,
    GradientSettings,
    IncrementalSettings,
    LagrangianSettings,
    LinearisedSettings,
    MomentumSettings,
    NoSettings,
    PredictiveCodingSettings,
    RuleSettings,
    SequentialSettings,
)


class Entry(NamedTuple):
    """A rule or a solver.

    Attributes:
        settings: A dataclass with the keys that it reads, and their defaults.
        factory: Builds it from `RuleSettings`. An import path defers the import of torch.
    """

    settings: type
    factory: str | Callable[[RuleSettings], Any]

    def list_keys(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self.settings)]


# A custom class needs one of these.
RULE_METHODS = ("write_gradients", "schedule_steps")
SOLVER_METHODS = ("minimize_energy",)

_PACKAGE = "inferl.modules.rules"
RULES = {
    "pc": Entry(PredictiveCodingSettings, f"{_PACKAGE}.predictive_coding:make_predictive_coding"),
    "bp": Entry(NoSettings, f"{_PACKAGE}.backprop:make_backprop"),
    "ipc": Entry(IncrementalSettings, f"{_PACKAGE}.incremental:make_incremental_rule"),
    "centred": Entry(CentredSettings, f"{_PACKAGE}.centred_nudging:make_centred_rule"),
}
SOLVERS = {
    "sequential": Entry(SequentialSettings, f"{_PACKAGE}.sequential_solver:make_sequential_solver"),
    "gradient": Entry(GradientSettings, f"{_PACKAGE}.gradient_solver:make_gradient_solver"),
    "momentum": Entry(MomentumSettings, f"{_PACKAGE}.momentum_solver:make_momentum_solver"),
    "alm": Entry(LagrangianSettings, f"{_PACKAGE}.lagrangian_solver:make_lagrangian_solver"),
    "equilibrium": Entry(
        EquilibriumSettings, f"{_PACKAGE}.equilibrium_solver:make_equilibrium_solver"
    ),
    "linearised": Entry(LinearisedSettings, f"{_PACKAGE}.linearised_solver:make_linearised_solver"),
}


def resolve_rule(name: str) -> Entry:
    return _resolve_entry("name", name, RULES, RULE_METHODS)


def resolve_solver(name: str) -> Entry:
    return _resolve_entry("solver", name, SOLVERS, SOLVER_METHODS)


def make_rule(settings: RuleSettings) -> Any:
    """Build the learning rule that `rule.name` selects."""
    return _call_factory(resolve_rule(settings.name), settings)


def make_solver(settings: RuleSettings) -> Any:
    """Build the inference solver that `rule.solver` selects."""
    return _call_factory(resolve_solver(settings.solver), settings)


def uses_inference(rule_name: str) -> bool:
    """Return whether the rule is a form of predictive coding, and so takes `by_rule.pc`."""
    return rule_name == "ipc" or "solver" in resolve_rule(rule_name).list_keys()


def list_effective_keys(settings: RuleSettings) -> list[str]:
    """Return the keys that affect training under the selected rule and solver."""
    keys = resolve_rule(settings.name).list_keys()
    solver_keys = resolve_solver(settings.solver).list_keys() if "solver" in keys else []
    return ["name", *keys, *solver_keys]


def list_unused_keys(settings: RuleSettings) -> list[str]:
    """Return the keys that the selected rule and solver do not read."""
    effective_keys = list_effective_keys(settings)
    return [name for name in vars(settings) if name not in effective_keys]


def get_inference_settings(settings: RuleSettings) -> RuleSettings:
    """Return the settings of the inference that diagnostics report for this rule.

    For a rule that has none, such as backprop, that is predictive coding with the other keys.
    """
    if settings.name == "ipc":  # its inference, at constant weights
        return dataclasses.replace(
            settings, name="pc", solver="gradient", rate_control="fixed", start="feedforward"
        )
    return settings if uses_inference(settings.name) else dataclasses.replace(settings, name="pc")


def validate_depth(settings: RuleSettings, hidden_count: int, network_name: str) -> None:
    """Raise BadInputError unless `settings` fit a network with `hidden_count` hidden layers."""
    keys = list_effective_keys(settings)
    precisions = settings.precisions
    if "precisions" in keys and isinstance(precisions, list) and len(precisions) != hidden_count:
        raise BadInputError(
            f"rule.precisions has {len(precisions)} values, and {network_name} has "
            f"{hidden_count} hidden layers."
        )
    if settings.name == "ipc" and hidden_count == 0:
        raise BadInputError(f"rule.name=ipc needs a hidden layer, and {network_name} has none.")


def make_rule_settings(**values: Any) -> RuleSettings:
    """Return the settings for `values`, which are keys under `rule`. They are not validated."""
    name = values.get("name", RuleSettings.name)
    return get_settings_class(name, values.get("solver", RuleSettings.solver))(**values)


def get_settings_class(rule_name: str, solver_name: str) -> type[RuleSettings]:
    """Return `RuleSettings`, with the keys and defaults of this rule and solver taking priority."""
    return _compose_settings(resolve_rule(rule_name).settings, resolve_solver(solver_name).settings)


@cache
def _compose_settings(rule_settings: type, solver_settings: type) -> type[RuleSettings]:
    fields = {
        field.name: (field.name, get_type_hints(owner, include_extras=True)[field.name], field)
        for owner in (solver_settings, rule_settings)
        for field in map(copy.copy, dataclasses.fields(owner))
    }
    return dataclasses.make_dataclass(
        RuleSettings.__name__,
        fields.values(),
        bases=(RuleSettings,),
        namespace={"__reduce__": lambda self: (partial(make_rule_settings, **vars(self)), ())},
    )


def _call_factory(entry: Entry, settings: RuleSettings) -> Any:
    factory = entry.factory
    return (pkgutil.resolve_name(factory) if isinstance(factory, str) else factory)(settings)


def _resolve_entry(
    key: str, name: str, entries: dict[str, Entry], methods: tuple[str, ...]
) -> Entry:
    if name in entries:
        return entries[name]
    if ":" not in name:
        advice = format_suggestion(name, entries) or f" Choose from {', '.join(entries)}."
        raise BadInputError(
            f"rule.{key}: unknown value {name[:200]!r}.{advice} "
            "Name a custom class as my_module:MyClass."
        )
    try:
        return _describe_class(import_object(name), methods)
    except Exception as error:  # user code may raise anything
        raise BadInputError(
            f"rule.{key}: cannot load {name!r}. {format_import_error(error)}"
        ) from error


@cache
def _describe_class(custom_class: Any, methods: tuple[str, ...]) -> Entry:
    """Declare each field of `custom_class` as a key. A rule's `solver` receives the solver."""
    if not (isinstance(custom_class, type) and set(methods) & set(dir(custom_class))):
        raise TypeError(f"it is not a class with the method {methods[0]}")
    defaults = _read_defaults(custom_class)
    takes_solver = methods == RULE_METHODS and "solver" in defaults
    if takes_solver:
        del defaults["solver"]
    for name, default in defaults.items():
        if name in ("name", "solver"):
            raise TypeError(f"its field {name} would replace the key rule.{name}")
        if default is dataclasses.MISSING:
            raise TypeError(f"its field {name} needs a default")
    hints = get_type_hints(custom_class, include_extras=True)
    fields = [
        (name, hints[name], dataclasses.field(default_factory=partial(copy.deepcopy, default)))
        for name, default in defaults.items()
    ]
    if takes_solver:
        fields.append(("solver", str, dataclasses.field(default=RuleSettings.solver)))

    def create_instance(settings: RuleSettings) -> Any:
        solver = {"solver": make_solver(settings)} if takes_solver else {}
        try:
            return custom_class(**{name: getattr(settings, name) for name in defaults}, **solver)
        except Exception as error:  # user code may raise anything
            raise BadInputError(
                f"rule: cannot create {custom_class.__name__}. {format_import_error(error)}"
            ) from error

    return Entry(dataclasses.make_dataclass(custom_class.__name__, fields), create_instance)


def _read_defaults(custom_class: Any) -> dict[str, Any]:
    """Return each field's default, or `dataclasses.MISSING`."""
    if issubclass(custom_class, tuple):
        names: Iterable[str] = custom_class._fields
        return {name: custom_class._field_defaults.get(name, dataclasses.MISSING) for name in names}
    if "__dataclass_fields__" not in vars(custom_class) and custom_class.__annotations__:
        raise TypeError("it needs @dataclass, so that its fields become keys")
    fields = dataclasses.fields(custom_class) if dataclasses.is_dataclass(custom_class) else ()
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in fields
        if field.init
    }
