"""Strangers, their codes, and the operator's decisions."""

import json
import re

import pytest
import trio
from click.testing import CliRunner

from actors import Author, Authority, DeliveryError, NotFound, Origin, Peer, Route, Run
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.gatekeeper import Turned
from gateway.channels.pairing import book, desk
from gateway.cli import main
from gateway.config.channels import accounts
from gateway.config.settings import load_settings
from gateway.files import StateFiles
from gateway.protocol.frames import RpcError
from gateway.security.review import review
from tests.support.process import until, write_config
from tests.support.served import serve


class Recorder(Adapter):
    """Keeps what it is given to send, unless it has a fault left to raise."""

    sent: list
    faults: list

    async def listen(self, take, connected):
        await trio.sleep_forever()

    async def typing(self, route, on):
        pass

    async def post(self, message):
        if self.faults:
            raise self.faults.pop()
        self.sent.append(message)
        return ""


@pytest.fixture(autouse=True)
def recorded(monkeypatch):
    monkeypatch.setattr(Recorder, "sent", [], raising=False)
    monkeypatch.setattr(Recorder, "faults", [], raising=False)
    monkeypatch.setattr(desk, "LOOK_EVERY_S", 0.02)
    monkeypatch.setattr(
        "tests.support.served.make_adapters",
        lambda settings: [Recorder(one, settings) for one in accounts(settings.config.channels)],
    )


def config(**keys):
    return {"channels": {"slack": {"dmPolicy": "pairing"} | keys}}


def heard(sender, kind="direct", **more):
    origin, route = Origin("slack", Peer(kind, sender)), Route("slack", f"D{sender}", "default", kind=kind)
    return Heard(
        id=f"{sender}-1", text="quokka", origin=origin, route=route, sender=sender, mentioned=True, **more
    )


async def say(served, sender, kind="direct", account="default", **more):
    channels = served.gateway.channels
    return await channels.admit(channels.adapters["slack", account], heard(sender, kind, **more))


async def code_of(sender):
    [offer] = await until(lambda: [one for one in Recorder.sent if one.route.to == f"D{sender}"])
    return re.search(r"pairing approve slack ([A-HJ-NP-Z2-9]{8})\b", offer.text)[1]


async def cli(*args):
    return await trio.to_thread.run_sync(CliRunner().invoke, main, ["pairing", *args])


async def test_an_approval_covers_one_accounts_direct_messages_until_it_is_revoked(state):
    keys = config(allowFrom=["ann"], accounts={"default": {}, "work": {}})
    author = Authority("guest", author=Author("slack:eve", chat=heard("eve").route))
    async with serve(state, keys) as served, served.connect() as client:
        standing = served.host.spec("main").authority_now
        assert await say(served, "eve") == await say(served, "eve") == Turned()
        code = await code_of("eve")
        assert b"quokka" not in (state / book.FILE).read_bytes() and not served.backend.requests
        with pytest.raises(RpcError, match="No such pairing request"):
            await client.call("channels.pairing.approve", accountId="work", code=code)
        done = await client.call("channels.pairing.approve", code=code.lower(), bootstrapCommandOwner=True)
        assert done["commandOwnerBootstrap"] == "already-configured"
        assert isinstance(await say(served, "eve"), Run) and standing(author) == Authority("guest")
        assert isinstance(await say(served, "eve", "group"), Turned)
        assert isinstance(await say(served, "eve", account="work"), Turned)
        await client.call("channels.pairing.revoke", channel="slack", senderId="eve")
        assert b"eve" not in (state / book.FILE).read_bytes()
        assert isinstance(await say(served, "eve"), Turned) and standing(author) is None


async def test_three_requests_wait_for_an_hour_and_bots_get_no_code(state):
    write_config(state, config(allowBots=True))
    settings, now = load_settings(state), [0]
    [adapter] = [Recorder(one, settings) for one in accounts(settings.config.channels)]
    pairing = desk.Pairing(settings, StateFiles(state), lambda: now[0], in_cluster=False)

    async def ask(sender, **more):
        return (await pairing.judge(adapter, heard(sender, **more), Turned("stranger"))).cure

    assert await ask("bot", from_bot=True) == await ask("*") == await ask("x" * 999) == "stranger"
    assert [await ask(name) for name in "abca"] == [""] * 4 and "3 others wait" in await ask("d")
    first, second, _ = (await pairing.read()).requests
    await pairing.dismiss(first)
    assert await ask("d") == ""
    now[0] = book.LASTS_MS
    with pytest.raises(NotFound):
        await pairing.approve(second, notify=False, first_owner=False)
    assert await ask("b") == ""
    [renewed] = book.read(state).requests
    assert renewed.code != second.code


async def test_a_code_that_was_not_sent_goes_out_after_a_restart_and_only_once(state):
    Recorder.faults += [DeliveryError("Down.", "not-sent")] * 10_000
    async with serve(state, config()) as served:
        await say(served, "eve")
        await until(lambda: len(Recorder.faults) < 9_999)
    Recorder.faults.clear()
    async with serve(state, config()) as served:
        await say(served, "eve")
        await until(lambda: not book.read(state).notices)
    assert len(Recorder.sent) == 1 and Recorder.sent[0].verbatim


async def test_a_send_of_unknown_outcome_is_repeated_once(state):
    Recorder.faults += [DeliveryError("No answer.", "unknown")] * 3
    async with serve(state, config()) as served:
        await say(served, "eve")
        await until(lambda: not book.read(state).notices)
    assert len(Recorder.faults) == 1 and len(book.read(state).requests) == 1


async def test_the_commands_work_with_no_gateway_and_only_the_first_sender_becomes_an_owner(state):
    async with serve(state, config()) as served:
        await say(served, "eve", sender_name="Eve\x1b[2J\nX")
        await say(served, "bob")
        eve, bob = await code_of("eve"), await code_of("bob")
    listed = (await cli("list", "slack")).output
    assert eve in listed and "\x1b" not in listed
    assert "they are now one" in (await cli("approve", "slack", eve, "--notify")).output
    assert "dmScope" in (await cli("approve", bob)).output
    for wrong in (("approve", "slack", eve), ("list", "slak"), ("revoke", "slack", "ann")):
        refused = await cli(*wrong)
        assert refused.exit_code == 1 and isinstance(refused.exception, SystemExit)
    found = json.loads((await cli("list", "--json")).output)
    assert found["dmScope"] == "main"
    paired = found["paired"]
    assert [(one["senderId"], one["owner"]) for one in paired] == [("eve", True), ("bob", False)]
    async with serve(state, config()) as served:
        await until(lambda: Recorder.sent[-1].text == desk.APPROVED)
        [account] = accounts(served.gateway.settings.config.channels)
    assert book.read(state).authority(account, "eve", ()) == Authority("owner")
    assert book.read(state).authority(account, "eve", ["ann"]) == Authority("guest")


async def test_stored_senders_count_only_under_the_pairing_policy_and_in_the_audit(state):
    write_config(state, config())
    shared = "channels.slack.dm.scope_main_multiuser"
    assert shared not in str(review(load_settings(state)))
    eve = book.Person("slack", "default", "eve")
    assert (book.store_paired(state, [eve, eve], 0), book.store_paired(state, [eve], 0)) == (1, 0)
    assert shared in str(review(load_settings(state)))
    for policy, kind in (("pairing", Run), ("allowlist", Turned)):
        async with serve(state, config(dmPolicy=policy)) as served:
            assert isinstance(await say(served, "eve"), kind)


async def test_a_damaged_file_pairs_nobody_and_listed_senders_still_write(state):
    (state / book.FILE).parent.mkdir(parents=True)
    (state / book.FILE).write_text("{")
    async with serve(state, config(allowFrom=["ann"])) as served:
        assert "is damaged" in (await say(served, "eve")).cure
        assert isinstance(await say(served, "ann"), Run)
    assert (state / book.FILE).read_text() == "{"
