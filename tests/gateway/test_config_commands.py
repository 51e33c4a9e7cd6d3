import json
import sys

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.config.editing import key_path, value_at, written_config
from tests.support.process import write_config


def config(*args, input=None, status=0):
    result = CliRunner().invoke(main, ["config", *args], input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    "path, typed, value",
    [
        ("gateway.port", "19001", 19001),
        ("gateway.auth.token", "123456", "123456"),
        ("agents.defaults.heartbeat.every", "2h", "2h"),
        ("agents.defaults.heartbeat.to", "-100123", -100123),
        ("commands.ownerAllowFrom[0]", "+4915112345", "+4915112345"),
        ("tools", "{enable: ['web_fetch']}", {"enable": ["web_fetch"]}),
        ("models.providers.x.baseUrl", "http://127.0.0.1:1/v1", "http://127.0.0.1:1/v1"),
    ],
)
def test_a_value_is_read_as_it_was_meant(state, path, typed, value):
    config("set", path, typed)
    assert value_at(written_config(state / "openclaw.json"), key_path(path)) == value


def test_set_and_unset_keep_comments_and_get_reads_the_result(state):
    write_config(state, text := "{\n  // Mine.\n  logging: {level: 'info'},\n}\n")
    config("set", "agents.entries.main.name", "-", input="Zoë\r\n")
    assert config("get", "agents.entries.main.name") == "Zoë\n"
    assert json.loads(config("get", "agents.entries", "--json")) == {"main": {"name": "Zoë"}}
    assert "would be removed" in config("unset", "logging", "--dry-run")
    config("unset", "agents")
    assert (state / "openclaw.json").read_text() == text
    assert 'Did you mean "level"' in config("get", "logging.levl", status=1)
    assert "is not set" in config("unset", "agents", status=1)
    assert "ignores gateway.prot" in config("set", "gateway.prot", "1")


def test_what_would_damage_the_config_is_refused(state):
    write_config(state, {"agents": {"entries": {"a": {"default": True}}}, "tools": {"deny": ["write"]}})
    before = (state / "openclaw.json").read_text()
    assert "would remove a" in config("set", "agents.entries", "{b: {}}", status=1)
    assert "Keep the shell" in config("set", "tools.deny", "[exec]", status=1)
    assert "not JSON" in config("set", "logging.level", "info", "--strict-json", status=1)
    assert "replace a secret" in config("set", "gateway.auth.token", "__OPENCLAW_REDACTED__", status=1)
    assert "a command or a url" in config("set", "mcp.servers.x", "{}", status=1)
    assert (state / "openclaw.json").read_text() == before
    config("set", "agents.entries", "{b: {}}", "--merge")
    config("set", "tools", "{deny: ['exec', 'write']}", "--merge")
    assert written_config(state / "openclaw.json") == {
        "agents": {"entries": {"a": {"default": True}, "b": {}}},
        "tools": {"deny": ["write", "exec"]},
    }


def test_get_shows_no_secret(state, monkeypatch):
    monkeypatch.setenv("BOT", "s3cret")
    ref = {"source": "env", "id": "BOT"}
    server = {
        "args": ["--api-key", "s3cret", "--token=s3cret", "postgres://me:s3cret@db/x", "-v"],
        "env": {"ANY": "s3cret"},
        "headers": {"X-Any": "s3cret"},
        "url": "https://x.test/mcp?k=s3cret",
    }
    plain = {"botToken": "${BOT}", "appToken": ref, "tokenFile": "t", "maxTokens": 5, "sessionKey": "k"}
    secrets = {"password": 73313, "API_KEY": "s3cret", "serviceAccount": {"private_key_id": "s3cret"}}
    write_config(state, {"a": {"server": server, "plain": plain, "list": [secrets]}})
    for path in ("a", "a.server.args[1]", "a.server.env.ANY", "a.list.0.password"):
        shown = config("get", path)
        assert "REDACTED" in shown and "s3cret" not in shown and "73313" not in shown
    assert json.loads(config("get", "a.plain")) == plain


def test_validate_names_a_missing_extra(state, monkeypatch):
    servers = {"files": {"command": "true"}}
    write_config(state, {"mcp": {"servers": servers}, "cluster": {"postgres": "postgresql:///claw"}})
    assert "extra" not in config("validate").replace(str(state), "")
    for module in ("mcp", "psycopg"):
        monkeypatch.setitem(sys.modules, module, None)
    assert all(f"trioclaw[{extra}]" in config("validate") for extra in ("mcp", "cluster"))
