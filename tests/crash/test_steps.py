"""A kill at each step of a turn with a tool, compaction and a subagent."""

import signal
import subprocess
import sys

import pytest

from actors import StoreView
from tests.support.process import PATIENCE_S, ROOT


def run_host(state, step):
    command = [sys.executable, "-m", "tests.crash.dying_host", state, step]
    return subprocess.run(command, cwd=ROOT, timeout=PATIENCE_S, capture_output=True, text=True)


@pytest.mark.parametrize(
    "step",
    [
        "before the intent",
        "after the intent of pay",
        "inside the tool",
        "after the result of pay",
        "inside compaction",
        "after compaction",
        "after the intent of sessions_spawn",
        "after the result of sessions_spawn",
        "before the answer",
        "before the announcement",
    ],
)
def test_the_unsafe_tool_runs_at_most_once_and_the_user_gets_one_answer(state, step):
    assert run_host(state, step).returncode == -signal.SIGKILL
    second = run_host(state, "nowhere")
    assert (second.returncode, second.stderr) == (0, "")  # The model would have logged an invalid request.
    payments = (state / "payments").read_text() if (state / "payments").exists() else ""
    assert payments == ("" if step == "after the intent of pay" else "paid\n")
    view = StoreView(state, "main")
    row = view.row("agent:main:chat")
    texts = [entry.text for entry in view.entries(row.session_id, 1, row.last_seq)]
    assert (texts.count("go"), texts.count("the answer"), sum("has answered" in text for text in texts)) == (
        1,
        1,
        1,
    )
    assert row.compactions == 1
