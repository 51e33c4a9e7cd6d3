"""The loop's longest pause, and the memory, over ten rounds of connecting and closing 10,000 sockets."""

import asyncio
import json
import sys
from subprocess import PIPE

from benchmarks.rig import beside_the_release, closed_loop, connect, running, timed
from tests.support.process import ROOT

SOCKETS, AT_ONCE, ROUNDS = 10_000, 20, 10


async def one_round(gateway, client, number):
    sockets = []
    while len(sockets) < SOCKETS:
        sockets += await asyncio.gather(*(gateway.connect(scoped=True) for _ in range(AT_ONCE)))
    await closed_loop(gateway, client, 10, 20, f"agent:main:r{number}-{{session}}")
    megabytes = gateway.mb()
    while sockets:
        await asyncio.gather(*(sockets.pop().link.close() for _ in range(AT_ONCE)))
    return megabytes


async def measure(folder):
    figures = {}
    for name, command in beside_the_release().items():
        async with running(folder / name, command) as (gateway, client):
            # A process of its own, so that this one's pauses do not count.
            prober = await asyncio.create_subprocess_exec(
                sys.executable, "-m", __name__, gateway.url, stdin=PIPE, stdout=PIPE, cwd=ROOT
            )
            rounds = range(ROUNDS if name == "trioclaw" else 1)
            memory = [await one_round(gateway, client, number) for number in rounds]
            pauses = json.loads((await prober.communicate(b"stop"))[0])
            figures[name] = {"MB in each round": memory, "the three slowest answers, ms": pauses}
    return figures


async def probe(url):
    """Ask for the gateway's health all the time, until standard input ends."""
    client, seconds = await connect(url, scoped=True), []
    stop = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
    while not stop.done():
        seconds.append(await timed(client.call("health")))
        await asyncio.sleep(0.005)
    print(json.dumps([round(1000 * one) for one in sorted(seconds)[-3:]]))


if __name__ == "__main__":
    asyncio.run(probe(sys.argv[1]))
