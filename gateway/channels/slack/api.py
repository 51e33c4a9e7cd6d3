"""Calls to Slack's Web API, and its errors."""

from typing import Any
from urllib.parse import urlencode

import msgspec

import actors
from gateway.channels.calls import call_api, failure
from gateway.protocol.shapes import Json

# Slack reports these errors with status 200, so each is mapped to the status that it stands for. Any other error
# is taken to be a problem with the chat itself, and so permanent.
_AS_STATUS = {
    "ratelimited": 429,
    "rate_limited": 429,
    "service_unavailable": 503,
    "internal_error": 500,
    "fatal_error": 500,
    "invalid_auth": 401,
    "not_authed": 401,
    "token_expired": 401,
    "token_revoked": 401,
    "account_inactive": 401,
    "request_timeout": 408,
}
_CURES = {
    "not_in_channel": "Invite the app to the channel.",
    "channel_not_found": "Check the id, and invite the app to the channel.",
}
_FORM = {"content-type": "application/x-www-form-urlencoded"}


class SlackError(actors.DeliveryError):
    """`code` is Slack's own word for it, such as `message_not_found`."""

    def __init__(self, method: str, status: int, answer: Json, wait_s: float | None) -> None:
        self.code = str(answer.get("error", ""))
        cure = _CURES.get(self.code, "")
        if status == 200 and self.code:
            status = _AS_STATUS.get(self.code, 400)
        self.status = status
        error = failure("Slack", status, self.code, wait_s)
        kind = error.kind
        if self.code == "missing_scope":
            scope = actors.one_line(str(answer.get("needed", f"for {method}")), 100)
            cure = f"Give the app the scope {scope}, and install it again."
            # Replies wait for the cure. A file must not, or it would hold up the chat's replies for a day.
            if method == "chat.postMessage":
                kind = "not-sent"
        super().__init__(f"{error} {cure}".strip(), kind, wait_s)


class WebApi:
    """Each method of Slack's takes its arguments in one of three ways."""

    def __init__(self, client: actors.HttpClient) -> None:
        self._client = client

    async def post(self, method: str, **params: Any) -> Json:
        body = msgspec.json.encode(params)
        return _checked(method, *await call_api(self._client, "POST", f"/{method}", body))

    async def post_form(self, method: str, **params: str | int) -> Json:
        body = urlencode(params).encode()
        return _checked(method, *await call_api(self._client, "POST", f"/{method}", body, _FORM))

    async def get(self, method: str, **params: str | int) -> Json:
        return _checked(method, *await call_api(self._client, "GET", f"/{method}?{urlencode(params)}"))


def _checked(method: str, status: int, answer: Json, wait_s: float | None) -> Json:
    if not answer.get("ok"):
        raise SlackError(method, status, answer, wait_s)
    return answer
