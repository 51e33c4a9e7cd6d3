"""100,000 turns that are parked, half on an approval and half on a signal with a deadline."""

import json
import subprocess
import sys
import time

import psutil
import trio

from actors import (
    AgentSpec,
    Backend,
    Completion,
    Inbound,
    Retention,
    SessionPolicy,
    ToolCall,
    ToolContext,
    events,
    open_host,
    tool,
)
from tests.support.process import ROOT

TURNS, SENDERS, WOKEN = 100_000, 200, 100


class Caller(Backend):
    async def complete(self, request, stream):
        last = request.messages[-1]
        return Completion("Done.") if last.role == "tool" else Completion(calls=(ToolCall("1", last.text),))


@tool(needs_approval=True)
async def refund():
    return "Refunded."


@tool(safe_to_repeat=True)
async def order(ctx: ToolContext):
    return await ctx.wait_for("parcel", timeout_s=7 * 86_400)


def opened(folder):
    policy = SessionPolicy(notify_on_create=False, retention=Retention(max_entries=2 * TURNS))
    return open_host(folder, [AgentSpec("main", Caller(), tools=[refund, order])], policy=policy)


def megabytes():
    return round(psutil.Process().memory_info().rss / 1e6)


async def park_all(folder):
    async def send(first):
        for number in range(first, TURNS, SENDERS):
            run = await host.send(
                Inbound.direct("shop", str(number), ("refund", "order")[number % 2], id="1")
            )
            async for event in run.events():
                if isinstance(event, events.Parked):
                    break

    async with opened(folder) as host:
        cpu = time.process_time()
        async with trio.open_nursery() as nursery:
            for first in range(SENDERS):
                nursery.start_soon(send, first)
        assert host.inspect().agents[0].states["parked"] == TURNS
        return {"CPU ms to park one": round((time.process_time() - cpu) * 1000 / TURNS, 2), "MB": megabytes()}


async def start_again(folder):
    began = time.perf_counter()
    async with opened(folder) as host:
        figures = {"seconds to open": round(time.perf_counter() - began, 3)}
        figures["seconds since the process began"] = round(time.time() - psutil.Process().create_time(), 1)
        assert host.inspect().agents[0].states["parked"] == TURNS
        waits, began = await host.waits(limit=WOKEN), time.perf_counter()
        for agent, wait in waits:
            await (run := host.run(agent, wait.run_id)).resolve(wait.id, True)
            assert (await run.result()).text == "Done."
        figures["ms from a resolution to its answer"] = round((time.perf_counter() - began) * 1000 / WOKEN, 1)
        return figures | {"MB": megabytes()}


def measure(folder):
    """Each part has a process of its own, so that the memory is its own."""
    return {
        label: json.loads(subprocess.check_output([sys.executable, "-m", __name__, part, folder], cwd=ROOT))
        for label, part in (("the process that parked them", "park_all"), ("the next start", "start_again"))
    }


if __name__ == "__main__":
    sys.setswitchinterval(0.001)
    print(json.dumps(trio.run(globals()[sys.argv[1]], sys.argv[2])))
