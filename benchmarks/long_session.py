"""A turn in a session of 100,000 entries and in one of 100, each with 100 entries of context."""

import time

import trio

from actors import AgentSpec, open_host, system_clock
from benchmarks.common import Instant, percentile_ms
from tests.support.rig import ask
from tests.support.stores import fill, row


async def turns(state, length):
    fill(
        state, [row("chat", now=system_clock(), context_from=length - 99)], lambda _: ["word " * 40] * length
    )
    cold, warm = [], []
    for _ in range(20):
        async with open_host(state, [AgentSpec("main", Instant())]) as host:
            await host.search("nothing")  # A store that has been running has its index up to date.
            await ask(host, "hi", "main")
            for times in (cold, *[warm] * 4):
                began = time.process_time()
                await ask(host, "hi")
                times.append(time.process_time() - began)
    return {"loading the session": percentile_ms(cold, 0.5), "loaded": percentile_ms(warm, 0.5)}


def measure(folder):
    return {
        f"median CPU ms at {length:,} entries": trio.run(turns, folder / str(length), length)
        for length in (100, 100_000)
    }
