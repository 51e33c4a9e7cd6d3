"""A start after SIGKILL in the middle of 5,000 turns, with a slot for each."""

import asyncio
import json
import time

from actors import StoreView
from benchmarks.common import percentile_ms
from benchmarks.rig import running, timed

TURNS = 5000
SLOW = json.dumps({"chunks": 4, "pace_ms": 12_000})


async def measure(folder):
    config = {
        "agents": {"defaults": {"maxConcurrent": TURNS + 1}},
        "session": {"maintenance": {"mode": "warn"}},
    }
    async with running(folder / "state", **config) as (gateway, client):
        await asyncio.gather(*(client.send(f"agent:main:s{number}", SLOW) for number in range(TURNS)))
        gateway.kill()
        interrupted = len((view := StoreView(gateway.state, "main")).busy_keys())
        began, client = time.perf_counter(), await gateway.start()
        ready_s, turns = time.perf_counter() - began, []
        while (await client.call("runtime.status"))[
            "slotsHeld"
        ] < interrupted and time.perf_counter() < began + 40:
            turns.append(await timed(client.turn(f"agent:main:new{len(turns)}")))
        resumed_s = time.perf_counter() - began
        while view.busy_keys():
            await asyncio.sleep(0.5)
        return {
            "interrupted": interrupted,
            "seconds until ready": round(ready_s, 2),
            "until all have resumed": round(resumed_s, 1),
            "until all have ended": round(time.perf_counter() - began, 1),
            "new turns meanwhile": len(turns),
            "their ms, p50 and worst": [percentile_ms(turns, at) for at in (0.5, 1)],
        }
