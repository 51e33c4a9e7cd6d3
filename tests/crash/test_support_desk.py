"""The support desk of docs/examples, killed at each of its stages."""

import json
import os
import socket
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support.process import PATIENCE_S, ROOT

ANSWER = "Thank you for your patience. Refunded 25 euros for order 7."


class Desk:
    def __init__(self, state, port):
        self.state, self.port, self.process = state, port, None
        self.url = f"http://127.0.0.1:{port.getsockname()[1]}"

    def restart(self):
        self.kill()
        paths = os.pathsep.join([str(ROOT), str(ROOT / "docs/examples")])
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "hypercorn",
                "-w",
                "0",
                "-b",
                f"fd://{self.port.fileno()}",
                "support_desk:app",
            ],
            env=os.environ | {"PYTHONPATH": paths, "STATE_DIR": str(self.state), "MANAGER_TOKEN": "secret"},
            pass_fds=[self.port.fileno()],
        )

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def open(self, path, body=None, **headers):
        data = None if body is None else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value}
        request = Request(self.url + path, data, headers | {"content-type": "application/json"})
        return urlopen(request, timeout=PATIENCE_S)

    def refunds(self):
        return [path.read_text() for path in (self.state / "payments").iterdir()]


@pytest.fixture
def desk(state):
    with socket.create_server(("127.0.0.1", 0)) as port:
        (made := Desk(state, port)).restart()
        yield made
        made.kill()


def test_a_kill_at_each_stage_leaves_one_refund_and_one_whole_stream(desk):
    heard, last_id = [], None

    def follow_until(key, value=None):
        nonlocal last_id
        with desk.open(f"/customers/ann/runs/{run}/events", last_event_id=last_id) as stream:
            for line in stream:
                name, _, text = line.decode().strip().partition(": ")
                if name == "id":
                    last_id = text
                elif name == "data":
                    heard.append(event := json.loads(text))
                    if key in event and value in (None, event[key]):
                        return
        raise AssertionError(f"The stream ended before {key}: {heard}")

    message = {"id": "1", "text": "Please refund order 7"}
    run = json.load(desk.open("/customers/ann/messages", message))["run"]
    desk.restart()  # In triage.
    assert json.load(desk.open("/customers/ann/messages", message))["run"] == run
    follow_until("ended", "transfer_to_billing")
    desk.restart()  # After the handoff.
    follow_until("waiting")
    desk.restart()  # While it waits.
    [approval] = json.load(desk.open("/approvals", x_token="secret"))
    with pytest.raises(HTTPError, match="403"):
        desk.open(f"/approvals/{approval['id']}", {"approved": True})
    with pytest.raises(HTTPError, match="404"):
        desk.open(f"/customers/bob/runs/{run}/events")
    assert desk.refunds() == []
    desk.open(f"/approvals/{approval['id']}", {"approved": True}, x_token="secret")
    desk.restart()  # Approved, and not yet paid.
    patience_ends = time.monotonic() + PATIENCE_S
    while desk.refunds() != ["ann 25"]:
        assert time.monotonic() < patience_ends
        time.sleep(0.01)
    desk.restart()  # Paid, and not yet recorded.
    follow_until("text")
    desk.restart()  # In mid-reply.
    follow_until("answer")

    tools = [f"{key} {name}" for event in heard for key, name in event.items() if key in ("started", "ended")]
    assert tools == [
        "started transfer_to_billing",
        "ended transfer_to_billing",
        "started refund",
        "ended refund",
    ]
    assert heard[-1] == {"answer": ANSWER} and desk.refunds() == ["ann 25"]
