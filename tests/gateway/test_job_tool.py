"""The `automations` tool. The rig starts on Friday 2027-01-15 at 09:00 in the user's zone."""

import json

import pytest
import trio
from msgspec.structs import replace

from actors import (
    SESSION_TOOLS,
    Address,
    Author,
    Authority,
    Entry,
    Job,
    Limits,
    ModelError,
    Refused,
    Request,
    Route,
    Routing,
    SendRule,
    SessionPolicy,
    Tool,
    tool,
)
from actors.testing import simulate
from tests.support.assistant import Assistant, add, inbound, names, obey, order, pay, reminder, use
from tests.support.process import until
from tests.support.rig import DAY, HOUR, MINUTE, hang, lines, settle, tell, text_in
from tests.support.served import next_event, serve, transcript, turn
from tests.support.services.bridge import Bridge

ANN = "telegram:direct:1"
HOURLY = {
    "schedule": {"kind": "every", "everyMs": HOUR * 1000},
    "payload": {"kind": "agentTurn", "message": "news"},
}


@pytest.fixture
def bot(rig):
    return Assistant(rig)


def when_due(answer):
    return lambda request: answer if " is due now" in request.messages[-1].text else obey(request)


async def act(host, action, job, **who):
    return await use(host, "automations", {"action": action, "jobId": job["id"]} | who.pop("more", {}), **who)


async def change(host, job, patch, **who):
    return await act(host, "update", job, more={"job": patch}, **who)


@pytest.mark.parametrize("target", ["current", "isolated", "main"])
async def test_a_reminder_arrives_once_in_its_thread_after_a_reset_and_is_remembered(
    autojump_clock, bot, target
):
    where, key = {"group": "-5", "thread": "7"}, "telegram:group:-5:topic:7"
    async with bot.crashing() as host:
        job = await add(host, reminder(at="2027-01-15T17:00", sessionTarget=target), **where)
        assert job["nextRunAt"] == "Friday 2027-01-15T17:00:00+01:00 (Europe/Berlin)"
        await host.session(key).reset()
    async with bot.open() as host:
        await trio.sleep(8 * HOUR - 1)
        assert bot.telegram.heard() == []
        await trio.sleep(2)
        assert bot.telegram.heard() == ["-5/7: due: tea"] and await host.schedule("main").jobs() == []
        await tell(host, inbound("which tea?", **where))
    assert text_in(bot.backend.requests[-1]).count("due: tea") == 1


@pytest.mark.parametrize("target", ["current", pytest.param("isolated", marks=pytest.mark.long)])
def test_a_reminder_arrives_once_wherever_the_host_dies_though_its_time_passes_meanwhile(rig, target):
    bot = Assistant(rig)

    async def scenario(client):
        bot.telegram.arrived, bot.telegram.keys = [], []
        job = reminder(at=await client.call(now) + 500, sessionTarget=target)
        await client.send(inbound(order("automations", action="add", job=job), id="m"))
        await client.sleep(200)
        page = await client.session(ANN).history()
        result = next(entry for entry in page.entries if entry.role == "tool")
        # Only a message that itself came too late is told that the time has passed.
        owed = 0 if result.error and page.entries[0].at >= job["schedule"]["at"] else 1
        assert bot.telegram.heard() == ["1: due: tea"] * owed
        assert sum(entry.text == "due: tea" for entry in page.entries) == owed

    async def now(host):
        return host.now()

    assert simulate(bot.agents(), scenario, options=bot.options) > 10


async def test_a_call_that_runs_again_does_not_bring_back_a_job_that_has_fired(autojump_clock, bot):
    agents = bot.agents()
    automations = agents[0].tools[0]

    async def slow(arguments, context):
        await automations.run(arguments, context)
        await trio.sleep_forever()

    agents[0].tools[0] = Tool(automations.schema, slow, safe_to_repeat=True)
    async with bot.rig.crashing(agents, **bot.options) as host:
        run = await host.send(inbound(order("automations", action="add", job=reminder(at="5m"))))
        await trio.sleep(6 * MINUTE)
        assert await host.schedule("main").jobs() == []
    async with bot.open() as host:
        assert "has run already" in (await host.run("main", run.id).result()).text
        await trio.sleep(HOUR)
        assert bot.telegram.heard() == ["1: due: tea"] and "assistant: due: tea" in await lines(host, ANN)


@pytest.mark.parametrize("target", ["current", "isolated"])
@pytest.mark.parametrize("answer", ["NO_REPLY", ModelError("No.")], ids=["silent", "failed"])
async def test_a_reminder_is_sent_as_written_if_the_model_gives_none(autojump_clock, bot, target, answer):
    bot.backend.steps = [when_due(answer)]
    async with bot.open() as host:
        await add(host, reminder(sessionTarget=target))
        await add(host, reminder("Say NO_REPLY if all is well", sessionTarget=target), who="2")
        await trio.sleep(HOUR)
        assert [line[:16] for line in bot.telegram.heard() if "Reminder" in line] == ["1: Reminder: tea"]
        assert (await lines(host, ANN))[-1].startswith("assistant: Reminder: tea")


async def test_a_reset_in_the_middle_of_a_reminder_does_not_lose_it(autojump_clock, bot):
    async with bot.open() as host:
        await add(host, reminder())
        bot.backend.steps = [hang]
        await trio.sleep(10 * MINUTE + 1)
        await host.session(ANN).reset()
        await settle()
        assert bot.telegram.heard() == ["1: Reminder: tea"]
        assert (await lines(host, ANN))[-1] == "assistant: Reminder: tea"


async def test_a_reminder_does_not_wait_behind_an_approval(autojump_clock, bot):
    bot.more_tools = [pay]
    async with bot.open() as host:
        await add(host, reminder())
        run = await host.send(inbound(order("pay")))
        await trio.sleep(11 * MINUTE)
        assert (
            bot.telegram.heard()[-1] == "1: due: tea" and (await lines(host, ANN))[-1] == "notice: due: tea"
        )
        await run.resolve((await run.status()).waits[0].id, True)
        assert (await run.result()).text == "done paid"
        await tell(host, inbound("and now?"))
    assert "You replied: due: tea" in text_in(bot.backend.requests[-1])


@pytest.mark.parametrize("target", ["current", "isolated"])
async def test_a_reminder_is_shown_in_a_thread_that_has_no_chat_though_that_was_archived(
    autojump_clock, bot, target
):
    async with bot.open() as host:
        await add(host, reminder(sessionTarget=target), channel="webchat", role="operator")
        await host.session("dashboard:one").patch(archived=True)
        await trio.sleep(HOUR)
        assert (await lines(host, "dashboard:one"))[-1] == "assistant: due: tea" and not bot.telegram.arrived


FIVE = "2027-01-15T17:00:00+01:00"


@pytest.mark.parametrize(
    ("arguments", "first"),
    [
        ({"at": "17:00", "text": "x"}, FIVE),
        ({"job": json.dumps({"schedule": "5pm", "payload": "x"})}, FIVE),
        ({"job": {"schedule ": {"atMs": "1800028800000"}, "message": "x", "wakeMode": "now"}}, FIVE),
        ({"job": {"schedule": {"at": "2027-01-15T16:00:00.000Z"}, "payload": {"text": "x"}}}, FIVE),
        ({"kind": "at", "at": "2027-01-15 11:00", "timezone": "America/New_York", "message": "x"}, FIVE),
        ({"data": {"schedule": {"kind": "at", "at": "in 8 hours"}, "text": "x", "delivery": None}}, FIVE),
        ({"job": {"schedule": "0 17 * * *", "payload": {"kind": "agent_turn", "text": "x"}}}, FIVE),
        ({"job": {"schedule": {"every": "8h"}, "message": "x", "enabled": "true"}}, FIVE),
        ({"job": {"schedule": {"everyMs": "86400000", "anchorMs": 1800028800000}, "message": "x"}}, FIVE),
        (
            {
                "job": reminder(
                    schedule={"kind": "cron", "at": "", "everyMs": 1, "expr": "0 17 * * *", "tz": ""},
                    delivery={"mode": "announce", "channel": "last", "to": "", "threadId": None},
                ),
                "jobId": "",
                "limit": 0,
            },
            FIVE,
        ),
        ({"at": "08:00", "text": "x"}, "2027-01-16T08:00:00+01:00"),
        ({"at": "2027-07-01T17:00", "text": "x"}, "2027-07-01T17:00:00+02:00"),
    ],
    ids=range(12),
)
async def test_sloppy_calls_are_understood(autojump_clock, bot, arguments, first):
    async with bot.open() as host:
        job = await use(host, "automations", {"action": "add"} | arguments)
    assert first in job["nextRunAt"] and job["delivery"]["to"] == "1"


async def test_a_wrong_call_is_told_how_to_mend_it_and_adds_nothing(autojump_clock, bot):
    wrong = [
        (reminder(at="2027-01-15T08:59"), "It is now Friday 2027-01-15T09:00"),
        (reminder(at="tomorrow"), '"20m" from now'),
        (reminder(at="9" * 400), '"20m" from now'),
        (reminder(at="2027-02-01"), "time of day"),
        (reminder(schedule={"kind": "every"}), "Give one schedule"),
        (reminder(schedule={"at": "5m", "expr": "@daily"}), "Give one schedule"),
        (reminder(schedule={"everyMs": 3600}), "once in 60 s"),
        (reminder(schedule={"everyMs": -1}), "milliseconds"),
        (reminder(schedule={"expr": "0,1 0 9 * * *"}), "once in 60 s"),
        (reminder(schedule={"expr": "daily"}), "five fields"),
        (reminder(schedule={"expr": "@daily", "tz": "Mars/Olympus"}), "IANA"),
        (reminder(schedule={"kind": "stream"}), "at, every or cron"),
        (reminder(payload=None), "needs a payload"),
        (reminder(payload=[1]), "JSON object"),
        (reminder("x" * 30_000), "Shorten"),
        (reminder(delivery={"mode": "webhook", "to": "https://example.org"}), "announce or none"),
        (reminder(delivery={"channel": "discord", "to": "5"}), "telegram (accountId default)"),
        (reminder(trigger={"script": "x"}), "no trigger"),
        (reminder(sessionTarget="elsewhere"), "session:<key>"),
        (reminder(agentId="other"), "Leave agentId out"),
        (reminder(enabld=False), 'Did you mean "enabled"'),
        (reminder(enabled="maybe"), "enabled is wrong"),
    ]
    async with bot.open() as host:
        for job, cure in wrong:
            assert cure in await add(host, job, role="owner"), job
        assert "action is one of" in await use(host, "automations", {"action": "next_check"})
        assert await host.schedule("main").jobs() == []


async def test_a_job_is_paused_resumed_changed_run_and_removed(autojump_clock, bot):
    async with bot.open() as host:
        job = await add(host, HOURLY)
        assert not (await change(host, job, {"enabled": False}))["enabled"]
        await trio.sleep(DAY)
        assert (await use(host, "automations", {"action": "list"}))["total"] == 0
        await change(host, job, {"enabled": True, "payload": {"message": "sport"}})
        await trio.sleep(HOUR + 1)
        same = await act(host, "get", job)
        assert "Nothing has changed" in (await change(host, job, same))["note"]
        assert not (await act(host, "run", job))["ran"]
        await act(host, "run", job, more={"runMode": "force"})
        assert [run["status"] for run in (await act(host, "runs", job))["entries"]] == ["ok", "ok"]
        await change(host, job, {"delivery": {"mode": "none"}})
        await trio.sleep(HOUR)
        assert (await act(host, "remove", job))["removed"]
        assert (await use(host, "automations", {"action": "status"}))["jobs"] == 0
    assert bot.telegram.heard() == ["1: due: sport"] * 2


async def test_wake_starts_a_turn_now_or_leaves_a_note(autojump_clock, bot):
    async with bot.open() as host:
        await use(host, "automations", {"action": "wake", "text": "later"})
        await use(host, "automations", {"action": "wake", "text": "at once", "mode": "now"})
        await trio.sleep(1)
    assert bot.telegram.heard() == ["1: due: at once"] and ": later" in text_in(bot.backend.requests[-1])


@pytest.mark.parametrize(("scope", "group"), [("main", None), ("per-peer", None), ("per-peer", "-5")])
async def test_people_see_and_change_only_their_own_jobs_and_owners_too(autojump_clock, bot, scope, group):
    async with bot.open(routing=Routing(dm_scope=scope)) as host:
        job = await add(host, reminder(name="ann's"), group=group)
        bob = {"who": "2", "group": group, "role": "owner"}
        await add(host, reminder(name="bob's"), **bob)
        assert await names(host, **bob) == ["bob's"]
        for action in ("get", "update", "run", "runs", "remove"):
            assert "no such job" in await act(host, action, job, **bob)
        assert await names(host, group=group) == ["ann's"]


async def test_a_message_that_would_steer_anothers_turn_sets_its_own_job(autojump_clock, bot):
    async def slowly(request):
        await trio.sleep(1)
        return obey(request)

    bot.backend.steps = [slowly]
    async with bot.open(policy=SessionPolicy()) as host:
        for who in "12":
            await host.send(inbound(order("automations", action="add", job=reminder(name=who)), who, "-5"))
        await trio.sleep(MINUTE)
        assert {(job.name, job.author.id) for job in await host.schedule("main").jobs()} == {
            ("1", "telegram:1"),
            ("2", "telegram:2"),
        }


async def test_linked_ids_are_one_person_and_a_group_hears_only_of_its_own_jobs(autojump_clock, bot):
    async with bot.open() as host:
        private = await add(host, reminder(name="private"))
        await add(host, reminder(name="shared"), group="-5")
        assert await names(host, channel="slack", who="U1") == []
    async with bot.open(routing=Routing(identity_links={"ann": ["telegram:1", "slack:U1"]})) as host:
        assert await names(host, channel="slack", who="U1") == ["private", "shared"]
        assert await names(host, group="-5") == ["shared"] and await names(host, group="-6") == []
        assert "no such job" in await act(host, "get", private, group="-5")


async def test_a_job_has_its_authors_authority_and_context_also_when_a_subagent_or_a_job_sets_it(
    autojump_clock, bot
):
    seen = []

    async def look(arguments, context):
        seen.append((context.authority.role, context.authority.author.id, context.context, context.route.to))

    bot.more_tools = [*SESSION_TOOLS, tool(lambda: None, name="secret")]
    bot.more_tools.append(Tool(tool(lambda: None, name="look").schema, look))
    last = reminder(order("look"), sessionTarget="isolated")
    first = reminder(order("automations", action="add", job=last), sessionTarget="isolated")
    async with bot.open() as host:
        spawn = {"task": order("automations", action="add", job=first), "wait": True}
        await use(host, "sessions_spawn", spawn, group="-5", deny=("secret",), context={"plan": "free"})
        await trio.sleep(HOUR)
    assert seen == [("guest", "telegram:1", {"plan": "free"}, "-5")]
    assert "secret" not in [one.name for one in bot.backend.requests[-1].tools]


async def test_a_job_reaches_no_session_or_chat_that_its_author_could_not(autojump_clock, bot):
    to_bob = reminder(delivery={"to": "2"})
    in_bobs = reminder(sessionTarget="session:telegram:direct:2")
    async with bot.open() as host:
        assert "Only an owner" in await add(host, to_bob)
        assert "Only an owner" in await add(host, to_bob, role="owner", deny=("message",))
        for role in ("guest", "owner"):
            assert "not open" in await add(host, in_bobs, role=role)
        job = await add(host, reminder(sessionTarget="main"), group="-5", role="owner")
        assert job["sessionTarget"] == "current"
        assert "Only an owner" in await change(host, job, {"delivery": {"to": "2"}})
        await change(host, job, {"name": "edited as a guest"})
        assert (await host.schedule("main").jobs())[0].authority.role == "guest"
        await add(host, reminder("hi", delivery={"channel": "slack", "to": "channel:C1"}), role="owner")
        await trio.sleep(HOUR)
    assert bot.slack.arrived == ["C1: due: hi"]


async def test_the_send_policy_of_the_authors_session_holds_for_an_isolated_run(autojump_clock, bot):
    async with bot.open() as host:
        await add(host, reminder(sessionTarget="isolated"), group="-5")
    async with bot.open(
        policy=SessionPolicy(send_rules=[SendRule(allow=False, key_prefix="telegram:group:")])
    ):
        await trio.sleep(HOUR)
    assert bot.telegram.heard() == []


async def test_a_persons_jobs_are_bounded_and_cannot_breed(autojump_clock, bot):
    bot.limits = Limits(jobs_per_author=2)
    again = order("automations", action="add", job=reminder("again", at="1m"))

    def breed(request):
        return obey(Request("", [Entry("user", again)]))

    async with bot.open() as host:
        for _ in range(2):
            await add(host, reminder(at="1d"))
        assert "may have 2 jobs" in await add(host, reminder())
        await add(host, reminder(order("automations", action="add", job=HOURLY)), who="2")
        await trio.sleep(HOUR)
        assert "only a job that runs once" in bot.telegram.arrived[-1]
        await add(host, reminder("again", at="1m"), who="2")
        bot.backend.steps = [lambda r: obey(r) if r.messages[-1].role == "tool" else breed(r)]
        await trio.sleep(HOUR)
        assert "5 times without a person" in bot.telegram.arrived[-1]
        assert await host.schedule("main").jobs("telegram:2") == []


async def test_deleting_a_session_or_erasing_a_person_takes_their_jobs_and_runs(autojump_clock, bot):
    async with bot.open() as host:
        await add(host, reminder("zebra", at="1m", sessionTarget="isolated", delivery="none"), group="-5")
        await add(host, reminder(name="ann's"), group="-5")
        await add(host, reminder(name="bob's"), group="-5", who="2")
        await add(host, reminder(name="bob's own"), who="2")
        await trio.sleep(2 * MINUTE)
        await host.session("telegram:direct:2").delete()
        report = await host.erase("telegram", "1")
        assert report.jobs == 1 and [":cron:" in one.key for one in report.sessions] == [True]
        assert [job.name for job in await host.schedule("main").jobs()] == ["bob's"]


async def test_incognito_refuses_jobs_and_messages(autojump_clock, bot):
    async with bot.open() as host:
        me = {"channel": "webchat", "role": "owner", "group": (await host.create_incognito()).address.key}
        assert "incognito" in await add(host, reminder(), **me)
        assert "incognito" in await use(host, "message", {"message": "hi", "target": "telegram:2"}, **me)
        assert await host.schedule("main").jobs() == [] and not bot.telegram.arrived


async def test_the_gateway_names_clients_and_senders_and_its_methods_show_their_jobs(state, http_server):
    bridge = Bridge(http_server, state)
    config = {"tools": {"enable": ["cron"]}, "channels": bridge.config}
    async with (
        serve(state, config, obey) as served,
        served.connect() as client,
        trio.open_nursery() as nursery,
    ):
        await bridge.start(nursery)
        await bridge.say("room", order("automations", action="add", job=reminder(at="1d")))
        await until(lambda: bridge.sent)
        await client.call("sessions.messages.subscribe", key="web")
        soon = reminder(at="200ms", sessionTarget="isolated")
        assert (await turn(client, "web", order("automations", action="add", job=soon), "m")).startswith(
            "done"
        )
        while "assistant: due: tea" not in await transcript(client, "web"):
            await next_event(client, "chat", sessionKey="agent:main:web", state="final")
        [job] = (await client.call("cron.list"))["jobs"]
        assert (job["author"], job["delivery"]["to"], job["payload"]["text"]) == ("bridge:ann", "room", "tea")
        assert '"total":0' in await turn(client, "web", order("automations", action="list"), "n")
        nursery.cancel_scope.cancel()


async def test_a_job_loses_what_its_author_has_lost_since(state, http_server):
    bridge, seen = Bridge(http_server, state), []

    async def look(arguments, context):
        seen.append((context.authority.author.id, context.authority.role, context.authority.deny_tools))

    def job_of(who, to, kind="direct"):
        author = Author(
            who, Address("main", "agent:main:main"), to and Route("bridge", to, "default", "", kind)
        )
        job = Job(message=order("look"), every_ms=DAY * 1000, authority=Authority("owner", (), author))
        return served.host.schedule("main").add(job)

    bridge.config["bridge"]["groups"] = {"room": {"tools": {"deny": ["exec"]}}}
    config = {"channels": bridge.config, "commands": {"ownerAllowFrom": ["ann"]}}
    tools = [Tool(tool(lambda: None, name="look").schema, look)]
    async with serve(state, config, obey, tools=tools) as served:
        await served.gateway.tokens.create("kept", ("operator.write",), 0)
        schedule = served.host.schedule("main")
        for gone in (await job_of("bridge:eve", "eve"), await job_of("webchat:revoked", None)):
            with pytest.raises(Refused, match="may no longer write"):
                await schedule.run_now(gone.id)
        for job in (await job_of("bridge:bob", "room", "group"), await job_of("webchat:kept", None)):
            await schedule.run_now(job.id)
        await until(lambda: len(seen) == 2)
    assert sorted(seen) == [("bridge:bob", "guest", ("exec",)), ("webchat:kept", "operator", ())]


async def test_the_slots_of_an_author_who_is_locked_out_are_skipped(autojump_clock, bot):
    agents = [replace(bot.agents()[0], authority_now=lambda authority: None)]
    async with bot.rig.open(agents, **bot.options) as host:
        job = await add(host, HOURLY)
        await trio.sleep(HOUR + 1)
        [run] = await host.schedule("main").runs(job["id"])
    assert run.status == "skipped" and "may no longer" in run.error and not bot.telegram.heard()
