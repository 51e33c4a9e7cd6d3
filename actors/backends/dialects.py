"""How the providers that speak chat completions differ. Pure.

A row saves a known provider a refused request. Any other server starts from the plain API, and a quirk is taken up
when its error asks for it.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal

from actors.model.backend import Thinking
from actors.model.value import Value

Quirk = Literal[
    "no_stream_options",
    "max_completion_tokens",
    "alternating_roles",
    "no_tools",
    "128_tools",
    "no_sampling",
    "no_thinking_with_tools",
    "reasoning_on_every_reply",
    "signature_on_every_call",
    "short_call_ids",
    "indexed_calls",
    "reply_after_results",
]

_UNSUPPORTED = "unsupported|not support|deprecated|not allowed|only .{0,20}(allowed|supported)"
_ASKED_FOR_BY: dict[Quirk, str] = {
    "no_stream_options": "stream_options",
    "max_completion_tokens": "max_completion_tokens",
    "alternating_roles": "alternate|alternating|(successive|consecutive) .{0,30}(messages|roles)",
    "no_tools": "does not support tools",
    "128_tools": r"tools.{0,80}\b128\b|\b128\b.{0,40}tools|too many tools|tools.{0,20}too long",
    "no_sampling": f"(temperature|top_p).{{0,60}}({_UNSUPPORTED})|({_UNSUPPORTED}).{{0,30}}(temperature|top_p)",
    "no_thinking_with_tools": "tools with reasoning_effort",
    "reasoning_on_every_reply": "reasoning_content.{0,60}(missing|passed back)|missing.{0,20}reasoning_content",
    "signature_on_every_call": "missing.{0,10}thought.?signature",
    "short_call_ids": "call id .{0,200}length of 9",
    "reply_after_results": "role 'user' after role 'tool'",
}

Fields = Mapping[str, Any]

# The level that is tried next when a model refuses one.
_NEXT_LEVEL: dict[Thinking, Thinking] = {"off": "minimal", "minimal": "low", "max": "xhigh", "xhigh": "high"}


def _efforts(**renamed: str | None) -> dict[Thinking, Fields]:
    """Each level as a `reasoning_effort`: under its own name, unless it is `renamed`. None sends nothing."""
    levels: tuple[Thinking, ...] = ("off", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive")
    names = {"off": "none", "adaptive": "medium"} | renamed
    efforts = {level: names.get(level, level) for level in levels}
    return {level: {"reasoning_effort": effort} if effort else {} for level, effort in efforts.items()}


def _switched(levels: dict[Thinking, Fields], on: Fields, off: Fields) -> dict[Thinking, Fields]:
    return {level: off if level == "off" else {**on, **fields} for level, fields in levels.items()}


_ON, _OFF = {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}
_THREE_EFFORTS = _efforts(minimal="low", xhigh="high", max="high")
_LOW_HIGH_MAX = _efforts(off="low", minimal="low", medium="high", xhigh="max", adaptive=None)
_NO_EFFORTS: dict[Thinking, Fields] = {level: {} for level in _THREE_EFFORTS}


class Dialect(Value, frozen=True):
    """A row applies to its `host`, to a backend that is named for its `provider`, or else to its `model` anywhere."""

    provider: str = ""
    host: str = ""
    model: str = ""
    only_models: str = ""
    levels: Mapping[Thinking, Fields] = {}
    quirks: tuple[Quirk, ...] = ()

    def levels_near(self, level: Thinking | None) -> list[Thinking]:
        """`level` and then those to try in its place, as far as each has fields to ask for it."""
        near = []
        while level is not None and self.levels.get(level):
            near.append(level)
            level = _NEXT_LEVEL.get(level)
        return near


_MOONSHOT_HOST = r"api\.moonshot\.(ai|cn)"
_KIMI: tuple[Quirk, ...] = ("reasoning_on_every_reply", "no_sampling")
_PLAIN = Dialect(levels=_efforts())
_DIALECTS = (
    # No provider's name here: `openai` is also what any server behind OPENAI_BASE_URL is called.
    Dialect(
        host=r"(.+\.)?(api\.openai\.com|openai\.azure\.com)",
        model=r"gpt-\d|o\d\b",
        levels=_efforts(),
        quirks=("128_tools",),
    ),
    Dialect(
        "google",
        r"generativelanguage\.googleapis\.com",
        model=r"(models/)?gemini-",
        levels=_efforts(xhigh="high", max="high", adaptive=None),
        quirks=("signature_on_every_call",),
    ),
    Dialect(
        "openrouter",
        r"(.+\.)?openrouter\.ai",
        levels={
            level: {"reasoning": {"effort": one["reasoning_effort"]}} for level, one in _efforts().items()
        }
        | {"adaptive": {"reasoning": {"enabled": True}}},
    ),
    Dialect(
        "deepseek",
        r"api\.deepseek\.com",
        levels=_switched(_LOW_HIGH_MAX, _ON, _OFF),
        quirks=("reasoning_on_every_reply", "128_tools"),
    ),
    Dialect("moonshot", _MOONSHOT_HOST, only_models="kimi-k[3-9]", levels=_LOW_HIGH_MAX, quirks=_KIMI),
    Dialect("moonshot", _MOONSHOT_HOST, only_models=r"kimi-k2\.7", levels=_NO_EFFORTS, quirks=_KIMI),
    Dialect(
        "moonshot",
        _MOONSHOT_HOST,
        levels=_switched(_NO_EFFORTS, _ON, _OFF),
        quirks=("reasoning_on_every_reply",),
    ),
    Dialect("groq", r"api\.groq\.com", levels=_THREE_EFFORTS, quirks=("128_tools",)),
    Dialect("cerebras", r"api\.cerebras\.ai", levels=_efforts(minimal="low", xhigh="high")),
    Dialect("xai", r"api\.x\.ai", levels=_efforts(minimal="low", max="xhigh")),
    Dialect(
        "mistral",
        r"(api|codestral)\.mistral\.ai",
        levels=_efforts(minimal="none", low="high", medium="high", xhigh="high", max="high", adaptive="high"),
        quirks=("no_stream_options", "short_call_ids", "reply_after_results"),
    ),
    Dialect(
        "together",
        r"api\.together\.(xyz|ai)",
        levels=_switched(_THREE_EFFORTS, {"reasoning": {"enabled": True}}, {"reasoning": {"enabled": False}}),
        quirks=("indexed_calls",),
    ),
    Dialect(
        "vllm",
        levels=_switched(
            _THREE_EFFORTS,
            {"chat_template_kwargs": {"enable_thinking": True}},
            {"chat_template_kwargs": {"enable_thinking": False}},
        ),
    ),
    # Their templates refuse two user messages in a row, and some servers pass that on as a bare 500.
    Dialect(model=r"(?i).*(gemma|mi[sx]tral|llama-?2\b)", levels=_efforts(), quirks=("alternating_roles",)),
)


def dialect_of(host: str, name: str, model: str) -> Dialect:
    """`name` is the backend's, `provider/model`."""
    host, provider = host.lower().removesuffix(":443"), name.partition("/")[0]
    rows = [row for row in _DIALECTS if re.match(row.only_models, model)]
    found = (
        [row for row in rows if row.host and re.fullmatch(row.host, host)]
        or [row for row in rows if row.provider and row.provider == provider]
        or [row for row in rows if row.model and re.match(row.model, model)]
    )
    return found[0] if found else _PLAIN


def quirks_asked_for(complaint: str) -> set[str]:
    return {quirk for quirk, words in _ASKED_FOR_BY.items() if re.search(words, complaint, re.IGNORECASE)}
