"""20,000 sessions of one turn, three times over. Memory is read once their actors have left."""

import asyncio

from benchmarks.rig import closed_loop, running


async def measure(folder):
    async with running(folder / "state") as (gateway, client):
        figures = {"MB at the start": gateway.mb()}
        for number in (1, 2, 3):
            speed = await closed_loop(gateway, client, 200, 100, f"agent:main:r{number}-{{session}}-{{turn}}")
            while (await client.call("runtime.status"))["agents"][0]["liveSessions"]:
                await asyncio.sleep(1)
            figures[f"round {number}"] = speed | {"MB afterwards": gateway.mb()}
        return figures
