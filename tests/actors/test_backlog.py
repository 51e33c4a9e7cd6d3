"""What a host says of its unfinished work."""

import apsw
import trio

from actors import Backlog, DeliveryError, Inbound, Route, StoreView, tool
from tests.support.chat import Chat
from tests.support.rig import HOUR, ask, call, echo, hang, say, settle


async def test_the_oldest_input_is_known_after_a_kill_and_parked_or_incognito_ones_are_not(
    autojump_clock, rig
):
    @tool(needs_approval=True)
    async def pay() -> str:
        """Pay."""
        return "paid"

    rig.spec["tools"] = [pay]
    rig.script(call("pay"), hang)
    async with rig.crashing() as host:
        assert await host.backlog("main") == Backlog() and not host.store_path("main").exists()
        await say(host, "pay", "parked")
        await trio.sleep(1)
        await say(host, "secret", (await host.create_incognito()).address.key)
        await trio.sleep(1)
        assert await host.backlog("main") == Backlog()
        first_at = host.now()
        await say(host, "first")
        await trio.sleep(5)
        await say(host, "second", "other")
        assert await host.backlog("main") == Backlog(open_inputs=2, oldest_input_at=first_at)
    assert StoreView(rig.state, "main").backlog() == Backlog(open_inputs=2, oldest_input_at=first_at)
    rig.script(echo)
    async with rig.open() as host:
        await trio.sleep(HOUR)
        assert await host.backlog("main") == Backlog()


async def test_failing_replies_are_named_by_account_until_they_arrive_or_are_given_up(autojump_clock, rig):
    chat = Chat()
    chat.before = lambda route, _: DeliveryError("No.", "permanent" if route.to == "gone" else "not-sent")
    async with rig.open(channels=[chat]) as host:
        began = host.now()
        for to in ("ann", "bob", "gone"):
            await (await host.send(Inbound.to(to, "hi", route=Route("chat", to)))).result()
        await settle()
        found = await host.backlog("main")
        [stuck] = found.stuck
        assert (found.pending_replies, found.dead_letters, found.oldest_reply_at) == (2, 1, began)
        assert (stuck.channel, stuck.account, stuck.count, stuck.error) == ("chat", "default", 2, "No.")
        chat.before = lambda route, text: None
        await trio.sleep(HOUR)
        assert await host.backlog("main") == Backlog(dead_letters=1)


async def test_damaged_rows_do_not_fail_the_count(autojump_clock, rig):
    async with rig.open() as host:
        await ask(host, "hi")
    view = StoreView(rig.state, "main")
    db = apsw.Connection(str(view.path))
    db.execute('UPDATE inputs SET ended_at = NULL, body = \'{"at": "soon"}\'')
    db.execute("INSERT INTO outbox (id, lane, body) VALUES ('reply-1', 'a', '{'), ('reply-2', 'a', x'ff')")
    db.close()
    assert view.backlog() == Backlog(open_inputs=1, pending_replies=2)
