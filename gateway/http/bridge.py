"""`POST /channels/bridge`."""

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from gateway.channels.bridge import Bridge
from gateway.channels.bridge_posts import Posted, PostedText
from gateway.channels.gatekeeper import Turned
from gateway.http.requests import HttpRefusal, decoded, read_body
from gateway.state import Gateway

BODY_MAX_BYTES = 1 << 20

_POSTED = msgspec.json.Decoder(Posted)
_POSTED_TEXT = msgspec.json.Decoder(PostedText)


async def receive(gateway: Gateway, request: Request) -> Response:
    """Admit a signed message. Its body must arrive before the login deadline, since the signature covers it.

    A signature cannot be guessed, so failures do not count towards a lockout.
    """
    account, adapters = request.path_params.get("account", "default"), gateway.channels.adapters.values()
    bridge = next((one for one in adapters if isinstance(one, Bridge) and one.config.id == account), None)
    if bridge is None:
        raise HttpRefusal(404, "There is no such bridge. See channels.bridge in the config.")
    body, headers = await read_body(request, BODY_MAX_BYTES), request.headers
    if not bridge.has_signed(
        headers.get("x-trioclaw-timestamp", ""), headers.get("x-trioclaw-signature", ""), body
    ):
        raise HttpRefusal(401, "The signature is wrong, or its timestamp is more than five minutes off.")
    request.scope["state"]["logged_in"]()
    posted, warning = _read(bridge, body)
    result = await gateway.channels.admit(bridge, bridge.heard(posted))
    if not isinstance(result, Turned):
        return JSONResponse({"ok": True, "runId": result.id, **warning})
    if result.cure:
        raise HttpRefusal(403, f"The sender is a stranger. {result.cure}")
    reason = {"reason": result.reason} if result.reason else {}
    return JSONResponse({"ok": True, "ignored": True, **reason, **warning})


def _read(bridge: Bridge, body: bytes) -> tuple[Posted, dict[str, str]]:
    """A client with no `accepts` may be older than most fields, and use their names for things of its own."""
    try:
        return decoded(body, _POSTED), {}
    except HttpRefusal as refusal:
        if bridge.accepts:
            raise
        text = decoded(body, _POSTED_TEXT)
        return Posted(**msgspec.structs.asdict(text)), {"warning": f"Only the text was taken. {refusal}"}
