"""Tokens, scopes, devices, the audit log and incognito, as clients meet them."""

import base64
import hashlib
import json
from contextlib import suppress
from pathlib import Path

import pytest
import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.access import audit
from gateway.access.guard import Guard, LockedOut
from gateway.access.scopes import ADMIN, APPROVALS, READ, SCOPES, WRITE
from gateway.config import schema
from gateway.protocol.client import connect
from gateway.protocol.frames import RpcError, read_request
from gateway.rpc import handshake
from gateway.rpc.registry import METHODS
from tests.support.model import delta, streamed
from tests.support.oracle import cases
from tests.support.process import ROOT, TOKEN, trioclaw, until
from tests.support.served import events_so_far, exchange, login, next_event, serve, turn

NEEDS = {
    READ: """agent.wait agents.list chat.history chat.startup commands.list health models.list question.list
        sessions.describe sessions.list sessions.messages.subscribe sessions.messages.unsubscribe sessions.preview
        sessions.usage usage.cost channels.status cron.get cron.list cron.runs cron.status deliveries.list skills.status
        artifacts.download sessions.waits
        sessions.resolve sessions.search sessions.subscribe sessions.unsubscribe status system-presence""",
    WRITE: "agent chat.abort sessions.abort chat.send sessions.create sessions.patch sessions.recover sessions.fork",
    APPROVALS: """waits.list waits.resolve approval.get approval.resolve plugin.approval.list openclaw.approval.list
        waits.subscribe
        exec.approval.get exec.approval.list exec.approval.resolve exec.approval.waitDecision""",
    ADMIN: """sessions.cleanup sessions.compact sessions.delete sessions.reset tokens.create tokens.list tokens.revoke
        exec.approvals.get exec.approvals.set sessions.rewind deliveries.dismiss
        channels.pairing.list channels.pairing.approve channels.pairing.dismiss channels.pairing.revoke
        cron.add cron.remove cron.run cron.update deliveries.retry runtime.status storage.status""",
}


async def answer_of(client, method, **params):
    try:
        return await client.call(method, **params)
    except RpcError as error:
        return error


@pytest.mark.parametrize("held", [None, *SCOPES])
async def test_every_method_under_every_scope(state, held):
    table = {name: scope for scope, names in NEEDS.items() for name in names.split()}
    async with serve(state) as served, served.connect(scopes=[held] if held else []) as client:
        assert client.hello["features"]["methods"] == sorted(table) == sorted(METHODS)
        for name, scope in table.items():
            code = getattr(await answer_of(client, name), "code", "OK")
            allowed = held in (scope, ADMIN) or (held, scope) == (WRITE, READ)
            assert code in (("OK", "INVALID_REQUEST") if allowed else ("FORBIDDEN",)), name


def test_the_docs_list_every_method_under_its_scope():
    rows = [
        line.split("|")
        for line in (ROOT / "docs/protocol.md").read_text().splitlines()
        if line.startswith("| `")
    ]
    listed = {name.strip(" `"): row[2].strip() for row in rows for name in row[1].split(",")}
    assert {name: f"operator.{listed.get(name)}" for name in METHODS} == {
        name: one.scope for name, one in METHODS.items()
    }


async def test_a_connection_with_no_scope_hears_nothing_and_a_writer_cannot_reset_by_chat(state):
    async with (
        serve(state) as served,
        served.connect(scopes=[]) as deaf,
        served.connect(scopes=[WRITE]) as writer,
    ):
        assert "not authorised" in await turn(writer, "main", "/new")
        await answer_of(deaf, "health")
        assert deaf.events.statistics().current_buffer_used == 0 and await events_so_far(writer)


async def test_a_named_token_has_a_ceiling_is_stored_hashed_and_revoking_closes_its_sockets(process, state):
    token = trioclaw("token", "create", "ann", "--scope", "read").stdout.strip()
    assert (
        token not in (state / "tokens.json").read_text()
        and "already" in trioclaw("token", "create", "ann").stderr
    )
    await process.start()
    assert "operator.read" in trioclaw("token", "list").stdout
    async with connect(process.url, token) as client:
        assert client.hello["auth"]["scopes"] == [READ]
        assert (await answer_of(client, "tokens.list")).code == "FORBIDDEN"
        assert "closed: 1" in (await trio.to_thread.run_sync(trioclaw, "token", "revoke", "ann")).stdout
        assert [frame async for frame in client.events] == [] and client.socket.closed.code == 1008
    process.kill()
    await process.start()
    with pytest.raises(RpcError, match="token mismatch"):
        async with connect(process.url, token):
            pass


@pytest.mark.parametrize(("address", "passes"), [("203.0.113.9", False), ("127.0.0.1", True)])
async def test_failed_logins_lock_an_address_out_for_five_minutes(autojump_clock, address, passes):
    guard = Guard(schema.Gateway())
    for _ in range(30):  # Slow guesses fall out of the window.
        assert guard.attempt(address, lambda: None) is None
        await trio.sleep(10)
    for _ in range(10):
        guard.attempt(address, lambda: None)
    with pytest.raises(LockedOut):
        guard.attempt(address, lambda: None)
    let_in = False
    with suppress(LockedOut):
        let_in = guard.attempt(address, lambda: True)
    assert let_in == passes and guard.attempt("203.0.113.10", lambda: True)
    await trio.sleep(301)
    assert guard.attempt(address, lambda: True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"x_forwarded_for": "203.0.113.9"}, 429),
        ({"origin": "https://claw.example.org"}, 429),
    ],
)
async def test_guesses_that_only_come_by_way_of_loopback_are_not_exempt(state, headers, status):
    async with serve(state, {"gateway": {"controlUi": {"allowedOrigins": ["*"]}}}) as served:
        for token in ["wrong"] * 10 + [TOKEN]:
            answer = await served.http("GET", "/metrics", authorization=f"Bearer {token}", **headers)
        assert answer.status == status
        assert (await served.http("GET", "/metrics", authorization=f"Bearer {TOKEN}")).status == 200


def test_only_a_trusted_proxy_may_name_the_client():
    guard, forwarded = (
        Guard(schema.Gateway(trusted_proxies=["10.0.0.0/8"])),
        {"x-forwarded-for": "1.1.1.1, 2.2.2.2, 10.0.0.7"},
    )
    assert [guard.client_address(peer, forwarded) for peer in ("10.0.0.1", "3.3.3.3")] == [
        "2.2.2.2",
        "3.3.3.3",
    ]


@pytest.mark.parametrize(
    ("version", "wrong", "code"),
    [
        ("v2", {}, None),
        ("v3", {}, None),
        ("v4", {}, "SIGNATURE_INVALID"),
        ("v3", {"signature": "!"}, "SIGNATURE_INVALID"),
        ("v3", {"nonce": "old"}, "NONCE_MISMATCH"),
        ("v3", {"signedAt": 1}, "SIGNATURE_EXPIRED"),
        ("v3", {"id": "0"}, "DEVICE_ID_MISMATCH"),
        ("v3", {"publicKey": "é"}, "PUBLIC_KEY_INVALID"),
    ],
)
async def test_device_signatures(state, version, wrong, code):
    def text(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    async with serve(state) as served, served.socket() as peer:
        name, at, nonce = hashlib.sha256(public).hexdigest(), peer.challenge["ts"], peer.challenge["nonce"]
        signed = f"{version}|{name}|test|test|operator|{ADMIN}|{at}|{TOKEN}|{nonce}" + "|linux|" * (
            version != "v2"
        )
        device = {
            "id": name,
            "publicKey": text(public),
            "signature": text(key.sign(signed.encode())),
            "signedAt": at,
        }
        answer = await exchange(peer, login(device=device | {"nonce": nonce} | wrong))
    assert answer["ok"] if code is None else answer["error"]["details"]["code"] == f"DEVICE_AUTH_{code}"


@pytest.mark.parametrize("trace", ["tui", "control-ui"])
def test_openclaws_own_signatures_verify(compat, trace):
    frame = next(
        one["frame"]
        for one in cases(compat / f"wire/{trace}.jsonl")
        if one["frame"].get("method") == "connect"
    )
    connect = handshake.read_connect(read_request(json.dumps(frame).encode()))
    device = connect.device
    assert (
        handshake.device_problem(device, handshake._signed(connect, device), device.nonce, device.signed_at)
        is None
    )


async def test_the_audit_log_is_content_free_findable_by_key_and_bounded(state, monkeypatch):
    async with serve(state) as served, served.connect() as client:
        await turn(client, "sms:direct:5550001", "secret words")
        await turn(client, "other", "hi")
    written = (state / "audit/audit.jsonl").read_text()
    assert not any(word in written for word in ("5550001", "secret", TOKEN))
    records = json.loads(trioclaw("audit", "--session", "sms:direct:5550001", "--json").stdout)["records"]
    assert sorted(record["event"] for record in records) == ["create", "request", "run"]
    assert "token=(shared) method=chat.send" in trioclaw("audit").stdout
    monkeypatch.setattr(audit, "FILE_MAX_BYTES", 1000)
    for _ in range(100):
        audit.Trail(state).append(b"x" * 99 + b"\n")
    assert sum(path.stat().st_size for path in state.glob("audit/*.jsonl")) <= 2000


async def test_knowing_an_incognito_key_teaches_a_non_admin_nothing(state):
    async def probe(client, key):
        params = {
            "key": key,
            "sessionKey": key,
            "keys": [key],
            "sessionKeys": [key],
            "message": "x",
            "query": "zebra",
            "runId": "r",
            "idempotencyKey": "r",
            "timeoutMs": 0,
            "spawnedBy": key,
            "entryId": "a:1",
            "artifactId": "a:1:0",
            "search": "incognito",
        }
        asked = [
            (name, params) for name, one in METHODS.items() if one.scope != ADMIN and "presence" not in name
        ]
        asked += [("sessions.list", {"incognito": True}), ("sessions.create", {"incognito": True})]
        asked += [("sessions.resolve", {"label": "zebra"}), ("sessions.resolve", {"shortId": key[-12:]})]
        answers = [await answer_of(client, name, **given) for name, given in asked]
        volatile = ("ts", "durationMs", "samples", "updatedAt")

        def steady(answer):
            return {k: steady(v) if k == "report" else v for k, v in answer.items() if k not in volatile}

        return [steady(a) if isinstance(a, dict) else str(a) for a in answers]

    async with serve(state) as served, served.connect() as admin, served.connect(scopes=[WRITE]) as other:
        await other.call("sessions.subscribe")
        before = await probe(other, "agent:main:dashboard:incognito-000000000000")
        await other.call("sessions.subscribe")
        made = await admin.call(
            "sessions.create", incognito=True, label="zebra", message="zebra", idempotencyKey="r"
        )
        await next_event(admin, "chat", state="final")
        assert await events_so_far(other) == [] and await probe(other, made["key"]) == before
        assert (await admin.call("agent.wait", runId="r"))["status"] == "ok"
        (row,) = (await admin.call("sessions.list", incognito=True))["sessions"]
        assert row["incognito"] and row["expiresAt"] == row["createdAt"] + 86_400_000
        assert (await admin.call("sessions.list"))["count"] == 0


async def test_incognito_text_reaches_no_file_or_log(process, model, state, tmp_path, monkeypatch):
    def answer(body):
        last = body["messages"][-1]
        if "Summarise" in body["messages"][0]["content"]:
            return streamed("QUOKKA summary")
        if last["content"].startswith("fail"):
            return 400, {}, {"error": {"message": f"I cannot take {last['content']}"}}
        if last["content"].startswith("tools"):
            calls = [
                ("sessions_spawn", '{"task": "QUOKKA task", "label": "QUOKKA"}'),
                ("read", '{"path": "QUOKKA"}'),
                ("QUOKKA", "{"),
            ]
            pieces = [
                {"index": n, "function": {"name": name, "arguments": given}}
                for n, (name, given) in enumerate(calls)
            ]
            return [delta("tool_calls", tool_calls=pieces)]
        return streamed("hello" if last["content"] == "hi" else "QUOKKA reply " * 5000)

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("SQLITE_TMPDIR", str(tmp_path))
    model.steps = [answer]
    process.config["logging"] = {"level": "debug", "consoleStyle": "json"}
    await process.start()
    async with process.connect() as client:
        await turn(client, "main", "hi")
        await client.call("sessions.delete", key=(await client.call("sessions.create"))["key"])
        model.requests.clear()
        key = (await client.call("sessions.create", incognito=True, label="QUOKKA"))["key"]
        await turn(client, key, "tools QUOKKA", "1")
        await until(lambda: any("has answered" in one["messages"][-1]["content"] for one in model.requests))
        await turn(client, key, "more QUOKKA", "2")
        assert (await turn(client, key, "/compact QUOKKA", "3")).startswith("Compacted")
        assert "rejected this message" in (await turn(client, key, "fail QUOKKA", "4"))["error"]
        await client.call("sessions.reset", key=key)
        # SQLite unlinks a temporary file at once.
        open_files = Path(f"/proc/{process.popen.pid}/fd").glob("*")
        assert not [
            path
            for path in open_files
            if "(deleted)" in str(path.readlink()) and str(tmp_path) in str(path.readlink())
        ]
    process.popen.terminate()
    assert await process.exit_code() == 0
    assert any(json.loads(line).get("session") == "(incognito)" for line in process.log.splitlines())
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) > 5 and not [path for path in written if b"quokka" in path.read_bytes().lower()]
