"""What the operator learns of failed model calls: who failed and how, and never what was said."""

import logging
from collections import Counter

import trio

from actors.core.routing.keys import is_incognito
from actors.model.backend import ModelError
from actors.model.value import Value

LOG_AGAIN_S = 60
KINDS_MAX = 200
"""The most kinds of failure that are counted apart. A provider chooses the codes, so they need a bound."""

log = logging.getLogger("trioclaw")


class ModelFailure(Value, frozen=True):
    """`count` calls have failed in this way, the last at `at`. `status` is HTTP's, and 0 if no response came.

    It is `current` if the model has neither answered nor failed in another way since.
    """

    provider: str
    model: str
    status: int
    code: str
    count: int
    at: int
    current: bool


_Kind = tuple[str, int, str]


class ModelHealth:
    def __init__(self) -> None:
        self._counts = Counter[_Kind]()
        self._last_at: dict[_Kind, int] = {}
        self._logged_at: dict[_Kind, float] = {}
        self._current: dict[str, _Kind] = {}
        self._last_calls: dict[str, _Kind | None] = {}
        """How each model's last call failed, or None if it was answered. No incognito call leaves a trace here."""

    def failed(self, name: str, error: ModelError, now: int, key: str) -> None:
        kind = (name, error.status or 0, error.code or error.kind)
        if kind not in self._counts and len(self._counts) >= KINDS_MAX:
            kind = (name, 0, "other")
        self._counts[kind] += 1
        self._last_at[kind], self._current[name] = now, kind
        if not is_incognito(key):
            self._last_calls[name] = kind
        if kind not in self._logged_at or trio.current_time() - self._logged_at[kind] >= LOG_AGAIN_S:
            self._logged_at[kind] = trio.current_time()
            log.warning(
                "A call to the model %s failed (%s, %s). For the provider's own words, run: trioclaw doctor",
                name,
                f"HTTP {error.status}" if error.status else "no HTTP status",
                kind[2],
            )

    def answered(self, name: str, key: str) -> None:
        self._current.pop(name, None)
        if not is_incognito(key):
            self._last_calls[name] = None

    def last_calls(self) -> dict[str, ModelFailure | None]:
        return {name: kind and self._failure(kind) for name, kind in self._last_calls.items()}

    def keep_only(self, names: set[str]) -> None:
        """A model that no agent has any more is not failing now."""
        self._current = {name: kind for name, kind in self._current.items() if name in names}

    def failures(self) -> list[ModelFailure]:
        return [self._failure(kind) for kind in self._counts]

    def _failure(self, kind: _Kind) -> ModelFailure:
        name, status, code = kind
        provider, _, model = name.partition("/")
        current = self._current.get(name) == kind
        return ModelFailure(provider, model, status, code, self._counts[kind], self._last_at[kind], current)
