"""A recorded step that does nothing, beside DBOS on SQLite and LangGraph. Each library syncs each step."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

STEPS = 2000
"""In all. They are made by one workflow at a time, and then by many at once."""
STEPS_EACH, AT_ONCE = 20, 50
ROOT = Path(__file__).parent.parent


async def report(workflow, gather):
    await workflow("warm")
    figures = {}
    for label, at_once in (("one at a time", 1), (f"{AT_ONCE} at once", AT_ONCE)):
        cpu = time.process_time()
        for first in range(0, STEPS // STEPS_EACH, at_once):
            await gather(workflow, [f"{label} {number}" for number in range(first, first + at_once)])
        figures[f"CPU ms a step, {label}"] = round((time.process_time() - cpu) * 1000 / STEPS, 3)
    print(json.dumps(figures))


async def on_asyncio(workflow, names):
    await asyncio.gather(*map(workflow, names))


def trioclaw(path, safe_to_repeat=False):
    import trio

    from actors import AgentSpec, Inbound, ScriptedBackend, ToolCall, ToolContext, open_host, tool

    async def nothing():
        return 1

    @tool(safe_to_repeat=True)
    async def work(ctx: ToolContext):
        return sum(
            [await ctx.step("step", nothing, safe_to_repeat=safe_to_repeat) for _ in range(STEPS_EACH)]
        )

    async def on_trio(workflow, names):
        async with trio.open_nursery() as nursery:
            for name in names:
                nursery.start_soon(workflow, name)

    async def main():
        async def workflow(name):
            assert (await (await host.send(Inbound.to(name, "Go."))).result()).text == str(STEPS_EACH)

        model = ScriptedBackend(
            lambda r: r.messages[-1].text if len(r.messages) > 1 else ToolCall("1", "work")
        )
        async with open_host(path, [AgentSpec("main", model, tools=[work])]) as host:
            await report(workflow, on_trio)

    trio.run(main)


def dbos(path):
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}.sqlite", "log_level": "ERROR"})

    @DBOS.step()
    async def nothing():
        return 1

    @DBOS.workflow()
    async def work():
        return sum([await nothing() for _ in range(STEPS_EACH)])

    async def workflow(name):
        assert await work() == STEPS_EACH

    DBOS.launch()
    asyncio.run(report(workflow, on_asyncio))


def langgraph(path):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.func import entrypoint, task

    @task
    async def nothing():
        return 1

    async def main():
        async with AsyncSqliteSaver.from_conn_string(f"{path}.sqlite") as saver:

            @entrypoint(checkpointer=saver)
            async def work(_):
                return sum([await nothing() for _ in range(STEPS_EACH)])

            async def workflow(name):
                assert (
                    await work.ainvoke(0, {"configurable": {"thread_id": name}}, durability="sync")
                    == STEPS_EACH
                )

            await report(workflow, on_asyncio)

    asyncio.run(main())


CONTESTANTS = {
    "trioclaw": trioclaw,
    "trioclaw, safe to repeat": lambda path: trioclaw(path, safe_to_repeat=True),
    "DBOS": dbos,
    "LangGraph": langgraph,
}


def measure(folder):
    from benchmarks.common import Skipped

    if not (peers := os.environ.get("TRIOCLAW_BENCH_PYTHON")):
        raise Skipped("set TRIOCLAW_BENCH_PYTHON to a Python that has the libraries of docs/performance.md")
    figures = {}
    for number, name in enumerate(CONTESTANTS):
        python = sys.executable if name.startswith("trioclaw") else peers
        figures[name] = json.loads(
            subprocess.check_output([python, "-m", __name__, name, folder / str(number)], cwd=ROOT)
        )
    return figures


if __name__ == "__main__":
    CONTESTANTS[sys.argv[1]](sys.argv[2])
