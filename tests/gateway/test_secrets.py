"""Secrets come from .env, the config's env, files and programs, and no message shows one."""

import json
import os

import pytest

import actors
from gateway.access.tokens import configured_token
from gateway.channels.catalog import make_adapters
from gateway.config.agents import agent_specs, mcp_servers
from gateway.config.models import Catalog
from gateway.config.secret_files import secret_files
from gateway.config.settings import load_settings
from gateway.security.review import loose_files
from gateway.tools.python import check_python_tools
from tests.support.process import write_config

HIDDEN = "hunter2-0123456789"


@pytest.fixture(autouse=True)
def work(tmp_path, state, monkeypatch):
    state.mkdir(0o700)
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return folder


def settings_of(state, config, **environ):
    write_config(state, config)
    return load_settings(state, environ)


def told(settings):
    return "\n".join(map(str, settings.findings.errors + settings.findings.warnings))


def private(file, text, mode=0o600):
    file.write_text(text)
    file.chmod(mode)
    return str(file)


def program(state, script, **more):
    return {"source": "exec", "command": private(state / "vault", f"#!/bin/sh\n{script}\n", 0o700), **more}


def with_token(state, provider, secret_id, **environ):
    ref = {"source": provider["source"], "provider": "mine", "id": secret_id}
    config = {"secrets": {"providers": {"mine": provider}}, "gateway": {"auth": {"token": ref}}}
    return settings_of(state, config, **environ)


def test_the_first_source_to_set_a_variable_wins(state, work):
    (work / ".env").write_text("A=work\nB=work\nC=\n")
    (state / ".env").write_text("A=state\nB=state\nC=state\n")
    own = dict.fromkeys("ABCD", "config") | {"E": "${C}!", "OPENAI_API_KEY": "${UNSET}"}
    settings = settings_of(state, {"env": {"vars": own}}, A="process", B="")
    assert settings.environ == {"A": "process", "B": "work", "C": "state", "D": "config", "E": "state!"}
    assert "C" not in os.environ


@pytest.mark.parametrize(
    "name",
    ["OPENAI_API_KEY", "MINE_API_KEY", "OPENAI_BASE_URL", "TRIOCLAW_GATEWAY_TOKEN", "PATH", "https_proxy"],
)
def test_the_working_directory_gives_no_key_address_or_control(state, work, name):
    (work / ".env").write_text(f"{name}={HIDDEN}")
    settings = settings_of(state, {"models": {"providers": {"mine": {}}}})
    assert not settings.environ and name in told(settings) and HIDDEN not in told(settings)


def test_the_state_folders_file_is_trusted_also_from_within_it(state, monkeypatch):
    monkeypatch.chdir(state)
    private(state / ".env", f"ANTHROPIC_API_KEY={HIDDEN}", 0o644)
    settings = load_settings(state, {})
    assert agent_specs(settings)[0].backend.name.startswith("anthropic/") and not told(settings)
    assert actors.without_secrets(HIDDEN) == "[secret]"
    assert state / ".env" in [path for _, path, _ in loose_files(state)]


def test_a_dotenv_is_read_as_people_write_it_and_a_bad_line_is_named(state, work):
    (work / ".env").mkdir()
    lines = ["\ufeffexport A = 'a b' # why", "# note", 'B="x#${A}"', "", HIDDEN, f"C=“{HIDDEN}”", "D=d==  "]
    (state / ".env").write_bytes("\r\n".join(lines).encode())
    settings = load_settings(state, {})
    assert settings.environ == {"A": "a b", "B": "x#${A}", "D": "d=="}
    assert [one.message[:6] for one in settings.findings.warnings] == ["Line 5", "Line 6"]
    assert HIDDEN not in told(settings)
    (state / ".env").write_text("A=1", encoding="utf-16")
    assert "Save it as UTF-8" in told(load_settings(state, {}))


@pytest.mark.parametrize(
    "written", ["${MY_KEY}", "$MY_KEY", "secretref-env:MY_KEY", {"source": "env", "id": "MY_KEY"}]
)
def test_a_variable_gives_the_secret_and_its_name_never_does(state, written):
    config = {"gateway": {"auth": {"token": written}}}
    settings = settings_of(state, config)
    assert configured_token(settings) is None and settings.findings.errors and "MY_KEY" in told(settings)
    (state / ".env").write_text("MY_KEY=$ECRET")
    assert configured_token(settings_of(state, config)) == "$ECRET"


@pytest.mark.parametrize("password", ["$UPER123", "$ECRET", "$UPER_SAFE_1"])
def test_a_password_that_begins_with_a_dollar_stays_a_password(state, password):
    settings = settings_of(state, {"gateway": {"auth": {"token": password}}})
    assert configured_token(settings) == password and not settings.findings.errors
    assert "gateway.auth.token: No variable" in told(settings) and password[1:] not in told(settings)


def test_no_file_takes_over_in_silence(state, work):
    (work / ".env").write_text(f"A={HIDDEN}\nC=1")
    (state / ".env").write_text(f"A=1\nB={HIDDEN}\nC=1\nD=1\nE=1")
    private(state / "bot", f"1:{HIDDEN}")
    telegram = {"botToken": "2:other", "tokenFile": "bot"}
    settings = settings_of(state, {"env": {"B": "1", "C": "1"}, "channels": {"telegram": telegram}}, E="2")
    make_adapters(settings)
    assert [one.message[:14] for one in settings.findings.warnings] == [
        f"It overrides {one}" for one in "ABa"
    ]
    assert settings.findings.dotenv_lines == [f"Set by {work}/.env: A, C", f"Set by {state}/.env: B, D"]
    assert HIDDEN not in told(settings)


def test_a_dotenv_that_a_model_could_write_is_not_read(state, work):
    (work / ".env").write_text("PLACE=/elsewhere\nTELEGRAM_BOT_TOKEN=1:planted")
    config = {"env": {"PLACE": str(work)}, "agents": {"defaults": {"workspace": "${PLACE}"}}}
    settings = settings_of(state, config)
    assert settings.environ == {"PLACE": str(work)} and "in an agent's workspace" in told(settings)


def test_a_python_tool_that_misses_a_variable_of_the_dotenv_is_told_why(state):
    (state / ".env").write_text("SHOP_KEY=1")
    (state / "shop.py").write_text("import os\nos.environ['SHOP_KEY']")
    check_python_tools(settings := settings_of(state, {"tools": {"python": ["shop.py"]}}))
    assert "needs SHOP_KEY, and os.environ lacks" in told(settings)


def test_a_reference_serves_wherever_a_secret_is_taken(state):
    file = private(state / "keys.json", json.dumps({"a/b": [f"1:{HIDDEN}"]}))
    ref = {"source": "file", "id": "/a~1b/0"}
    settings = settings_of(
        state,
        {
            "secrets": {
                "providers": {"f": {"source": "file", "path": "keys.json"}},
                "defaults": {"file": "f"},
            },
            "models": {"providers": {"openai": {"apiKey": ref}}},
            "channels": {"telegram": {"botToken": ref}, "slack": {"botToken": ref, "appToken": ref}},
            "mcp": {"servers": {"m": {"command": "m", "env": {"K": ref, "N": True}, "headers": {"H": ref}}}},
        },
    )
    [(server, _)] = mcp_servers(settings)
    assert {server.env["K"], server.headers["H"], Catalog(settings).endpoint("openai/x").key} == {
        f"1:{HIDDEN}"
    }
    assert len(make_adapters(settings)) == 2 and not told(settings) and not settings.findings.ignored
    assert list(map(str, secret_files(settings))) == [file]


def test_a_token_file_may_come_from_windows(state):
    private(state / "bot", f"\ufeff1:{HIDDEN}\r\n")
    assert make_adapters(settings_of(state, {"channels": {"telegram": {"tokenFile": "bot"}}}))


def test_a_program_is_asked_once_when_needed_and_sees_only_what_is_passed(state):
    script = (
        """read -r asked; echo "$asked" >> asked; echo '{"protocolVersion":1,"values":{"a#b":"'$X$Y$Z'"}}'"""
    )
    settings = with_token(state, program(state, script, passEnv=["X"], env={"Z": "z"}), "a#b", X="x", Y="y")
    assert not (state / "asked").exists()
    assert configured_token(settings) == configured_token(settings) == "xz"
    assert json.loads((state / "asked").read_text()) == {
        "protocolVersion": 1,
        "provider": "mine",
        "ids": ["a#b"],
    }


@pytest.mark.parametrize("secret", [HIDDEN, "1e10"])
def test_a_file_or_a_program_may_give_the_bare_secret(state, secret):
    file = {"source": "file", "path": private(state / "key", f"{secret}\n"), "mode": "singleValue"}
    for provider in (file, program(state, f"echo {secret}", jsonOnly=False)):
        assert configured_token(with_token(state, provider, "value")) == secret


@pytest.mark.parametrize(
    ("script", "more", "cure"),
    [
        (f"echo {HIDDEN}; echo {HIDDEN} >&2; exit 3", {}, "status 3"),
        (f"echo {HIDDEN}", {}, "jsonOnly: false"),
        (f"""echo '{{"protocolVersion":1,"errors":{{"a":{{"code":"{HIDDEN}"}}}}}}'""", {}, "Check the id"),
        ("""echo '{"protocolVersion":1,"errors":{"a":{"code":"NOT_FOUND"}}}'""", {}, "NOT_FOUND"),
        ("/bin/sleep 30", {"timeoutMs": 50}, "timeoutMs"),
        (f"echo {HIDDEN}", {"maxOutputBytes": 5}, "maxOutputBytes"),
        ("", {"trustedDirs": ["/nowhere"]}, "outside"),
        ("echo x", {"trustedDirs": "/nowhere", "jsonOnly": False}, "has a mistake"),
        ("", {"command": "vault"}, "absolute path"),
        ("", {"command": f"/no/vault --password {HIDDEN}"}, "args"),
        ("", {"source": "store"}, "not supported"),
        ("", {"source": "env", "allowlist": []}, "allowlist"),
    ],
)
def test_a_provider_that_fails_is_explained_without_its_output(state, script, more, cure):
    settings = with_token(state, program(state, script, **more), "a", a=HIDDEN)
    assert configured_token(settings) is None
    assert cure in settings.findings.errors[0].message and HIDDEN not in told(settings)


@pytest.mark.parametrize(
    ("text", "mode", "secret_id", "cure"),
    [
        (HIDDEN, 0o600, "/a", "not valid JSON"),
        (HIDDEN, 0o600, "value", "singleValue"),
        (json.dumps({"a": {"b": HIDDEN}}), 0o600, "/a", "no text"),
        (json.dumps({"a": HIDDEN}), 0o666, "/a", "chmod go-w"),
    ],
)
def test_a_file_that_fails_is_explained_without_its_content(state, text, mode, secret_id, cure):
    settings = with_token(state, {"source": "file", "path": private(state / "key", text, mode)}, secret_id)
    assert configured_token(settings) is None
    assert cure in settings.findings.errors[0].message and HIDDEN not in told(settings)


def test_a_failed_reference_turns_off_only_its_owner_and_no_other_key_stands_in(state):
    ref = {"source": "store", "provider": "default", "id": "KEY"}
    config = {
        "channels": {"telegram": {"botToken": ref}},
        "models": {"providers": {"openai": {"apiKey": ref}}},
    }
    settings = settings_of(state, config, TELEGRAM_BOT_TOKEN="1:x", OPENAI_API_KEY="k")
    assert agent_specs(settings) and not make_adapters(settings)
    assert Catalog(settings).endpoint("openai/x").key is None
    assert "channels.telegram.botToken: OpenClaw's secret store" in told(settings)
