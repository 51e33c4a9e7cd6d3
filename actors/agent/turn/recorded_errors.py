"""An error in a call's record. It is raised again as the same class, so that the tool's `except` goes the same way."""

from contextlib import suppress

import msgspec

from actors.model.redaction import error_text
from actors.model.tool import ToolError
from actors.model.value import Value

MEMBERS_MAX = 100


class RecordedError(Value, frozen=True, array_like=True):
    module: str
    name: str
    message: str
    attributes: dict[str, object]
    """Those that are text or numbers, such as `status_code`, by which a tool may choose its way."""
    members: tuple["RecordedError", ...] = ()
    """Those of an exception group."""


def described(error: Exception) -> RecordedError:
    found = vars(error) | ({"errno": error.errno} if isinstance(error, OSError) else {})
    attributes = {
        name: error_text(value) if type(value) is str else value
        for name, value in found.items()
        if type(value) in (str, int, float, bool, type(None))
    }
    kind = type(error)
    if isinstance(error, ExceptionGroup):
        members = tuple(map(described, error.exceptions[:MEMBERS_MAX]))
        return RecordedError(
            kind.__module__, kind.__qualname__, error_text(error.message), attributes, members
        )
    return RecordedError(kind.__module__, kind.__qualname__, error_text(error), attributes)


def rebuilt(text: str) -> Exception:
    """`text` is what `described` returned, as JSON."""
    return _rebuilt(msgspec.json.decode(text, type=RecordedError))


def _rebuilt(recorded: RecordedError) -> Exception:
    if recorded.members:
        return ExceptionGroup(recorded.message, [_rebuilt(member) for member in recorded.members])
    kind = _find_class(recorded.module, recorded.name)
    if kind is None:
        return ToolError(f"A step failed with {recorded.name.rpartition('.')[2]}.")
    error = _instance(kind, recorded.message)
    vars(error).update(recorded.attributes)
    if isinstance(error, OSError) and isinstance(number := vars(error).pop("errno", None), int):
        error.errno = number
    return error


def _find_class(module: str, name: str) -> type[Exception] | None:
    """Nothing is imported. Of the classes that one function has made, this finds the newest."""
    ahead: list[type[Exception]] = [Exception]
    while ahead:
        kind = ahead.pop()
        if (kind.__module__, kind.__qualname__) == (module, name):
            return kind
        ahead += type.__subclasses__(kind)
    return None


def _instance(kind: type[Exception], message: str) -> Exception:
    """A class that cannot be made from a message, such as Pydantic's, gives way to its nearest base that can."""
    for base in kind.__mro__:
        if issubclass(base, Exception):
            with suppress(Exception):
                return base(message)
            with suppress(Exception):
                return base.__new__(base, message)
    return Exception(message)
