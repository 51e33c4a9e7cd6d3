"""300 agents that are busy at once, beside one agent with as many sessions."""

from benchmarks.realistic import REALISTIC, room_for
from benchmarks.rig import beside_the_release, closed_loop, running

AGENTS = 300
SHAPES = {"one agent": "agent:a0:s{session}", f"{AGENTS} agents": "agent:a{session}:s"}


async def measure(folder):
    entries, figures = {f"a{number}": {"default": number == 0} for number in range(AGENTS)}, {}
    for name, command in beside_the_release().items():
        async with running(folder / name, command, agents=room_for(AGENTS, entries=entries)) as (
            gateway,
            client,
        ):
            for shape, key in SHAPES.items():
                await closed_loop(gateway, client, AGENTS, 2, key)
                plain = await closed_loop(gateway, client, AGENTS, 10, key)
                streamed = await closed_loop(gateway, client, AGENTS, 2, key, text=REALISTIC)
                figures[f"{name}, {shape}"] = {"plain": plain, "streamed": streamed, "MB": gateway.mb()}
    return figures
