"""A quiet agent's turns: alone, beside 400 streams, and beside an agent that is saturated."""

import asyncio
import json
import random

from benchmarks.common import percentile_ms
from benchmarks.realistic import STREAM, room_for, stream
from benchmarks.rig import beside_the_release, closed_loop, running, timed

STREAMS, HOT_SESSIONS, PAUSE_S = 400, 2000, 0.05
PLAIN_STREAM = json.dumps(STREAM)


async def quiet_beside(client, work):
    work, seconds, chance = asyncio.ensure_future(work), [], random.Random(1)
    while not work.done():
        await asyncio.sleep(chance.uniform(0, 2 * PAUSE_S))
        seconds.append(await timed(client.turn("agent:quiet:main")))
    return {"ms p50, p99": [percentile_ms(seconds, at) for at in (0.5, 0.99)], "the other": await work}


async def measure(folder):
    agents, figures = room_for(STREAMS, entries={"main": {"default": True}, "quiet": {}}), {}
    for name, command in beside_the_release().items():
        async with running(folder / name, command, agents=agents) as (gateway, client):
            quiet = await gateway.connect(scoped=True)
            await quiet.call("sessions.messages.subscribe", key="agent:quiet:main")
            figures[f"{name}, alone"] = await quiet_beside(quiet, asyncio.sleep(5))
            figures[f"{name}, beside streams"] = await quiet_beside(
                quiet, stream(gateway, client, STREAMS, 3, text=PLAIN_STREAM)
            )
            saturated = closed_loop(gateway, client, HOT_SESSIONS, 2, "agent:main:hot{session}")
            figures[f"{name}, beside saturation"] = await quiet_beside(quiet, saturated)
    return figures
