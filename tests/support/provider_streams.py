"""Replies of the chat completions and Messages APIs, with every field that the providers' SDKs ask for."""

import struct

from tests.support.model import event


def chunk(finish=None, *, choice=None, usage=None, **delta):
    choices = [] if usage else [{"index": 0, "delta": delta, "finish_reason": finish, **(choice or {})}]
    whole = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
    return event(whole | ({"usage": usage} if usage else {}))


def chat(text="ok", *before):
    return [*before, chunk(role="assistant", content=text), chunk("stop"), event("[DONE]")]


def chat_call(*before, arguments='{"a":1}', name="add"):
    call = {
        "index": 0,
        "id": "call_1",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }
    return [*before, chunk(role="assistant", tool_calls=[call]), chunk("tool_calls"), event("[DONE]")]


def refusal(message, status=400, **fields):
    return status, {}, {"error": {"message": message, "type": "invalid_request_error", **fields}}


def said(text):
    return {"type": "text", "text": ""}, {"type": "text_delta", "text": text}


def thought(text):
    start = {"type": "thinking", "thinking": "", "signature": ""}
    return (
        start,
        {"type": "thinking_delta", "thinking": text},
        {"type": "signature_delta", "signature": "sig"},
    )


def used(id="toolu_1"):
    start = {"type": "tool_use", "id": id, "name": "add", "input": {}}
    return start, {"type": "input_json_delta", "partial_json": '{"a":1}'}


def messages(*blocks, stop="end_turn"):
    usage = {"input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": 100}
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [
        {"type": "message_start", "message": start | {"usage": usage | {"cache_creation_input_tokens": 10}}}
    ]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}}
    events += [
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]
    return [f"event: {one['type']}\n".encode() + event(one) for one in events]


def image_header(kind, width, height):
    """As much of a file as says how large its picture is."""
    webp = b"RIFF\0\0\0\0WEBP"
    return {
        "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height),
        "gif": b"GIF89a" + struct.pack("<HH", width, height),
        "jpeg": b"\xff\xd8\xff\xe0\0\4ab\xff\xff\xc2\0\x11\x08" + struct.pack(">HH", height, width),
        "webp": webp + b"VP8 \0\0\0\0\0\0\0\x9d\x01\x2a" + struct.pack("<HH", width, height),
        "lossless webp": webp + b"VP8L\0\0\0\0\x2f" + struct.pack("<I", width - 1 | height - 1 << 14),
        "extended webp": webp
        + b"VP8X"
        + bytes(8)
        + b"".join((n - 1).to_bytes(3, "little") for n in (width, height)),
    }[kind]


class Listener:
    """A `Stream` that keeps the reasoning."""

    def __init__(self):
        self.thoughts = []

    def reasoning(self, added):
        self.thoughts.append(added)

    def alive(self): ...
    def started(self): ...
    def text(self, added): ...
    async def resumable(self, session): ...
    async def activity(self, entry): ...


async def answer(backend, request, stream=None):
    try:
        return await backend.complete(request, stream or Listener())
    finally:
        await backend.aclose()


async def add(a: int):
    return a + 1
