"""The tools of the configured MCP servers, which come, go and change while the gateway runs."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import trio
from msgspec.structs import replace

import actors
from gateway.config import tools
from gateway.config.agents import mcp_servers
from gateway.config.settings import Settings
from gateway.logs import log
from gateway.tasks import background

LOOK_EVERY_S = 0.1


class _Status:
    problem = ""

    def note(self, why: str) -> None:
        self.problem = why and f"It cannot be reached: {why}. Check its command or url."


class McpTools:
    """The tools under one version of the config. A server that is as it was in `earlier` keeps its connection."""

    def __init__(self, settings: Settings, earlier: "McpTools | None" = None) -> None:
        self.settings, self._servers = settings, mcp_servers(settings)
        self._lists: dict[str, list[actors.Tool]] = {}
        """By server. `open_mcp` changes each in place."""
        self._scopes: dict[str, trio.CancelScope] = {}
        """By server, what closes its connection."""
        self._statuses: dict[str, _Status] = {}
        if earlier is not None:
            known = [server for server, _ in earlier._servers]
            for name in [one.name for one, _ in self._servers if one in known and one.name in earlier._lists]:
                self._lists[name], self._scopes[name] = earlier._lists[name], earlier._scopes[name]
                self._statuses[name] = earlier._statuses[name]
        self._seen: list[list[actors.Tool]] = []
        self._offered: list[actors.Tool] = []
        self._host: actors.Host
        self._has_host = trio.Event()

    def add_to(self, specs: Sequence[actors.AgentSpec]) -> list[actors.AgentSpec]:
        if not self._lists:
            return list(specs)
        return [replace(spec, tools=_AgentTools(self, spec)) for spec in specs]

    def attach(self, host: actors.Host) -> None:
        self._host = host
        self._has_host.set()

    def problems(self) -> dict[str, str]:
        """By server, why it is not connected, or nothing if it is."""
        return {server.name: self._statuses[server.name].problem for server, _ in self._servers}

    def offered(self) -> list[actors.Tool]:
        """Those that pass their servers' filters. It is the same list for as long as none has changed."""
        lists = [self._lists.get(server.name, []) for server, _ in self._servers]
        if lists != self._seen:
            self._seen, self._offered = [list(one) for one in lists], []
            for (server, wanted), listed in zip(self._servers, lists, strict=True):
                for tool in listed:
                    name = tool.schema.name[len(server.name) + 2 :]
                    if tools.fits(name, wanted.include or ["*"]) and not tools.fits(name, wanted.exclude):
                        self._offered.append(tool)
        return self._offered

    async def wait_for_those_needed(self, session: actors.Address) -> None:
        """Give a server that has yet to join its time to connect, if the turn goes on with a call of its tools.

        After a restart the server may be only a moment behind, and the call may be one that a person has approved.
        """
        away = [server for server, _ in self._servers if self._lists.get(server.name) == []]
        if not away:
            return
        await self._has_host.wait()
        try:
            row = await self._host.session(session.key, session.agent).row()
        except actors.TrioclawError:
            return
        called = [call.name for call in row.turn.open_calls] if row and row.turn else []
        for server in away:
            prefix = re.sub(r"[^A-Za-z0-9_-]", "-", server.name)
            needed = any(name.startswith(f"{prefix}__") for name in called)
            with trio.move_on_after(server.connect_s):
                while needed and not self._lists[server.name]:  # noqa: ASYNC110 - a list has no event
                    await trio.sleep(LOOK_EVERY_S)

    async def open_all(self, nursery: trio.Nursery) -> None:
        """Return once each server has been tried, so that the turns which resume at the start find their tools."""
        async with trio.open_nursery() as opening:
            for server, _ in self._servers:
                if server.name not in self._scopes:
                    self._scopes[server.name] = trio.CancelScope()
                    opening.start_soon(self._open, server, nursery)

    def close(self, *, kept: "McpTools") -> None:
        """Close the connections that it does not share with `kept`."""
        for name, scope in self._scopes.items():
            if kept._scopes.get(name) is not scope:
                scope.cancel()

    async def _open(self, server: actors.McpServer, nursery: trio.Nursery) -> None:
        status = self._statuses[server.name] = _Status()
        if (listed := await nursery.start(_keep_open, server, self._scopes[server.name], status)) is not None:
            self._lists[server.name] = listed


async def _keep_open(
    server: actors.McpServer,
    scope: trio.CancelScope,
    status: _Status,
    task_status: trio.TaskStatus[list[actors.Tool] | None],
) -> None:
    """A server that is away must not keep acknowledged messages from being answered."""
    try:
        with scope:
            async with actors.open_mcp(server, required=False, on_status=status.note) as listed:
                task_status.started(listed)
                await trio.sleep_forever()
    except actors.StateError as error:
        log.warning("%s Going on without its tools.", error)
        status.problem = str(error)
        task_status.started(None)


class _AgentTools(Sequence[actors.Tool]):
    """An agent's tools as they are now, under its policy. Each turn calls it, and `fixed_tools` reads it."""

    def __init__(self, source: McpTools, spec: actors.AgentSpec) -> None:
        self._source, self._agent = source, spec.id
        self._own = [tool for tool in spec.fixed_tools if isinstance(tool, actors.Tool)]
        self._offered: list[actors.Tool] | None = None
        self._all: list[actors.Tool] = []

    async def __call__(self, ctx: actors.TurnContext) -> list[actors.Tool]:
        await self._source.wait_for_those_needed(ctx.session)
        return self._current()

    def __getitem__(self, index: Any) -> Any:
        return self._current()[index]

    def __len__(self) -> int:
        return len(self._current())

    def _current(self) -> list[actors.Tool]:
        if (offered := self._source.offered()) is not self._offered:
            by_name: dict[str, actors.Tool] = {}
            # Two servers' names may run together into one. That must not fail every turn.
            for tool in [*self._own, *tools.allowed_tools(self._source.settings, self._agent, offered)]:
                by_name.setdefault(tool.schema.name, tool)
            self._offered, self._all = offered, list(by_name.values())
        return self._all


@asynccontextmanager
async def open_mcp_tools(settings: Settings) -> AsyncIterator[McpTools]:
    """Raises `ConfigError` for a server that is configured wrongly."""
    found = McpTools(settings)
    async with background() as nursery:
        await found.open_all(nursery)
        yield found
