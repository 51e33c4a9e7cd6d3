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
BODY_READ_BYTES = 20_000

Cause = Literal["overflow", "credit", "key", "model", "busy", "away", "rejected", "unknown"]

_MEANINGS: dict[Cause, tuple[Literal["transient", "overflow", "rejected", "failed"], str]] = {
    "overflow": ("overflow", "The conversation is too long for the model. Send a shorter message, or /new."),
    "credit": ("failed", "The model's account is out of credit. Ask the operator to top it up."),
    "key": ("failed", "The model's provider refused the gateway's key. Ask the operator to check it."),
    "model": ("failed", "The provider does not have this model. Ask the operator to check its name."),
    "busy": ("transient", "The model is getting too many requests."),
    "away": ("transient", UNAVAILABLE),
    "rejected": ("rejected", "The model rejected this message. Put it another way, or send /new."),
    "unknown": ("failed", "The model failed. The operator can find the cause in the gateway's log."),
}
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (context|prompt|model) length|(prompt|input) is too long"
    r"|input token count|request_too_large|reduce the length",
    re.IGNORECASE,
)
_WINDOW = re.compile(r'"n_ctx": ?(\d{1,9})|maximum context length is (\d{1,9})|> (\d{1,9}) maximum')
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
    r"overloaded|rate[ _]limit|api_error|server_error|timeout|unavailable|API Error: 5\d\d", re.IGNORECASE
)


def http_error(name: str, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
    """`status` is 200 for an error inside a stream."""
    raw = body[:BODY_READ_BYTES].decode(errors="replace")
    detail, fields = _parsed(body, raw)
    # In a stream, some providers give the status that they would have answered with.
    inner = fields.get("code")
    cause = _cause(inner if status == 200 and isinstance(inner, int) and inner >= 400 else status, raw)
    kind, reason = _MEANINGS[cause]
    where = "failed in mid-reply" if status == 200 else f"answered HTTP {status}"
    cure = f" Check its {setting('api_key')}." if cause == "key" else ""
    window = _WINDOW.search(raw)
    return ModelError(
        f"{name} {where}: {error_text(detail, 400).rstrip('.')}.{cure}",
        kind,
        retry_after_s=retry_after_s,
        window=int(window[window.lastindex or 0]) if window else None,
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
    if status == 413 or (status not in (401, 429) and _OVERFLOW.search(text)):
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
        return (found if isinstance(found, str) else raw), fields
    return raw, {}
