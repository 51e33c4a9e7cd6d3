"""The methods of an ACP agent. A session's id is its key at the gateway, so nothing is stored here."""

import os
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import trio

import actors
from gateway import VERSION
from gateway.access.scopes import ADMIN
from gateway.acp.content import Block, to_message
from gateway.acp.editor import INVALID_PARAMS, INVALID_REQUEST, NO_METHOD, NOT_FOUND, AcpError, Editor
from gateway.acp.link import Link
from gateway.acp.session import Session, summary
from gateway.protocol.shapes import Json, present
from gateway.tasks import background

PROTOCOL_VERSION = 1
PATIENCE_S = 10
"""How long a request other than a prompt waits for a gateway that has gone away."""
_GLOBAL = "global@"
"""Every agent may have a session with the key `global`, so its id is this and the agent's."""


@dataclass(frozen=True)
class Options:
    agent: str | None = None
    key: str | None = None
    label: str | None = None
    require_existing: bool = False
    reset: bool = False
    tell_cwd: bool = True
    ignore_mcp_servers: bool = False


class _Params(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    pass


class _Initialize(_Params, frozen=True):
    protocol_version: int


class _Choice(_Params, frozen=True):
    session_key: str | None = None
    session_label: str | None = None
    require_existing: bool | None = None
    reset_session: bool | None = None


class _New(_Params, frozen=True, kw_only=True):
    cwd: str
    mcp_servers: list[Any] | None = None
    meta: _Choice | None = msgspec.field(default=None, name="_meta")


class _Load(_New, frozen=True, kw_only=True):
    session_id: str


class _List(_Params, frozen=True):
    cwd: str | None = None
    cursor: Annotated[str, msgspec.Meta(pattern="^[0-9]{1,9}$")] | None = None


class _One(_Params, frozen=True):
    session_id: str


class _Prompt(_One, frozen=True):
    prompt: list[Block]


async def serve(editor: Editor, where: str | Path, token: str | None, options: Options) -> None:
    """Serve an editor until it leaves. Its turns then go on at the gateway."""
    async with background() as nursery:
        await editor.serve(_Agent(editor, Link(nursery, where, token), nursery, options).handle)


class _Agent:
    def __init__(self, editor: Editor, link: Link, nursery: trio.Nursery, options: Options) -> None:
        self._editor, self._link, self._nursery, self._options = editor, link, nursery, options
        self._sessions: dict[str, Session] = {}
        self._was_reset: set[str] = set()
        link.on_event, link.on_loss = self._hear, self._lost_connection
        self._methods: dict[str, tuple[type[_Params], Callable[[Any], Awaitable[Json]]]] = {
            "initialize": (_Initialize, self._initialize),
            "authenticate": (_Params, self._authenticate),
            "session/new": (_New, self._new),
            "session/load": (_Load, self._load),
            "session/resume": (_Load, self._resume),
            "session/list": (_List, self._list),
            "session/prompt": (_Prompt, self._prompt),
            "session/cancel": (_One, self._cancel),
            "session/close": (_One, self._close),
        }

    async def handle(self, method: str, params: object) -> Json:
        if method not in self._methods:
            raise AcpError(
                NO_METHOD, f"There is no such method here. Use one of: {', '.join(self._methods)}."
            )
        shape, run = self._methods[method]
        try:
            decoded = msgspec.convert(params, shape)
        except msgspec.ValidationError as error:
            raise AcpError(
                INVALID_PARAMS, f"Invalid {method} params: {actors.one_line(str(error), 300)}"
            ) from None
        return await run(decoded)

    def _hear(self, event: str, payload: Json) -> None:
        for session in self._sessions.values():
            if (session.agent, session.key) == (payload.get("agentId"), payload.get("sessionKey")):
                session.hear(event, payload)

    def _lost_connection(self) -> None:
        for session in self._sessions.values():
            session.lost_connection()

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await self._link.call(method, PATIENCE_S, **params)

    async def _initialize(self, params: _Initialize) -> Json:
        """It needs no gateway. An editor shows the error of a later request, and often not that of this one."""
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "trioclaw", "version": VERSION},
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
            },
            "authMethods": [],
        }

    async def _authenticate(self, params: _Params) -> Json:
        return {}

    async def _new(self, params: _New) -> Json:
        self._check(params)
        options, choice = self._options, params.meta or _Choice()
        key, label = choice.session_key, choice.session_label
        if not key and not label:
            key, label = options.key, options.label
        must_exist = options.require_existing if choice.require_existing is None else choice.require_existing
        named = {"label": label} if label else {"key": key or f"acp-bridge:{uuid.uuid4()}"}
        agent = None if named.get("key", "").startswith("agent:") else options.agent
        found = await self._call("sessions.resolve", **named, agentId=agent, allowMissing=True)
        if not found["ok"] and (label or (key and must_exist)):
            raise _no_session(label or key or "")
        if not found["ok"]:
            found = await self._call("sessions.create", **named, agentId=agent)
            if not key and self._link.may(ADMIN):
                await self._call(
                    "sessions.patch", key=found["key"], agentId=found["agentId"], reasoningLevel="stream"
                )
        elif choice.reset_session or (
            choice.reset_session is None and options.reset and _id_of(found) not in self._was_reset
        ):
            await self._link.call_once("sessions.reset", key=found["key"], agentId=found["agentId"])
        # The flag resets a session only before its first use, not for each thread that the editor opens.
        self._was_reset.add(_id_of(found))
        await self._open(_id_of(found), found, params.cwd, replay=False)
        return {"sessionId": _id_of(found)}

    async def _load(self, params: _Load, replay: bool = True) -> Json:
        self._check(params)
        key, agent = params.session_id, self._options.agent
        if key.startswith(_GLOBAL):
            key, agent = "global", key.removeprefix(_GLOBAL)
        elif key.startswith("agent:"):
            agent = None
        found = await self._call("sessions.resolve", key=key, agentId=agent, allowMissing=True)
        if not found["ok"]:
            raise _no_session(params.session_id)
        await self._open(params.session_id, found, params.cwd, replay=replay)
        return {}

    async def _resume(self, params: _Load) -> Json:
        return await self._load(params, replay=False)

    def _check(self, params: _New) -> None:
        if params.mcp_servers and not self._options.ignore_mcp_servers:
            raise AcpError(
                INVALID_PARAMS,
                "The gateway cannot use an editor's MCP servers. Put them under mcp.servers in its config, "
                "and start trioclaw acp with --ignore-mcp-servers.",
            )

    async def _open(self, session_id: str, found: Json, cwd: str, *, replay: bool) -> None:
        if earlier := self._sessions.get(session_id):
            if not replay:
                earlier.cwd = cwd
                return
            if earlier.is_prompting:
                raise AcpError(
                    INVALID_REQUEST, "The session has an open prompt. Cancel it, or wait for its end."
                )
            earlier.close()
        session = Session(session_id, found["agentId"], found["key"], self._editor, self._link, self._nursery)
        session.cwd = cwd
        self._sessions[session_id] = session
        try:
            await session.attach(replay=replay, patience_s=PATIENCE_S)
        except BaseException:
            self._forget(session)
            raise
        # A task of its own sends them after the response, before which an editor does not know the session.
        self._nursery.start_soon(self._offer_commands, session)

    def _forget(self, session: Session) -> None:
        session.close()
        if self._sessions.get(session.id) is session:
            del self._sessions[session.id]

    async def _offer_commands(self, session: Session) -> None:
        with suppress(actors.TrioclawError):
            commands = [
                {"name": one["name"], "description": one["description"]}
                | ({"input": {"hint": "arguments"}} if one["acceptsArgs"] else {})
                for one in (await self._call("commands.list", agentId=session.agent))["commands"]
            ]
            session.view.send({"sessionUpdate": "available_commands_update", "availableCommands": commands})

    async def _list(self, params: _List) -> Json:
        """A gateway's sessions belong to no folder, so each can be continued from any."""
        page = await self._call("sessions.list", agentId=self._options.agent, offset=int(params.cursor or 0))
        cwd = params.cwd or os.getcwd()
        sessions = [{"sessionId": _id_of(row), "cwd": cwd} | summary(row) for row in page["sessions"]]
        return present(
            {"sessions": sessions, "nextCursor": str(page["nextOffset"]) if page["hasMore"] else None}
        )

    async def _prompt(self, params: _Prompt) -> Json:
        session = self._session(params.session_id)
        message = to_message(params.prompt, session.cwd if self._options.tell_cwd else None)
        return {"stopReason": await session.prompt(message)}

    async def _cancel(self, params: _One) -> Json:
        self._session(params.session_id).cancel()
        return {}

    async def _close(self, params: _One) -> Json:
        session = self._session(params.session_id)
        session.cancel()
        self._forget(session)
        if all((one.agent, one.key) != (session.agent, session.key) for one in self._sessions.values()):
            with suppress(actors.TrioclawError):
                await self._link.call_once(
                    "sessions.messages.unsubscribe", key=session.key, agentId=session.agent
                )
        return {}

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise AcpError(
                NOT_FOUND, "That session is not open here. Open it with session/load or session/new."
            )
        return self._sessions[session_id]


def _id_of(row: Json) -> str:
    key: str = row["key"]
    return f"{_GLOBAL}{row['agentId']}" if key == "global" else key


def _no_session(name: str) -> AcpError:
    return AcpError(NOT_FOUND, f'There is no session "{actors.one_line(name, 200)}". See: trioclaw sessions')
