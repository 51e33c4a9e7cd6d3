"""The config as it may be shown. Secrets are known by their keys, since ignored sections hold them too."""

import re
from typing import Any

REDACTED = "__OPENCLAW_REDACTED__"
"""What OpenClaw shows, so that a script which looks for it still works."""

_SECRET_NAME = re.compile(
    r"(token|(?<!session)(?<!main)(?<!public)keys?|secret|password|passwd|passphrase|pass|credentials?"
    r"|authorization|cookies?|serviceaccount|webhook(url)?|postgres|dsn)$"
)
_ALL_SECRET = ("env", "headers")
_VARIABLE = re.compile(r"(\w+ )?\$\{[A-Z_][A-Z0-9_]*\}")
_URL_SECRET = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=[?&])([^=&\s]+=)[^&#\s]+")


def redacted(value: Any, key: str = "", *, hide: bool = False) -> Any:
    """A copy without secrets. What only points to one, as `${NAME}` and a SecretRef do, is kept."""
    hide = hide or key in _ALL_SECRET or _names_secret(key)
    if isinstance(value, dict):
        if {"source", "id"} <= value.keys() <= {"source", "provider", "id"}:
            return value
        return {name: redacted(item, name, hide=hide) for name, item in value.items()}
    if isinstance(value, list):
        return [
            redacted(item, hide=hide or _is_secret_flag(before))
            for before, item in zip([None, *value], value, strict=False)
        ]
    if value is None or isinstance(value, bool) or value == "" or _VARIABLE.fullmatch(str(value)):
        return value
    if hide:
        return REDACTED
    if not isinstance(value, str):
        return value
    name, equals, _ = value.partition("=")
    if equals and re.fullmatch(r"[\w-]+", name) and _names_secret(name):
        return f"{name}={REDACTED}"  # An argument, as in --api-key=... or API_KEY=...
    return _URL_SECRET.sub(lambda found: (found[1] or "") + REDACTED, value) if "://" in value else value


def _names_secret(name: str) -> bool:
    return _SECRET_NAME.search(re.sub(r"[-_]", "", name.lower())) is not None


def _is_secret_flag(argument: Any) -> bool:
    if not isinstance(argument, str) or not argument.startswith("-") or "=" in argument:
        return False
    return argument in ("-H", "--header") or _names_secret(argument)
