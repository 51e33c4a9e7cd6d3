import json

import pytest

from gateway.stress import reloads
from gateway.stress.run import Stress
from tests.support.process import ROOT, trioclaw

LETS_GO_SOON = """
import actors.agent.session, actors.backends.http, actors.store.store
actors.agent.session.LEAVE_AFTER_S = actors.store.store.CLOSE_IDLE_AFTER_S = 0.2
actors.backends.http.KEEP_IDLE_S = actors.backends.http.LOOK_AT_IDLE_S = 0.2
"""
LEAKS = """
from gateway.reload.parts import Parts
held = []
Parts.close = lambda self, kept: held.append(open(__file__))
"""


@pytest.mark.long
def test_a_short_run_has_every_fault_finds_nothing_and_leaves_the_users_state_alone(state, tmp_path):
    done = trioclaw(
        "stress",
        "--kills",
        "5",
        "--seed",
        "1",
        "--json",
        "--report",
        tmp_path / "report.html",
        patience_s=280,
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["violations"]) == (0, [])
    assert result["faults"]["kill"] == 5 and {"term", "stop", "provider", "reader"} <= set(result["faults"])
    assert result["acknowledged"] == sum(result["ends"].values()) > 0
    assert result["toolRuns"] > result["parkedToolRuns"] > 0
    assert "<svg" in (tmp_path / "report.html").read_text() and not state.exists()


@pytest.mark.long
@pytest.mark.parametrize("planted", ["", LEAKS], ids=["sound", "leaking"])
async def test_reloads_under_load_lose_nothing_and_a_planted_leak_is_found(tmp_path, monkeypatch, planted):
    (tmp_path / "sitecustomize.py").write_text(LETS_GO_SOON + planted)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    monkeypatch.setattr(reloads, "LOOKS_AT_REST", 1)
    if planted:
        monkeypatch.setattr(reloads, "CALM_WITHIN_S", 0)
    result = await Stress(tmp_path, sessions=3, seed=1).run(0, [], lambda done: None, reloads=4)
    assert result.faults == {"reload": 4} and result.acknowledged == sum(result.ends.values()) > 0
    if planted:
        found = " ".join(one.detail for one in result.violations if one.kind == "leak")
        assert not result.ok and "sitecustomize.py" in found and "child_nursery" in found
    else:
        assert result.ok, result.violations


def test_an_unknown_fault_is_refused_with_the_known_ones():
    done = trioclaw("stress", "--faults", "kill,flood")
    assert done.returncode == 2 and "Choose from kill, term" in done.stderr
