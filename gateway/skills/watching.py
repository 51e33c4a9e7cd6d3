"""A value that is made of files, and is made again once one of them has changed.

It is checked when it is asked for, with one `stat` a path. So an idle agent costs nothing, and no watcher can run out.
"""

import math
import os
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

RECENT_S = 2.0
"""How old a check may be for those who do not ask for a fresh one."""
RELOAD_AFTER_S = 60.0
"""Some changes show in no watched path, such as a program that is made executable."""
TICK_S = 0.05
"""A file's times move in ticks, so a second change within the tick of a load would not show."""

Version = tuple[int, int, int] | None
Watch = Callable[[str], None]


class _Loaded(NamedTuple, Generic[T]):
    value: T
    versions: dict[str, Version]
    expires_at: float


class Watched(Generic[T]):
    """`load` calls `watch` with each path before it reads that. Threads may share it: at worst, two both load."""

    __slots__ = ("_checked_at", "_load", "_loaded", "_once")

    def __init__(self, load: Callable[[Watch], T], *, once: bool = False) -> None:
        self._load, self._once = load, once
        self._loaded: _Loaded[T] | None = None
        self._checked_at = -math.inf

    def get(self, fresh: bool) -> T:
        now, loaded = time.monotonic(), self._loaded
        if loaded is not None and (self._once or (not fresh and now - self._checked_at < RECENT_S)):
            return loaded.value
        if loaded is None or now >= loaded.expires_at or _has_changed(loaded.versions):
            try:
                loaded = self._loaded = self._reload(now)
            except OSError:  # The old value serves until the next check.
                if loaded is None:
                    raise
        self._checked_at = now
        return loaded.value

    def _reload(self, now: float) -> _Loaded[T]:
        versions: dict[str, Version] = {}
        began = time.time()
        value = self._load(lambda path: versions.update({path: _version(path)}))
        is_unsure = any(abs(began - version[0] / 1e9) < TICK_S for version in versions.values() if version)
        return _Loaded(value, versions, now if is_unsure else now + RELOAD_AFTER_S)


def _has_changed(versions: dict[str, Version]) -> bool:
    return any(_version(path) != version for path, version in versions.items())


def _version(path: str) -> Version:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.st_ctime_ns, stat.st_size, stat.st_ino
