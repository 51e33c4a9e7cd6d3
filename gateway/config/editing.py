"""Sets and removes keys of the config, in whichever file holds them, and saves only what has been checked.

Each file is replaced in one step, so a kill leaves its old text or its new text.
"""

import fcntl
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import actors
from gateway.config import json5_text
from gateway.config.agents import agent_specs
from gateway.config.problems import ConfigError, Findings, Problem
from gateway.config.settings import Settings, read_settings
from gateway.config.source import merged_config, parse, unsaved
from gateway.files import write_private

KeyPath = tuple[str, ...]
"""Keys from the top of the config. An index into a list is written in digits."""

UNSET: Any = object()
"""The value of a key that is not set."""

PATH_MAX_KEYS = 20
_KEY = re.compile(r"""\["([^"]+)"\]|\['([^']+)'\]|\[([^\]"']+)\]|(?:^|(?<=.)\.)((?:[^.\[\]\\]|\\.)+)""")
_INCLUDE = "$include"


class NotSaved(actors.Refused):
    """The edit would have put a mistake into the config."""


@dataclass(frozen=True)
class Edited:
    files: list[Path]
    """Those whose text has changed."""
    settings: Settings
    """As they now are. Mistakes that the config already had are in their `findings`."""
    warnings: list[Problem]
    """Those that the edit has brought."""


def key_path(written: str) -> KeyPath:
    """Read a path such as `bindings[0].agentId` or `agents.defaults.models["openai/gpt-5.4"].alias`."""
    keys, at, written = list[str](), 0, written.strip()
    while found := _KEY.match(written, at):
        keys.append(found[1] or found[2] or found[3] or re.sub(r"\\(.)", r"\1", found[4]))
        at = found.end()
    if at < len(written) or not 0 < len(keys) <= PATH_MAX_KEYS:
        raise actors.Refused(
            "That is not a key's path. Write it like gateway.port or bindings[0].agentId, and a key that has a dot "
            'in it like agents.defaults.models["openai/gpt-5.4"].'
        )
    return tuple(keys)


def path_text(path: KeyPath) -> str:
    parts = [f'["{key}"]' if re.search(r"[.\[\]\\]", key) else f".{key}" for key in path]
    return "".join(parts).removeprefix(".")


def value_at(data: Any, path: KeyPath) -> Any:
    """The value in plain data, or `UNSET`."""
    for key in path:
        if isinstance(data, list) and key.isdecimal() and int(key) < len(data):
            data = data[int(key)]
        elif isinstance(data, dict) and key in data:
            data = data[key]
        else:
            return UNSET
    return data


def written_config(file: Path) -> Any:
    """The config with its includes merged in, and its variables as they are written."""
    return merged_config(file) if os.path.lexists(file) else {}


def edit_config(
    state_dir: Path,
    changes: Mapping[KeyPath, Any],
    environ: Mapping[str, str] = os.environ,
    *,
    check: Callable[[Settings], object] = agent_specs,
    save: bool = True,
) -> Edited:
    """Give each key its value, or remove it if that is `UNSET`. Comments and layout stay as they are.

    Raises `NotSaved`, and changes nothing, if the result has a mistake that the config did not have. So a config
    with several mistakes can be mended one at a time. `check` adds to the findings what reading alone does not show.
    """
    with locked(state_dir):
        before = read_settings(state_dir, environ)
        draft = _Draft(before.findings.file)
        # The further check needs sound settings, and can be compared only if it has run on both sides.
        can_check = not before.findings.errors
        if can_check:
            with suppress(ConfigError):
                check(before)
        with unsaved(draft.texts):
            for path, value in changes.items():
                draft.change(path, value)
            after = read_settings(state_dir, environ)
            if can_check and not after.findings.errors:
                with suppress(ConfigError):
                    check(after)
        warnings = _refuse_new_mistakes(before.findings, after.findings)
        if save:
            for changed, text in draft.texts.items():
                replace_file(changed, text.encode(), state_dir)
    return Edited(list(draft.texts), after, warnings)


def _refuse_new_mistakes(before: Findings, after: Findings) -> list[Problem]:
    warnings = [one for one in after.warnings if one not in before.warnings]
    mistakes = [one for one in after.errors if one not in before.errors]
    # A start forgives a wrong value in some keys, for the sake of older configs. A new one gets no such grace.
    mistakes += [one for one in warnings if one.message.startswith("Expected ")]
    if mistakes:
        lines = [f"  - {one}".partition(" Until then, ")[0] for one in mistakes]
        raise NotSaved("\n".join([f"{after.file} is unchanged, since it would have been wrong:", *lines]))
    return warnings


@contextmanager
def locked(state_dir: Path) -> Iterator[None]:
    """Keep other commands from editing the folder's files, so that two edits at once both count."""
    state_dir.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def replace_file(file: Path, data: bytes, state_dir: Path) -> None:
    """Save a file that people also edit, under `locked`. A link stays a link, and `sudo` does not change the owner.

    The file becomes private, unless it is not the state folder's owner's, who may then need its mode to read it.
    """
    file, folder = file.resolve(), state_dir.stat()
    old = file.stat() if file.exists() else folder
    if file.exists() and not os.access(file, os.W_OK):
        raise actors.Refused(f"{file} is read-only. Change it where it comes from, or make it writable.")
    mode = 0o600 if old.st_uid == folder.st_uid else stat.S_IMODE(old.st_mode)
    write_private(file, data, owner=(old.st_uid, old.st_gid), mode=mode)


@dataclass(frozen=True)
class _Source:
    """A value as one file has it. With `$include`, several make up one value of the config."""

    file: Path
    place: json5_text.Place
    data: Any


class _Draft:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.texts: dict[Path, str] = {}
        """The new text of each changed file, by its real path."""

    def change(self, path: KeyPath, value: Any) -> None:
        if _INCLUDE in path or _has_include(value):
            raise NotSaved(f"{_INCLUDE} cannot be changed by a command. Edit {self._file}.")
        if value is not UNSET and re.search("[\ud800-\udfff]", json.dumps([path, value], ensure_ascii=False)):
            raise NotSaved("The key or its value is not UTF-8 text. Check the terminal's encoding.")
        wanted = _changed(self._merged(), path, value)
        if json5_text.is_same(wanted, self._merged()):
            return
        if value is UNSET:
            for source in self._written_at(path):
                self._store(source.file, json5_text.without(self._text(source.file), source.place))
        else:
            self._set(path, wanted)
        if not json5_text.is_same(wanted, self._merged()):
            raise NotSaved(
                f"{path_text(path)} cannot be changed in one place: {_INCLUDE} merges it from several files, or "
                "uses its file twice. Set a key within it, or edit those files."
            )

    def _set(self, path: KeyPath, wanted: Any) -> None:
        depth = len(path)
        while not self._written_at(path[:depth]):
            depth -= 1
        source = self._sources(path[:depth])[-1]
        place = source.place
        if depth < len(path) and isinstance(source.data, dict | list):
            place += (path[depth] if isinstance(source.data, dict) else len(source.data),)
            depth += 1
        text = json5_text.with_value(self._text(source.file), place, value_at(wanted, path[:depth]))
        self._store(source.file, text)

    def _written_at(self, path: KeyPath) -> list[_Source]:
        """Wherever the key itself stands, in the order of merging."""
        if not path:
            return [_Source(self._file, (), parse(self._file) if self._exists() else {})]
        key, found, items = path[-1], [], []
        for one in self._sources(path[:-1]):
            if isinstance(one.data, dict) and key in one.data:
                found.append(_Source(one.file, (*one.place, key), one.data[key]))
            elif isinstance(one.data, list):
                items += [_Source(one.file, (*one.place, at), item) for at, item in enumerate(one.data)]
        return [items[int(key)]] if key.isdecimal() and int(key) < len(items) else found

    def _sources(self, path: KeyPath) -> list[_Source]:
        return [source for written in self._written_at(path) for source in _with_includes(written)]

    def _exists(self) -> bool:
        return os.path.lexists(self._file) or self._file.resolve() in self.texts

    def _merged(self) -> Any:
        return merged_config(self._file) if self._exists() else {}

    def _text(self, file: Path) -> str:
        if file.resolve() in self.texts:
            return self.texts[file.resolve()]
        try:
            return file.read_bytes().decode() if file.exists() else ""
        except UnicodeError:
            raise NotSaved(f"{file} is not UTF-8 text. Save it as UTF-8.") from None

    def _store(self, file: Path, text: str) -> None:
        self.texts[file.resolve()] = text


def _with_includes(source: _Source) -> list[_Source]:
    """What is merged to make this value. A new key goes into the last."""
    if not isinstance(source.data, dict) or _INCLUDE not in source.data:
        return [source]
    names = source.data[_INCLUDE]
    files = [
        source.file.parent / Path(name).expanduser()
        for name in ([names] if isinstance(names, str) else names)
    ]
    included = [one for file in files for one in _with_includes(_Source(file, (), parse(file)))]
    only_points = (
        len(source.data) == 1 and files and (len(files) == 1 or not isinstance(included[-1].data, dict))
    )
    return included if only_points else [*included, source]


def _has_include(value: Any) -> bool:
    if isinstance(value, dict):
        return _INCLUDE in value or any(map(_has_include, value.values()))
    return isinstance(value, list) and any(map(_has_include, value))


def _changed(data: Any, path: KeyPath, value: Any, depth: int = 0) -> Any:
    """A copy of plain data with the change made."""
    if depth == len(path):
        return value
    key, here = path[depth], path_text(path[:depth]) or "The config"
    if value is UNSET and value_at(data, path[depth:]) is UNSET:
        return data
    if data is None or data is UNSET:
        data = [] if key == "0" else {}
    elif isinstance(data, str) and path[depth - 1 : depth + 1] in (
        ("model", "primary"),
        ("model", "fallbacks"),
    ):
        data = {"primary": data}  # A model's name is short for this.
    if not isinstance(data, dict | list):
        raise NotSaved(
            f'{here} is not an object, so it cannot hold "{key}". Set it as a whole, or unset it first.'
        )
    if isinstance(data, list) and not (key.isdecimal() and int(key) <= len(data)):
        raise NotSaved(
            f"{here} is a list. Give an index from 0 to {len(data)}, of which the last adds an item."
        )
    item = _changed(value_at(data, (key,)), path, value, depth + 1)
    if isinstance(data, list):
        return [*data[: int(key)], *([] if item is UNSET else [item]), *data[int(key) + 1 :]]
    return {name: one for name, one in (data | {key: item}).items() if one is not UNSET}
