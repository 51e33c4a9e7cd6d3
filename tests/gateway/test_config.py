"""The config, as people write it."""

import random
from contextlib import suppress

import pytest

from gateway.config.agents import agent_specs
from gateway.config.problems import ConfigError
from gateway.config.settings import load_settings
from gateway.config.units import duration_ms, duration_text
from gateway.security.review import review
from tests.support.process import trioclaw, write_config
from tests.support.rig import hang, say
from tests.support.served import serve


def settings_of(state, config, **environ):
    write_config(state, config)
    return load_settings(state, environ)


def problems_of(state, config):
    with pytest.raises(ConfigError) as caught:
        agent_specs(settings_of(state, config))
    return {problem.path: problem.message for problem in caught.value.problems}


def test_comments_a_bom_crlf_includes_and_variables(state):
    write_config(
        state,
        "\ufeff// mine\r\n{session: {$include: ['a.json5', './b.json5'], scope: 'global',}, /* x */}\r\n",
    )
    (state / "a.json5").write_text("{dmScope: 'main', resetTriggers: ['/a']}")
    (state / "b.json5").write_text("{dmScope: '${SCOPE}', resetTriggers: ['$${SCOPE}']}")
    settings = load_settings(state, {"SCOPE": "per-peer"})
    assert (settings.routing.dm_scope, settings.routing.scope) == ("per-peer", "global")
    assert settings.policy.reset_triggers == ["/a", "${SCOPE}"]


def test_all_mistakes_are_told_at_once_with_a_path_and_a_cure(state):
    problems = problems_of(
        state,
        {
            "sesion": {},
            "session": {
                "dmscope": "main",
                "groupScope": "per-grup",
                "idleMinutes": 5,
                "reset": {"timezone": "Europe/Berln"},
            },
            "bindings": [
                {"agentId": "mian", "match": {"channel": "x"}},
                {"agentId": "main", "match": {"chanel": "x"}},
            ],
        },
    )
    for path, cure in {
        "sesion": '"session"',
        "session.dmscope": '"dmScope"',
        "session.groupScope": '"per-group"',
        "session.idleMinutes": "doctor --fix",
        "session.reset.timezone": '"Europe/Berlin"',
        "bindings.1.match.chanel": '"channel"',
        "bindings.0.agentId": '"main"',
    }.items():
        assert cure in problems[path]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{gateway: {auth: {token: "SECRET"}}\n  session: {}}', "Line 2"),
        ("{$include: 'openclaw.json'}", "includes itself"),
        ("{$include: 'missing.json'}", "missing.json"),
        ("[" * 5000, "not valid JSON5"),
        ("{gateway: {port: '80'}}", "gateway.port"),
        ("{gateway: {auth: {token: '${UNSET}'}}}", "gateway.auth.token"),
        ("{gateway: {bind: 'lan', auth: {token: 'SECRET'}}}", "Too weak"),
        ("{agents: {defaults: {model: 'opnai/x'}}}", 'Did you mean "openai"'),
    ],
    ids=range(8),
)
def test_a_bad_config_exits_78_with_its_file_and_no_secret(state, text, told):
    write_config(state, text)
    result = trioclaw("gateway", "--port", "0")
    assert result.returncode == 78 and told in result.stderr and str(state) in result.stderr
    assert "SECRET" not in result.stderr and "Traceback" not in result.stderr


def test_foreign_sections_are_ignored_but_a_limit_is_never_widened(state):
    defaults = {"sandbox": {"mode": "all", "workspaceAccess": "ro"}}
    tools = {"byProvider": {"x": {"deny": ["sessions_send"]}}, "elevated": {"enabled": False}}
    settings = settings_of(
        state, {"talk": {}, "plugins": {"allow": []}, "agents": {"defaults": defaults}, "tools": tools}
    )
    (spec,) = agent_specs(settings)
    names = {one.schema.name for one in spec.tools}
    assert "read" in names and not names & {"write", "sessions_send"} and spec.visibility == "tree"
    assert settings.findings.ignored == ["talk", "plugins", "tools.elevated"]
    assert {"tools.elevated", "agents.defaults.sandbox"} <= {
        warning.path for warning in settings.findings.warnings
    }


@pytest.mark.parametrize(
    ("tools", "names"),
    [
        ({"deny": ["*"]}, set()),
        ({"allow": ["group:fs"], "deny": ["Write"]}, {"read"}),
        ({"profile": "minimal", "alsoAllow": ["read"]}, {"session_status", "read"}),
        ({"allow": ["exec"]}, set()),
    ],
)
def test_allow_and_deny(state, tools, names):
    assert {one.schema.name for one in agent_specs(settings_of(state, {"tools": tools}))[0].tools} == names


@pytest.mark.parametrize(
    ("environ", "provider"),
    [({}, "demo"), ({"OPENAI_API_KEY": "k"}, "openai"), ({"ANTHROPIC_API_KEY": "k"}, "anthropic")],
)
def test_with_no_config_the_environment_picks_the_model(state, environ, provider):
    assert agent_specs(load_settings(state, environ))[0].backend.name.startswith(f"{provider}/")


def test_two_accounts_that_would_share_their_sessions_are_a_mistake(state):
    problems = problems_of(state, {"channels": {"telegram": {"accounts": {"a.b": {}, "a b": {}}}}})
    assert "Rename one" in problems["channels.telegram.accounts.a b"]


def test_settings_reach_the_specs_and_the_policy(state):
    config = {
        "agents": {
            "entries": {
                "a": {"default": True, "memory": {"search": {"rememberAcrossConversations": False}}},
                "b": {},
            }
        },
        "memory": {"search": {"rememberAcrossConversations": True}},
        "tools": {"agentToAgent": {"enabled": True, "allow": ["a"]}},
        "session": {"notifyOnCreate": False, "threadBindings": {"maxAgeHours": 2}},
    }
    settings = settings_of(state, config)
    assert [(spec.recall, spec.reach) for spec in agent_specs(settings)] == [(False, ["a"]), (True, [])]
    assert (settings.policy.notify_on_create, settings.policy.thread_max_age_s) == (False, 7200)
    assert settings.config.agents.defaults.max_concurrent == 256


@pytest.mark.parametrize(
    ("config", "check"),
    [
        ({"channels": {"telegram": {"groupPolicy": "open"}}}, "channels.telegram.groups.open"),
        ({"channels": {"telegram": {"groupPolicy": "open"}}}, "tools.sessions.visibility_wide"),
        ({"channels": {"telegram": {"allowFrom": [1, 2]}}}, "channels.telegram.dm.scope_main_multiuser"),
        (
            {"session": {"dmScope": "per-peer"}, "memory": {"search": {"rememberAcrossConversations": True}}},
            "memory.recall_shared",
        ),
        ({"gateway": {"auth": {"token": "${UNSET}"}}}, "gateway.token_missing"),
        ({"hooks": {"enabled": True, "token": "short"}}, "hooks.token_weak"),
        ({"gateway": {"controlUi": {"allowedOrigins": ["*"]}}}, "gateway.origins_any"),
    ],
)
def test_the_security_audit_finds(state, config, check):
    assert check in [finding.check_id for finding in review(settings_of(state, config))]


@pytest.mark.parametrize(
    ("session", "own", "shared"),
    [
        ({}, {}, True),
        ({}, {"dmScope": "per-peer"}, False),
        ({"dmScope": "per-channel-peer"}, {"dmScope": "main"}, True),
        ({"identityLinks": {"ann": ["telegram:1", "telegram:2"]}}, {}, False),
    ],
)
def test_the_security_audit_follows_each_sender_to_their_session(state, session, own, shared):
    config = {
        "session": session,
        "channels": {"telegram": {"botToken": "1:x", "allowFrom": [1, 2]}},
        "bindings": [{"agentId": "main", "match": {"channel": "telegram"}, "session": own}],
    }
    found = [finding.check_id for finding in review(settings_of(state, config))]
    assert ("channels.telegram.dm.scope_main_multiuser" in found) == shared


@pytest.mark.parametrize("text", ["15m", "1d12h", "1s500ms"])
def test_a_duration_is_shown_as_it_is_written(text):
    assert duration_text(duration_ms(text, "s")) == text


async def test_max_concurrent_caps_the_turns_of_all_agents(state):
    config = {"agents": {"entries": {"a": {}, "b": {}}, "defaults": {"maxConcurrent": 3}}}
    async with serve(state, config, hang) as served:
        runs = [await say(served.host, "hi", f"agent:{agent}:{n}") for agent in "ab" for n in range(2)]
        assert [run.seen.status for run in runs] == ["running"] * 3 + ["queued"]


def test_a_duration_or_a_size_is_read_or_refused_whatever_is_written(state):
    chance, taken = random.Random(1), 0
    pieces = [
        "1",
        "0",
        "9" * 15,
        ".",
        "5",
        "ms",
        "s",
        "m",
        "h",
        "D",
        "kb",
        "G",
        "b",
        " ",
        "\n",
        "-",
        "e9",
        "٣",
        "K",
        "ſ",
    ]
    for _ in range(300):
        key = chance.choice(["pruneAfter", "maxDiskBytes"])
        write_config(
            state,
            {"session": {"maintenance": {key: "".join(chance.choices(pieces, k=chance.randint(1, 4)))}}},
        )
        with suppress(ConfigError):
            retention = load_settings(state).policy.retention
            assert (retention.prune_after_s or 1) > 0 and (retention.max_disk_bytes or 1) > 0
            taken += 1
    assert taken > 20
