"""What a provider's error means. Pure.

Its body may quote the conversation or a key. So the sender gets one of the plain reasons below, the operator gets the
status and the code, and only whoever called the backend itself, such as `doctor`, sees the provider's words.
"""

import re
from contextlib import suppress
from typing import Any, Literal

import msgspec

from actors.model.backend import ModelError
from actors.model.redaction import error_text
from actors.model.settings import setting

UNAVAILABLE = "The model is not available."
BROKEN_CALL = "The model wrote a broken tool call. Send the message again, or put it another way."
BODY_READ_BYTES = 20_000

Cause = Literal["broken_call", "overflow", "credit", "key", "model", "busy", "away", "rejected", "unknown"]

_MEANINGS: dict[Cause, tuple[Literal["transient", "overflow", "rejected", "failed"], str]] = {
    "broken_call": ("failed", BROKEN_CALL),
    "overflow": ("overflow", "The conversation is too long for the model. Send a shorter message, or /new."),
    "credit": ("failed", "The model's account is out of credit. Ask the operator to top it up."),
    "key": ("failed", "The model's provider refused the gateway's key. Ask the operator to check it."),
    "model": ("failed", "The provider does not have this model. Ask the operator to check its name."),
    "busy": ("transient", "The model is getting too many requests."),
    "away": ("transient", UNAVAILABLE),
    "rejected": ("rejected", "The model rejected this message. Put it another way, or send /new."),
    "unknown": ("failed", "The model failed. The operator can find the cause in the gateway's log."),
}
_BROKEN_CALL = re.compile(r'"(tool_use|output_parse)_failed"|error parsing tool call')  # Groq, Ollama
_OVERFLOW_WORDINGS = (
    r"context[ _-](length|size|window|limit|overflow)",  # Most providers, llama.cpp, LM Studio and Ollama
    r"maximum (context|prompt|model|sequence|allowed input|input) length|max_model_len|max_seq_len",  # xAI, vLLM
    r"(prompt|input|conversation|messages?) (is |was |are )?too (long|large)",  # Anthropic, Bedrock
    r"request_too_large|reduce the length",  # Anthropic, Groq, Cerebras
    r"(input|prompt) token count",  # Gemini, Copilot
    r"exceeded model token limit|total message size \d+ exceeds",  # Moonshot
    r"(input|prompt|total) tokens? .{0,30}exceeds?",  # OpenAI
    r"(?<!max |ion |put )\btokens? exceeds? .{0,20}(limit|max)",  # Volcengine
    r"range of input length|input length .{0,30}exceeds|prompt exceeds max",  # Alibaba, NVIDIA, Z.ai
    r"`?inputs`? (tokens \+ .{0,30}must be <=|must have less than)",  # Together, Hugging Face's TGI
    r"too many (input |prompt )?tokens|too_many_tokens|token limit exceeded",  # Cohere
    r"exceeds? the (\w+ )?context\b|上下文.{0,12}(超|过长)|超.{0,8}上下文",
)
_OVERFLOW = re.compile("|".join(_OVERFLOW_WORDINGS), re.IGNORECASE)
# A limit on the rate may be worded like an overflow, and a shorter history is no cure for it.
_THROTTLED = re.compile(r"throttl|rate[ _]limit|please wait|per (minute|day)", re.IGNORECASE)
_WINDOW_WORDINGS = (
    r'"n_ctx": ?N',
    r"maximum (?:context|prompt|model|allowed input) length (?:is|of) (?:only )?N",
    r"> N maximum|context limit: \d+ \+ \d+ > N",
    r"context (?:length|size) (?:\(|of only |is only |is )N",
    r"N maximum context length",
    r"tokens allowed \(?N",
    r"(?:token limit:|(?:configured|exceeds the) limit of|while limit is|must be <=) N",
    r"input length should be \[1, N",
)
_WINDOW = re.compile("|".join(_WINDOW_WORDINGS).replace("N", r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})"))
_CREDIT = re.compile(r"insufficient_quota|credit balance|out of credit|insufficient balance", re.IGNORECASE)
_KEY = re.compile(
    r"invalid[ _]api[ _]key|incorrect api key|api key not valid|authentication_error|not logged in",
    re.IGNORECASE,
)
_MODEL = re.compile(
    r"model_not_found|(invalid|unknown)[ _]model\b|not a valid model|model not exist", re.IGNORECASE
)
_MODERATED = re.compile(r"moderation|content[ _](filter|policy)", re.IGNORECASE)
_AWAY = re.compile(
    r"overloaded|rate[ _]limit|throttl|api_error|server_error|timeout|unavailable|API Error: 5\d\d",
    re.IGNORECASE,
)


class BrokenCall(ModelError):
    """The model wrote a call that its own API could not read. That is chance, and neither an outage nor a refusal."""


def http_error(name: str, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
    """`status` is 200 for an error inside a stream."""
    raw = body[:BODY_READ_BYTES].decode(errors="replace")
    detail, fields = _parsed(body, raw)
    # In a stream, some providers give the status that they would have answered with.
    inner = str(fields.get("code"))
    cause = _cause(int(inner) if status == 200 and re.fullmatch(r"[45]\d\d", inner) else status, raw)
    kind, reason = _MEANINGS[cause]
    where = "failed in mid-reply" if status == 200 else f"answered HTTP {status}"
    cure = f" Check its {setting('api_key')}." if cause == "key" else ""
    window = _WINDOW.search(raw)
    return (BrokenCall if cause == "broken_call" else ModelError)(
        f"{name} {where}: {error_text(detail, 400).rstrip('.')}.{cure}",
        kind,
        retry_after_s=retry_after_s,
        window=int(window[window.lastindex or 0].replace(",", "")) if window else None,
        reason=reason,
        status=status,
        code=next(
            (fields[key] for key in ("code", "type", "status") if isinstance(fields.get(key), str)), ""
        ),
    )


def program_error(name: str, complaint: str) -> ModelError:
    """Classify a CLI backend's failure. There is no status, so only the words of its complaint decide."""
    cause = _cause(200, complaint[:BODY_READ_BYTES])
    kind, reason = _MEANINGS[cause]
    return ModelError(
        f"{name} failed: {error_text(complaint, 400)}", kind, reason=reason, code=f"program_{cause}"
    )


def _cause(status: int, text: str) -> Cause:
    if _BROKEN_CALL.search(text):  # First, since the error quotes the call, which may hold any words.
        return "broken_call"
    if status == 413 or (
        status not in (401, 402, 429) and _OVERFLOW.search(text) and not _THROTTLED.search(text)
    ):
        return "overflow"
    if status >= 500:
        return "away"
    if status == 402 or _CREDIT.search(text):
        return "credit"
    if status in (408, 409, 429):
        return "busy" if status == 429 else "away"
    if status != 401 and _MODERATED.search(text):
        return "rejected"
    if status in (401, 403) or _KEY.search(text):
        return "key"
    if status == 404 or _MODEL.search(text):
        return "model"
    if status in (400, 422) or (status == 200 and "invalid_request" in text):
        return "rejected"
    return "away" if status == 200 and _AWAY.search(text) else "unknown"


def _parsed(body: bytes, raw: str) -> tuple[object, dict[str, Any]]:
    """The error's message, and the object that it stands in."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        found = msgspec.json.decode(body)
        found = found[0] if isinstance(found, list) and found else found
        fields: dict[str, Any] = {}
        for name in ("error", "message", "detail"):
            if isinstance(found, dict):
                fields, found = found, found.get(name, found)
        match fields:  # OpenRouter's own message says only that the provider behind it failed.
            case {"message": str(message), "metadata": {"raw": str(upstream)}}:
                return f"{message}: {upstream}", fields
        return (found if isinstance(found, str) else raw), fields
    return raw, {}
