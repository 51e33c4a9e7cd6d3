"""20 sessions of 2 turns with 200 chunks 25 ms apart, beside OpenClaw, which does more in a turn."""

import os

from benchmarks.common import Skipped
from benchmarks.referee import OURS, compare

CHART = "CPU ms a turn"
QUIET = (
    "OPENCLAW_DISABLE_BONJOUR",
    "OPENCLAW_NO_RESPAWN",
    "OPENCLAW_NO_AUTO_UPDATE",
    "OPENCLAW_SKIP_CHANNELS",
)


def measure(folder):
    if not (command := os.environ.get("TRIOCLAW_BENCH_OPENCLAW")):
        raise Skipped("set TRIOCLAW_BENCH_OPENCLAW to its command, such as: node /path/to/openclaw.mjs")
    settings = " ".join(f"{name}=1" for name in (*QUIET, "DO_NOT_TRACK"))
    commands = {"trioclaw": OURS, "OpenClaw": f"env HOME={folder} {settings} {command}"}
    return compare(commands, 1, sessions=20, turns=2, pace_ms=25, chunks=200)
