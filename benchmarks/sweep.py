"""A store of 100,000 sessions is brought to a cap of 5,000 while 200 new ones arrive each second.

A quarter of all sessions are synthetic, so they are deleted with an archive file; the rest are archived. The same
traffic then runs as long on an equal store whose maintenance only warns.
"""

import itertools
import random
import shutil
import time

import trio

from actors import AgentSpec, Inbound, Retention, SessionPolicy, StoreView, open_host, system_clock
from benchmarks.common import Instant, percentile_ms
from tests.support.stores import fill, row

RATE, CAP, STAY_S, GIVE_UP_S = 200, 5000, 20, 600


def name(prefix, number):
    return f"{'cron:' * (number % 4 == 0)}{prefix}{number}"


async def traffic(host, acks):
    async def send(number, due):
        await host.send(Inbound.to(name("new", number), "hello"))
        acks.append(trio.current_time() - due)

    chance, due = random.Random(1), trio.current_time()
    async with trio.open_nursery() as nursery:
        for number in itertools.count():
            await trio.sleep_until(due := due + chance.expovariate(RATE))
            nursery.start_soon(send, number, due)


async def run(state, enforce, seconds):
    acks, wals, counts, view = [], [], [], StoreView(state, "main")
    policy = SessionPolicy(retention=Retention(enforce=enforce, max_entries=CAP))
    async with (
        open_host(state, [AgentSpec("main", Instant())], policy=policy) as host,
        trio.open_nursery() as nursery,
    ):

        async def watch():
            await trio.sleep(0.1)
            wals.append(view.path.with_name(view.path.name + "-wal").stat().st_size)
            return (await host.sessions(limit=1)).total

        await host.search("nothing")
        nursery.start_soon(traffic, host, acks)
        began = time.perf_counter()
        while await watch() > CAP * 1.1 and time.perf_counter() - began < seconds:
            pass
        figures = {"seconds": round(time.perf_counter() - began, 1), "acknowledged": len(acks)}
        figures["sessions left"] = await watch()
        figures |= {"p50 ms": percentile_ms(acks, 0.5), "p99 ms": percentile_ms(acks, 0.99)}
        with trio.move_on_after(STAY_S * enforce):
            while True:
                counts.append(await watch())
        nursery.cancel_scope.cancel()
    return (
        figures
        | {"largest WAL MB": round(max(wals) / 2**20, 1)}
        | ({"most sessions after": max(counts)} if counts else {})
    )


def measure(folder):
    now = system_clock()
    fill(
        folder / "a",
        [row(name("old", number), 200_000 - number, now) for number in range(100_000)],
        lambda _: ["word " * 40] * 4,
    )
    shutil.copytree(folder / "a", folder / "b")
    swept = trio.run(run, folder / "a", True, GIVE_UP_S)
    quiet = trio.run(run, folder / "b", False, swept["seconds"])
    return {
        "with the sweep": swept,
        "without": quiet,
        "ratio of p99": round(swept["p99 ms"] / quiet["p99 ms"], 2),
    }
