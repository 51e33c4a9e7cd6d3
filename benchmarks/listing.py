"""Five clients list 5,000 sessions of 100 messages each, ten times a second, while 20 sessions chat."""

import asyncio
import time

from actors import system_clock
from benchmarks.common import percentile_ms
from benchmarks.rig import running, timed
from tests.support.stores import fill, index, row

SESSIONS, SECONDS = 5000, 20


async def measure(folder):
    state, now, pages, turns = folder / "state", system_clock(), [], []
    fill(
        state, (row(f"s{number}", number, now) for number in range(SESSIONS)), lambda _: ["word " * 80] * 100
    )
    index(state)

    async def repeat(times, pause_s, request):
        while time.perf_counter() < last:
            times.append(await timed(request()))
            await asyncio.sleep(pause_s)

    async with running(state) as (gateway, chatter):
        listers = [await gateway.connect(scoped=True) for _ in range(5)]
        last = time.perf_counter() + SECONDS
        await asyncio.gather(
            *(repeat(pages, 0.1, lambda one=one: one.call("sessions.list")) for one in listers),
            *(repeat(turns, 0.5, lambda n=n: chatter.turn(f"agent:main:s{n}")) for n in range(20)),
        )
    return {
        "pages of 100": len(pages),
        "a page, ms p50, p99": [percentile_ms(pages, at) for at in (0.5, 0.99)],
        "turns": len(turns),
    }
