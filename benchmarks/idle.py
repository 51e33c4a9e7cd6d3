"""10,000 idle sockets and 1,000 agents that each have a store."""

import asyncio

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
        gateway.kill()
        figures["seconds to start again"] = round(await timed(gateway.start()), 2)
        figures["after that"] = held(gateway)
        return figures
