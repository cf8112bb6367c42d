"""Reads a W&B sweep file and generates the parameter values of its trials."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Ge

from inferl.app.config import yaml_io
from inferl.app.config.loading import parse_override, parse_override_layers
from inferl.app.config.nesting import nest_unique_keys
from inferl.app.config.schema import PositiveInt, has_key_prefix
from inferl.app.config.validation import validate_value
from inferl.errors import BadInputError

MAX_TRIAL_COUNT = 10_000
# Names and paths, which keep their source text even if it looks like a number.
TEXT_KEYS = ("wandb", "out", "ckpt_path", "init_from", "algo.buffer_folder")


@dataclass
class SweepSpec:
    source: str  # the preset or file that every trial starts from
    fixed_overrides: list[str]  # the overrides in the file's command
    parameters: dict[str, dict[str, Any]]  # each one's specification, by dotted key
    trials: list[dict[str, Any]]  # for a Bayesian search, random ones that validate the ranges
    metric: str
    maximize: bool
    is_bayesian: bool
    early_termination: "Hyperband | None"


class Hyperband(NamedTuple):
    """W&B's `early_terminate`. An iteration is one logged value of the metric."""

    min_iterations: int
    max_iterations: int | None
    reduction_factor: int


def read_sweep_spec(path: Path, count: int | None) -> SweepSpec:
    document = yaml_io.read_with_source_text(path, yaml_io.SweepLoader)
    sweep = yaml_io.unwrap_scalars(document)
    command = sweep.get("command")
    arguments = [str(argument) for argument in command] if isinstance(command, list) else []
    arguments = [
        argument
        for argument in arguments
        if not (argument.startswith("${") and argument.endswith("}"))
    ]
    if "train" not in arguments[:-1]:
        raise BadInputError(f"{path}: command must list inferl, train, a preset and ${{args}}.")
    source, *fixed_overrides = arguments[arguments.index("train") + 1 :]

    metric = validate_value("metric", sweep.get("metric"), dict[str, Any])
    goals = Literal["minimize", "maximize"]
    # W&B minimizes a named metric unless told otherwise.
    goal = validate_value(
        "metric.goal", metric.get("goal", "minimize" if metric else "maximize"), goals
    )
    count = count or validate_value("run_cap", sweep.get("run_cap"), PositiveInt | None)
    parameters = _read_parameters(document.get("parameters"), path)
    _reject_overridden_parameters(command, parameters, path)
    method = validate_value("method", sweep.get("method"), Literal["grid", "random", "bayes"])
    if method != "grid" and count is None:
        raise BadInputError(f"{path}: a {method} sweep needs run_cap in the file, or count=N.")
    all_trials = (
        _generate_grid_trials(parameters)
        if method == "grid"
        else _generate_random_trials(parameters)
    )
    trials = list(
        itertools.islice(all_trials, min(count or MAX_TRIAL_COUNT + 1, MAX_TRIAL_COUNT + 1))
    )
    if len(trials) > MAX_TRIAL_COUNT:
        raise BadInputError(
            f"{path} has more than {MAX_TRIAL_COUNT:,} trials. Limit them with count=N."
        )
    metric_name = validate_value("metric.name", metric.get("name", "mean_return"), str)
    return SweepSpec(
        source,
        fixed_overrides,
        parameters,
        trials,
        metric_name,
        maximize=goal == "maximize",
        is_bayesian=method == "bayes",
        early_termination=_read_hyperband(sweep.get("early_terminate")),
    )


def _read_hyperband(section: Any) -> Hyperband | None:
    """With `max_iter`, W&B's `s` brackets are at max_iter / eta, max_iter / eta², and so on."""
    if section is None:
        return None
    values = validate_value("early_terminate", section, dict[str, Any])

    def read_value(name: str, hint: Any, default: Any = None) -> Any:
        return validate_value(f"early_terminate.{name}", values.get(name, default), hint)

    read_value("type", Literal["hyperband"])
    factor = read_value("eta", Annotated[int, Ge(2)], 3)
    if "max_iter" not in values:
        return Hyperband(read_value("min_iter", PositiveInt), None, factor)
    max_iterations = read_value("max_iter", PositiveInt)
    bracket_count = min(read_value("s", PositiveInt), max_iterations.bit_length())
    return Hyperband(max(max_iterations // factor**bracket_count, 1), max_iterations, factor)


def _read_parameters(document: Any, path: Path) -> dict[str, dict[str, Any]]:
    """Return each parameter's specification by dotted key, without duplicates or credentials."""
    parameters: dict[str, dict[str, Any]] = {}
    for key, source_spec in _iterate_parameters(document):
        if key in parameters:
            raise BadInputError(f"{path}: {key} is set twice under parameters.")
        parameters[key] = spec = yaml_io.unwrap_scalars(source_spec)
        if "values" in spec:
            spec["values"] = _convert_scalars(key, source_spec["values"])
            parse_override_layers({key: value} for value in spec["values"])  # rejects credentials
    first_values = {key: spec.get("values", [0])[0] for key, spec in parameters.items()}
    nest_unique_keys(first_values, str(path))
    return parameters


def _convert_scalars(key: str, value: Any) -> Any:
    """Replace each Scalar by its source text under TEXT_KEYS, and by its value elsewhere."""
    if isinstance(value, dict):
        return {name: _convert_scalars(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list):
        return [_convert_scalars(key, item) for item in value]
    if isinstance(value, yaml_io.Scalar):
        return value.text if has_key_prefix(key, TEXT_KEYS) else value.value
    return value


def _reject_overridden_parameters(command: Any, parameters: dict[str, Any], path: Path) -> None:
    """Under a W&B agent, an argument after ${args} would override the swept value."""
    arguments = itertools.dropwhile(
        lambda argument: not argument.startswith("${args"), map(str, command)
    )
    for key, _ in (parse_override(argument) for argument in arguments if "=" in argument):
        if key in parameters:
            raise BadInputError(f"{path}: {key} is set twice, in parameters and in command.")


def _iterate_parameters(parameters: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(parameters, dict) or not parameters:
        raise BadInputError(f"{prefix}parameters must hold at least one config key.")
    for name, spec in parameters.items():
        key = f"{prefix}{name}"
        if not isinstance(spec, dict):
            raise BadInputError(
                f"parameters: {key} needs value, values, or min and max beneath it."
            )
        if len(forms := [form for form in ("parameters", "value", "values") if form in spec]) > 1:
            raise BadInputError(f"parameters: {key} has both {' and '.join(forms)}. Keep one.")
        if "parameters" in spec:
            yield from _iterate_parameters(spec["parameters"], f"{key}.")
        elif "value" in spec:
            yield key, {"values": [spec["value"]]}
        elif "values" in spec and not (isinstance(spec["values"], list) and spec["values"]):
            raise BadInputError(f"parameters: {key}.values must be a list of at least one value.")
        else:
            yield key, spec


def _get_distribution_name(spec: dict[str, Any]) -> str:
    is_integer = all(isinstance(spec.get(bound), int) for bound in ("min", "max"))
    return str(spec.get("distribution", "int_uniform" if is_integer else "uniform"))


def _generate_grid_trials(parameters: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    axes = []
    for key, spec in parameters.items():
        if "values" in spec:
            axes.append(spec["values"])
        elif _get_distribution_name(spec) == "int_uniform":
            low, high = (
                validate_value(f"{key}.{bound}", spec.get(bound), int) for bound in ("min", "max")
            )
            axes.append(range(low, max(low, high) + 1)[: MAX_TRIAL_COUNT + 1])
        else:
            raise BadInputError(
                f"parameters: in a grid, {key} needs values or an integer min and max."
            )
    return (dict(zip(parameters, values, strict=True)) for values in itertools.product(*axes))


def _generate_random_trials(parameters: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Seed each value separately, so that a restart or a larger count repeats the trials."""
    for trial_index in itertools.count():
        values = {}
        for key, spec in parameters.items():
            try:
                values[key] = sample_parameter(spec, random.Random(f"{trial_index}/{key}"))
            except KeyError as missing:
                raise BadInputError(f"parameters: {key} needs {missing.args[0]}.") from None
            except (ArithmeticError, TypeError, ValueError) as error:
                raise BadInputError(f"parameters: cannot sample {key}: {error}.") from None
        yield values


def sample_parameter(spec: dict[str, Any], generator: Any) -> Any:
    """Sample as W&B does, from an object with the methods of `random.Random`.

    Without `_values`, a log distribution's bounds are exponents.
    """
    if "values" in spec:
        return generator.choices(spec["values"], spec.get("probabilities"))[0]
    name = _get_distribution_name(spec)
    match name.removeprefix("q_"):
        case "int_uniform":
            return generator.randint(spec["min"], spec["max"])
        case "uniform":
            value = generator.uniform(spec["min"], spec["max"])
        case "log_uniform":
            value = math.exp(generator.uniform(spec["min"], spec["max"]))
        case "inv_log_uniform":
            value = math.exp(-generator.uniform(spec["min"], spec["max"]))
        case "log_uniform_values" | "inv_log_uniform_values":
            value = math.exp(generator.uniform(math.log(spec["min"]), math.log(spec["max"])))
        case "normal":
            value = generator.normalvariate(spec.get("mu", 0), spec.get("sigma", 1))
        case "log_normal":
            value = generator.lognormvariate(spec.get("mu", 0), spec.get("sigma", 1))
        case _:
            raise ValueError(f"there is no distribution {name!r}")
    step = spec.get("q", 1)
    return round(value / step) * step if name.startswith("q_") else value
