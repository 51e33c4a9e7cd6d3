"""10,000 idle sockets and 1,000 agents that each have a store; then a quiet agent beside a hot one."""

import asyncio

from benchmarks.common import percentile_ms
from benchmarks.rig import closed_loop, running, timed

AGENTS, SOCKETS = 1000, 10_000


def held(gateway):
    return {"MB": gateway.mb(), "threads": gateway.process.num_threads(), "files": gateway.process.num_fds()}


async def measure(folder):
    entries = {f"a{number}": {"default": number == 0} for number in range(AGENTS)}
    async with running(folder / "state", agents={"entries": entries}) as (gateway, client):
        sockets, figures = [], {}
        while len(sockets) < SOCKETS:
            sockets += await asyncio.gather(*(gateway.connect(scoped=True) for _ in range(100)))
        figures["with the sockets"] = held(gateway)
        await closed_loop(gateway, client, AGENTS, 1, "agent:a{session}:main")
        figures["after a turn of every agent at once"] = held(gateway)
        quiet = await gateway.connect(scoped=True)
        await quiet.call("sessions.messages.subscribe", key="agent:a1:main")
        alone = [await timed(quiet.turn("agent:a1:main")) for _ in range(100)]
        hot, beside = asyncio.create_task(closed_loop(gateway, client, 2000, 4, "agent:a0:s{session}")), []
        while not hot.done():
            beside.append(await timed(quiet.turn("agent:a1:main")))
        figures["the quiet agent's turns meanwhile"] = len(beside)
        figures["the hot agent, with 2,000 sessions"] = await hot
        for name, times in (("alone", alone), ("beside it", beside)):
            figures[f"a quiet agent's turn {name}, ms p50, p99"] = [
                percentile_ms(times, at) for at in (0.5, 0.99)
            ]
        gateway.kill()
        figures["seconds to start again"] = round(await timed(gateway.start()), 2)
        figures["after that"] = held(gateway)
        return figures
