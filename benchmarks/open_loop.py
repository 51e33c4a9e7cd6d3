"""Messages that arrive at random, whether or not the last was answered, over 1,000 and 20,000 sessions."""

import asyncio
import random
import time

from benchmarks.common import percentile_ms
from benchmarks.rig import Refused, beside_the_release, closed_loop, running, timed

SECONDS = 30


async def offer(gateway, client, rate, sessions):
    acks, turns, refusals, health, stops, memory, ends = [], [], [], [], [], [], []
    prober, chance = await gateway.connect(scoped=True), random.Random(1)

    async def send(due):
        try:
            ends.append(
                await client.send(f"agent:main:s{chance.randrange(sessions)}", "Please look at my order.")
            )
            acks.append(time.perf_counter() - due)  # From when it was due, so a stall is not hidden.
            ends[-1].add_done_callback(lambda _: turns.append(time.perf_counter() - due))
        except Refused as refusal:
            refusals.append(refusal.args[0].get("retryable"))

    async def probe():
        while time.perf_counter() < last:
            health.append(await timed(prober.call("health")))
            stops.append(await timed(prober.send(f"agent:main:s{chance.randrange(sessions)}", "/stop")))
            memory.append(gateway.mb())
            await asyncio.sleep(0.1)

    last = (due := time.perf_counter()) + SECONDS
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(probe())
        while (due := due + chance.expovariate(rate)) < last:
            await asyncio.sleep(max(0, due - time.perf_counter()))
            tasks.create_task(send(due))
    await asyncio.gather(*ends)
    assert all(refusals)
    return {
        "offered a second": round(rate),
        "acknowledged": len(acks),
        "refused as retryable": len(refusals),
        "ack ms p50, p99": (percentile_ms(acks, 0.5), percentile_ms(acks, 0.99)),
        "turn ms p50, p99": (percentile_ms(turns, 0.5), percentile_ms(turns, 0.99)),
        "health ms p99": percentile_ms(health, 0.99),
        "/stop ms p99": percentile_ms(stops, 0.99),
        "MB at each third": [memory[len(memory) * third // 3 - 1] for third in (1, 2, 3)],
    }


async def measure(folder):
    figures = {}
    for name, command in beside_the_release().items():
        config = {"session": {"maintenance": {"maxEntries": 100_000}}}
        async with running(folder / name, command, **config) as (gateway, client):
            most = (await closed_loop(gateway, client, 200, 20))["turns a second"]
            figures[f"{name}, saturation in turns a second"] = most
            figures[f"{name}, at half"] = await offer(gateway, client, most / 2, 1000)
            figures[f"{name}, at three times"] = await offer(gateway, client, most * 3, 20_000)
    return figures
