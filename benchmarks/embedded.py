"""200 sessions of 5 turns in one process, beside two agent libraries that keep their history in SQLite."""

import json
import os
import subprocess
import sys

from benchmarks.common import Skipped
from benchmarks.rig import model_server
from tests.support.process import ROOT

CHART = "turns a second"


def measure(folder):
    if not (peers := os.environ.get("TRIOCLAW_BENCH_PYTHON")):
        raise Skipped("set TRIOCLAW_BENCH_PYTHON to a Python that has the libraries of docs/performance.md")
    pythons = {"trioclaw": sys.executable, "openai-agents": peers, "LangGraph": peers}
    with model_server() as url:
        return {
            name: json.loads(
                subprocess.check_output(
                    [python, "-m", "benchmarks.libraries", name, url, folder / name], cwd=ROOT
                )
            )
            for name, python in pythons.items()
        }
