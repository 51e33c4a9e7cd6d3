"""`/v1/chat/completions` and `/v1/models`: agents as OpenAI's models."""

import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

import actors
from gateway.access.scopes import READ, WRITE
from gateway.http import exchange
from gateway.http.conversation import Message
from gateway.http.functions import Choice, Name, Tools, client_tools
from gateway.http.legs import Comment, Leg, Reply
from gateway.http.requests import HttpRefusal, decoded, log_in, read_body
from gateway.protocol.frames import FRAME_MAX_BYTES, encode
from gateway.protocol.shapes import Json
from gateway.state import Gateway


class _ImageUrl(msgspec.Struct):
    url: str


class _Part(msgspec.Struct):
    text: str = ""
    image_url: _ImageUrl | None = None


class _Called(msgspec.Struct):
    name: Name = ""
    arguments: str | dict[str, Any] | None = None

    def common(self, call_id: str | None) -> actors.ToolCall:
        text = self.arguments if isinstance(self.arguments, str) else encode(self.arguments or {}).decode()
        return actors.ToolCall(call_id or "", self.name, text)


class _Call(msgspec.Struct):
    id: str | None = None
    function: _Called = msgspec.field(default_factory=_Called)


class _Message(msgspec.Struct):
    role: Annotated[str, msgspec.Meta(max_length=64)]
    content: str | Annotated[list[_Part], msgspec.Meta(max_length=1000)] | None = None
    tool_calls: Annotated[list[_Call], msgspec.Meta(max_length=1000)] | None = None
    tool_call_id: str | None = None

    def common(self) -> Message:
        parts = [_Part(self.content)] if isinstance(self.content, str) else self.content or []
        calls = self.tool_calls or ()
        return Message(
            self.role,
            [part.text for part in parts],
            [part.image_url.url for part in parts if part.image_url],
            [one.function.common(one.id) for one in calls],
            self.tool_call_id or "",
        )


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False


class _Body(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(max_length=20_000)]
    model: Annotated[str, msgspec.Meta(max_length=1024)] = "openclaw"
    user: Annotated[str, msgspec.Meta(max_length=8192)] | None = None
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    tools: Tools | None = None
    tool_choice: Choice | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Any = None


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
    own_id = request.headers.get("idempotency-key") or f"chatcmpl_{uuid.uuid4()}"
    asked = exchange.Asked(
        model=body.model,
        user=body.user,
        messages=[message.common() for message in body.messages],
        # With no tools, `tool_choice` is ignored: some clients send one whatever they offer.
        tools=client_tools(body.tools, body.tool_choice if body.tools else None, body.parallel_tool_calls),
        declared=body.tools,
        effort=body.reasoning_effort,
        plain_id=own_id,
    )
    leg = await exchange.begin(gateway, request, caller, asked)
    reply_id = own_id if leg.run.id == own_id else f"chatcmpl_{leg.start.name}"
    head = {"id": reply_id, "created": gateway.host.now() // 1000, "model": body.model}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return StreamingResponse(_chunks(leg, head, with_usage), media_type="text/event-stream")
    reply = await leg.reply()
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message |= {"content": reply.text or None, "tool_calls": list(map(_call, reply.calls))}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return as_json(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)})


def _call(call: actors.ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _finish_reason(reply: Reply) -> str:
    return "tool_calls" if reply.calls else reply.cut_short or "stop"


def _usage(used: actors.Usage) -> Json:
    return {
        "prompt_tokens": used.input,
        "completion_tokens": used.output,
        "total_tokens": used.input + used.output,
        "prompt_tokens_details": {"cached_tokens": used.cached},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning},
    }


async def _chunks(leg: Leg, head: Json, with_usage: bool) -> AsyncIterator[bytes]:

    def event(**fields: object) -> bytes:
        return b"data: " + encode(head | {"object": "chat.completion.chunk", **fields}) + b"\n\n"

    def chunk(finish: str | None = None, **delta: object) -> bytes:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    yield chunk(role="assistant")
    async for piece in leg.stream():
        if isinstance(piece, str):
            yield chunk(content=piece)
        elif isinstance(piece, Comment):
            yield piece.encoded()
        elif piece.error:
            yield b"data: " + encode({"error": {"message": piece.error, "type": "api_error"}}) + b"\n\n"
        else:
            for index, call in enumerate(piece.calls):
                yield chunk(tool_calls=[{"index": index, **_call(call)}])
            yield chunk(_finish_reason(piece))
            if with_usage:
                yield event(choices=[], usage=_usage(piece.usage))
    yield b"data: [DONE]\n\n"
