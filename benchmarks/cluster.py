"""A turn alone, on its owner in a cluster of two, and through the other node; then takeovers at the default lease."""

import asyncio
import time
from contextlib import AsyncExitStack, closing, suppress

import psutil

from benchmarks.common import Skipped
from benchmarks.rig import Refused, closed_loop, running
from gateway.stress.postgres import Postgres, programs

ROUNDS, SESSIONS, TURNS = 5, 200, 5


async def until_served(client):
    began = time.perf_counter()
    while True:
        with suppress(Refused):
            await client.turn("agent:main:probe")
            return round(time.perf_counter() - began, 1)
        await asyncio.sleep(0.05)


def server_cpu_s(server):
    processes = [main := psutil.Process(server.pid), *main.children()]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


async def measure(folder):
    if programs() is None:
        raise Skipped("install PostgreSQL")
    async with AsyncExitStack() as stack:
        server = stack.enter_context(closing(Postgres()))
        config = {"cluster": {"postgres": server.dsn}}
        alone, alone_client = await stack.enter_async_context(running(folder / "alone"))
        owner, owner_client = await stack.enter_async_context(running(folder / "owner", **config))
        await until_served(owner_client)
        other, other_client = await stack.enter_async_context(running(folder / "other", **config))
        for client in (alone_client, owner_client, other_client):
            await client.link.close()
        runs = {"alone": [], "on its owner": [], "through another node": []}
        for number in range(ROUNDS):
            for name, door, gateways in zip(
                runs, (alone, owner, other), ([alone], [owner, other], [owner, other]), strict=True
            ):
                client = await door.connect()
                await until_served(client)
                cpu, database = sum(one.cpu_s() for one in gateways), server_cpu_s(server)
                rate = await closed_loop(
                    door, client, SESSIONS, TURNS, f"agent:main:{len(name)}-{number}-{{session}}"
                )
                spent = (sum(one.cpu_s() for one in gateways) - cpu, server_cpu_s(server) - database)
                runs[name].append(
                    [round(s * 1000 / (SESSIONS * TURNS), 2) for s in spent] + [rate["turns a second"]]
                )
                await client.link.close()
        labels = ("gateways' CPU ms a turn", "PostgreSQL's", "turns a second")
        figures = {
            name: dict(zip(labels, sorted(own)[ROUNDS // 2], strict=True)) for name, own in runs.items()
        }
        takeovers = []
        for _ in range(3):
            client = await other.connect()
            owner.kill()
            takeovers.append(await until_served(client))
            await owner.start()
            owner, other = other, owner
        return figures | {"seconds from SIGKILL to an answered turn": takeovers}
