"""Importing all of an installation besides its sessions, and backing up the result."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import actors
from gateway.access import exec_rules
from gateway.channels.pairing import book
from gateway.cli import main
from gateway.config.agents import workspace_of
from gateway.config.settings import load_settings
from gateway.migrate import handover
from gateway.migrate.ledger import JOB_SOURCES, Ledger
from tests.support.openclaw import (
    AT,
    bytes_in,
    job,
    said,
    write_files,
    write_legacy,
    write_record_database,
    write_record_files,
)
from tests.support.process import until
from tests.support.served import serve, turn

HOUR = 3_600_000
NOW = actors.system_clock()
TOP = NOW - HOUR // 2
"""An hourly job's latest slot."""
HOURLY = {"kind": "every", "everyMs": HOUR, "anchorMs": 0}
DAILY = {"kind": "cron", "expr": "0 7 * * *", "tz": "Europe/Berlin"}
SKILL = "---\nname: greet\ndescription: Greets people\n---\nSay hi."
TELEGRAM = {"channels": {"telegram": {"botToken": "1:a", "apiRoot": "http://127.0.0.1:9"}}}
both_formats = pytest.mark.parametrize("write", [write_record_files, write_record_database])


class Killed(BaseException):
    pass


@pytest.fixture
def source(tmp_path):
    return tmp_path / ".openclaw"


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout


def imported(source, *options):
    report = json.loads(run("import", source, "--json", *options))
    parts = ("works", "needsYou", "noCounterpart")
    return report | {
        key: "\n".join(f"{one['where']}: {one['message']}" for one in report[key]) for key in parts
    }


def jobs_in(state):
    with actors.open_loader(state, dry_run=True) as loader:
        return {one.name: one for one in loader.jobs("main")}


def paired_in(state):
    return {one.person.sender for one in book.read(state).paired}


def rules_in(state):
    document = exec_rules.decoded((state / exec_rules.FILE).read_bytes())
    return {rule.pattern for policy in document.policies("main") for rule in policy.allowlist}


def allowing(*patterns):
    return {
        "defaults": {"ask": "always"},
        "agents": {"main": {"allowlist": [{"pattern": one} for one in patterns]}},
    }


def write_install(source, write):
    config = {
        "gateway": {"auth": {"token": "${GATEWAY_SECRET}"}},
        "session": {"idleMinutes": 60},
        "agents": {
            "defaults": {"workspace": str(source / "workspace"), "model": "anthropic/claude-sonnet-5"}
        },
        "channels": {
            "telegram": {"tokenFile": str(source / "credentials/bot")},
            "whatsapp": {"allowFrom": []},
        },
    }
    files = {
        "openclaw.json": f"// mine\n{json.dumps(config)}",
        ".env": 'GATEWAY_SECRET="a long # secret 0123456789"',
    }
    files |= {"skills/greet/SKILL.md": SKILL, "workspace/SOUL.md": "Be Molty.", "credentials/bot": "1:hidden"}
    write_files(source, files)
    call = {
        "role": "assistant",
        "content": [{"type": "toolCall", "id": "c", "name": "cron", "arguments": {}}],
    }
    write_legacy(
        source, [("agent:main:main", {}, [said("user", "hi"), {"type": "message", "message": call}])]
    )
    profiles = {
        "anthropic:default": {"type": "api_key", "provider": "anthropic", "key": "sk-hidden"},
        "openai-codex:me": {"type": "oauth", "provider": "openai-codex", "access": "hidden"},
    }
    write(source, [job("brief", DAILY)], ["42"], allowing("/bin/ls"), profiles)


@both_formats
async def test_a_whole_install_answers_with_no_hand_edit_once_openclaws_folder_is_gone(state, source, write):
    write_install(source, write)
    before = bytes_in(source)
    plan = imported(source, "--dry-run")
    assert not state.exists() and "Channel telegram" in plan["works"] and "Provider" not in plan["needsYou"]
    assert 'tools.enable to ["exec", "automations"]' in imported(source)["needsYou"]
    assert not load_settings(state).config.tools.enable
    report = imported(source, "--enable-tools")
    assert bytes_in(source) == before and "hidden" not in json.dumps(report)
    assert report["needsYou"].startswith("Paired senders: They are guests") and "\n" not in report["needsYou"]
    assert "Channel whatsapp" in report["noCounterpart"] and "openai-codex:me" in report["noCounterpart"]
    shutil.rmtree(source)

    settings = load_settings(state)
    assert settings.config.gateway.auth.token == "a long # secret 0123456789"
    assert (
        settings.environ["ANTHROPIC_API_KEY"] == "sk-hidden" and (state / ".env").stat().st_mode & 0o77 == 0
    )
    assert settings.config.tools.enable == ["exec", "automations"]
    assert settings.config.channels.telegram.dm_policy == "pairing" and paired_in(state) == {"42"}
    assert settings.path(settings.config.channels.telegram.token_file).read_text() == "1:hidden"
    assert rules_in(state) == {"/bin/ls"} and "// mine" in (state / "openclaw.json").read_text()
    offline = {key: value for key, value in settings.written.items() if key not in ("channels", "tools")}
    async with serve(state, offline) as served, served.connect() as client:
        assert await turn(client, "main", "again") == "re: again"
        assert [one["id"] for one in (await client.call("cron.list"))["jobs"]] == ["brief"]
    assert (
        "Be Molty." in served.backend.requests[0].system
        and "Greets people" in served.backend.requests[0].system
    )


@both_formats
def test_no_slot_that_openclaw_ran_is_due_here_and_none_that_it_owed_is_lost(state, source, write):
    once = {"kind": "at", "at": TOP - HOUR}
    ran = {"lastRunAtMs": TOP - HOUR + 80}
    staggered = {"kind": "cron", "expr": "0 * * * *", "tz": "UTC"}
    jobs = [
        job("ran", HOURLY, {"lastRunAtMs": TOP, "nextRunAtMs": TOP + HOUR}),
        job("running", HOURLY, {"runningAtMs": TOP, "nextRunAtMs": TOP}),
        job("owed", HOURLY, ran | {"nextRunAtMs": TOP}),
        job("staggered", staggered, {"nextRunAtMs": NOW // HOUR * HOUR + 200_000}),
        job("resumed", HOURLY, {"lastRunAtMs": AT, "nextRunAtMs": TOP + 9 * HOUR}),
        job("reminded", once, ran),
        job("overdue", once),
        job("paused", HOURLY, enabled=False),
    ]
    write(source, jobs)
    imported(source)
    due = {
        "ran": TOP + HOUR,
        "running": TOP + HOUR,
        "owed": TOP,
        "staggered": NOW // HOUR * HOUR,
        "resumed": TOP + 9 * HOUR,
    }
    due |= {"reminded": None, "overdue": TOP - HOUR, "paused": None}
    assert {name: one.next_at for name, one in jobs_in(state).items()} == due

    # OpenClaw goes on after the import, and deletes the reminder that it runs. The user removes another job there.
    jobs[2]["state"] = {"lastRunAtMs": TOP + 5, "nextRunAtMs": TOP + HOUR + 5}
    write(source, [one for one in jobs if one["id"] not in ("overdue", "ran")])
    run("cron", "list")
    del due["overdue"], due["staggered"]
    found = jobs_in(state)
    assert "overdue" not in found and {name: found[name].next_at for name in due} == due | {
        "owed": TOP + HOUR
    }
    assert b"cron:owed" not in b"".join(bytes_in(state / "agents").values())
    assert "Job ran: It is gone from OpenClaw" in imported(source)["needsYou"]


async def test_an_owed_slot_runs_once_however_often_it_is_imported(state, source):
    write_record_files(source, [job("overdue", {"kind": "at", "at": NOW - HOUR}, deleteAfterRun=True)])
    imported(source)
    handover.skip_what_openclaw_ran(state)
    async with serve(state) as served:
        await until(lambda: served.backend.requests)
        await served.host.run("main", f"cron:overdue:{NOW - HOUR}").result()
    (state / "imported.json").unlink()
    imported(source)
    assert jobs_in(state) == {} and len(served.backend.requests) == 1


def test_jobs_that_the_config_had_switched_off_come_paused(state, source):
    write_record_files(source, [job("news", DAILY)])
    write_files(source, {"openclaw.json": {"cron": {"enabled": False}}})
    assert "trioclaw cron enable news" in imported(source)["needsYou"]
    assert not jobs_in(state)["news"].enabled


def test_each_job_keeps_its_meaning_or_is_named(state, source):
    turn_of = {"kind": "agentTurn", "message": "m"}
    jobs = [
        job("topic", DAILY, delivery={"mode": "announce", "channel": "telegram", "to": "-100:topic:5"}),
        job("last", DAILY, delivery={"mode": "announce", "channel": "last"}, failureAlert={"after": 3}),
        job("event", DAILY, sessionTarget="main", payload={"kind": "systemEvent", "text": "t"}),
        job(
            "narrow",
            DAILY,
            payload=turn_of | {"toolsAllow": ["read", "cron"], "model": "x/y", "thinking": "low"},
        ),
        job("elsewhere", DAILY, delivery={"mode": "announce", "channel": "whatsapp", "to": "+1"}),
        job("hook", DAILY, delivery={"mode": "webhook", "to": "https://example.org"}),
        job("gated", DAILY, trigger={"script": "fire()"}),
        job("command", DAILY, payload={"kind": "command", "argv": ["true"]}),
        job("dream", DAILY, declarationKey="memory-core:memory-dreaming-promotion"),
        job("beat", HOURLY, payload={"kind": "heartbeat"}),
        job("wrong", {"kind": "cron", "expr": "61 * * * *"}),
        job("odd", {"kind": "every", "everyMs": [1]}),
        {"id": "Old Job", "name": "old", "schedule": "0 9 * * *", "state": {}}
        | {"payload": {"message": "m", "deliver": True, "provider": "telegram", "to": 7}},
    ]
    write_record_database(source, jobs)
    write_legacy(source, [("agent:main:main", {"lastChannel": "telegram", "lastTo": "telegram:42"}, [])])
    write_files(source, {"openclaw.json": TELEGRAM, "workspace/SOUL.md": ""})
    report, found = imported(source), jobs_in(state)
    assert {name: (one.route and one.route.to, one.enabled) for name, one in found.items()} == {
        "topic": ("-100", True),
        "last": ("42", True),
        "event": ("42", True),
        "narrow": (None, True),
        "elsewhere": (None, False),
        "hook": (None, False),
        "old": ("7", True),
    }
    assert (found["topic"].route.thread, found["topic"].timezone) == ("5", "Europe/Berlin")
    assert (found["event"].session, found["last"].alert.after) == ("agent:main:main", 3)
    narrow = found["narrow"]
    assert [*filter(narrow.authority.allows, ["read", "automations", "exec", "a__b"])] == [
        "read",
        "automations",
    ]
    assert (narrow.model, narrow.thinking, report["problems"]) == (None, "low", 2)
    assert all(
        f"Job {name}:" in report["needsYou"] for name in ("narrow", "elsewhere", "hook", "wrong", "odd")
    )
    assert all(f"Job {name}:" in report["noCounterpart"] for name in ("gated", "command", "dream"))
    assert (state / "workspace/HEARTBEAT.md").read_text() == "- water the plants"
    assert imported(source)["needsYou"] == report["needsYou"] and jobs_in(state) == found


@both_formats
def test_a_second_import_follows_openclaw_and_undoes_nothing_that_was_done_here(state, source, write):
    names = ("there", "here", "both")
    write(source, [job(name, DAILY) for name in (*names, "removed")], "123", allowing("/a", "/b"))
    write_files(source, {".env": "THERE=1\nHERE=1\nBOTH=1", "workspace/MEMORY.md": "1"})
    write_files(source, {f"skills/{name}/note": "1" for name in names})
    imported(source)

    write_files(state, {".env": "# ours\nTHERE=1\nBOTH=ours", "skills/both/note": "ours"})
    shutil.rmtree(state / "skills/here")
    (state / book.FILE).unlink()
    book.store_paired(state, [book.Person("telegram", "default", one) for one in "239"], NOW)
    with actors.open_loader(state) as loader:
        for one in loader.jobs("main"):
            if one.name in ("here", "both"):
                loader.save_job("main", replace(one, message="ours"), after=NOW)
        loader.remove_job("main", "removed")
    edited = {"payload": {"kind": "agentTurn", "message": "theirs"}}
    jobs = [
        job("there", DAILY, **edited),
        job("here", DAILY),
        job("both", DAILY, **edited),
        job("removed", DAILY),
    ]
    write(source, jobs, "134", allowing("/b", "/c"))
    write_files(source, {".env": "THERE=theirs\nHERE=1\nBOTH=theirs", "workspace/MEMORY.md": "theirs"})
    write_files(source, {"skills/there/note": "theirs", "skills/both/note": "theirs"})
    steps = imported(source)["needsYou"]

    assert (state / ".env").read_text().split() == ["#", "ours", "THERE=theirs", "BOTH=ours"]
    kept = {"there": "theirs", "both": "ours"}
    assert {path.name: (path / "note").read_text() for path in (state / "skills").iterdir()} == kept
    assert {name: one.message for name, one in jobs_in(state).items()} == kept | {"here": "ours"}
    assert (state / "workspace/MEMORY.md").read_text() == "theirs"
    assert paired_in(state) == set("349") and rules_in(state) == {"/b", "/c"}
    assert "another BOTH" in steps and "skills/both exists" in steps and "Job both:" in steps


@pytest.mark.long
def test_an_import_that_dies_at_any_write_is_completed_by_the_next(source, tmp_path, monkeypatch):
    write_install(source, write_record_files)

    def result_in(state):
        skipped = ("agents", "channels", "owner.pid")
        files = {path.relative_to(state): data for path, data in bytes_in(state).items()}
        jobs = jobs_in(state)
        return (
            {name: data for name, data in files.items() if name.parts[0] not in skipped},
            jobs,
            paired_in(state),
        )

    def dying(write, left):
        def wrapper(self, *args):
            if ".import" not in str(args[:1]) and not next(left):
                raise Killed
            return write(self, *args)

        return wrapper

    results = []
    for count in itertools.count(0, 2):
        monkeypatch.setenv("TRIOCLAW_STATE_DIR", str(state := tmp_path / f"state-{count}"))
        with monkeypatch.context() as patch:
            left = itertools.count(count, -1)
            for owner, name in ((Path, "replace"), (Path, "rename"), (actors.Loader, "commit")):
                patch.setattr(owner, name, dying(getattr(owner, name), left))
            try:
                imported(source)
                survived = True
            except Killed:
                survived = False
        assert "exists" not in imported(source)["needsYou"]
        files, *rest = result_in(state)
        results.append(({name: data for name, data in files.items() if name.name != "imported.json"}, *rest))
        assert Ledger(state, source).brought("job")
        if survived:
            break
    assert len(results) > 5 and all(one == results[-1] for one in results)


def test_a_folder_of_an_older_release_and_another_machine_is_taken(state, tmp_path):
    agents = [{"id": "main", "default": True}, {"id": "work", "workspace": "/Users/ann/.clawdbot/office"}]
    files = {
        "clawdbot.json": {"agents": {"list": agents}},
        "office/SOUL.md": "work",
        "../clawd/SOUL.md": "main",
    }
    files |= {
        ".env": "CLAWDBOT_GATEWAY_TOKEN=old",
        "agent/auth.json": {"groq": {"type": "api_key", "key": "k"}},
    }
    files |= {"cron/jobs.json": "\ufeff[{name: 'j', schedule: {atMs: 4e12}, text: 't',}]"}
    (source := tmp_path / ".clawdbot").mkdir()
    write_files(source, files | {"../shared/greet/SKILL.md": SKILL})
    (source / "skills").mkdir()
    (source / "skills/greet").symlink_to("../../shared/greet")
    assert "Skills: greet" in imported(tmp_path)["works"]
    settings = load_settings(state)
    assert [workspace_of(settings, one) for one in ("main", "work")] == [tmp_path / "clawd", state / "office"]
    assert (settings.environ["OPENCLAW_GATEWAY_TOKEN"], settings.environ["GROQ_API_KEY"]) == ("old", "k")
    assert jobs_in(state)["j"].next_at == 4e12


@pytest.mark.parametrize(
    "roster",
    [
        {"agents": {"list": [{"id": "home"}, {"id": "work"}]}},
        {"routing": {"agents": {"work": {}, "home": {}}, "defaultAgentId": "home"}},
    ],
)
def test_keys_that_have_moved_need_no_hand_edit(state, source, roster):
    agent = {
        "model": "anthropic/claude-sonnet-5",
        "workspace": "~/.openclaw/den",
        "tools": {"deny": ["write"]},
    }
    config = {"agent": agent, "telegram": {"botToken": "1:old", "allowFrom": ["7"]}} | TELEGRAM | roster
    write_files(source, {"openclaw.json": config, "den/SOUL.md": "", ".env": "ANTHROPIC_API_KEY=k"})
    report, settings = imported(source), load_settings(state)
    assert not report["needsYou"] + report["noCounterpart"] and "claude-sonnet-5" in report["works"]
    assert (settings.routing.default_agent, workspace_of(settings, "home")) == ("home", state / "den")
    telegram = settings.config.channels.telegram
    assert (telegram.bot_token, telegram.allow_from) == ("1:a", ["7"])
    assert settings.config.tools.deny == ["write"]


def test_a_damaged_file_is_named_without_its_content_and_revokes_nothing(state, source):
    write_record_files(source, [job("brief", DAILY)], ["42"], allowing("/bin/ls"))
    imported(source)
    for content in ('{"hidden', "\udcff", '{"jobs": 1, "allowFrom": [{}], "profiles": {"a": 1}}'):
        for name in ("cron/jobs.json", "exec-approvals.json", "agents/main/agent/auth-profiles.json", ".env"):
            (source / name).write_bytes(os.fsencode(content))
        report = imported(source)
        assert "jobs.json" in report["needsYou"] and "hidden" not in json.dumps(report)
        assert jobs_in(state) and rules_in(state)
    write_files(source, {"state/openclaw.sqlite": "no database" * 100})
    assert "openclaw.sqlite: It is damaged" in imported(source)["needsYou"] and paired_in(state)


def test_agents_whose_workspaces_openclaw_nested_get_their_own_and_a_skill_gets_exec(state, source):
    agents = {
        "defaults": {"workspace": "~/.openclaw/workspace"},
        "entries": {"main": {"default": True}, "work": {}},
    }
    skill = SKILL.replace("\n---", "\nmetadata: {openclaw: {requires: {anyBins: [sh]}}}\n---")
    write_files(source, {"openclaw.json": {"agents": agents}, "workspace/work/SOUL.md": "work"})
    write_files(source, {"workspace/skills/greet/SKILL.md": skill})
    assert "Tools: exec\n" in imported(source, "--enable-tools")["works"]
    assert workspace_of(load_settings(state), "work") == state / "workspace-work"
    assert (state / "workspace-work/SOUL.md").read_text() == "work"


async def test_a_start_passes_over_what_openclaw_ran_after_the_import(state, source, process):
    jobs = [job(name, HOURLY, {"nextRunAtMs": TOP}) for name in ("ran", "owed")]
    write_record_files(source, jobs)
    imported(source)
    jobs[0]["state"] = {"lastRunAtMs": TOP, "nextRunAtMs": TOP + HOUR}
    write_record_files(source, jobs)
    await process.start()
    async with process.connect() as client:

        async def runs(name):
            return (await client.call("cron.runs", id=name))["entries"]

        await until(lambda: runs("owed"))
        assert await runs("ran") == []
    assert not (state / JOB_SOURCES).exists()


def test_an_include_that_lies_in_openclaws_folder_is_never_edited(state, source):
    parts = {name: {"$include": str(source / f"{name}.json")} for name in ("tools", "session")}
    write_files(source, {"openclaw.json": parts, "tools.json": {"profile": "coding"}, "session.json": {}})
    before = bytes_in(source)
    assert "Tool exec: It stays off" in imported(source, "--enable-tools")["needsYou"]
    assert bytes_in(source) == before


@pytest.mark.parametrize("place", [".openclaw/workspace", "elsewhere"])
def test_a_backup_holds_the_workspace_in_use_and_all_that_was_imported(
    state, source, tmp_path, monkeypatch, place
):
    write_install(source, write_record_files)
    config = {"agents": {"defaults": {"workspace": str(tmp_path / place)}}}
    write_files(tmp_path, {".openclaw/openclaw.json": config, f"{place}/SOUL.md": "old"})
    imported(source)
    in_use = workspace_of(load_settings(state), "main")
    (in_use / "SOUL.md").write_text("edited")
    (in_use / "link").symlink_to(source / ".env")
    assert "Left out" in run("backup", "create", tmp_path / "saved.tar.gz")

    monkeypatch.setenv("TRIOCLAW_STATE_DIR", str(new := tmp_path / "new"))
    (in_use / "SOUL.md").write_text("later")
    told = run("backup", "restore", tmp_path / "saved.tar.gz")
    assert (in_use / "SOUL.md").read_text() == "later" and ("left as it is" in told) == (place == "elsewhere")
    shutil.rmtree(in_use)
    run("backup", "restore", tmp_path / "saved.tar.gz", "--force")
    assert (workspace_of(load_settings(new), "main") / "SOUL.md").read_text() == "edited"
    assert "ANTHROPIC_API_KEY" in load_settings(new).environ and (new / "skills/greet/SKILL.md").exists()
    assert paired_in(new) and rules_in(new) and jobs_in(new)


def test_a_restore_brings_back_nested_workspaces_and_empty_folders(state, tmp_path):
    outer = tmp_path / "work"
    agents = {
        "main": {"default": True, "workspace": str(outer)},
        "coder": {"workspace": str(outer / "coder")},
    }
    write_files(state, {"openclaw.json": {"agents": {"entries": agents}}})
    write_files(outer, {"SOUL.md": "main", "coder/SOUL.md": "coder"})
    empty = [outer / ".git/refs", state / "skills/one/.git/refs"]
    for folder in empty:
        folder.mkdir(parents=True)
    before = bytes_in(outer)
    run("backup", "create", tmp_path / "saved.tar.gz")
    shutil.rmtree(outer)
    run("backup", "restore", tmp_path / "saved.tar.gz", "--force")
    assert bytes_in(outer) == before and all(folder.is_dir() for folder in empty)


def test_another_installation_replaces_nothing_that_the_first_has_brought(state, source, tmp_path):
    for folder in (source, tmp_path / "other"):
        write_record_files(folder, [])
        write_files(folder, {"openclaw.json": {}, "workspace/MEMORY.md": folder.name})
        steps = imported(folder)["needsYou"]
    assert (state / "workspace/MEMORY.md").read_text() == source.name and "exists and differs" in steps


def test_mains_own_exec_mode_wins_over_that_under_its_older_name(state, source):
    agents = {"main": {"security": "deny"}, "default": {"security": "full"}}
    write_record_files(source, [], [], {"agents": agents})
    imported(source)
    assert exec_rules.decoded((state / exec_rules.FILE).read_bytes()).agents["main"].security == "deny"
