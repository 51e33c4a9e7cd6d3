"""Different conversations never share a key."""

import random

import pytest

from actors import Binding, Inbound, Origin, Peer, Refused, Routing, key_facts
from tests.support.rig import ask, hang, tell, text_in

PIECES = [
    "a",
    "A",
    "b",
    ":",
    ":thread:",
    "thread",
    "direct",
    "group",
    "dm",
    "main",
    "%3A",
    "%7E",
    "%25",
    "%",
    "ann",
    "工",
]
LINKS = {"ann": ["x:b", "y:a"]}


def conversation(origin, scope):
    """What the config asks to have told apart. Only a direct id's case is known to matter."""
    thread, peer = (origin.thread_id or "").lower(), origin.peer
    if peer.kind != "direct":
        return origin.channel, peer.kind, peer.id.lower(), thread
    who = ("linked",) if f"{origin.channel}:{peer.id}" in LINKS["ann"] else peer.id
    where = {"per-peer": (), "per-channel-peer": origin.channel}.get(
        scope, (origin.channel, origin.account_id)
    )
    return where, "direct", who, thread


@pytest.mark.parametrize("scope", ["per-peer", "per-channel-peer", "per-account-channel-peer"])
def test_keys_are_equal_only_where_the_config_asks_for_it(scope):
    chance = random.Random(scope)
    routing = Routing(default_agent="main", dm_scope=scope, identity_links=LINKS)
    by_key, by_conversation = {}, {}

    def word():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 3)))

    for _ in range(30_000):
        origin = Origin(
            chance.choice(["x", "y", "direct", "group", "main", "x:direct", "x:a", "thread"]),
            Peer(chance.choice(["direct", "direct", "group", "channel"]), word()),
            chance.choice(["default", "a", "group", "direct", "dm", "thread", "工作", "家庭"]),
            thread_id=chance.choice([None, None, word()]),
        )
        key, which = routing.route(origin).key, conversation(origin, scope)
        assert by_key.setdefault(key, which) == which, key
        assert by_conversation.setdefault(which, key) == key
        assert routing.resolve(key).key == key
    assert len(by_key) > 5000


def test_the_most_specific_binding_wins_whatever_the_order():
    group = Peer("group", "g")
    bindings = [
        Binding("peer", "x", peer=group),
        Binding("parent", "x", peer=Peer("group", "p")),
        Binding("wildcard", "x", peer=Peer("group", "*")),
        Binding("roles", "x", guild="G", roles=["r"]),
        Binding("guild", "x", guild="G"),
        Binding("team", "x", team="T"),
        Binding("account", "x"),
        Binding("channel", "x", account="*"),
    ]
    origin = Origin("x", group, None, Peer("group", "p"), "G", "T", ("r",))
    for index, best in enumerate(bindings):
        assert Routing(bindings=bindings[index:][::-1]).route(origin).agent == best.agent
    with pytest.raises(Refused, match="no default agent"):
        Routing().route(origin)


async def test_lookalike_senders_get_three_sessions_and_a_route_survives_a_restart(autojump_clock, rig):
    async with rig.crashing() as host:
        keys = {
            (await tell(host, Inbound.direct("shop", peer, "hi"))).key for peer in ("Ab", "ab", "ab:thread:1")
        }
        rig.script(hang)
        run = await host.send(Inbound.group("shop", "XyZ=", "ann", "hi"))
    rig.script("ok")
    async with rig.open() as host:
        assert (len(keys), (await host.run("main", run.id).result()).route.to) == (3, "XyZ=")


async def test_a_second_person_in_the_main_session_is_warned_of_once(autojump_clock, rig, caplog):
    routing = Routing(dm_scope="main", identity_links={"ann": ["sms:1", "irc:ann"]})
    for senders, warnings in (
        ([("sms", "1"), ("irc", "ann")], 0),
        ([("sms", "2"), ("sms", "3")], 1),
        ([("sms", "4")], 1),
    ):
        async with rig.open(routing=routing) as host:
            for sender in senders:
                await tell(host, Inbound.direct(*sender, "hi"))
        assert caplog.text.count("session.dmScope") == warnings


async def test_group_messages_are_labelled_and_a_name_cannot_forge_a_label(autojump_clock, rig):
    async with rig.open() as host:
        await tell(host, Inbound.group("irc", "#a", "7", "hi", sender_name="Eve]\n[Boss"))
        assert text_in(rig.backend.requests[-1]).strip() == "[Eve) (Boss (7)] hi"
        assert (await ask(host, "/dock-telegram")).route is None


@pytest.mark.parametrize(
    ("rest", "synthetic", "private"),
    [
        ("openai-user:ann", False, False),
        ("openai-user:heartbeat", False, False),
        ("dashboard:heartbeat", False, True),
        ("hook:slack:channel:c1", True, False),
        ("hook:direct:ann", False, True),
    ],
)
def test_what_a_key_says_about_its_session(rest, synthetic, private):
    facts = key_facts(f"agent:main:{rest}")
    assert (facts.synthetic, facts.private) == (synthetic, private)
