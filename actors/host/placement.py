"""What a host needs from a cluster, and how a call reaches an agent that runs on another host.

The agent is the shard. A method of a handle that is marked `portable` runs where its agent does: here, or by way of
`Cluster.call` and that host's `serve`. Requests and answers are plain JSON values.
"""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import msgspec

from actors.model import errors
from actors.model.errors import TrioclawError, Unavailable

if TYPE_CHECKING:
    from actors.agent.agent import Agent

T = TypeVar("T")
P = ParamSpec("P")
H = TypeVar("H", bound="Handle")


class Handle:
    """Something of one agent's. `_key` says which, for a kind of which it has several."""

    def __init__(self, agent: "Agent", key: str = "") -> None:
        self._agent, self._key = agent, key


class _Method:
    """The types are looked up at the first call, when their modules have been imported."""

    def __init__(self, run: Callable[..., Awaitable[Any]]) -> None:
        self.run = run
        self.parameters = list(inspect.signature(run).parameters.values())[1:]

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.run)

    @functools.cached_property
    def arguments(self) -> type[msgspec.Struct]:
        fields: list[Any] = [
            (one.name, self.hints[one.name], *(() if one.default is one.empty else (one.default,)))
            for one in self.parameters
        ]
        return msgspec.defstruct("Arguments", fields, kw_only=True)


_METHODS: dict[str, _Method] = {}


def portable(
    run: Callable[Concatenate[H, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[H, P], Coroutine[Any, Any, T]]:
    method = _METHODS[run.__qualname__] = _Method(run)

    @functools.wraps(run)
    async def call(handle: H, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (cluster := handle._agent.elsewhere) is None:
            return await run(handle, *args, **kwargs)
        input = dict(zip((one.name for one in method.parameters), args, strict=False), **kwargs)
        request = [run.__qualname__, handle._key, msgspec.to_builtins(method.arguments(**input))]
        error, value = await cluster.call(handle._agent.id, request)
        if error:
            raise getattr(errors, error, errors.Refused)(value)
        result: T = msgspec.convert(value, method.hints["return"], dec_hook=lambda kind, text: kind(text))
        return result

    return call


async def serve(agent: "Agent", request: Any) -> Any:
    """Passes no checkpoint before the method runs, so requests start in order."""
    name, key, input = request
    try:
        if agent.elsewhere is not None or (method := _METHODS.get(name)) is None:
            raise Unavailable(f"The agent {agent.id} is moving, or its gateway is older. Try again shortly.")
        handle = next(kind for kind in Handle.__subclasses__() if name.startswith(f"{kind.__name__}."))
        arguments = msgspec.structs.asdict(msgspec.convert(input, method.arguments))
        return "", msgspec.to_builtins(await method.run(handle(agent, key), **arguments), enc_hook=str)
    except TrioclawError as error:
        return type(error).__name__, str(error)
