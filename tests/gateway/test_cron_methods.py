"""Editing and listing jobs, over the protocol and from the command line."""

import json

import pytest
import trio
from click.testing import CliRunner

from actors import Inbound, Route
from gateway.cli.cron import command
from gateway.protocol.frames import RpcError
from tests.actors.test_job_alerts import failing
from tests.support.assistant import CHANNELS
from tests.support.process import until, write_config
from tests.support.rig import tell
from tests.support.served import serve, transcript
from tests.support.services.bridge import Bridge

HOURLY = {
    "schedule": {"kind": "every", "everyMs": 3_600_000},
    "payload": {"kind": "agentTurn", "message": "news"},
}


async def run_to_its_end(client, job):
    started = await client.call("cron.run", jobId=job["id"], mode="force")

    async def look():
        [entry] = (await client.call("cron.runs", id=job["id"], runId=started["runId"], limit=1))["entries"]
        return entry if entry["status"] != "running" else None

    return await until(look)


async def test_the_list_comes_in_pages_of_one_revision_and_hides_what_is_paused(state):
    async with serve(state) as served, served.connect() as client:
        jobs = [await client.call("cron.add", name=name, **HOURLY) for name in "cab"]
        wanted = {"includeDisabled": False, "sortBy": "name", "limit": 2}
        first, last = [await client.call("cron.list", **wanted, offset=offset) for offset in (0, 2)]
        assert [job["name"] for job in first["jobs"] + last["jobs"]] == ["a", "b", "c"]
        paging = ("total", "offset", "limit", "hasMore", "nextOffset")
        assert [[page[name] for name in paging] for page in (first, last)] == [
            [3, 0, 2, True, 2],
            [3, 2, 2, False, None],
        ]
        await client.call("cron.update", id="a", patch={"enabled": False})
        after = await client.call("cron.list", **wanted)
        assert first["snapshotRevision"] == last["snapshotRevision"] != after["snapshotRevision"]

        async def names(**filters):
            return "".join(
                job["name"] for job in (await client.call("cron.list", sortBy="name", **filters))["jobs"]
            )

        assert (await names(), await names(includeDisabled=True, sortDir="desc")) == ("bc", "cba")
        assert (await names(enabled="disabled"), await names(query=jobs[0]["id"])) == ("a", "c")
        assert (await run_to_its_end(client, jobs[0]))["completionStatus"] == "succeeded"
        assert await names(lastRunStatus="ok") == "c" and (await client.call("cron.runs"))["total"] == 1
        assert (await client.call("cron.status"))["jobs"] == 3


async def test_a_patch_changes_only_what_it_names_and_a_stale_or_wrong_one_nothing(state):
    config = {"agents": {"entries": {"main": {"default": True}, "ops": {}}}}
    async with serve(state, config) as served, served.connect() as client, trio.open_nursery() as nursery:
        old = await client.call("cron.add", name="old", **HOURLY)
        event = {"sessionTarget": "main", "payload": {"kind": "systemEvent", "text": "wake up"}}
        for patch in ({"name": "new"}, {"description": "why"}, event):
            nursery.start_soon(lambda patch=patch: client.call("cron.update", id=old["id"], patch=patch))
        await until(lambda: not nursery.child_tasks)
        job = await client.call("cron.get", id="new")
        assert (job["description"], job["sessionTarget"], job["state"]) == ("why", "main", old["state"])

        with pytest.raises(RpcError) as stale:
            await client.call("cron.update", id="new", patch={}, expectedConfigRevision=old["configRevision"])
        assert stale.value.fields["details"]["code"] == "CRON_JOB_CHANGED"
        for wrong in (
            {"payload": {"model": "nobody/knows"}},
            {"payload": {"message": " "}},
            {"payload": {"kind": "command", "argv": ["ls"]}},
            {"payload": {"fallbacks": ["other/model"]}},
            {"schedule": {"kind": "at", "at": "2001-01-01T00:00:00Z"}},
            {"sessionTarget": "session:agent:ops:main"},
            {"delivery": {"mode": "announce"}},
            {"failureAlert": {"mode": "webhook"}},
            {"agentId": "ops"},
        ):
            with pytest.raises(RpcError) as refusal:
                await client.call("cron.update", id="new", patch=wrong | {"name": "wrong"})
            assert refusal.value.code == "INVALID_REQUEST"
        await run_to_its_end(client, job)
        assert (await client.call("cron.get", id="new"))["configRevision"] == job["configRevision"]
        assert "wake up" in (await transcript(client, "main"))[0]


async def test_a_declared_job_is_one_job_and_what_is_left_out_is_said(state):
    async with serve(state) as served, served.connect() as client:
        first = await client.call("cron.add", declarationKey="digest", enabled=False, **HOURLY)
        payload = {"message": "sport", "model": "nobody/knows", "fallbacks": ["other/model"]}
        again = await client.call("cron.add", declarationKey="digest", **HOURLY | {"payload": payload})
    assert (again["id"], again["enabled"], again["payload"]["message"]) == (first["id"], False, "sport")
    assert "fallbacks" in again["warning"] and "model is unknown" in again["warning"]


async def test_what_the_first_release_ignored_does_not_cost_a_caller_its_job(state):
    async with serve(state) as served, served.connect() as client:
        for wrong in (
            {"payload": {"message": "news", "thinking": "very"}},
            {"payload": {"message": "news", "timeoutSeconds": "60s"}},
            {"failureAlert": {"after": 0}},
            {"failureAlert": {"channel": "signal", "to": "7"}},
            {"failureAlert": {"mode": "webhook"}},
            {"deleteAfterRun": "yes"},
        ):
            job = await client.call("cron.add", description="why", **HOURLY | wrong)
            assert job["description"] == "why" and "is left out" in job["warning"]
            with pytest.raises(RpcError, match="is wrong"):
                await client.call("cron.add", strict=True, **HOURLY | wrong)
        assert len((await client.call("cron.list", limit=1000))["jobs"]) == 6


async def test_a_job_has_only_the_tools_that_it_is_allowed_until_that_is_cleared(state):
    async with serve(state) as served, served.connect() as client:

        async def offered(**payload):
            await client.call("cron.update", id=job["id"], patch={"payload": payload})
            await run_to_its_end(client, job)
            return {tool.name for tool in served.backend.requests[-1].tools}

        job = await client.call("cron.add", **HOURLY | {"payload": {"message": "a", "toolsAllow": ["read"]}})
        assert await offered(message="b") == {"read"} and "exec" in job["payload"]["toolsDeny"]
        assert await offered(toolsAllow=[]) == set()
        assert await offered(toolsAllow=None) > {"read", "write"}
        job = await client.call("cron.add", **HOURLY | {"payload": {"message": "a", "toolsAllow": "read"}})
        assert await offered() == set() and "has no tools" in job["warning"]


async def test_the_configs_alert_reaches_its_chat_and_the_list_counts_the_failures(
    state, http_server, monkeypatch
):
    monkeypatch.setattr("actors.agent.job_watch.LOOK_EVERY_S", 0.02)
    bridge = Bridge(http_server, state)
    config = {"channels": bridge.config, "cron": {"failureAlert": {"channel": "bridge", "to": "ops"}}}
    async with serve(state, config, failing("The key is wrong.")) as served, served.connect() as client:
        job = await client.call("cron.add", name="news", **HOURLY)
        for _ in range(2):
            await run_to_its_end(client, job)
        [alert] = await until(lambda: bridge.replies("ops"))
        standing = (await client.call("cron.get", id="news"))["state"]
    assert "failed 2 times" in alert and (standing["lastRunStatus"], standing["consecutiveErrors"]) == (
        "error",
        2,
    )


async def test_the_last_chat_is_looked_up_once_when_the_job_is_added(state):
    last = HOURLY | {"delivery": {"mode": "announce", "channel": "last"}}
    async with serve(state) as served, served.connect() as client:
        assert "no last chat" in (await client.call("cron.add", **last))["warning"]
        await tell(served.host, Inbound.to("main", "hi", route=Route("telegram", "42")))
        assert (await client.call("cron.add", **last))["delivery"] == {"mode": "none"}
        job = await client.call("cron.add", sessionKey="main", **last)
        await tell(served.host, Inbound.to("main", "hi", route=Route("telegram", "7")))
        edited = await client.call("cron.update", id=job["id"], patch={"delivery": {"mode": "announce"}})
    assert edited["delivery"]["to"] == "42"


def test_a_job_is_edited_paused_and_resumed_from_the_command_line(state):
    write_config(state, {"channels": CHANNELS})

    def cron(line, *more):
        done = CliRunner().invoke(command, [*line.split(), *more, "--json"], catch_exceptions=False)
        return json.loads(done.stdout)

    cron("add --name news -m hi --tz Asia/Tokyo --channel telegram --to -100:topic:5 --cron @daily")
    job = cron("edit news --to 42 --failure-alert-after 3 --failure-alert-to 7 --cron", "0 9 * * *")
    assert job["schedule"] == {"kind": "cron", "expr": "0 9 * * *", "tz": "Asia/Tokyo"}
    assert (job["delivery"]["to"], job["delivery"]["threadId"], job["payload"]["message"]) == (
        "42",
        None,
        "hi",
    )
    assert job["failureAlert"] == {"after": 3, "channel": "telegram", "to": "7", "accountId": "default"}
    assert not cron("disable news")["enabled"] and cron("list")["total"] == 1
    assert cron("enable news")["state"] == job["state"]
