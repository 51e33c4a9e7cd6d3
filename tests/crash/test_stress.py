import json

import pytest

from tests.support.process import trioclaw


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


def test_an_unknown_fault_is_refused_with_the_known_ones():
    done = trioclaw("stress", "--faults", "kill,flood")
    assert done.returncode == 2 and "Choose from kill, term" in done.stderr
