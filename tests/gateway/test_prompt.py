"""The workspace and the prompt, as the config sets them."""

import json
import os
import tarfile
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from actors import Route
from gateway.config.agents import agent_specs
from gateway.config.problems import ConfigError
from gateway.config.settings import load_settings
from gateway.migrate import backup
from gateway.migrate.importing import Import
from gateway.migrate.settling import settle
from gateway.migrate.starter import STARTER_FILES, create_workspaces
from tests.support.process import until, write_config
from tests.support.served import serve, turn
from tests.support.services.telegram import Telegram


def settings_of(state, config):
    write_config(state, config)
    return load_settings(state)


def specs_of(state, config):
    return {spec.id: spec for spec in agent_specs(settings_of(state, config))}


async def test_a_new_gateway_knows_its_files_and_the_users_date(process, model, state):
    zone = ZoneInfo("Pacific/Kiritimati")
    process.config["agents"] = {"defaults": {"userTimezone": zone.key}}
    await process.start()
    (state / "workspace/USER.md").write_text("Her name is Ann.")
    days = {datetime.now(zone).date()}
    async with process.connect() as client:
        assert await turn(client, "main", "What day is it?") == "re: What day is it?"
    days.add(datetime.now(zone).date())
    system, envelope, _ = (message["content"] for message in model.requests[0]["messages"])
    assert STARTER_FILES["IDENTITY.md"].strip() in system and "Her name is Ann." in system
    assert zone.key in envelope and any(f"{day:%A} {day}" in envelope for day in days)


def test_only_a_workspace_that_does_not_exist_gets_starter_files(state):
    entries = {"main": {"default": True}, "old": {}}
    settings = settings_of(state, {"agents": {"defaults": {"skipBootstrap": True}, "entries": entries}})
    create_workspaces(settings)
    agent_specs(settings)
    assert os.listdir(state) == ["openclaw.json"]
    (state / "workspace-old").mkdir()
    defaults = {"skipOptionalBootstrapFiles": ["USER.md"]}
    settings = settings_of(state, {"agents": {"defaults": defaults, "entries": entries}})
    create_workspaces(settings)
    (state / "workspace/SOUL.md").unlink()
    (state / "workspace/AGENTS.md").write_text("mine")
    create_workspaces(settings)
    found = sorted(path.relative_to(state).as_posix() for path in state.glob("*/*"))
    assert found == ["workspace/AGENTS.md", "workspace/IDENTITY.md"]
    assert (state / "workspace/AGENTS.md").read_text() == "mine"


def test_a_workspace_that_cannot_be_created_only_warns(state, caplog):
    create_workspaces(settings_of(state, {"agents": {"defaults": {"workspace": "openclaw.json/w"}}}))
    assert "Cannot create the workspace" in caplog.text


@pytest.mark.parametrize("edited", [False, True])
def test_an_import_replaces_starter_files_that_nobody_edited_and_skips_pipes(state, tmp_path, edited):
    create_workspaces(settings_of(state, {}))
    if edited:
        (state / "workspace/USER.md").write_text("Ann")
    (theirs := tmp_path / "source/workspace").mkdir(parents=True)
    (theirs / "SOUL.md").write_text("theirs")
    os.mkfifo(theirs / "pipe")
    settle(theirs.parent, state, tmp_path, Import(None), dry_run=False)
    assert set(os.listdir(state / "workspace")) == (set(STARTER_FILES) if edited else {"SOUL.md"})


def test_a_backup_takes_nothing_that_was_swapped_in_while_it_ran(state, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (outside / "note").write_text("SECRET")
    (state / "workspace/folder").mkdir(parents=True)
    for name in ("folder/note", "kept", "link", "pipe", os.fsdecode(b"\xff")):
        (state / "workspace" / name).write_text("ours")
    copy = backup._copy

    def after_a_swap(state_dir, path, scratch):
        if path.name != "kept":
            path.unlink()
        if path.name == "note":
            path.parent.rmdir()
            path.parent.symlink_to(outside)
        elif path.name == "link":
            path.symlink_to(outside / "note")
        elif path.name == "pipe":
            os.mkfifo(path)
        return copy(state_dir, path, scratch)

    monkeypatch.setattr(backup, "_copy", after_a_swap)
    manifest = backup.create(state, tmp_path / "saved.tar.gz")
    with tarfile.open(tmp_path / "saved.tar.gz") as tar:
        assert tar.getnames() == ["workspace/kept", backup.MANIFEST]
    assert len(manifest.left_out) == 4


def test_a_workspace_is_untrusted_for_every_agent_that_shares_it_with_a_shell(state):
    entries = {
        "shell": {"default": True, "workspace": "all/shared", "tools": {"enable": ["exec"]}},
        "same": {"workspace": "link"},
        "above": {"workspace": "all"},
        "apart": {"workspace": "all/shared-not"},
    }
    state.mkdir()
    (state / "link").symlink_to("all/shared")
    specs = specs_of(state, {"agents": {"entries": entries}})
    assert [name for name, spec in specs.items() if not spec.untrusted_workspace] == ["apart"]
    with pytest.raises(ConfigError, match=r"inner\.workspace: It lies inside the workspace of shell"):
        specs_of(state, {"agents": {"entries": entries | {"inner": {"workspace": "all/shared/inner"}}}})


def test_an_agent_overrides_the_shared_keys(state, monkeypatch):
    monkeypatch.setenv("TZ", ":Asia/Tokyo")
    defaults = {"bootstrapMaxChars": 500, "bootstrapTotalMaxChars": 900, "contextInjection": "never"}
    entries = {
        "a": {"default": True},
        "b": {"bootstrapMaxChars": 700, "contextInjection": "continuation-skip"},
    }
    specs = specs_of(state, {"agents": {"defaults": defaults, "entries": entries}}).values()
    assert [
        (one.prompt.file_max_chars, one.prompt.total_max_chars, one.workspace_prompt, one.timezone)
        for one in specs
    ] == [(500, 900, False, "Asia/Tokyo"), (700, 900, True, "Asia/Tokyo")]


def test_mistakes_in_keys_that_were_once_ignored_only_warn(state):
    defaults = {
        "userTimezone": "Europe/Berlinn",
        "bootstrapMaxChars": "many",
        "skipBootstrap": 1,
        "heartbeat": {"model": "nowhere/model"},
    }
    channels = {"matrix": {"rooms": {"!a": {"systemPrompt": ["x"]}}}}
    config = {"agents": {"defaults": defaults}, "channels": channels, "hooks": {"internal": 7}}
    (spec,) = agent_specs(settings := settings_of(state, config))
    warned = {problem.path.rpartition(".")[2]: problem.message for problem in settings.findings.warnings}
    assert set(warned) == {*defaults, "model", "systemPrompt", "internal"} - {"heartbeat"}
    assert "Europe/Berlin" in warned["userTimezone"]
    assert spec.heartbeat.backend is None and not spec.compaction.carry_over


def test_the_keys_of_heartbeats_and_the_summary_reach_the_agent(state):
    beat = {"model": "local/small", "activeHours": {"start": "08:00"}}
    config = {
        "agents": {"defaults": {"userTimezone": "europe/berlin", "model": "local/big", "heartbeat": beat}},
        "models": {"providers": {"local": {"baseUrl": "http://127.0.0.1:1/v1", "models": [{"id": "big"}]}}},
        "hooks": {"internal": {"entries": {"session-memory": {"enabled": True}}}},
    }
    spec = specs_of(state, config)["main"]
    assert (spec.heartbeat.backend.name, spec.heartbeat.timezone) == ("local/small", "Europe/Berlin")
    assert spec.compaction.carry_over and spec.model_names() == ["local/big"]


def test_each_service_has_prompts_for_its_groups(state):
    topics = {"1": {"systemPrompt": "general"}, "7": {"systemPrompt": "seven"}}
    groups = {"*": {"systemPrompt": "any"}, "-1": {"systemPrompt": "own", "topics": topics}, "-2": {}}
    channels = {
        "telegram": {"groups": groups},
        "slack": {"accounts": {"work": {"channels": {"C1": {"systemPrompt": "slack"}}}}},
        "matrix": {"rooms": {"!a:x": {"systemPrompt": "matrix"}}},
        "bridge": {"accounts": {"irc": {"groups": {"#a": {"systemPrompt": "irc"}}}}},
    }
    for_group = specs_of(state, {"channels": channels})["main"].prompt.for_group
    expected = {
        Route("telegram", "-1", "default", "7"): "own\n\nseven",
        Route("telegram", "-1", "default", "8"): "own",
        Route("telegram", "-1", "default"): "own\n\ngeneral",
        Route("telegram", "-2"): "any",
        Route("slack", "C1", "work", "1.5"): "slack",
        Route("slack", "C1", "default"): "",
        Route("matrix", "!a:x", "default"): "matrix",
        Route("bridge-irc", "#a", "default"): "irc",
    }
    assert {route: for_group(route) for route in expected} == expected


async def test_a_telegram_group_gets_its_prompt_and_a_direct_chat_its_speaker(state, http_server):
    telegram = Telegram(http_server)
    telegram.config["telegram"]["groups"] = {"-100": {"systemPrompt": "Speak French."}}
    async with serve(state, {"channels": telegram.config}) as served:
        for chat in ("room", "ann"):
            await telegram.say(chat, "hi")
            await until(lambda chat=chat: telegram.replies(chat))
    group, direct = served.backend.requests
    assert "Speak French." in group.system and "Speak French." not in direct.system
    assert 'group chat "-100" on telegram' in group.messages[-2].text
    assert '"Ann" (id "telegram:11"), in a direct chat on telegram' in direct.messages[-2].text


async def test_a_hooks_model_is_used_and_an_unknown_one_is_refused(state, model):
    config = {
        "hooks": {"enabled": True, "token": "a-token-for-webhooks"},
        "models": {
            "providers": {"local": {"baseUrl": model.url, "models": [{"id": "big"}, {"id": "small"}]}}
        },
    }
    async with serve(state, config) as served:
        bad, good = [
            await served.http(
                "POST",
                "/hooks/agent",
                {"message": "hi", "model": name},
                authorization="Bearer a-token-for-webhooks",
            )
            for name in ("local/none", "local/small")
        ]
        assert "local/small" in json.loads(bad.body)["warning"]
        for response in (bad, good):
            run = served.host.run("main", json.loads(response.body)["runId"])
            assert (await run.result()).status == "answered"
    assert [body["model"] for body in model.requests] == ["small"] and len(served.backend.requests) == 1
