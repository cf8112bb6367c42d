"""Excludes credentials from stored configs, error messages and reports.

They can occur in the constructor arguments of environments, wrappers, callbacks and loggers.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from inferl.errors import BadInputError

REDACTED = "<redacted>"
MAX_REFERENCES_PER_VALUE = 16
# Shorter secrets are redacted only as whole words, so "1" does not corrupt "CartPole-v1".
MIN_SUBSTRING_LENGTH = 6
# Smaller integers are environment parameters, such as secret=42 in a guessing game.
MIN_NUMERIC_CREDENTIAL = 1000

_OBJECT_SPEC_KEYS = ("callbacks", "loggers")
_REFERENCE_START = re.compile(r"""\$\{\s*+oc\.env\s*+:\s*+['"]?([\w.-]*+)""")
_REFERENCE = re.compile(r"\$\{\s*+oc\.env\s*+:[^{}]*+\}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*+:([^/\s?#]+)@")
_ASSIGNED_NAME = re.compile(r"(?<![\w.-])([\w.-]++)=")
_ASSIGNED_VALUE = re.compile(r"[^&;,\s]++")
_WORD = re.compile(r"[A-Z]?[a-z]++|[A-Z]+?(?=[A-Z][a-z])|[A-Z]++")
_CREDENTIAL_SUFFIX = re.compile(
    r"(token|(api|access|auth|bearer|refresh)tokens|(password|passwd|passphrase|passcode)s?"
    r"|secrets?|credentials?|authorization"
    r"|(api|access|secret|private|auth|account|app|client|encryption|licen[cs]e|master|service"
    r"|session|signing|ssh|subscription|openai|anthropic|wandb)keys?)(value|string|str)?$"
)
_CREDENTIAL_WORDS = {"auth", "bearer", "jwt", "pwd"}
# In pad_token or reward_per_token, a token is a vocabulary item or a game piece.
_NON_CREDENTIAL_QUALIFIERS = {
    *("bos", "cls", "eos", "mask", "pad", "padding", "sep", "special", "unk", "unknown"),
    *("blank", "empty", "end", "goal", "player", "start", "stop", "target", "wall"),
    *("max", "min", "n", "num", "per"),
}
# Entries of a mapping such as `credentials` that are not secret.
_PUBLIC_FIELDS = {
    *("user", "username", "login", "email", "name", "id", "type", "method", "scheme"),
    *("host", "port", "url", "region", "path", "file", "timeout"),
}
_NON_SECRET_VALUES = {"", "none", "basic", "bearer"}


def is_credential_name(name: str) -> bool:
    """Return whether `name` ends in a credential term, in any case or word separation."""
    words = _split_words(name)
    if not words or _NON_CREDENTIAL_QUALIFIERS.intersection(words[-2:-1]):
        return False
    return words[-1] in _CREDENTIAL_WORDS or bool(_CREDENTIAL_SUFFIX.search("".join(words)))


def select_constructor_arguments(config_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a nested, possibly partial config that can contain credentials."""
    arguments = {key: config_values[key] for key in _OBJECT_SPEC_KEYS if key in config_values}
    env = config_values.get("env")
    if isinstance(env, Mapping):
        arguments["env"] = {key: env[key] for key in ("kwargs", "wrappers") if key in env}
    return arguments


def find_literal_credentials(arguments: Any) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each literal credential in the nested `arguments`."""
    for key, value, is_credential in _iterate_leaves(arguments):
        if type(value) is int and is_credential and abs(value) >= MIN_NUMERIC_CREDENTIAL:
            yield key, str(value)
        elif isinstance(value, str):
            if is_credential and not has_reference(value) and _may_be_secret(value):
                yield key, str(value)
            yield from ((key, secret) for secret in find_embedded_credentials(value))


def find_embedded_credentials(text: str) -> list[str]:
    """Return the literals in `scheme://user:PASSWORD@host` and `token=VALUE` within `text`."""
    text = _REFERENCE.sub("\0", text)
    secrets = _URL_PASSWORD.findall(text)
    offset = 0
    while name := _ASSIGNED_NAME.search(text, offset):
        value = is_credential_name(name[1]) and _ASSIGNED_VALUE.match(text, name.end())
        offset = (value or name).end()
        if value:
            secrets.append(value[0])
    literals = [secret for secret in secrets if "\0" not in secret and "${" not in secret]
    return list(filter(_may_be_secret, literals))


def reject_literal_credentials(arguments: Mapping[Any, Any]) -> None:
    """Raise BadInputError if `arguments` has a literal credential. The value is not shown."""
    for key, _ in find_literal_credentials(arguments):
        raise BadInputError(
            f"{key:.200} contains a credential, which would be stored in config.yaml, checkpoints "
            "and W&B. Put it in an environment variable and write ${oc.env:NAME} instead, in "
            "single quotes on a command line."
        )


def has_reference(text: str) -> bool:
    """Return whether `text` contains `${oc.env:...}`."""
    return bool(_REFERENCE_START.search(text))


def is_replaced_credential(redacted_value: Any, new_value: Any) -> bool:
    """Return whether `new_value` has a reference where `redacted_value` had a credential."""
    return REDACTED in str(redacted_value) and has_reference(str(new_value))


def resolve_references(value: Any, key: str = "env.kwargs") -> Any:
    """Return a copy of `value` with each `${oc.env:NAME}` replaced by the variable's text.

    Args:
        value: A scalar, list or mapping. Strings without such a reference are unchanged.
        key: The dotted config key of `value`, for error messages.
    """
    if isinstance(value, Mapping):
        return {name: resolve_references(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [resolve_references(item, key) for item in value]
    if not (isinstance(value, str) and has_reference(value)):
        return value
    if value.count("${") > MAX_REFERENCES_PER_VALUE:
        raise BadInputError(f"{key} has more than {MAX_REFERENCES_PER_VALUE} references.")
    from omegaconf import OmegaConf  # slow to import, and `inferl --help` does not need it
    from omegaconf.errors import OmegaConfBaseException

    try:
        return OmegaConf.create({"value": value}).value
    except (OmegaConfBaseException, RecursionError) as error:
        reason = str(error).splitlines()[0].rpartition("resolving interpolation: ")[2].strip('"')
        reason = redact_text(reason, collect_secrets(value))
        raise BadInputError(f"{key}: cannot resolve ${{oc.env:...}}: {reason}.") from None


def collect_secrets(arguments: Any) -> dict[str, str]:
    """Map each literal credential and referenced variable's value to its placeholder."""
    secrets = _collect_literal_secrets(arguments)
    for _, value, _ in _iterate_leaves(arguments):
        for name in _REFERENCE_START.findall(value) if isinstance(value, str) else ():
            if variable := os.environ.get(name, "").strip():
                secrets |= dict.fromkeys(find_embedded_credentials(variable), REDACTED)
                secrets[variable] = f"${{oc.env:{name}}}"
    return secrets


def redact_text(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each key of `secrets` in `text` by its placeholder, also if it is escaped."""
    placeholders = {
        form: placeholder
        for secret, placeholder in secrets.items()
        for form in _list_escaped_forms(secret)
    }
    if not placeholders:
        return text
    patterns = [
        re.escape(form) if len(form) >= MIN_SUBSTRING_LENGTH else rf"(?<!\w){re.escape(form)}(?!\w)"
        for form in sorted(placeholders, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda match: placeholders[match[0]], text)


def redact_value(value: Any, secrets: Mapping[str, str]) -> Any:
    """Return a copy of a scalar, list or mapping, with `redact_text` applied to its scalars."""
    if isinstance(value, Mapping):
        return {name: redact_value(item, secrets) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_value(item, secrets) for item in value]
    return redact_text(value, secrets) if isinstance(value, str) else secrets.get(str(value), value)


def redact_literal_credentials(arguments: Any) -> Any:
    """Return a copy of the nested `arguments` with REDACTED for each literal credential."""
    return redact_value(arguments, _collect_literal_secrets(arguments))


def redact_config(values: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a complete nested config without its literal credentials."""
    redacted = redact_literal_credentials(select_constructor_arguments(values))
    return {**values, **redacted, "env": values["env"] | redacted["env"]}


def _collect_literal_secrets(arguments: Any) -> dict[str, str]:
    return {secret: REDACTED for _, secret in find_literal_credentials(arguments)}


def _list_escaped_forms(secret: str) -> list[str]:
    encoded = secret.encode(errors="surrogateescape")
    literals = [repr(secret)[1:-1], repr(encoded)[2:-1], json.dumps(secret)[1:-1]]
    # repr escapes single quotes only in a string that also contains a double quote.
    literals.append(repr(f'"{secret}')[2:-1])
    return [secret, *literals, quote(encoded), quote(encoded, safe=""), quote_plus(encoded)]


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-100:])]


def _may_be_secret(text: str) -> bool:
    return text.strip().lower() not in _NON_SECRET_VALUES


def _iterate_leaves(
    value: Any, key: str = "", *, is_credential: bool = False
) -> Iterator[tuple[str, Any, bool]]:
    """Yield each scalar's dotted key, its value, and whether its key names a credential."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            is_public = not _PUBLIC_FIELDS.isdisjoint(_split_words(str(name))[-1:])
            yield from _iterate_leaves(
                item,
                f"{key}.{name}".removeprefix("."),
                is_credential=(is_credential and not is_public) or is_credential_name(str(name)),
            )
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_leaves(item, key, is_credential=is_credential)
    else:
        yield key, value, is_credential
