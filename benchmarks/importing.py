"""`trioclaw import` of generated OpenClaw stores: 100 KB a session, in both formats, at two sizes."""

import os
import random
import shutil
import subprocess
import time

import psutil

from tests.support.openclaw import said, write_current, write_legacy
from tests.support.process import ROOT, TRIOCLAW

WORDS = [f"w{number}" for number in range(20_000)]


def sessions(count):
    chance = random.Random(1)
    texts = [" ".join(chance.choices(WORDS, k=360)) for _ in range(5000)]
    for number in range(count):
        yield (
            f"agent:main:sms:direct:{number}",
            {},
            [said(role, chance.choice(texts)) for role in ("user", "assistant") * 20],
        )


def measure(folder):
    figures = {}
    for name, write in (("sessions.json", write_legacy), ("SQLite", write_current)):
        for count in (1000, 4000):
            source, state = folder / "source", folder / "state"
            write(source, sessions(count))
            size = sum(path.stat().st_size for path in source.rglob("*"))
            began, environ = time.perf_counter(), os.environ | {"TRIOCLAW_STATE_DIR": str(state)}
            child = psutil.Popen(
                [*TRIOCLAW, "import", source], env=environ, cwd=ROOT, stdout=subprocess.DEVNULL
            )
            peak = 0  # Sampled, because a child's `ru_maxrss` starts at its parent's size.
            while child.poll() is None:
                peak = max(peak, child.memory_info().rss)
                time.sleep(0.05)
            assert child.returncode == 0
            figures[f"{name}, {count:,} sessions"] = {
                "MB": round(size / 1e6),
                "seconds": round(time.perf_counter() - began, 1),
                "peak MB": round(peak / 2**20),
            }
            for path in (source, state):
                shutil.rmtree(path)
    return figures
