"""The programs under docs/examples, run as their readers would."""

import json
import os
import re
import socket
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support.process import PATIENCE_S, ROOT
from tests.support.tutorial import tutorial_program

EXAMPLES = ROOT / "docs" / "examples"
ENV = {"PYTHONPATH": f"{ROOT}{os.pathsep}{EXAMPLES}"}


def start(*args, **options):
    return subprocess.Popen(
        [sys.executable, *args], stdout=subprocess.PIPE, text=True, env=os.environ | ENV, **options
    )


def test_the_supervisor_survives_a_kill_and_repeats_no_finished_work(state):
    with start(EXAMPLES / "supervisor.py", state) as first:
        seen = [first.stdout.readline(), first.stdout.readline()]
        first.kill()
    assert seen == ["researching\n", "writing\n"]
    report = "A report on the facts about tides.\n"
    for expected in (f"writing\n{report}", report):
        assert start(EXAMPLES / "supervisor.py", state).communicate(timeout=PATIENCE_S)[0] == expected


def test_a_custom_backend_calls_a_custom_tool(state):
    said = start(EXAMPLES / "backend_and_tool.py", state).communicate(timeout=PATIENCE_S)[0].splitlines()
    assert said[1] == "Which order?" and "There is no order 8." in said[4]
    assert said[-2:] == ["[refund]", "Refunded 25 euros."]


def test_fastapi_serves_through_the_bridge_and_closes_the_store(state, monkeypatch):
    monkeypatch.setenv("STATE_DIR", str(state))
    with socket.create_server(("127.0.0.1", 0)) as port:
        url, bind = f"http://127.0.0.1:{port.getsockname()[1]}", f"fd://{port.fileno()}"
        server = start("-m", "hypercorn", "-w", "0", "-b", bind, "fastapi_app:app", pass_fds=[port.fileno()])
    try:
        post = Request(f"{url}/chat/ann", b'{"id": "1", "text": "hi"}', {"content-type": "application/json"})
        (run,) = {json.load(urlopen(post, timeout=PATIENCE_S))["run"] for _ in range(2)}
        assert urlopen(f"{url}/runs/{run}").read() == b"You said: hi"
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"{url}/runs/other")
    finally:
        server.terminate()
        server.communicate(timeout=PATIENCE_S)
    assert server.returncode == 0 and not list(state.rglob("*-wal"))


def test_the_tutorial_prints_what_its_comments_say(tmp_path):
    program = tutorial_program()
    (tmp_path / "tutorial.py").write_text(program)
    expected = re.findall(r"print\(.*\)  # (.*)", program)
    printed = start("tutorial.py", cwd=tmp_path).communicate(timeout=PATIENCE_S)[0]
    assert printed.splitlines() == expected and len(expected) > 8
