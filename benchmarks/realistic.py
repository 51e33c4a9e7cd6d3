"""A realistic turn at 200 sessions, beside the last release: 50 earlier messages, a tool call, 200 chunks in 5 s."""

import asyncio
import itertools
import json

from benchmarks.common import percentile_ms
from benchmarks.rig import beside_the_release, closed_loop, running

CHART = "CPU ms a turn"
CHARTED = ("trioclaw", "the last release", "trioclaw, TLS", "the last release, TLS")
SESSIONS, TURNS, STREAM_S = 200, 3, 5
STREAM = {"chunks": 200, "pace_ms": 25}
REALISTIC = json.dumps(STREAM | {"tool": "session_status"})
EARLIER = json.dumps({"chunks": 80}) + " Some earlier words." * 20


def room_for(sessions, **agents):
    return {"defaults": {"maxConcurrent": 2 * sessions + 8}, **agents}


async def give_history(gateway, client, sessions):
    await closed_loop(gateway, client, sessions, 25, text=EARLIER)


async def stream(gateway, client, sessions, turns, spread_s=STREAM_S, text=REALISTIC):
    """The sessions begin evenly over `spread_s`. Those that begin together share commits, and so cost less."""

    async def converse(number):
        await asyncio.sleep(spread_s * number / sessions)
        return [await client.turn(f"agent:main:s{number}", text) for _ in range(turns)]

    cpu = gateway.cpu_s()
    ended = [*itertools.chain(*await asyncio.gather(*map(converse, range(sessions))))]
    times = {
        "first text": [end["deltas at"][0] - end["sent at"] for end in ended],
        "gap": [b - a for end in ended for a, b in itertools.pairwise(end["deltas at"])],
        "last chunk to final event": [
            end["at"] - float(end["message"]["content"][0]["text"].split()[-1]) for end in ended
        ],
    }
    return {"CPU ms a turn": round((gateway.cpu_s() - cpu) * 1000 / len(ended), 1)} | {
        f"{name}, ms p50, p99": [percentile_ms(seconds, at) for at in (0.5, 0.99)]
        for name, seconds in times.items()
    }


async def measure(folder):
    figures = {}
    for tls, (name, command) in itertools.product((False, True), beside_the_release().items()):
        label = name + ", TLS" * tls
        async with running(folder / label, command, tls, agents=room_for(SESSIONS)) as (gateway, client):
            await give_history(gateway, client, SESSIONS)
            figures[label] = await stream(gateway, client, SESSIONS, TURNS, spread_s=0)
            if tls:
                figures[f"{label}, spread out"] = await stream(gateway, client, SESSIONS, TURNS)
                figures[f"{label}, one session"] = await stream(gateway, client, 1, TURNS)
    return figures
