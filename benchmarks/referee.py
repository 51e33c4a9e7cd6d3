"""Closed-loop load from the referee's `load.py`, which drives any gateway that speaks the protocol."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.common import Skipped
from tests.support.process import ROOT, TRIOCLAW

FOLDER = Path(os.environ.get("TRIOCLAW_BENCH_REFEREE", ROOT.parent / "shared" / "referee"))
OURS, FLOOR = shlex.join(TRIOCLAW), shlex.join([sys.executable, str(FOLDER / "floor.py")])


RELEASE = {"the last release": command} if (command := os.environ.get("TRIOCLAW_BENCH_RELEASED")) else {}


def compare(commands, rounds, **shape):
    """The gateways take turns, so that a slow minute hits them all. Each gets its median round."""
    if not FOLDER.is_dir():
        raise Skipped("set TRIOCLAW_BENCH_REFEREE to the folder of load.py and floor.py")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in shape.items()]
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            load = [sys.executable, FOLDER / "load.py", "--gateway", f"{command} gateway", *options]
            found = json.loads(subprocess.check_output(load, cwd=ROOT))
            runs[name].append(
                {
                    "CPU ms a turn": found["cpu_ms_per_turn"],
                    "turns a second": round(found["turns_per_s"], 1),
                    "p99 turn s": round(found["turn_ms"]["p99"] / 1000, 2),
                    "peak MB": found["peak_rss_mb"],
                }
            )
    return {
        name: sorted(own, key=lambda run: run["CPU ms a turn"])[rounds // 2] for name, own in runs.items()
    }
