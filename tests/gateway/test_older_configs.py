"""A real OpenClaw key gets no false advice, and older or looser spellings are taken or named."""

import pytest

from gateway.config.agents import agent_specs, mcp_servers
from gateway.config.models import Catalog
from gateway.config.problems import ConfigError
from gateway.config.settings import load_settings
from tests.support.process import write_config


def settings_of(state, **by_path):
    config = {}
    for path, value in by_path.items():
        *above, key = path.split("__")
        section = config
        for name in above:
            section = section.setdefault(name, {})
        section[key] = value
    write_config(state, config)
    return load_settings(state, {})


@pytest.mark.parametrize(
    "path",
    [
        "agents.defaults.compaction.mode",
        "agents.defaults.compaction.identifierPolicy",
        "agents.entries.a.sandbox.scope",
        "messages.ackReactionScope",
        "gateway.auth.allowTailscale",
        "gateway.controlUi.allowInsecureAuth",
        "channels.telegram.dms",
        "channels.telegram.accounts.a.dmHistoryLimit",
        "channels.telegram.groups.-1.topics.2.errorPolicy",
        "session.agentToAgent",
        "session.typingMode",
    ],
)
def test_a_real_key_is_only_listed_as_ignored(state, path):
    findings = settings_of(state, **{path.replace(".", "__"): "x"}).findings
    assert (findings.ignored, findings.warnings) == ([path], [])


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("agents.defaults.compaction.modell", '"model"'),
        ("commands.allowFrom", "limit on access"),
        ("channels.telegram.groups.-1.toolsBySender", "limit on access"),
        ("channels.telegram.blockedRoles", "limit on access"),
        ("channels.Telegram", '"telegram"'),
        ("channels.whatsapp", "bridge"),
        ("telegram", "channels.telegram"),
        ("agent", "agents.defaults"),
        ("agents.defaults.tools", "at the top"),
        ("gateway.token", "gateway.auth.token"),
    ],
)
def test_a_typo_a_limit_and_a_moved_key_are_named(state, path, words):
    [warning] = settings_of(state, **{path.replace(".", "__"): {}}).findings.warnings
    assert warning.path == path and words in warning.message


def test_older_keys_and_values_are_taken(state):
    settings = settings_of(
        state,
        gateway__bind="0.0.0.0",
        messages__queue={"mode": "steer-backlog", "byChannel": {"slack": "Collect"}},
        session={"dmScope": "Per_Peer", "threadBindings": {"ttlHours": 2}},
        bindings=[{"agentId": "main", "match": {"provider": "slack", "accountID": "a"}}],
        agents__defaults__compaction__memoryFlush=False,
        models__providers__mine={"baseUrl": "http://127.0.0.1:1", "api": "openai", "models": [{"id": "m"}]},
        mcp__servers={"a": {"type": "http", "url": "http://127.0.0.1:1"}, "b": {"disabled": True}},
    )
    policy, [(server, _)], [spec] = settings.policy, mcp_servers(settings), agent_specs(settings)
    assert (policy.queue.mode, policy.queue.by_channel) == ("followup", {"slack": "collect"})
    assert (settings.bind_host, settings.routing.dm_scope, policy.thread_idle_s) == (
        "0.0.0.0",
        "per-peer",
        7200,
    )
    assert (server.transport, spec.compaction.memory_flush) == ("streamable-http", False)
    assert settings.routing.bindings[0].channel == "slack" and not settings.findings.warnings
    assert settings_of(state, gateway__bind="127.0.0.2").bind_host == "127.0.0.2"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Anthropic/claude-opus-4.6", "anthropic/claude-opus-4-6"),
        ("claude/sonnet-5", "anthropic/claude-sonnet-5"),
        ("claude-sonnet-4-20250514", "anthropic/claude-sonnet-4-20250514"),
        ("openrouter/anthropic/claude-opus-4.6", "openrouter/anthropic/claude-opus-4.6"),
        ("sonnet", "anthropic/claude-sonnet-5"),
        ("Opus", "gemini/gpt-4"),
        ("GPT-4o", "openai/gpt-4o"),
        ("gpt-4", "gemini/gpt-4"),
        ("Gemini/x", "gemini/x"),
        ("z.ai/glm-4.7", "zai/glm-4.7"),
        ("x-ai/grok-4", "xai/grok-4"),
    ],
)
def test_a_model_is_found_as_people_spell_it_and_the_configs_own_names_come_first(state, written, meant):
    settings = settings_of(
        state,
        agents__defaults={"model": written, "models": {"gemini/gpt-4": {"alias": "opus"}}},
        models__providers__gemini={"baseUrl": "http://127.0.0.1:1", "models": [{"id": "gpt-4"}]},
    )
    assert Catalog(settings).full_name(written) == agent_specs(settings)[0].backend.name == meant


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("30 minutes", 1800), ("1h 30min", 5400), ("2 Weeks", 14 * 86400), ("500 milliseconds", 0.5)],
)
def test_a_duration_may_be_spelled_out(state, written, seconds):
    assert (
        settings_of(state, session__maintenance__pruneAfter=written).policy.retention.prune_after_s == seconds
    )


def test_a_month_is_not_taken_for_a_minute(state):
    with pytest.raises(ConfigError, match="a duration"):
        settings_of(state, session__maintenance__pruneAfter="1 month")


def test_an_older_file_variable_and_default_agent_are_named(state):
    state.mkdir()
    (state / "clawdbot.json").write_text("{}")
    warnings = load_settings(state, {"CLAWDBOT_GATEWAY_TOKEN": "x"}).findings.warnings
    assert [one.path for one in warnings] == ["clawdbot.json", "CLAWDBOT_GATEWAY_TOKEN"]
    [warning] = settings_of(state, agents__list=[{"id": "a"}, {"id": "b"}]).findings.warnings
    assert 'default: true to "a"' in warning.message


def test_previews_and_memory_search_that_were_turned_off_stay_off(state):
    settings = settings_of(
        state, channels__telegram__streamMode="off", agents__defaults__memorySearch={"enabled": False}
    )
    assert settings.config.channels.telegram.streaming == "off" and not settings.findings.warnings
    assert "memory_search" not in [one.schema.name for one in agent_specs(settings)[0].tools]


def test_a_variable_may_give_a_number_or_a_switch(state):
    gateway = {"port": "${PORT}", "controlUi": {"enabled": "${UI}"}, "auth": {"token": "${PORT}"}}
    read = settings_of(state, env={"PORT": "80", "UI": "False"}, gateway=gateway).config.gateway
    assert (read.port, read.control_ui.enabled, read.auth.token) == (80, False, "80")


def test_a_proxy_gets_a_models_id_as_it_is_written(state):
    settings = settings_of(state, env__ANTHROPIC_BASE_URL="http://127.0.0.1:1")
    assert Catalog(settings).full_name("anthropic/claude-opus-4.6") == "anthropic/claude-opus-4.6"


def test_a_models_options_follow_its_respelled_name(state):
    models = {"OpenAI/o3": {"params": {"thinking": "high"}}}
    [spec] = agent_specs(settings_of(state, agents__defaults={"model": "o3", "models": models}))
    assert spec.thinking_by_model == {spec.backend.name: "high"}
