"""How many realistic turns one core streams at once, over TLS, while deltas keep their pace."""

from benchmarks.realistic import STREAM_S, give_history, room_for, stream
from benchmarks.rig import running

STEPS = (200, 300, 400, 500)
GAP_MAX_MS = 300


async def measure(folder):
    figures = {}
    async with running(folder / "state", tls=True, agents=room_for(max(STEPS))) as (gateway, client):
        await give_history(gateway, client, max(STEPS))
        for sessions in STEPS:
            found = figures[f"{sessions} at once"] = await stream(gateway, client, sessions, 3)
            found["share of a core"] = round(found["CPU ms a turn"] * sessions / STREAM_S / 1000, 2)
            if found["gap, ms p50, p99"][1] > GAP_MAX_MS:
                break
    return figures
