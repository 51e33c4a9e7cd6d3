"""`/v1/chat/completions` and `/v1/models`: agents as OpenAI's models."""

import base64
import binascii
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

import actors
from actors import events
from gateway.access.approve_command import is_approve
from gateway.access.scopes import READ, WRITE
from gateway.http.requests import HttpRefusal, decoded, log_in, read_body
from gateway.protocol.frames import FRAME_MAX_BYTES, encode
from gateway.protocol.shapes import Json, said, waiting_text
from gateway.state import Gateway

_TARGET = re.compile(r"(?:openclaw|trioclaw)(?:[/:](.+))?|agent:(.+)", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([\w/+.-]{1,100});base64,")
_INSTRUCTING = ("system", "developer")


class _ImageUrl(msgspec.Struct):
    url: str


class _Part(msgspec.Struct):
    text: str = ""
    image_url: _ImageUrl | None = None


class _Message(msgspec.Struct):
    role: Annotated[str, msgspec.Meta(max_length=64)]
    content: str | Annotated[list[_Part], msgspec.Meta(max_length=1000)] | None = None

    @property
    def parts(self) -> list[_Part]:
        return [_Part(self.content)] if isinstance(self.content, str) else self.content or []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text)


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class _Body(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(max_length=20_000)]
    model: Annotated[str, msgspec.Meta(max_length=1024)] = "openclaw"
    user: Annotated[str, msgspec.Meta(max_length=8192)] | None = None
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    tools: list[Any] | None = None


_BODY = msgspec.json.Decoder(_Body)


def as_json(value: object) -> Response:
    return Response(encode(value), media_type="application/json")


async def models(gateway: Gateway, request: Request) -> Response:
    log_in(gateway, request, READ)
    names = ["openclaw", "openclaw/default", *(f"openclaw/{agent}" for agent in gateway.host.agents)]
    listed = {name: {"id": name, "object": "model", "created": 0, "owned_by": "trioclaw"} for name in names}
    if (wanted := request.path_params.get("id")) is None:
        return as_json({"object": "list", "data": list(listed.values())})
    if wanted not in listed:
        raise HttpRefusal(404, "There is no such model. List them at /v1/models.")
    return as_json(listed[wanted])


async def complete(gateway: Gateway, request: Request) -> Response:
    caller = log_in(gateway, request, WRITE)
    body = decoded(await read_body(request, FRAME_MAX_BYTES), _BODY)
    if body.tools:
        raise HttpRefusal(400, "An agent runs its own tools, and cannot call a client's. Leave `tools` out.")
    run_id = request.headers.get("idempotency-key") or f"chatcmpl_{uuid.uuid4()}"
    session = _session(gateway, request, body, run_id)
    texts, images = _prompts(body.messages, await session.history(limit=50))
    # A chat front end passes on its users' words under its own token, so not even an admin's may approve here.
    authority = actors.Authority("operator") if any(map(is_approve, texts)) else caller.authority
    inbound = actors.Inbound.to(
        session.address.key,
        texts[0],
        id=run_id,
        agent=session.address.agent,
        images=images,
        authority=authority,
        queue_mode="followup",
    )
    run = await _send(gateway.host, inbound, texts[1:])
    gateway.audit.record("request", session.address, token=caller.token, method="/v1/chat/completions")
    head = {"id": run.id, "created": gateway.host.now() // 1000, "model": body.model}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return StreamingResponse(_chunks(run, head, with_usage), media_type="text/event-stream")
    outcome = await run.result()
    if outcome.status != "answered":
        # The run has ended for good, so a client's automatic retry would count as a second message.
        raise HttpRefusal(502, outcome.error, {"x-should-retry": "false"})
    message = {"role": "assistant", "content": "\n\n".join(said(outcome))}
    choice = {"index": 0, "message": message, "finish_reason": outcome.cut_short or "stop"}
    return as_json(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(outcome)})


def _session(gateway: Gateway, request: Request, body: _Body, run_id: str) -> actors.SessionHandle:
    if (target := _TARGET.fullmatch(body.model.strip())) is None:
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
    else:
        user = "".join(map(_escaped, (body.user or "").strip()))
        key = f"openai-user:{user}" if user else f"openai:{uuid.uuid5(uuid.NAMESPACE_URL, run_id)}"
        session = gateway.host.session(key, agent or gateway.default_agent)
    if not session.may_send():
        raise HttpRefusal(403, "send blocked by session policy. See session.sendPolicy.")
    return session


def _escaped(character: str) -> str:
    """Percent-encode capitals and separators. Keys are lowercased, and users `Ab` and `ab` must not share one."""
    plain = character not in "%:" and character == character.lower()
    return character if plain else "".join(f"%{byte:02x}" for byte in character.encode())


async def _send(host: actors.Host, inbound: actors.Inbound, other_texts: list[str]) -> actors.Run:
    """Send `inbound`, and on an idempotency conflict try `other_texts` in its place.

    The text depends on what the session holds, which the first try changed. So a repeated request may have been
    stored under one of the other texts.
    """
    try:
        return await host.send(inbound)
    except actors.Conflict:
        for text in other_texts:
            with suppress(actors.Refused):
                return await host.send(msgspec.structs.replace(inbound, text=text))
        raise


def _prompts(messages: list[_Message], stored: actors.History) -> tuple[list[str], tuple[actors.Image, ...]]:
    """The texts that a request can become, and its images.

    Clients send the whole conversation each time. The first text holds only what the session does not have yet. The
    others are what an earlier try of the same request may have sent.
    """
    spoken = [message for message in messages if message.role not in _INSTRUCTING]
    start = max((index + 1 for index, message in enumerate(spoken) if message.role != "user"), default=0)
    if not spoken[start:]:
        raise HttpRefusal(400, "The last of the `messages` must be the user's.")
    heads, recaps = [""], [""]
    if instructions := "\n\n".join(message.text for message in messages if message.role in _INSTRUCTING):
        block = f"[Instructions]\n{instructions}\n[End of instructions]"
        heads = ["", block] if any(entry.text.startswith(block) for entry in stored.entries) else [block, ""]
    if start:
        earlier = "\n".join(f"{message.role}: {message.text}" for message in spoken[:start])
        block = f"[The conversation so far]\n{earlier}\n[End of the conversation so far]"
        recaps = ["", block] if stored.entries else [block, ""]
    parts = [part for message in spoken[start:] for part in message.parts]
    said = [part.text for part in parts]
    images = tuple(_image(part.image_url.url) for part in parts if part.image_url)
    texts = ["\n\n".join(filter(None, [head, recap, *said])) for head in heads for recap in recaps]
    return texts, images


def _image(url: str) -> actors.Image:
    try:
        if head := _DATA_URL.match(url):
            return actors.Image(head[1].lower(), base64.b64decode(url[head.end() :]))
    except (binascii.Error, ValueError):
        pass
    raise HttpRefusal(400, "The gateway fetches no URL. Send the image as a base64 data: URL.")


def _usage(outcome: actors.Outcome) -> Json:
    used = outcome.usage or actors.Usage()
    return {
        "prompt_tokens": used.input,
        "completion_tokens": used.output,
        "total_tokens": used.input + used.output,
    }


async def _chunks(run: actors.Run, head: Json, with_usage: bool) -> AsyncIterator[bytes]:

    def event(**fields: object) -> bytes:
        return b"data: " + encode(head | {"object": "chat.completion.chunk", **fields}) + b"\n\n"

    def chunk(finish: str | None = None, **delta: str) -> bytes:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    yield chunk(role="assistant")
    sent = _StreamedText()
    async for run_event in run.events():
        if isinstance(run_event, events.Delta) and (added := sent.catch_up(run_event.text)):
            yield chunk(content=added)
        elif isinstance(run_event, events.ToolStarted):
            sent.end_message()
        elif isinstance(run_event, events.Waiting):
            yield f": {run_event.text}\n\n".encode()
        elif isinstance(run_event, events.Parked):
            sent.end_message()
            yield f": {waiting_text(run_event.waits)}\n\n".encode()
    outcome = await run.result()
    if added := sent.finish(outcome):
        yield chunk(content=added)
    if outcome.status != "answered":
        yield b"data: " + encode({"error": {"message": outcome.error, "type": "api_error"}}) + b"\n\n"
    else:
        yield chunk(outcome.cut_short or "stop")
        if with_usage:
            yield event(choices=[], usage=_usage(outcome))
    yield b"data: [DONE]\n\n"


class _StreamedText:
    """The text that a stream has sent. It cannot be taken back, so a reply that starts over begins a new paragraph."""

    def __init__(self) -> None:
        self._ended: list[str] = []
        self._open = ""

    def catch_up(self, text: str) -> str:
        """Return what must still be sent, now that the model's message so far is `text`."""
        if self._open.startswith(text):  # A retry is repeating words that were already sent.
            return ""
        before, self._open = self._open, text
        if before and text.startswith(before):
            return text[len(before) :]
        return f"\n\n{text}" if before or self._ended else text

    def end_message(self) -> None:
        if self._open:
            self._ended.append(self._open.rstrip())
            self._open = ""

    def finish(self, outcome: actors.Outcome) -> str:
        """Return the part of the reply that no delta has carried, as happens when the request is a repeat."""
        added = ""
        for text in [text for text in outcome.earlier if text.rstrip() not in self._ended]:
            if outcome.text.startswith(self._open) and self._open:
                added += f"{self.catch_up(outcome.text)}\n\n{text}"
            else:
                added += self.catch_up(text)
                self.end_message()
        return added + self.catch_up(outcome.text)
