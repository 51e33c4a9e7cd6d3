"""The default configuration, with tools, recall, audit and logs on: a plain turn, and a realistic one."""

import json

from actors import system_clock
from benchmarks.rig import closed_loop, running
from tests.support.stores import fill, row

REALISTIC = json.dumps({"chunks": 200, "pace_ms": 25, "tool": "session_status"})


async def measure(folder):
    rows = [row(f"long{number}", now=system_clock()) for number in range(50)]
    fill(folder / "state", rows, lambda _: ["Some earlier words. " * 20] * 50)
    async with running(folder / "state") as (gateway, client):
        await closed_loop(gateway, client, 5, 2)
        return {
            "200 sessions of 10 plain turns": await closed_loop(gateway, client, 200, 10),
            "50 sessions of 3 realistic turns": await closed_loop(
                gateway, client, 50, 3, "agent:main:long{session}", text=REALISTIC
            ),
        }
