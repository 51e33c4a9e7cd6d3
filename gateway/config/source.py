"""The config as plain data: JSON5 read, `$include` merged and `${VAR}` filled in."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import pyjson5

from gateway.config import environment
from gateway.config.problems import ConfigError, Findings, Problem, child

FILE_MAX_BYTES = 2 << 20
INCLUDES_MAX = 200

_VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")
_ONLY_COMMENTS = re.compile(r"(?:\s|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_UNSAVED: ContextVar[Mapping[Path, str] | None] = ContextVar("unsaved", default=None)


@contextmanager
def unsaved(texts: Mapping[Path, str]) -> Iterator[None]:
    """Within the block, read these texts in place of the files at their real paths. An edit is checked that way."""
    token = _UNSAVED.set(texts)
    try:
        yield
    finally:
        _UNSAVED.reset(token)


def _unsaved_text(file: Path) -> str | None:
    texts = _UNSAVED.get()
    text = texts.get(file.resolve()) if texts else None
    return None if text is None else re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def read_config(
    state_dir: Path, local_dotenv: Path | None, environ: Mapping[str, str], findings: Findings
) -> tuple[Any, dict[str, str]]:
    """Return the config's data and its variables: the config's own `env`, overridden by those from outside."""
    file = findings.file
    data = merged_config(file) if file.exists() or file.is_symlink() or _unsaved_text(file) else {}
    if data == {} and file.exists():
        findings.warn(file.name, "It sets nothing, so the defaults apply. Was it saved completely?")
    outer = environment.outer_variables(
        state_dir, local_dotenv, environ, member(data, "models", "providers"), findings
    )
    own = {}
    for name, value in (member(data, "env") | member(data, "env", "vars")).items():
        # A value that names an unset variable must not pass for a key. It is reported below, with its path.
        if type(value) in (str, int) and _are_set(str(value), outer):
            own[name] = _substitute(str(value), "", outer, findings)
    environment.keep_secrets(own)
    for dotenv, names in findings.from_dotenv.items():
        taken = {name: outer[name] for name in names}
        environment.warn_of_overrides(dotenv, taken, "the config's env", own, findings)
    if member(data, "env", "shellEnv").get("enabled"):
        cure = f"Put the variables in {state_dir / environment.DOTENV}."
        findings.warn("env.shellEnv", f"The login shell's variables are not read. {cure}")
    variables = own | outer
    return _substitute(data, "", variables, findings), variables


def member(data: Any, *keys: str) -> dict[str, Any]:
    """The object at that place in plain data, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _are_set(text: str, variables: Mapping[str, str]) -> bool:
    return all(escape or name in variables for escape, name in _VARIABLE.findall(text))


def merged_config(file: Path) -> Any:
    """Read the config with its includes merged in, and with variables left as they are written."""
    return _Includes().read(file, ())


def files_of(file: Path) -> list[tuple[Path, tuple[str, ...]]]:
    """List the config file and each file that it includes, each with the key path at which it is included."""
    includes = _Includes()
    includes.read(file, ())
    return includes.files


def is_unresolved(text: str) -> bool:
    return _VARIABLE.search(text) is not None


def parse(file: Path) -> Any:
    def fail(message: str) -> ConfigError:
        return ConfigError(file, [Problem("", message)])

    try:
        edited = _unsaved_text(file)
        if (file.stat().st_size if edited is None else len(edited.encode())) > FILE_MAX_BYTES:
            raise fail(f"The file is larger than {FILE_MAX_BYTES >> 20} MiB. Split it with $include.")
        text = file.read_text(encoding="utf-8-sig") if edited is None else edited
        return {} if _ONLY_COMMENTS.fullmatch(text) else pyjson5.decode(text)
    except OSError as error:
        raise fail(f"Cannot read it: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeError:
        raise fail("The file is not UTF-8 text. Save it as UTF-8.") from None
    except pyjson5.Json5DecoderException as error:
        # Only the error's message is used. Its other fields hold the config parsed so far, secrets included.
        near = re.search(r" near (\d+)", error.message or "")
        before = text[: int(near[1])] if near else text
        line, column = before.count("\n") + 1, len(before.rpartition("\n")[2])
        what = re.sub(r" near \d+", "", error.message or "").replace("b'", "'")
        raise fail(
            f"Line {line}, column {column}: not valid JSON5 ({what}). Look there for a missing comma, quote or bracket."
        ) from None


class _Includes:
    def __init__(self) -> None:
        self.files: list[tuple[Path, tuple[str, ...]]] = []

    def read(self, file: Path, above: tuple[Path, ...], place: tuple[str, ...] = ()) -> Any:
        self.files.append((file, place))
        if file.resolve() in above or len(self.files) > INCLUDES_MAX:
            message = f"It includes itself, or more than {INCLUDES_MAX} files in all. Remove an $include."
            raise ConfigError(file, [Problem("$include", message)])
        return self._expand(parse(file), file, (*above, file.resolve()), place)

    def _expand(self, data: Any, file: Path, above: tuple[Path, ...], place: tuple[str, ...]) -> Any:
        if isinstance(data, list):
            return [self._expand(item, file, above, (*place, "[]")) for item in data]
        if not isinstance(data, dict):
            return data
        own = {
            key: self._expand(value, file, above, (*place, key))
            for key, value in data.items()
            if key != "$include"
        }
        if "$include" not in data:
            return own
        names = data["$include"] if isinstance(data["$include"], list) else [data["$include"]]
        merged: Any = {}
        for name in names:
            if not isinstance(name, str) or not name.isprintable():
                raise ConfigError(file, [Problem("$include", "Give a file's path, or a list of them.")])
            merged = _merge(merged, self.read(file.parent / Path(name).expanduser(), above, place))
        if own and not isinstance(merged, dict):
            raise ConfigError(
                file, [Problem("$include", "The file holds no object, so remove the keys beside it.")]
            )
        return _merge(merged, own) if own else merged


def _merge(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merge(below.get(key), value) for key, value in above.items()}
    return below + above if isinstance(below, list) and isinstance(above, list) else above


def _substitute(data: Any, path: str, variables: Mapping[str, str], findings: Findings) -> Any:
    def fill(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in variables:
            findings.warn(
                path, f"The environment variable {match[2]} is not set. Set it, in .env or in env.vars."
            )
        findings.filled.add(path)
        return variables.get(match[2], match[0])

    if isinstance(data, dict):
        return {key: _substitute(value, child(path, key), variables, findings) for key, value in data.items()}
    if isinstance(data, list):
        return [_substitute(item, child(path, index), variables, findings) for index, item in enumerate(data)]
    return _VARIABLE.sub(fill, data) if isinstance(data, str) else data
