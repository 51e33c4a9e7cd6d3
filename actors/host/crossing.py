"""The border between a host, which is Trio code, and the asyncio program around it.

What goes out (the host, its handles, a tool's context, a stream) is wrapped in a `_Handle`, whose async methods run
in Trio. What comes in (tools, backends, channels, hooks, functions) is wrapped so that it runs in asyncio. Methods
are found by looking at the objects, so a new one needs no change here. A new field of `AgentSpec` that holds code does.
"""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterable
from contextvars import copy_context
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from actors.model.hooks import Hooks
from actors.model.specs import AgentSpec
from actors.model.tool import Tool, ToolLike
from actors.runtime.guest import in_trio
from actors.tools.functions import as_tool

Runner = Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]


class Crossing:
    """One host's border. Make it in the context in which the host is opened; `run` awaits a user's coroutine."""

    def __init__(self, run: Runner) -> None:
        self._run = run
        self.context = copy_context()
        self._specs: dict[str, tuple[AgentSpec, AgentSpec]] = {}
        """By id: the spec that the host has, and the one that the user gave."""

    def outward(self, value: Any, call: trio.Nursery | None = None) -> Any:
        """`value` as the user's code gets it. `call` is the nursery of the call that it is an argument of."""
        kind: type = type(value)
        if kind is AgentSpec:
            inside, given = self._specs.get(value.id, (None, None))
            return given if value is inside else value
        if kind is dict and value and all(type(item) is AgentSpec for item in value.values()):
            return {name: self.outward(item) for name, item in value.items()}
        if kind is list and value and _is_handle(value[0].__class__):
            return [self.outward(item) for item in value]
        if inspect.isasyncgen(value):
            return self._iterate(value)
        if not _is_handle(kind) or isinstance(value, _Wrapper):
            return value
        # A context or a stream belongs to one call. The host and its handles outlive it.
        return _Handle(value, self, None if kind.__module__.startswith("actors.host.") else call)

    async def _iterate(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, None]:
        while True:
            # Begun on this side, so that Trio does not take the generator for its own and end it with its run.
            step = anext(items)
            try:
                item = await in_trio(lambda: step, self.context)  # noqa: B023 - it is awaited at once
            except StopAsyncIteration:
                return
            try:
                yield item
            except GeneratorExit:
                await items.aclose()
                raise

    def inward(self, value: Any) -> Any:
        """An argument of a handle's method, as the host gets it."""
        if type(value) is _Handle:
            return value._target
        if isinstance(value, AgentSpec):
            return self.spec(value)
        if inspect.isroutine(value) or isinstance(value, functools.partial):
            return self.function(value)
        if callable(value) and not isinstance(value, type) and _is_async(value.__call__):
            return self.function(value.__call__)
        return value

    def take_in_parts(self, arguments: dict[str, Any]) -> None:
        """Wrap, in place, the lists among the arguments of `open_host` or `Host.reconfigure`."""
        for name, wrap in (("agents", self.spec), ("channels", self.part), ("hooks", self.hooks)):
            if arguments.get(name) is not None:
                arguments[name] = [wrap(item) for item in arguments[name]]

    def spec(self, given: AgentSpec) -> AgentSpec:
        # One wrapper for each backend, because a chain of fallbacks drops repeats by identity.
        backends = {
            id(backend): self.part(backend) for backend in [*given.backends(), given.compaction.backend]
        }
        instructions, tools, media = given.instructions, given.tools, given.media
        inside = replace(
            given,
            backend=backends[id(given.backend)],
            fallbacks=[backends[id(backend)] for backend in given.fallbacks],
            models={name: backends[id(backend)] for name, backend in given.models.items()},
            compaction=replace(given.compaction, backend=backends[id(given.compaction.backend)]),
            media=replace(
                media, transcribe=self._code(media.transcribe), download=self._code(media.download)
            ),
            hooks=[self.hooks(hooks) for hooks in given.hooks],
            instructions=self.function(instructions) if callable(instructions) else instructions,
            tools=self._tool_list(tools) if callable(tools) else self._tools(tools),
        )
        self._specs[given.id] = (inside, given)
        return inside

    def part(self, given: Any) -> Any:
        """A backend or a channel."""
        return given if given is None or _is_built_in(type(given)) else _Part(given, self)

    def _code(self, given: Any) -> Any:
        return given if given is None or _is_built_in(given) else functools.partial(self.call, given)

    def hooks(self, given: Hooks) -> Hooks:
        """Hooks of a class that overrides just what `given` does, since the host goes by that."""
        overrides = {
            name: staticmethod(functools.partial(self.call, getattr(given, name)))
            for name, default in inspect.getmembers(Hooks, _is_async)
            if getattr(getattr(given, name), "__func__", None) is not default
        }
        inside: Hooks = type(type(given).__name__, (Hooks,), overrides)()
        return given if _is_built_in(type(given)) else inside

    def _tool_list(self, choose: Callable[..., Any]) -> Callable[..., Awaitable[list[Tool]]]:
        async def chosen(*args: Any) -> list[Tool]:
            return self._tools(await self.call(choose, *args))

        return chosen

    def _tools(self, tools: Iterable[ToolLike]) -> list[Tool]:
        return [self._tool(as_tool(tool)) for tool in tools]

    def _tool(self, tool: Tool) -> Tool:
        if callable(tool.needs_approval):
            tool = replace(tool, needs_approval=functools.partial(self.call, tool.needs_approval))
        blocks = tool.function is not None and not _is_async(inspect.unwrap(tool.function, stop=_is_async))
        if _is_built_in(tool.run) and (blocks or _is_built_in(tool.function or tool.run)):
            return tool
        return replace(tool, run=functools.partial(self.call, tool.run))

    def function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Keep the function's kind and annotations, since the host goes by them."""
        if isinstance(function, functools.partial):
            return functools.partial(self.function(function.func), *function.args, **function.keywords)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await self.call(function, *args, **kwargs)

        def plain(*args: Any, **kwargs: Any) -> Any:
            result = function(*map(self.outward, args), **kwargs)
            return _Pending(self, result) if inspect.isawaitable(result) else result

        return functools.wraps(function)(awaited if _is_async(function) else plain)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a user's function from the host, and await what it returns if that is awaitable."""

        async def work() -> Any:
            result = function(*[self.outward(arg, nursery) for arg in args], **kwargs)
            return await result if inspect.isawaitable(result) else result

        async with trio.open_nursery() as nursery:
            try:
                return await self._run(work())
            except Exception as error:  # noqa: BLE001 - raised below, where the nursery makes no group of it
                failure = error
            finally:
                nursery.cancel_scope.cancel()
        raise failure


class _Pending:
    """What a user's plain function returned to be awaited. No coroutine, since a listener's result is dropped."""

    def __init__(self, crossing: Crossing, awaitable: Awaitable[Any]) -> None:
        self._crossing, self._awaitable = crossing, awaitable

    def __await__(self) -> Generator[Any, None, Any]:
        return self._crossing.call(lambda: self._awaitable).__await__()


class _Wrapper:
    """Passes for its target, also to `isinstance`."""

    __slots__ = ("__weakref__", "_call", "_crossing", "_target")
    _target: Any
    _crossing: Crossing
    _call: trio.Nursery | None

    def __init__(self, target: Any, crossing: Crossing, call: trio.Nursery | None = None) -> None:
        for name, value in (("_target", target), ("_crossing", crossing), ("_call", call)):
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __repr__(self) -> str:
        return repr(self._target)

    def __eq__(self, other: object) -> bool:
        return self._target is (other._target if isinstance(other, _Wrapper) else other)

    def __hash__(self) -> int:
        return id(self._target)


class _Part(_Wrapper):
    """A user's object, as the host holds it."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        return self._crossing.function(value) if inspect.isroutine(value) else value


class _Handle(_Wrapper):
    """An object of the host, as the user's code holds it."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        crossing, value = self._crossing, getattr(self._target, name)
        if not (inspect.ismethod(value) and value.__self__ is self._target):
            return crossing.outward(value, self._call)

        def bind(args: Iterable[Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
            if name == "reconfigure":
                given = inspect.signature(value).bind(*args, **kwargs)
                crossing.take_in_parts(given.arguments)
                return functools.partial(value, *given.args, **given.kwargs)
            named = {key: crossing.inward(arg) for key, arg in kwargs.items()}
            return functools.partial(value, *map(crossing.inward, args), **named)

        async def cross(work: Callable[[], Any]) -> Any:
            # A caller's context stays outside, or the tasks that it happens to start would inherit it.
            context = crossing.context if self._call is None else None
            return crossing.outward(await in_trio(work, context, self._call))

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await cross(bind(args, kwargs))

        def plain(*args: Any, **kwargs: Any) -> Any:
            result = crossing.context.copy().run(bind(args, kwargs))
            return cross(lambda: result) if inspect.iscoroutine(result) else crossing.outward(result)

        return functools.wraps(value)(awaited if _is_async(value) else plain)


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function)


@functools.lru_cache(maxsize=256)
def _is_handle(kind: type) -> bool:
    """Whether it is a class of ours with behaviour. Values cross as they are."""
    if not kind.__module__.startswith(("actors.host.", "actors.agent.")) or issubclass(kind, msgspec.Struct):
        return False
    return any(_is_async(member) for name, member in inspect.getmembers(kind) if not name.startswith("_"))


def _is_built_in(code: Any) -> bool:
    """Our own tools and backends are Trio code. A scripted model is not among them, as its steps are the user's."""
    while isinstance(code, functools.partial):
        code = code.func
    module = getattr(code, "__module__", None) or ""
    return module.startswith(("actors.backends.", "actors.host.", "actors.tools."))
