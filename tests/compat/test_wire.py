"""The recorded clients' requests, sent again. Each gets OpenClaw's verdict, unless the protocol page says otherwise."""

import json
from contextlib import AsyncExitStack

import pytest

from gateway.protocol.frames import RpcError
from gateway.rpc.registry import METHODS
from tests.support.oracle import cases
from tests.support.served import serve

OK, INVALID, FORBIDDEN = "ok", "INVALID_REQUEST", "FORBIDDEN"
DIFFERENCES = {
    "abort": [],
    "cli-agent": [],
    "cli-health": [],
    "cli-status": [],
    "commands-search": [],
    "control-ui": [("sessions.patch", INVALID)] * 3,  # Of sessions from before the recording.
    "errors": [("sessions.list", OK)],  # An unknown param is ignored.
    "incognito": [("chat.history", FORBIDDEN), ("chat.send", FORBIDDEN)],  # Without admin.
    "queue-collect": [],
    "queue-followup": [],
    "queue-interrupt": [],
    "queue-steer": [],
    # Archiving with no `expectedSessionId`, `maxLines`, and an unknown key.
    "sessions": [("sessions.patch", OK), ("sessions.compact", INVALID), ("sessions.patch", INVALID)],
    "tui": [],
    "turn": [("chat.send", INVALID)],  # One idempotency key in another session.
    "turn-tool": [],
}


def exchanges(path):
    frames = [line["frame"] for line in cases(path)]
    for index, frame in enumerate(frames):
        answers = (one for one in frames[index:] if (one["type"], one.get("id")) == ("res", frame.get("id")))
        if frame["type"] == "req" and (answer := next(answers, None)):
            yield frame["method"], frame.get("params") or {}, answer


@pytest.mark.parametrize("trace", DIFFERENCES)
async def test_each_request_gets_the_recorded_verdict(compat, state, trace):
    our_ids, differing, compared = {}, [], 0
    async with serve(state) as served, AsyncExitStack() as stack:
        for method, params, recorded in exchanges(compat / f"wire/{trace}.jsonl"):
            if method == "connect":
                client = await stack.enter_async_context(served.connect(scopes=params["scopes"]))
                continue
            if method not in METHODS and trace in ("tui", "control-ui"):
                continue  # These two work without them.
            text = json.dumps(params)
            for theirs, ours in our_ids.items():
                text = text.replace(theirs, ours)
            try:
                answer, verdict = await client.call(method, **json.loads(text)), OK
            except RpcError as error:
                answer, verdict = {}, error.code
            if verdict != (OK if recorded["ok"] else recorded["error"]["code"]):
                differing.append((method, verdict))
            elif verdict == OK and method == "chat.send":
                await client.call("agent.wait", runId=answer["runId"])
            elif verdict == OK and method == "sessions.create":
                theirs = recorded["payload"]
                our_ids |= {theirs[name][-36:]: answer[name][-36:] for name in ("key", "sessionId")}
            compared += 1
    assert compared and differing == DIFFERENCES[trace]
