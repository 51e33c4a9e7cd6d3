"""A store of 100,000 sessions is brought to a cap of 5,000 while 200 new ones arrive each second.

A quarter of all sessions are synthetic, so they are deleted with an archive file; the rest are archived. The same
traffic then runs as long on an equal store whose maintenance only warns. The last release, if it is installed, sweeps a
third copy. It runs this file, which therefore imports at its top only what that release has too.
"""

import itertools
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import trio

from actors import AgentSpec, Inbound, Retention, SessionPolicy, StoreView, open_host, system_clock
from benchmarks.common import Instant, percentile_ms

SESSIONS, RATE, CAP, STAY_S, GIVE_UP_S = 100_000, 200, 5000, 20, 900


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


def run_released(command, state):
    """Use the Python beside the release's command. This tree comes last on its path, after its own `actors`."""
    root = str(Path(__file__).parents[1])
    code = f"import runpy, sys; sys.path.append({root!r}); runpy.run_path({__file__!r}, run_name='__main__')"
    python = Path(shutil.which(command[0])).with_name("python")
    return json.loads(subprocess.check_output([python, "-I", "-c", code, state]))


def measure(folder):
    from actors.store import schema
    from benchmarks.rig import beside_the_release
    from tests.support.stores import fill, row

    now = system_clock()
    rows = (row(name("old", number), 200_000 - number, now) for number in range(SESSIONS))
    with patch.object(schema, "MIGRATIONS", schema.MIGRATIONS[:1]):  # The format that the release opens too.
        fill(folder / "full", rows, lambda _: ["word " * 40] * 4)

    def copy(label):
        return shutil.copytree(folder / "full", folder / label)

    swept = trio.run(run, copy("swept"), True, GIVE_UP_S)
    quiet = trio.run(run, copy("quiet"), False, swept["seconds"])
    figures = {
        "with the sweep": swept,
        "without": quiet,
        "ratio of p99": round(swept["p99 ms"] / quiet["p99 ms"], 2),
    }
    if command := beside_the_release().get("the last release"):
        figures["the last release"] = released = run_released(command, copy("released"))
        figures["share of its time"] = round(swept["seconds"] / released["seconds"], 2)
    return figures


if __name__ == "__main__":
    sys.setswitchinterval(0.001)  # As the gateway does.
    print(json.dumps(trio.run(run, Path(sys.argv[1]), True, GIVE_UP_S)))
