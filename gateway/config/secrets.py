"""From a SecretRef to its secret. Each is fetched when it is first needed, and once for each load of the config."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gateway.config import secret_sources
from gateway.config.check import check_later
from gateway.config.problems import Findings, child, did_you_mean
from gateway.config.secret_sources import NoSecret, Provider
from gateway.config.section import Secret, SecretRef, Section

ID_MAX_CHARS = 256
"""It keeps the request to a program far below what a pipe holds, so writing it cannot block."""

_SHORTHAND = re.compile(r"\s*(\$|secretref-env:)([A-Z][A-Z0-9_]*)\s*")
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]{1,15}")
_NAME_OF_A_SECRET = re.compile(r".*_(KEY|TOKEN|SECRET|PASSWORD)")


class _Secrets(Section, frozen=True):
    providers: dict[str, Any] = {}
    defaults: dict[str, str] = {}


class Secrets:
    def __init__(self, written: Any, environ: Mapping[str, str], findings: Findings) -> None:
        """`written` is the whole config as plain data."""
        self._written, self._environ, self._folder = written, environ, findings.file.parent
        data = written.get("secrets") if isinstance(written, dict) else None
        section = check_later(_Secrets, data, "secrets", findings, only_warn=True)
        self._defaults = section.defaults
        self._providers = {
            alias: _provider(entry, f"secrets.providers.{alias}", findings)
            for alias, entry in section.providers.items()
        }
        self._found: dict[SecretRef, str | NoSecret] = {}
        for file in self.files:
            with suppress(OSError):
                if file.stat().st_mode & stat.S_IROTH:
                    findings.warn("secrets.providers", f"Every user can read {file}. Run: chmod 600 {file}")

    @property
    def files(self) -> list[Path]:
        return [self._path(one.path) for one in self._providers.values() if one and one.path]

    def reference(self, value: Secret) -> SecretRef | None:
        """What `value` refers to. None if it is the secret itself."""
        if isinstance(value, SecretRef):
            return value
        # A variable's value is literal, so that a password such as $ECRET can be given through one.
        if not (short := _SHORTHAND.fullmatch(value)) or value in self._environ.values():
            return None
        # A password such as $ECRET has always been taken as it is written. Anyone could guess $GATEWAY_TOKEN.
        prefix, name = short.groups()
        is_name = prefix != "$" or name in self._environ or _NAME_OF_A_SECRET.fullmatch(name)
        return SecretRef("env", name) if is_name else None

    def literal(self, value: str, findings: Findings) -> str:
        """A secret that is no reference. If it looks like one, each key that holds it gets a warning."""
        if _SHORTHAND.fullmatch(value) and value not in self._environ.values():
            for path in _places(self._written, lambda data: data == value):
                findings.warn(
                    path, "No variable has this name, so it is the secret itself. If you mean one, set it."
                )
        return value.strip()

    def resolve(self, ref: SecretRef, findings: Findings) -> str | None:
        """May block the first time. A failure is a warning at each key that holds the reference."""
        if ref not in self._found:
            try:
                self._found[ref] = self._fetch(ref)
            except NoSecret as error:
                self._found[ref] = error
        if isinstance(found := self._found[ref], str):
            return found
        for path in _places(self._written, lambda data: self._is_written_as(ref, data)):
            findings.warn(path, str(found))
        return None

    def problem(self, ref: SecretRef) -> str:
        found = self._found.get(ref)
        return str(found) if isinstance(found, NoSecret) else ""

    def _fetch(self, ref: SecretRef) -> str:
        if ref.source == "store":
            raise NoSecret(
                'OpenClaw\'s secret store (source: "store") is not supported. '
                'Put the secret in the state folder\'s .env, and write source: "env".'
            )
        if ref.source not in ("env", "file", "exec"):
            raise NoSecret('Unknown source. Use "env", "file" or "exec".')
        if not 0 < len(ref.id) <= ID_MAX_CHARS:
            raise NoSecret(f"The id must have 1 to {ID_MAX_CHARS} characters. Correct it.")
        alias = ref.provider or self._defaults.get(ref.source, "default")
        provider, path = self._providers.get(alias, Provider()), f"secrets.providers.{alias}"
        if provider is None:
            raise NoSecret(f"{path} has a mistake. Mend it.")
        if ref.source == "env":
            return self._from_environment(ref.id, provider.allowlist, path)
        if provider.source != ref.source:
            hint = "" if alias in self._providers else did_you_mean(alias, self._providers)
            raise NoSecret(f'Add {path}, with source: "{ref.source}".{hint}')
        if ref.source == "exec":
            return secret_sources.from_program(provider, alias, ref.id, self._environ)
        if provider.path is None:
            raise NoSecret(f"{path}.path is missing. Add it.")
        return secret_sources.from_file(provider, self._path(provider.path), ref.id)

    def _from_environment(self, name: str, allowlist: list[str] | None, path: str) -> str:
        # People paste the secret itself as the id, so only what looks like a name is shown.
        shown = f"The variable {name}" if _VARIABLE_NAME.fullmatch(name) else "Its variable"
        if allowlist is not None and name not in allowlist:
            raise NoSecret(f"{shown} is not in {path}.allowlist. Add it there.")
        if not (value := self._environ.get(name, "").strip()):
            raise NoSecret(f"{shown} is not set. Set it in the environment, or in the state folder's .env.")
        return value

    def _path(self, written: str) -> Path:
        return self._folder / os.path.expanduser(written)

    def _is_written_as(self, ref: SecretRef, data: Any) -> bool:
        if isinstance(data, dict):
            written = (data.get("source"), data.get("id"), data.get("provider"))
            return written == (ref.source, ref.id, ref.provider)
        return isinstance(data, str) and self.reference(data) == ref


def _places(data: Any, fits: Callable[[Any], bool], path: str = "") -> Iterator[str]:
    if fits(data):
        yield path
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _places(value, fits, child(path, key))


def _provider(entry: Any, path: str, findings: Findings) -> Provider | None:
    """None if it has a mistake. To leave out only the bad key could lift a limit, such as `trustedDirs`."""
    own = findings.apart()
    provider = check_later(Provider, entry, path, own)
    for problem in (*own.errors, *own.warnings):
        findings.warn(problem.path, problem.message)
    findings.ignored += own.ignored
    return None if own.errors else provider
