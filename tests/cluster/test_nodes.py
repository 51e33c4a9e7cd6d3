"""Real gateway processes on a real PostgreSQL."""

import json
import os
import shutil
import signal
from functools import partial
from urllib.request import Request, urlopen

import pytest
import trio

from actors import StoreView
from gateway.protocol.client import connect
from gateway.protocol.frames import RpcError
from tests.support.model import delta, echo, streamed
from tests.support.process import TOKEN, is_ready, trioclaw, until, write_config
from tests.support.served import events_so_far, next_event, transcript, turn
from tests.support.services.bridge import Bridge
from tests.support.services.telegram import Telegram
from tests.support.stores import everything_in
from tests.support.upgrade import check_finished, die_in_migration, load_cluster

THREE = {"entries": {"a": {"default": True}, "b": {}, "c": {}}}


def tool_call(name, **arguments):
    return [
        delta("tool_calls", tool_calls=[{"function": {"name": name, "arguments": json.dumps(arguments)}}])
    ]


async def refusal(call):
    with pytest.raises(RpcError) as raised:
        await call
    return raised.value


async def test_any_node_serves_every_agent(nodes, model):
    endpoints = {"endpoints": {"chatCompletions": {"enabled": True}}}
    nodes.config |= {"agents": THREE, "gateway": {"port": 0, "auth": {"token": TOKEN}, "http": endpoints}}
    await nodes.start(3)
    door, far = nodes.owner("a"), "agent:b:x"
    async with door.connect(caps=["session-scoped-events"]) as client, nodes.owner("c").connect() as watcher:
        await client.call("sessions.messages.subscribe", key=far)
        for agent in "abc":
            assert await turn(client, f"agent:{agent}:x", f"hi {agent}") == f"re: hi {agent}"
        for listener in (client, watcher):
            await next_event(listener, "chat", sessionKey=far, state="delta")
            await next_event(listener, "chat", sessionKey=far, state="final")
        listed = await client.call("sessions.list", limit=2)
        assert ([row["key"] for row in listed["sessions"]], listed["totalCount"]) == (["agent:c:x", far], 3)
        assert len((await client.call("sessions.search", query="hi"))["results"]) == 6
        first = await client.call("sessions.search", query="hi", order="newest", limit=4)
        rest = await client.call("sessions.search", query="hi", order="newest", cursor=first["nextCursor"])
        assert len({hit["messageId"] for hit in first["results"] + rest["results"]}) == 6
        assert (await client.call("usage.cost", agentScope="all"))["totals"]["totalTokens"] == 3 * 14
        assert (await client.call("sessions.usage", key=far))["sessions"][0]["usage"]["totalTokens"] == 14
        await client.call("sessions.patch", key=far, label="Far")
        assert (await client.call("sessions.patch", key=far, pinned=True))["entry"]["label"] == "Far"
        again = client.call("chat.send", sessionKey=far, message="other", idempotencyKey=f"{far} hi b")
        assert (await refusal(again)).fields["details"] == {"reason": "chat-request-conflict"}
        assert (await client.call("sessions.cleanup", agent="b", dryRun=True))["beforeCount"] == 1
        assert "unknown method" in str(await refusal(client.call("cluster.call", agentId="a", request=[])))

        model.steps = [tool_call("sessions_send", sessionKey=far, message="ping"), streamed("pong"), echo]
        assert "pong" in await turn(client, "agent:a:x", "ask b")

        body = {"model": "openclaw/b", "stream": True, "messages": [{"role": "user", "content": "over http"}]}
        url, headers = f"http{door.url[2:]}/v1/chat/completions", {"authorization": f"Bearer {TOKEN}"}
        stream = urlopen(Request(url, json.dumps(body).encode(), headers)).read()
        assert b"over http" in stream and stream.endswith(b"[DONE]\n\n")

        hidden = await client.call("sessions.create", agentId="b", incognito=True)
        assert await turn(client, hidden["key"], "quokka", "secret") == "re: quokka"
        with nodes.database.connection() as db:
            stored = b"".join(
                data for (data,) in db.execute("SELECT changes FROM log UNION SELECT data FROM files")
            )
        assert b"hi b" in stored and b"quokka" not in stored and b"incognito" not in stored

        token = (await client.call("tokens.create", name="ann", scope="operator.read"))["token"]
        await until(lambda: named_tokens(watcher))
        async with connect(nodes.owner("c").url, token) as ann:
            await client.call("tokens.revoke", name="ann")
            async for _ in ann.events:
                pass
            assert ann.socket.closed.reason == "token revoked"
    assert (
        json.loads(trioclaw("sessions", "--all-agents", "--json", state=door.state).stdout)["totalCount"] == 4
    )
    assert trioclaw("cluster", "status", state=door.state).stdout.count(door.url) == 2


async def named_tokens(client):
    return (await client.call("tokens.list"))["tokens"]


async def test_a_dead_disk_loses_no_turn_archive_or_job_and_a_drain_hands_over(nodes, model):
    await nodes.start(3)
    first = nodes.owner("main")
    async with next(node for node in nodes if node is not first).connect() as client:
        for key in ("kept", "deleted"):
            await turn(client, key, f"about {key}")
        await client.call("sessions.search", query="about")
        (archive,) = (await client.call("sessions.delete", key="deleted"))["archived"]
        content = await trio.Path(archive).read_bytes()
        job = await client.call("cron.add", schedule={"expr": "0 0 1 1 *"}, payload={"message": "new year"})
        model.steps = [model.held, echo]
        for text in ("running", "queued"):
            await client.call("chat.send", sessionKey="kept", message=text, idempotencyKey=text)
        await next_event(client, "chat", runId="running", state="delta")
        first.kill()
        shutil.rmtree(first.state)
        for text in ("running", "queued"):
            await next_event(client, "chat", runId=text, state="final")
        assert (await transcript(client, "kept"))[-3:] == [
            "assistant: re: running",
            "user: queued",
            "assistant: re: queued",
        ]
        assert {
            hit["sessionKey"] for hit in (await client.call("sessions.search", query="about"))["results"]
        } == {"agent:main:kept"}
        assert [one["id"] for one in (await client.call("cron.list"))["jobs"]] == [job["id"]]
    second = nodes.owner("main")
    assert (await until(lambda: list(second.state.rglob("*.zst"))))[0].read_bytes() == content
    second.popen.terminate()
    assert await second.exit_code() == 0
    assert second.url not in [one["address"] for one in nodes.status()["nodes"]]
    await nodes.settled()
    async with nodes.owner("main").connect() as client:
        assert await turn(client, "kept", "still there") == "re: still there"


async def test_a_thawed_owner_acknowledges_delivers_and_starts_nothing(nodes, model, http_server):
    """It wakes to a model's call for a tool, a reply that is due to be sent again, and a client's message."""
    telegram, sends = Telegram(http_server), []
    answer = http_server.answer
    nodes.config |= {"channels": telegram.config}
    await nodes.start(2)
    old = nodes.owner("main")
    new = next(node for node in nodes if node is not old)

    def refuse_sends(path, headers, data):
        if "sendMessage" not in path:
            return answer(path, headers, data)
        sends.append(data)
        return 503, {}, {"ok": False}

    def held_tool(body):
        yield delta(content="thinking")
        model.released.wait()
        yield from tool_call("write", path="stamp", content="x")

    http_server.answer = refuse_sends
    await telegram.say("ann", "hello")
    await until(lambda: sends)
    async with old.connect() as client:
        model.steps = [held_tool, echo]
        await client.call("chat.send", sessionKey="chat", message="work", idempotencyKey="work")
        await next_event(client, "chat", runId="work", state="delta")
        old.popen.send_signal(signal.SIGSTOP)
        http_server.answer = answer
        await nodes.settled(but=old)
        async with new.connect() as other:
            assert (await other.call("agent.wait", runId="work"))["terminalReply"]["text"] == "re: work"
            await until(lambda: all_delivered(other))
        new.popen.send_signal(signal.SIGSTOP)  # So that whatever happens next is the old owner's doing.
        model.released.set()
        asked = len(model.requests)
        late = client.call("chat.send", sessionKey="chat", message="late", idempotencyKey="late")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(expect_retryable, late)
            await trio.sleep(0.1)
            old.popen.send_signal(signal.SIGCONT)
            await until(lambda: "lease has ended" in old.log)
            assert len(model.requests) == asked
            new.kill()
        await nodes.settled()
        assert await transcript(client, "chat") == ["user: work", "assistant: re: work"]
    assert await telegram.replies("ann") == ["re: hello"] and not list(old.state.rglob("stamp"))


async def test_a_slot_that_is_running_at_a_failover_has_one_run(nodes, model):
    await nodes.start(2)
    owner = nodes.owner("main")
    async with next(node for node in nodes if node is not owner).connect() as client:
        model.steps = [model.held, echo]
        job = await client.call("cron.add", schedule={"everyMs": 1000}, payload={"message": "tick"})
        cut = await next_event(client, "chat", state="delta")
        owner.kill()
        shutil.rmtree(owner.state)
        await next_event(client, "chat", runId=cut["runId"], state="final")
        await next_event(client, "chat", state="final")
        slots = (await client.call("cron.runs", id=job["id"], limit=200))["entries"][::-1]
        assert await transcript(client, cut["sessionKey"]) == ["user: tick", "assistant: re: tick"]
    first = job["state"]["nextRunAtMs"]
    assert [slot["runAtMs"] for slot in slots] == [first + 1000 * number for number in range(len(slots))]
    assert (slots[0]["runId"], slots[0]["status"]) == (cut["runId"], "ok")
    assert "missed" in [slot["status"] for slot in slots]


@pytest.mark.long
async def test_a_channels_connection_moves_in_mid_traffic_and_is_kept_by_one_node(nodes, http_server):
    telegram, said = Telegram(http_server), []
    nodes.config |= {"channels": telegram.config, "agents": THREE}
    nodes.config["messages"] = {"queue": {"mode": "followup"}, "inbound": {"debounceMs": 0}}
    await nodes.start(3)

    def keeper():
        url = next((one["owner"] for one in nodes.status()["channels"]), None)
        return next((node for node in nodes if node.url == url and node.popen.poll() is None), None)

    async def say_some():
        for _ in range(2):
            said.append(f"m{len(said)}")
            await telegram.say("ann", said[-1])

    for moves, signal_number in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
        node = await until(keeper)
        await say_some()
        await until(lambda: not telegram.updates)
        assert telegram.calls.count("getMe") == moves
        await say_some()
        node.popen.send_signal(signal_number)
        await say_some()
        await node.exit_code()
    await nodes.settled()
    async with (await until(keeper)).connect() as client:
        assert await until(lambda: answered(client, said[-1])) == [
            line for text in said for line in (f"user: {text}", f"assistant: re: {text}")
        ]
        await until(lambda: all_delivered(client))
    # Telegram has no idempotency key, so the kill may have cut one send that is then repeated.
    replies = await telegram.replies("ann")
    assert list(dict.fromkeys(replies)) == [f"re: {text}" for text in said] and len(replies) <= len(said) + 1
    assert telegram.calls.count("getMe") == 3


async def answered(client, text):
    lines = await transcript(client, "main")
    return lines[-1:] == [f"assistant: re: {text}"] and lines


async def all_delivered(client):
    return not (await client.call("deliveries.list"))["deliveries"]


async def expect_retryable(call):
    assert (await refusal(call)).fields["retryable"]


async def test_with_postgres_away_input_is_refused_and_nothing_is_lost(nodes, model, postgres):
    await nodes.start(1)
    async with nodes[0].connect() as client:
        model.steps = [model.held]
        await client.call("chat.send", sessionKey="chat", message="before", idempotencyKey="before")
        await next_event(client, "chat", state="delta")
        postgres.stop()
        try:
            model.released.set()
            await expect_retryable(
                client.call("chat.send", sessionKey="chat", message="during", idempotencyKey="k")
            )
            await until(lambda: "lease has ended" in nodes[0].log)
            assert not (await client.call("health"))["ok"]
        finally:
            postgres.start()
            nodes.database.close()
        await nodes.settled()
        assert await turn(client, "chat", "during", "k") == "re: during"
        assert await transcript(client, "chat") == [
            "user: before",
            "assistant: re: before",
            "user: during",
            "assistant: re: during",
        ]
    assert postgres.dsn.split(":")[2].partition("@")[0] not in nodes[0].log


async def test_a_lone_gateway_joins_and_its_agent_is_taken_back_out(nodes, tmp_path):
    await nodes.start(1)
    alone = nodes.new()
    cluster = alone.config.pop("cluster")
    await alone.start()
    async with alone.connect() as client:
        for key in ("kept", "deleted"):
            await turn(client, key, "alone")
        await client.call("sessions.delete", key="deleted")
    alone.kill()
    before = everything_in(alone.state)
    shutil.copytree(alone.state, rival := tmp_path / "rival")
    alone.config["cluster"] = cluster
    await alone.start()
    await nodes.settled()
    async with nodes[0].connect() as client:
        assert await turn(client, "new", "together") == "re: together"
    plain = tmp_path / "plain"
    assert "A node runs" in trioclaw("cluster", "export", "main", plain, "--remove", state=alone.state).stderr
    trioclaw("sessions", "archive", "kept", state=rival)
    shutil.copy(alone.state / "openclaw.json", rival)
    assert "is another" in trioclaw("gateway", state=rival).stderr and StoreView.agents_in(rival) == ["main"]
    for node in nodes:
        node.popen.terminate()
        await node.exit_code()
    assert trioclaw("cluster", "export", "main", plain, "--remove", state=alone.state).returncode == 0
    after = everything_in(plain)
    assert after.pop("agent:main:new") and after == before
    assert len(list(plain.rglob("*.zst"))) == 1 and nodes.status()["agents"] == []


@pytest.mark.long
def test_a_short_stress_run_on_three_nodes_finds_nothing(postgres):
    faults = "wipe,freeze,postgres"
    done = trioclaw("stress", "--cluster", "3", "--kills", "3", "--faults", faults, "--json", patience_s=280)
    result = json.loads(done.stdout)
    assert (
        result["violations"] == []
        and set(result["faults"]) == set(faults.split(","))
        and result["acknowledged"]
    )


async def test_a_node_that_restarts_at_its_address_is_heard_once(nodes):
    await nodes.start(1)
    (other := nodes.new()).config["cluster"] = nodes.config["cluster"] | {"leaseSeconds": 60}
    await other.start()
    await until(lambda: len(nodes.status()["nodes"]) == 2)
    other.kill()
    await other.start("--port", other.url.rpartition(":")[2])
    await until(lambda: len(nodes.status()["nodes"]) == 3)
    nodes[0].popen.terminate()
    await nodes[0].exit_code()
    await nodes.settled()
    async with other.connect() as client:
        for text in ("one", "two"):
            await turn(client, "chat", text)
        heard = [frame["payload"] for frame in await events_so_far(client) if frame["event"] == "chat"]
        assert [event["runId"] for event in heard if event["state"] == "final"] == ["chat one", "chat two"]


@pytest.mark.parametrize("kills_at", [(), (2, 9)])
async def test_a_killed_releases_log_is_migrated_and_finished(nodes, http_server, kills_at):
    with nodes.database.connection() as db:
        load_cluster(db, 1)
    node = nodes.new()
    bridge = Bridge(http_server, node.state)
    node.config["channels"] = bridge.config
    write_config(node.state, node.config)
    for statements in kills_at:
        die_in_migration(statements, os.environ | {"TRIOCLAW_STATE_DIR": str(node.state)})
        with nodes.database.connection() as db:
            db.execute("DELETE FROM nodes")  # As when its lease has run out.
    await node.start()
    await until(lambda: is_ready(node.url))
    async with node.connect() as client:
        await check_finished(client, bridge)


async def test_a_new_node_is_ready_only_once_it_serves_every_agent(nodes):
    nodes.config["agents"] = THREE
    for name in "xy":
        await (node := nodes.new()).start()
        async with node.connect() as client:
            await until(partial(is_ready, node.url))
            for agent in "abc":
                await client.call(
                    "chat.send", sessionKey=f"agent:{agent}:{name}", message="hi", idempotencyKey=name
                )
            assert (await client.call("sessions.list"))["totalCount"] == 3 * len(nodes)
