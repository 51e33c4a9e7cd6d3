"""What both OpenAI APIs do with a request: find its session, then send its message or give its results to a run."""

import re
import secrets
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from starlette.requests import Request

import actors
from gateway.access.approve_command import is_approve
from gateway.access.authors import API
from gateway.access.scopes import Caller
from gateway.http.conversation import Conversation, Message, Prompt, image
from gateway.http.functions import Tools
from gateway.http.legs import Leg, Place, digest
from gateway.http.requests import HttpRefusal
from gateway.state import Gateway

_TARGET = re.compile(r"(?:openclaw|trioclaw)(?:[/:](.+))?|agent:(.+)", re.IGNORECASE)


class Asked(msgspec.Struct, frozen=True, kw_only=True):
    """A request of either API. `plain_id` is the id of its run, if no later request will have to find that."""

    model: str
    user: str | None
    messages: Sequence[Message]
    tools: actors.ClientTools
    declared: Tools | None
    """All of the client's tools, also those that its `tool_choice` does not offer now."""
    effort: object = None
    previous: str | None = None
    plain_id: str | None = None


async def begin(gateway: Gateway, request: Request, caller: Caller, asked: Asked) -> Leg:
    """Commit what the request brings. Cancelling it leaves that committed or not, and a repeat finds out which."""
    leg = await _Exchange(gateway, request, caller, asked).begin()
    gateway.audit.record("request", leg.run.session, token=caller.token, method=request.scope["path"])
    return leg


class _Exchange:
    def __init__(self, gateway: Gateway, request: Request, caller: Caller, asked: Asked) -> None:
        self._host, self._caller, self._asked = gateway.host, caller, asked
        self._authors = gateway.authors
        self._tools = msgspec.structs.replace(asked.tools, client=caller.token)
        self._key = request.headers.get("idempotency-key")
        self._conversation = Conversation(asked.messages)
        self._agent, self._named = _target(gateway, request, asked)

    async def begin(self) -> Leg:
        session, previous = self._named, await self._previous()
        if previous is not None:
            session = self._session_of(previous)
        nonce = digest(self._key) if self._key else None
        place, results = self._results()
        if place is not None and (run := await self._find(place, session)) is not None:
            session = _allowed(self._session_of(run))
            if all(message.role == "tool" for message in self._conversation.new):
                with suppress(actors.NotFound):
                    await run.give_results(place.wait_id, results, tools=self._tools)
                    return Leg(run, place, self._tools)
            # The turn has ended without them, or the user has more to say. They go on as a message, and only once.
            nonce = nonce or digest(place, self._conversation.new)
        elif any(self._answers_no_call(message) for message in self._conversation.new):
            raise HttpRefusal(
                400, "A tool's result names no call that waits. Send the call before its result."
            )
        start = Place(nonce or secrets.token_hex(10))
        if previous is not None and session is not None and _is_unnamed(session.address):
            session = await self._branch(previous, start)
        return await self._send(session, start, may_be_retry=nonce is None)

    async def _previous(self) -> actors.Run | None:
        if not self._asked.previous:
            return None
        place = Place.of_response(self._asked.previous)
        run = await self._run(place) if place else None
        if run is not None and (self._named is None or self._named.address == run.session):
            return run
        raise HttpRefusal(
            400,
            "The previous response was not found. It is kept for two days, for the same token, agent and session. "
            "Send the whole conversation instead.",
            code="previous_response_not_found",
        )

    def _results(self) -> tuple[Place | None, list[actors.ToolResult]]:
        """The place of the calls that the request answers, if the gateway gave them out, and their results."""
        conversation = self._conversation
        last = next((one for one in reversed(conversation.new) if one.role == "tool"), None)
        if last is None or (named := Place.of_call(last.call_id)) is None:
            return None, []
        # Some clients put each result right after its call, so those of one message need not all be at the end.
        found: dict[int, Message] = {}
        for message in [*conversation.earlier, *conversation.new]:
            if message.role == "tool" and (own := Place.of_call(message.call_id)) and own[0] == named[0]:
                found[own[1]] = message
        if sorted(found) != list(range(len(found))):
            raise HttpRefusal(400, "A call has no result. Give one for each call.")
        ordered = [found[index] for index in range(len(found))]
        return named[0], [
            actors.ToolResult(actors.safe_text(one.text), tuple(map(image, one.images))) for one in ordered
        ]

    def _answers_no_call(self, message: Message) -> bool:
        return message.role == "tool" and message.call_id not in self._conversation.calls

    async def _find(self, place: Place, session: actors.SessionHandle | None) -> actors.Run | None:
        """The caller's run, if it is in the session that the request names. One token may serve many users."""
        run = await self._run(place)
        if run is None or (run.session == session.address if session else _is_unnamed(run.session)):
            return run
        return None

    async def _run(self, place: Place) -> actors.Run | None:
        run = self._host.run(self._agent, place.run_id(self._caller.token))
        try:
            await run.status()
        except actors.NotFound:
            return None
        return run

    def _session_of(self, run: actors.Run) -> actors.SessionHandle:
        return self._host.session(run.session.key, run.agent)

    async def _branch(self, previous: actors.Run, start: Place) -> actors.SessionHandle:
        """The session in which `previous` is the last that was said: its own, or else a fork of that."""
        if self._key and (repeated := await self._run(start)) is not None:
            return self._session_of(repeated)
        session, ended = self._session_of(previous), await previous.status()
        row = await session.row()
        if row is None or ended.session_id != row.session_id or not 0 < ended.seq < row.last_seq:
            return session
        fork = self._new_session(start.run_id(self._caller.token))
        with suppress(actors.Conflict):  # An earlier try has made it.
            await session.fork(fork.address.key, ended.seq)
        return fork

    def _new_session(self, run_id: str) -> actors.SessionHandle:
        return self._host.session(f"openai:{uuid.uuid5(uuid.NAMESPACE_URL, run_id)}", self._agent)

    async def _send(self, session: actors.SessionHandle | None, start: Place, *, may_be_retry: bool) -> Leg:
        has_results = any(message.role == "tool" for message in self._conversation.new)
        plain_id = None if self._tools.schemas or has_results else self._asked.plain_id
        run_id = plain_id or start.run_id(self._caller.token)
        session = _allowed(session or self._new_session(run_id))
        stored = await session.history(limit=50)
        prompts = self._conversation.prompts(stored)
        if self._tools.schemas:
            backend = self._host.spec(self._agent).backend_for(stored.row.model if stored.row else None)
            if backend.self_contained:
                raise HttpRefusal(400, f"{backend.name} runs only its own tools. Leave `tools` out.")
            if may_be_retry and (unanswered := self._unanswered(stored)) is not None:
                # OpenAI's clients retry with no idempotency key. If this is that turn's message, it is a repeat.
                with suppress(actors.Conflict):
                    run = await self._admit(session, unanswered.run_id(self._caller.token), prompts)
                    return Leg(run, unanswered, self._tools)
        return Leg(await self._admit(session, run_id, prompts), start, self._tools)

    def _unanswered(self, stored: actors.History) -> Place | None:
        """The session's open turn, if it is this caller's and has had no results from it."""
        if stored.row is None or stored.row.turn is None:
            return None
        own = [entry for entry in stored.entries if entry.run_id == stored.row.turn.id]
        given_out = {call_id for entry in own for call_id in entry.client_calls}
        if any(entry.call_id in given_out for entry in own):
            return None
        place = Place.of_run(stored.row.turn.id, self._caller.token)
        # A client that names the turn's response or calls has had them, and so is not retrying.
        named = [self._asked.previous or "", *self._conversation.calls]
        return None if place is None or any(place.nonce in name for name in named) else place

    async def _admit(self, session: actors.SessionHandle, run_id: str, prompts: list[Prompt]) -> actors.Run:
        """Send the first of `prompts`, and on an idempotency conflict try the others in its place.

        The prompt depends on what the session holds, which the first try changed. So a repeated request may have been
        stored as one of the others.
        """
        # A chat front end passes on its users' words under its own token, so not even an admin's may approve here.
        approves = any(is_approve(prompt.text) for prompt in prompts)
        authority = actors.Authority("operator") if approves else self._caller.authority
        # A client's tool takes the place of the agent's tool of that name, which cannot run in this turn.
        replaced = tuple(one.fields.name for one in self._asked.declared or ())
        authority = msgspec.structs.replace(authority, deny_tools=authority.deny_tools + replaced)
        inbound = actors.Inbound.to(
            session.address.key,
            prompts[0].text,
            id=run_id,
            agent=session.address.agent,
            images=prompts[0].images,
            # For the same reason, each of its sessions is a person of its own.
            authority=self._authors.named(authority, API, session.address.key[:1000]),
            queue_mode="followup",
            client_tools=self._tools,
            thinking=_thinking(self._asked.effort),
        )
        try:
            return await self._host.send(inbound)
        except actors.Conflict:
            for other in prompts[1:]:
                with suppress(actors.Refused):
                    return await self._host.send(
                        msgspec.structs.replace(inbound, text=other.text, images=other.images)
                    )
            raise


def _target(gateway: Gateway, request: Request, asked: Asked) -> tuple[str, actors.SessionHandle | None]:
    """The agent, and the session if the request names one."""
    if (target := _TARGET.fullmatch(asked.model.strip())) is None:
        raise HttpRefusal(400, "The model names an agent. Use `openclaw`, or `openclaw/<agentId>`.")
    agent = request.headers.get("x-openclaw-agent-id") or target[1] or target[2] or "default"
    agent = None if agent == "default" else agent
    if key := request.headers.get("x-openclaw-session-key"):
        default_agent = None if key.startswith("agent:") else gateway.default_agent
        session = gateway.host.session(key, agent or default_agent)
        if actors.key_facts(session.address.key).synthetic or actors.is_incognito(session.address.key):
            raise HttpRefusal(
                400, "`x-openclaw-session-key` cannot name a cron, hook, subagent or incognito session."
            )
        return session.address.agent, session
    user = "".join(map(_escaped, (asked.user or "").strip()))
    session = gateway.host.session(f"openai-user:{user}" if user else "main", agent or gateway.default_agent)
    return session.address.agent, session if user else None


def _thinking(effort: object) -> Any:
    """An effort that is no level is ignored, like any other parameter that the gateway does not know."""
    with suppress(actors.Refused):
        return actors.thinking_level(effort) if isinstance(effort, str) else None
    return None


def _escaped(character: str) -> str:
    """Percent-encode capitals and separators. Keys are lowercased, and users `Ab` and `ab` must not share one."""
    plain = character not in "%:" and character == character.lower()
    return character if plain else "".join(f"%{byte:02x}" for byte in character.encode())


def _is_unnamed(address: actors.Address) -> bool:
    return address.key.startswith(f"agent:{address.agent}:openai:")


def _allowed(session: actors.SessionHandle) -> actors.SessionHandle:
    if not session.may_send():
        raise HttpRefusal(403, "send blocked by session policy. See session.sendPolicy.")
    return session
