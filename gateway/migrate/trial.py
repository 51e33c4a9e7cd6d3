"""One small call to a model, with no conversation in it. So the provider's own words may be shown."""

import msgspec
import trio

import actors

MODEL_WITHIN_S = 60
ANSWER_MAX_TOKENS = 2048
"""A call needs far fewer, but some models think first whatever they are asked."""

_TOOL = actors.ToolSchema(
    "ping",
    "Check the connection.",
    {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
)


class _NullStream:
    """A `Stream` that nobody reads."""

    def alive(self) -> None: ...
    def started(self) -> None: ...
    def reasoning(self, added: str) -> None: ...
    def text(self, added: str) -> None: ...
    async def resumable(self, session: str) -> None: ...
    async def activity(self, entry: actors.Entry) -> None: ...


async def try_answer(backend: actors.Backend) -> str:
    """Raises `ModelError` unless the model answers."""
    await _ask(
        backend, actors.Request("", [actors.Entry("user", "Reply with OK.")], max_tokens=16, ephemeral=True)
    )
    return f"{backend.name} answers."


async def try_tool(backend: actors.Backend) -> str:
    """Raises `ModelError` unless the model calls a tool properly. A model with its own tools need only answer."""
    if backend.self_contained:
        return f"{await try_answer(backend)} It runs its own tools."
    message = actors.Entry("user", 'Call the tool ping with the word "hello". Say nothing else.')
    reply = await _ask(backend, actors.Request("", [message], (_TOOL,), ANSWER_MAX_TOKENS, ephemeral=True))
    if reply.stop == "length":
        code, fault = (
            "length",
            f"wrote {ANSWER_MAX_TOKENS} tokens without a whole call. Choose another model.",
        )
    elif reply.stop == "content_filter":
        code, fault = "content_filter", "was stopped by its provider's content filter. Choose another model."
    elif not reply.calls:
        code = "no_tool_call"
        fault = (
            f"{'answers' if reply.text.strip() else 'gave an empty reply'}, and did not call the tool. Choose a "
            "model that can, or turn tools on in its server: --jinja in llama.cpp, --enable-auto-tool-choice in vLLM."
        )
    elif not all(map(_is_proper, reply.calls)):
        code, fault = (
            "bad_tool_call",
            "called the tool with a wrong name or arguments. Choose a larger model.",
        )
    else:
        return f"{backend.name} answers, and calls tools."
    raise actors.ModelError(f"{backend.name} {fault}", code=code)


def _is_proper(call: actors.ToolCall) -> bool:
    try:
        return call.name == _TOOL.name and isinstance(msgspec.json.decode(call.arguments, type=dict), dict)
    except msgspec.DecodeError:
        return False


async def _ask(backend: actors.Backend, request: actors.Request) -> actors.Completion:
    within_s = min(MODEL_WITHIN_S, backend.silence_s)
    try:
        with trio.move_on_after(within_s):
            return await backend.complete(request, _NullStream())
    finally:
        await backend.aclose()
    raise actors.ModelError(f"{backend.name} did not answer in {within_s:g} s.", code="silent")
