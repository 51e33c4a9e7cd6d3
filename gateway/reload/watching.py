"""Noticing that the config's files were saved.

They are polled by name. So it makes no difference whether an editor writes in place, renames a new file over the old
one, or a link above it is switched, as with a Kubernetes volume.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from gateway.config.environment import dotenv_files
from gateway.config.problems import ConfigError, Problem
from gateway.config.secret_files import secret_files
from gateway.config.settings import Settings
from gateway.config.source import files_of

LOOK_EVERY_S = 0.5
SETTLE_S = 0.25
SETTLE_IF_EMPTIED_S = 2
"""A file that is gone or empty is most likely half-way through being saved."""


class Version(NamedTuple):
    inode: int = 0
    size: int = 0
    changed_ns: int = 0


Versions = dict[Path, Version]


class Watcher:
    def __init__(self, settings: Settings) -> None:
        self._file = settings.findings.file
        self._thread = trio.CapacityLimiter(1)  # Blocking tools may use up the default one.
        self._included = [self._file]
        self._seen = Versions()
        self.look_before_reading()
        self.add(settings)
        self._in_effect = self._seen

    def look_before_reading(self) -> None:
        """Blocking. An edit that is saved from here on is noticed, even if the reading that follows gets it too."""
        seen = _versions(self._seen.keys() | {self._file})
        try:
            self._included = [file for file, _ in files_of(self._file)]
        except ConfigError as error:
            self._included = [*dict.fromkeys([*self._included, error.file])]
        self._seen = _versions(self._included) | seen

    def add(self, settings: Settings) -> None:
        """Blocking. Watch the other files that the settings were read from, and forget those that no longer count."""
        files = {*self._included, *dotenv_files(settings.state_dir), *secret_files(settings)}
        self._seen = _versions(files) | {file: seen for file, seen in self._seen.items() if file in files}

    def note_in_effect(self) -> None:
        self._in_effect = self._seen

    def refuse_if_emptied(self) -> None:
        """A start takes a missing or empty file for the defaults. Here that would remove every agent and channel."""
        for file in self._included:
            if self._in_effect.get(file, Version()).size and not self._seen[file].size:
                message = "The file is gone or empty. Save it again, or write {} in it for the defaults."
                raise ConfigError(file, [Problem("", message)])

    async def wait_for_edit(self) -> None:
        """Return once a file has changed, and all have then stayed as they are for a moment."""
        while (found := await self._look_after(LOOK_EVERY_S)) == self._seen:
            pass
        since = trio.current_time()
        while True:
            before, found = found, await self._look_after(SETTLE_S)
            emptied = any(self._seen[file].size and not now.size for file, now in found.items())
            if found != before:
                since = trio.current_time()
            elif not emptied or trio.current_time() - since >= SETTLE_IF_EMPTIED_S:
                return

    async def _look_after(self, seconds: float) -> Versions:
        await trio.sleep(seconds)
        return await trio.to_thread.run_sync(
            _versions, list(self._seen), limiter=self._thread, abandon_on_cancel=True
        )


def _versions(files: Iterable[Path]) -> Versions:
    found = dict.fromkeys(files, Version())
    for file in found:
        with suppress(OSError, ValueError):
            stat = os.stat(file)
            found[file] = Version(stat.st_ino, stat.st_size, stat.st_ctime_ns)
    return found
