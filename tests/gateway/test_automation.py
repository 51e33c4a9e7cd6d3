"""Webhooks, and cron from the command line."""

import json

import pytest

from actors import Inbound
from tests.support.process import TOKEN, trioclaw, until
from tests.support.rig import text_in
from tests.support.served import serve, transcript, turn
from tests.support.services.bridge import Bridge

HOOKS = {
    "enabled": True,
    "token": "a-token-for-webhooks",
    "allowRequestSessionKey": True,
    "allowedAgentIds": ["main"],
}
CONFIG = {"hooks": HOOKS, "agents": {"entries": {"main": {"default": True}, "ops": {}}}}


async def post(served, body, path="agent", token=HOOKS["token"], **headers):
    response = await served.http("POST", f"/hooks/{path}", body, authorization=f"Bearer {token}", **headers)
    return response.status, json.loads(response.body)


async def finish(served, answer):
    assert answer[0] == 200 and answer[1]["ok"]
    return await served.host.run("main", answer[1]["runId"]).result()


async def test_a_named_session_is_shared_and_a_repeat_after_a_restart_is_the_first_run(state):
    first = {"message": "one", "sessionKey": "hook:mail"}
    async with serve(state, CONFIG) as served:
        runs = [
            await finish(served, await post(served, {**first, "message": m}, idempotency_key=m))
            for m in ("one", "two")
        ]
        isolated = {(await finish(served, await post(served, {"message": "hi"}))).key for _ in range(2)}
    async with serve(state, CONFIG) as served, served.connect() as client:
        assert await post(served, first, idempotency_key="one") == (
            200,
            {"ok": True, "runId": runs[0].run_id},
        )
        assert (await post(served, {**first, "message": "other"}, idempotency_key="one"))[0] == 409
        assert len(await transcript(client, "hook:mail")) == 4 and not served.backend.requests
    assert len(isolated) == 2


@pytest.mark.parametrize(
    ("body", "token", "status"),
    [
        ({"message": "hi"}, "wrong", 401),
        ({"message": "hi"}, TOKEN, 401),
        ({}, None, 400),
        (b"not json", None, 400),
        ({"message": "x" * 300_000}, None, 413),
        ({"message": "hi", "sessionKey": "main"}, None, 400),
        ({"message": "hi", "sessionKey": "agent:ops:hook:x"}, None, 400),
        ({"message": "hi", "agentId": "ops"}, None, 400),
        ({"message": "hi", "channel": "telegram", "to": 1}, None, 400),
    ],
    ids=range(9),
)
async def test_a_bad_hook_is_refused_and_starts_nothing(state, body, token, status):
    async with serve(state, CONFIG) as served:
        found, answer = await post(served, body, token=token or HOOKS["token"])
        assert (found, answer["ok"], (await served.host.sessions()).total) == (status, False, 0)


async def test_a_hook_is_no_command_and_can_deliver_or_wake(state, http_server):
    bridge = Bridge(http_server, state)
    config = CONFIG | {
        "channels": bridge.config,
        "agents": {"defaults": {"heartbeat": {"target": "bridge", "to": "bob"}}},
    }
    async with serve(state, config) as served, served.connect() as client:
        await post(served, {"message": "/help", "name": "Mail", "channel": "bridge", "to": "ann"})
        assert await until(lambda: bridge.replies("ann")) == ["re: [Webhook Mail] /help"]
        served.backend.steps = ["Wake up!"]
        assert (
            await finish(served, await post(served, {"text": "A parcel came"}, "wake"))
        ).key == "agent:main:main"
        assert await until(lambda: bridge.replies("bob")) == ["Wake up!"]
        await post(served, {"text": "It rains", "mode": "next-heartbeat"}, "wake")
        await turn(client, "main", "news?")
    assert len(served.backend.requests) == 3 and "It rains" in text_in(served.backend.requests[-1])


async def test_a_deferred_wake_is_heard_once_however_often_it_is_repeated(state):
    wake = {"text": "It rains", "mode": "next-heartbeat", "idempotencyKey": "k"}
    for _restart in range(2):
        async with serve(state, CONFIG, "ok") as served, served.connect() as client:
            for _ in range(2):
                assert (await post(served, wake, "wake"))[1]["runId"] == "hook:k"
            assert (await post(served, wake | {"text": "It snows"}, "wake"))[0] == 409
            await (await served.host.send(Inbound.to("main", "news?"))).result()
            assert (await transcript(client, "main")).count("system: It rains") == 1


async def test_a_result_with_no_destination_is_left_for_the_main_session(state):
    async with serve(state, CONFIG) as served, served.connect() as client:
        await finish(served, await post(served, {"message": "told"}))
        await finish(served, await post(served, {"message": "untold", "deliver": False}))
        await turn(client, "main", "news?")
    heard = text_in(served.backend.requests[-1])
    assert "re: [Webhook] told" in heard and "untold" not in heard


async def test_cron_jobs_from_the_command_line(process, http_server, state):
    process.config["channels"] = (bridge := Bridge(http_server, state)).config
    await process.start()
    process.kill()
    to = ["--channel", "bridge", "--to", "ann"]
    assert (
        "first run"
        in trioclaw(
            "cron", "add", "--name", "daily", "--cron", "0 9 * * *", "--tz", "Asia/Tokyo", "-m", "news", *to
        ).stdout
    )
    assert "Queued" in trioclaw("cron", "run", "daily").stdout
    await process.start()
    assert trioclaw("cron", "add", "--at", "1s", "-m", "soon", *to).returncode == 0
    await until(lambda: len(bridge.sent) == 2)
    assert sorted(await bridge.replies("ann")) == ["re: news", "re: soon"]
    assert (
        " ok " in trioclaw("cron", "runs", "daily").stdout and "Asia/Tokyo" in trioclaw("cron", "list").stdout
    )
    trioclaw("cron", "rm", "daily")
    assert [job["enabled"] for job in json.loads(trioclaw("cron", "list", "--json").stdout)["jobs"]] == [
        False
    ]
    for wrong in (
        ["--every", "15"],
        ["--at", "tomorrow"],
        ["--cron", "daily"],
        [],
        ["--every", "1h", "--to", "x"],
    ):
        refused = trioclaw("cron", "add", "-m", "x", *wrong)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1), refused.stderr
