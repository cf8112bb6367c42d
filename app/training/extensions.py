"""Custom Lightning callbacks and loggers, passed as objects or specified in the config."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from inferl.app.config.schema import Config
from inferl.credentials import collect_secrets, redact_text, resolve_references
from inferl.datamodules.settings import ObjectSpec
from inferl.errors import BadInputError, TrainingError
from inferl.importing import format_import_error, import_object


@dataclass(frozen=True)
class Extensions:
    """The callbacks and loggers that a run uses in addition to the built-in ones."""

    callbacks: list[Any] = field(default_factory=list)
    loggers: list[Any] = field(default_factory=list)

    @classmethod
    def from_arguments(cls, callbacks: Any, loggers: Any) -> Self:
        """Accept one object, a list or None for each argument, as Lightning's Trainer does."""
        return cls(_to_list(callbacks), _to_list(loggers))

    def add_configured(self, config: Config) -> Self:
        """Instantiate the entries of `config`, and return them followed by these objects.

        Raises:
            BadInputError: An object has the wrong type, or a constructor fails.
        """
        from pytorch_lightning import Callback
        from pytorch_lightning.loggers import Logger

        return type(self)(
            _build_objects("callbacks", config.callbacks, self.callbacks, Callback),
            _build_objects("loggers", config.loggers, self.loggers, Logger),
        )


@contextmanager
def redact_extension_errors(config: Config) -> Iterator[None]:
    """Raise a redacted TrainingError for an exception that shows a secret from `init_args`."""
    try:
        yield
    except Exception as error:
        original = "".join(traceback.format_exception(error)).rstrip()
        redacted = redact_text(original, collect_secrets([config.callbacks, config.loggers]))
        # inferl's errors keep their types, which determine the exit status and the summary.
        if redacted == original or isinstance(error, BadInputError | TrainingError):
            raise
        raise TrainingError(f"Training raised an exception.\n{redacted}") from None


def _to_list(objects: Any) -> list[Any]:
    if isinstance(objects, list | tuple):
        return list(objects)
    return [objects] if objects else []


def _build_objects(
    key: str, specs: list[ObjectSpec], objects: list[Any], base_class: type
) -> list[Any]:
    for item in objects:
        if not isinstance(item, base_class):
            raise BadInputError(f"{key}: {item!r} is not a Lightning {base_class.__name__} object.")
    return [*(_instantiate_spec(key, spec, base_class) for spec in specs), *objects]


def _instantiate_spec(key: str, spec: ObjectSpec, base_class: type) -> Any:
    """Call the class of `spec`, with each `${oc.env:NAME}` in its arguments resolved."""
    arguments = resolve_references(spec.get("init_args") or {}, f"{key}.init_args")
    try:
        object_class = import_object(spec["class_path"])
        if not (isinstance(object_class, type) and issubclass(object_class, base_class)):
            raise TypeError(f"it is not a subclass of Lightning's {base_class.__name__}")
        return object_class(**arguments)
    except Exception as error:  # user code may raise anything
        message = f"{key}: cannot create {spec['class_path']!r}. {format_import_error(error)}"
        secrets = collect_secrets(spec)
        if not secrets:
            raise BadInputError(message) from error
    # Raised outside the handler, so that __context__ does not reference the original.
    raise BadInputError(redact_text(message, secrets))
