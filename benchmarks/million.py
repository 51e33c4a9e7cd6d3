"""A store of 1,000,000 sessions beside one of 1,000, with a cap above both. Medians."""

from actors import system_clock
from benchmarks.common import percentile_ms
from benchmarks.rig import running, timed
from tests.support.stores import fill, index, row


async def costs(state, count):
    now = system_clock()
    fill(state, (row(f"s{number}", number, now) for number in range(count)))
    index(state)
    async with running(state, session={"maintenance": {"maxEntries": 2_000_000}}) as (gateway, client):
        starts = []
        for _ in range(5):
            gateway.kill()
            starts.append(await timed(gateway.start()))
        client, cpu = await gateway.connect(), gateway.cpu_s()
        turns = [await timed(client.turn(f"agent:main:s{number * count // 1000}")) for number in range(1000)]
        cpu_ms = round(gateway.cpu_s() - cpu, 2)
        pages = [await timed(client.call("sessions.list", limit=50)) for _ in range(100)]
    medians = {"start ms": starts, "turn ms": turns, "page ms": pages}
    return {name: percentile_ms(times, 0.5) for name, times in medians.items()} | {
        "mean CPU ms a turn": cpu_ms
    }


async def measure(folder):
    return {f"{count:,} sessions": await costs(folder / str(count), count) for count in (1000, 1_000_000)}
