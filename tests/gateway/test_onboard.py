import json
import os
import plistlib
import pty
import re
import select
import shutil
import signal
import subprocess
import threading
import time

import pytest
import trio
from click.testing import CliRunner

from gateway.cli import main
from gateway.config.env_editing import set_variables
from gateway.config.settings import load_settings
from tests.support.model import delta, event
from tests.support.process import PATIENCE_S, ROOT, TRIOCLAW, write_config
from tests.support.served import serve
from tests.support.services.telegram import Telegram

KEY = "sk-a-key-for-tests"
CALL = {"index": 0, "id": "1", "function": {"name": "ping", "arguments": '{"word": "hello"}'}}
REFUSAL = (401, {}, {"error": {"message": "Wrong key."}})


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path, model):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    model.steps = [[delta(tool_calls=[CALL]), delta("tool_calls"), event("[DONE]")]]
    monkeypatch.setattr(
        "gateway.cli.onboard.pairing.start_logging", lambda _: None
    )  # It would outlast the test.
    return tmp_path / "home"


@pytest.fixture
def telegram(http_server):
    return Telegram(http_server)


def onboard(*args, input=None, status=0):
    result = CliRunner().invoke(main, ["onboard", *args], input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert KEY not in result.output and "SECRET" not in result.output
    return result.output


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def code_for(telegram, person):
    telegram.post(person, person, "Hello")
    deadline = time.monotonic() + PATIENCE_S
    while not telegram.sent and time.monotonic() < deadline:
        time.sleep(0.02)
    return re.search(r"\b[A-Z2-9]{8}\b", telegram.sent[-1]["text"])[0]


def test_flags_set_up_everything_and_a_second_run_changes_nothing(state, tmp_path, model, telegram):
    write_config(state, "// Mine.\n{}\n")
    flags = ["--model", "local/m", "--base-url", model.url, "--api-key", KEY, "--service", "systemd"]
    flags += ["--channel", "telegram", "--token", telegram.token, "--channel-url", telegram.url]
    flags += ["--allow-from", "11", "--tools", "web_fetch,cron"]
    telegram.post(11, 11, "This waits for the gateway.")
    assert "calls tools" in onboard(*flags)
    settings, text = load_settings(state), (state / "openclaw.json").read_text()
    assert settings.config.agents.defaults.model == "local/m"
    assert settings.config.tools.enable == ["web_fetch", "automations"]
    assert settings.config.channels.telegram.bot_token == telegram.token
    assert (settings.environ["LOCAL_API_KEY"], len(telegram.updates)) == (KEY, 1)
    assert text.startswith("// Mine.") and KEY not in text and telegram.token not in text
    assert (state / ".env").stat().st_mode & 0o777 == 0o600
    before = files(tmp_path)
    onboard(*flags)
    onboard(input="\n" * 20)
    assert files(tmp_path) == before


@pytest.mark.parametrize("unstarted_service", ["slack", "discord"], indirect=True)
async def test_other_services_are_tried_too(state, unstarted_service, nursery):
    await unstarted_service.start(nursery)
    [(name, keys)] = unstarted_service.config.items()
    flags = ["--channel", name, "--channel-url", keys["apiRoot"], "--app-token", keys.get("appToken", "")]
    said = await trio.to_thread.run_sync(onboard, *flags, "--token", keys.get("token") or keys["botToken"])
    assert "Connected." in said and f"pairing approve {name}" in said


def test_a_key_that_fails_does_not_replace_one_that_works(state, model, telegram, monkeypatch):
    with monkeypatch.context() as shell:
        shell.setenv("OPENAI_BASE_URL", model.url)
        shell.setenv("OPENAI_API_KEY", KEY)
        shell.setenv("OPENAI_MODEL", "m")
        onboard("--non-interactive")
    assert load_settings(state).environ["OPENAI_API_KEY"] == KEY
    before, model.steps = files(state), [REFUSAL]
    assert "--no-test" in onboard("--api-key", "sk-wrong", status=1)
    assert "Check its token" in onboard(
        "--channel=telegram", "--token=2:X", "--channel-url", telegram.url, status=1
    )
    assert "Problem" in onboard(input="\n\n\nsk-wrong\nskip\n")
    assert files(state) == before
    onboard("--api-key", "sk-untried", "--no-test")
    assert load_settings(state).environ["OPENAI_API_KEY"] == "sk-untried"


def test_a_service_does_not_lose_what_the_working_directory_gave(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("TELEGRAM_BOT_TOKEN=1:a\nBOT_NAME=Molty")
    write_config(state, {"agents": {"entries": {"main": {"name": "${BOT_NAME}"}}}})
    assert "BOT_NAME is not set" in onboard("--channel=telegram", "--service=systemd", "--no-test")
    assert (state / ".env").read_text() == "TELEGRAM_BOT_TOKEN=1:a\n"


def test_another_try_needs_only_the_key_again(state, model):
    model.steps.insert(0, REFUSAL)
    onboard(input=f"local\nm\n{model.url}\nsk-wrong\nretry\n\n\n\n{KEY}\n")
    settings = load_settings(state)
    assert (settings.config.agents.defaults.model, settings.environ["LOCAL_API_KEY"]) == ("local/m", KEY)
    assert settings.config.models.providers["local"].base_url == model.url


def test_matrix_takes_the_owners_id_in_place_of_pairing(state, synapse):
    answers = ["none", "matrix", synapse.url, synapse.token("bot"), synapse.people["ann"]]
    assert "Connected." in onboard(input="\n".join(answers))
    assert load_settings(state).config.channels.matrix.allow_from == [synapse.people["ann"]]


@pytest.mark.parametrize(
    "flags, status, why",
    [
        ("--model antropic", 1, 'Did you mean "anthropic"'),
        ("--model openai", 1, "OPENAI_API_KEY"),
        ("--model local/m", 1, "--base-url"),
        ("--channel telegram", 1, "--token"),
        ("--channel matrix --token x", 1, "--allow-from"),
        ("--token x", 2, "need --channel"),
        ("--tools exce", 2, 'Did you mean "exec"'),
    ],
)
def test_a_wrong_flag_is_explained_and_saves_nothing(tmp_path, flags, status, why):
    assert why in onboard(*flags.split(), status=status)
    assert not files(tmp_path)


async def test_whoever_types_the_code_is_the_owner_and_is_answered(state, telegram):
    write_config(state, {"channels": {"telegram": {"apiRoot": telegram.url}}})
    reading, writing = os.pipe()

    def person():
        with open(writing, "w", buffering=1) as keyboard:
            keyboard.write(f"none\ntelegram\n{telegram.token}\nWRONG\n")
            keyboard.write(code_for(telegram, 13).lower() + "\n")

    threading.Thread(target=person, daemon=True).start()
    with open(reading, "rb", buffering=0) as answers:
        said = await trio.to_thread.run_sync(lambda: onboard(input=answers))
    assert "Paired 13, as the owner" in said and "Turned on: none" in said
    async with serve(state, json.loads((state / "openclaw.json").read_text())):
        await telegram.say("eve", "Again")
        while not any("Again" in reply for reply in await telegram.replies("eve")):
            await trio.sleep(0.02)


def test_other_lines_of_the_env_file_stay(state):
    state.mkdir()
    (state / ".env").write_bytes(b'# Mine\r\n\r\nexport A=old\r\nB="two\r\nA=lines"\r\nC=3')
    assert set_variables(state, {"A": "new", "C": "3", "D": "it's#\\$x"}) == ["A", "D"]
    assert (
        (state / ".env")
        .read_bytes()
        .startswith(b'# Mine\r\n\r\nexport A=new\r\nB="two\r\nA=lines"\r\nC=3\r\n')
    )
    assert load_settings(state).environ["D"] == "it's#\\$x"


def test_the_unit_lets_the_gateway_drain_and_the_manuals_unit_matches_it(tmp_path, home, monkeypatch):
    monkeypatch.setenv("TRIOCLAW_STATE_DIR", str(state := tmp_path / "100% my state"))
    (unit := home / ".config/systemd/user/trioclaw.service").parent.mkdir(parents=True)
    unit.write_text("# My own")
    onboard("--service", "systemd")
    assert unit.with_suffix(".service.bak").read_text() == "# My own"
    lines = set(unit.read_text().splitlines())
    assert {"KillMode=mixed", "Wants=network-online.target", "ExecReload=/bin/kill -HUP $MAINPID"} <= lines
    own = ("ExecStart=", "WorkingDirectory=", "Environment=", "WantedBy=")
    manual = (ROOT / "docs/operations.md").read_text().splitlines()
    assert {line for line in lines if not line.startswith(own)} <= set(manual)
    assert f"WorkingDirectory={tmp_path}/100%% my state" in lines

    onboard("--service", "launchd")
    agent = plistlib.loads((home / "Library/LaunchAgents/trioclaw.gateway.plist").read_bytes())
    assert agent["EnvironmentVariables"]["TRIOCLAW_STATE_DIR"] == str(state)
    assert shutil.which(agent["ProgramArguments"][0])


class Terminal:
    def __init__(self):
        self.end, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [*TRIOCLAW, "onboard"],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=ROOT,
            start_new_session=True,
            # A suite that runs in a shell's background ignores SIGINT, and its children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)
        self.shown, self._seen = "", 0

    def answer(self, question, text=None):
        while question not in self.shown[self._seen :]:
            assert select.select([self.end], [], [], PATIENCE_S)[0], self.shown
            self.shown += os.read(self.end, 4096).decode()
        self._seen = self.shown.index(question, self._seen) + len(question)
        if text is not None:
            os.write(self.end, f"{text}\n".encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.end)


@pytest.mark.long
def test_on_a_terminal_keys_are_hidden_and_ctrl_c_loses_no_finished_step(state, model, telegram):
    write_config(state, {"channels": {"telegram": {"apiRoot": telegram.url}}})
    with Terminal() as terminal:
        answers = {"Provider [": "local", "Model [": "m", "Its URL": model.url, "API key": KEY}
        for question, text in (answers | {"Chat service": "telegram", "Bot token": telegram.token}).items():
            terminal.answer(question, text)
        terminal.answer("The code")
        code = code_for(telegram, 13)
        terminal.process.send_signal(signal.SIGINT)
        terminal.answer("Stopped.")
        assert terminal.process.wait(PATIENCE_S) == 130
        assert not re.search(f"{KEY}|SECRET|Traceback", terminal.shown)
    with Terminal() as terminal:
        answers = dict.fromkeys(["Provider [local]", "Model [m]", "Its URL", "API key"], "")
        answers |= {"Chat service": "telegram", "Bot token": "", "The code": code, "exec:": "y"}
        answers |= dict.fromkeys(["web_fetch:", "web_search:", "automations:", "message:", "Write "], "")
        for question, text in answers.items():
            terminal.answer(question, text)
        terminal.answer("Done.")
        assert terminal.process.wait(PATIENCE_S) == 0
        assert "Paired 13" in terminal.shown
    assert load_settings(state).config.tools.enable == ["exec"]
