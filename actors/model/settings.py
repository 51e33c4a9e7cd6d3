"""What an error calls the setting that would cure it: the Python parameter, unless the host has its own name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_NAMES: ContextVar[Mapping[str, str]] = ContextVar("setting_names", default=MappingProxyType({}))


@contextmanager
def setting_names(names: Mapping[str, str]) -> Iterator[None]:
    """Make errors name the keys of your own configuration. Open the host inside this block.

    `names` maps a parameter, as errors spell it, to your key: `{"Limits.turn_s": "TURN_TIMEOUT"}`.
    """
    token = _NAMES.set(names)
    try:
        yield
    finally:
        _NAMES.reset(token)


def setting(parameter: str) -> str:
    return _NAMES.get().get(parameter, parameter)
