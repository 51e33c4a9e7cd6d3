"""`/v1/responses`: agents behind OpenAI's Responses API."""

import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

import actors
from gateway.access.scopes import WRITE
from gateway.http import exchange
from gateway.http.completions import as_json
from gateway.http.conversation import Message
from gateway.http.functions import Choice, Name, Tools, choice_as_json, client_tools
from gateway.http.legs import Comment, Leg, Reply
from gateway.http.requests import HttpRefusal, decoded, log_in, read_body
from gateway.protocol.frames import FRAME_MAX_BYTES, encode
from gateway.protocol.shapes import Json
from gateway.state import Gateway

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class _Source(msgspec.Struct):
    """An image as OpenClaw takes it."""

    url: str = ""
    media_type: Name = ""
    data: str = ""


class _Part(msgspec.Struct):
    type: Name = "input_text"
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    source: _Source | None = None

    @property
    def url(self) -> str:
        if self.source is None:
            return self.image_url or ""
        return self.source.url or f"data:{self.source.media_type};base64,{self.source.data}"


_Content = str | Annotated[list[_Part], msgspec.Meta(max_length=1000)] | None


class _Item(msgspec.Struct):
    type: Name | None = None
    role: Annotated[str, msgspec.Meta(max_length=64)] = ""
    content: _Content = None
    call_id: str = ""
    name: Name | None = None
    arguments: str = "{}"
    output: _Content = None

    def common(self) -> Message | None:
        if self.type == "function_call":
            return Message(
                "assistant", calls=[actors.ToolCall(self.call_id, self.name or "", self.arguments)]
            )
        if self.type == "function_call_output":
            return _message("tool", self.output, self.call_id)
        if self.type in (None, "message") and self.role:
            return _message(self.role, self.content)
        if self.type == "item_reference":
            return Message("assistant")  # It still shows where the user's new messages begin.
        if self.type == "reasoning":
            return None
        raise HttpRefusal(
            400,
            "An item of `input` is not supported. Give messages with a role, function calls and their outputs.",
        )


def _message(role: str, content: _Content, call_id: str = "") -> Message:
    parts = [_Part(text=content)] if isinstance(content, str) else content or []
    for part in parts:
        if part.type not in ("input_text", "output_text", "text", "refusal", "input_image"):
            raise HttpRefusal(
                400, f"Content of the type `{part.type}` is not supported. Send text or images."
            )
    images = [part.url for part in parts if part.type == "input_image"]
    return Message(role, [part.text or part.refusal for part in parts], images, call_id=call_id)


class _Body(msgspec.Struct):
    input: str | Annotated[list[_Item], msgspec.Meta(max_length=20_000)]
    model: Annotated[str, msgspec.Meta(max_length=1024)] = "openclaw"
    instructions: str | None = None
    previous_response_id: Name | None = None
    user: Annotated[str, msgspec.Meta(max_length=8192)] | None = None
    stream: bool | None = False
    tools: Tools | None = None
    tool_choice: Choice | None = None
    parallel_tool_calls: bool | None = None
    metadata: Annotated[dict[Name, str], msgspec.Meta(max_length=64)] | None = None
    reasoning: dict[str, Any] | None = None
    background: bool | None = None
    conversation: Any = None

    def messages(self) -> list[Message]:
        head = [Message("system", [self.instructions])] if self.instructions else []
        if isinstance(self.input, str):
            return [*head, Message("user", [self.input])]
        return head + [message for item in self.input if (message := item.common()) is not None]


_BODY = msgspec.json.Decoder(_Body)


async def respond(gateway: Gateway, request: Request) -> Response:
    caller = log_in(gateway, request, WRITE)
    body = decoded(await read_body(request, FRAME_MAX_BYTES), _BODY)
    if body.background or body.conversation:
        raise HttpRefusal(
            400,
            "`background` and `conversation` are not supported. Use `stream`, and `previous_response_id`.",
        )
    asked = exchange.Asked(
        model=body.model,
        user=body.user,
        messages=body.messages(),
        tools=client_tools(body.tools, body.tool_choice, body.parallel_tool_calls),
        declared=body.tools,
        effort=(body.reasoning or {}).get("effort"),
        previous=body.previous_response_id,
    )
    leg = await exchange.begin(gateway, request, caller, asked)
    writer = _Writer(leg, body, gateway.host.now() // 1000)
    if body.stream:
        return StreamingResponse(writer.stream(), media_type="text/event-stream")
    return as_json(writer.ended(await leg.reply()))


class _Writer:
    """One response. Its output is a message with all that the model said, if anything, and then its calls."""

    def __init__(self, leg: Leg, body: _Body, created_at: int) -> None:
        self._leg, self._message_id = leg, f"msg_{leg.start.name}"
        self._numbers = itertools.count()
        self._begun: Json = {
            "id": f"resp_{leg.start.name}",
            "object": "response",
            "created_at": created_at,
            "status": "in_progress",
            "model": body.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "instructions": body.instructions,
            "previous_response_id": body.previous_response_id,
            "metadata": body.metadata or {},
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "tool_choice": choice_as_json(body.tool_choice),
            "tools": [
                {"type": "function"}
                | {
                    name: getattr(one.fields, name)
                    for name in ("name", "description", "parameters", "strict")
                }
                for one in body.tools or ()
            ],
            "text": {"format": {"type": "text"}},
            "temperature": None,
            "top_p": None,
        }

    def ended(self, reply: Reply) -> Json:
        output = [self._message(reply)] if _has_message(reply) else []
        fields: Json = {
            "status": "completed",
            "output": output + list(map(_call, reply.calls)),
            "usage": _usage(reply.usage),
        }
        if reply.error:
            fields |= {"status": "failed", "error": {"code": "server_error", "message": reply.error}}
        elif reply.cut_short:
            fields |= {"status": "incomplete", "incomplete_details": {"reason": _INCOMPLETE[reply.cut_short]}}
        return self._begun | fields

    async def stream(self) -> AsyncIterator[bytes]:
        yield self._event("created", response=self._begun) + self._event("in_progress", response=self._begun)
        texts: list[str] = []
        async for piece in self._leg.stream():
            if isinstance(piece, str):
                opening = b"" if texts else self._message_begins()
                texts.append(piece)
                yield opening + self._text_event("output_text.delta", delta=piece, logprobs=[])
            elif isinstance(piece, Comment):
                yield piece.encoded()
            else:
                # The response holds exactly what was streamed, which may be more if the model had to start over.
                yield b"".join(self._last_events(msgspec.structs.replace(piece, text="".join(texts))))
        yield b"data: [DONE]\n\n"

    def _last_events(self, reply: Reply) -> Iterator[bytes]:
        if _has_message(reply):
            if not reply.text:
                yield self._message_begins()
            yield self._text_event("output_text.done", text=reply.text, logprobs=[])
            yield self._text_event("content_part.done", part=_text(reply.text))
            yield self._event("output_item.done", output_index=0, item=self._message(reply))
        for index, call in enumerate(reply.calls, int(_has_message(reply))):
            item = _call(call)
            at = {"output_index": index, "item_id": item["id"]}
            begun = item | {"arguments": "", "status": "in_progress"}
            yield self._event("output_item.added", output_index=index, item=begun)
            yield self._event("function_call_arguments.delta", **at, delta=call.arguments)
            yield self._event("function_call_arguments.done", **at, name=call.name, arguments=call.arguments)
            yield self._event("output_item.done", output_index=index, item=item)
        response = self.ended(reply)
        yield self._event(response["status"], response=response)

    def _message(self, reply: Reply) -> Json:
        status = "incomplete" if reply.error or reply.cut_short else "completed"
        return self._item(status, [_text(reply.text)])

    def _item(self, status: str, content: list[Json]) -> Json:
        return {
            "id": self._message_id,
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }

    def _message_begins(self) -> bytes:
        added = self._event("output_item.added", output_index=0, item=self._item("in_progress", []))
        return added + self._text_event("content_part.added", part=_text(""))

    def _text_event(self, kind: str, **fields: object) -> bytes:
        return self._event(kind, item_id=self._message_id, output_index=0, content_index=0, **fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        data = encode({"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields})
        return b"event: response.%b\ndata: %b\n\n" % (kind.encode(), data)


def _has_message(reply: Reply) -> bool:
    return bool(reply.text) or not (reply.calls or reply.error)


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _call(call: actors.ToolCall) -> Json:
    return {
        "id": f"fc_{call.id.removeprefix('call_')}",
        "type": "function_call",
        "status": "completed",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
    }


def _usage(used: actors.Usage) -> Json:
    return {
        "input_tokens": used.input,
        "input_tokens_details": {"cached_tokens": used.cached, "cache_write_tokens": used.cache_written},
        "output_tokens": used.output,
        "output_tokens_details": {"reasoning_tokens": used.reasoning},
        "total_tokens": used.input + used.output,
    }
