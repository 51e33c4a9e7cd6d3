"""A host with one long turn, that SIGKILLs itself at a named step: python -m tests.crash.dying_host STATE STEP."""

import os
import signal
import sys
from pathlib import Path

import trio

from actors import SESSION_TOOLS, AgentSpec, ModelError, events, open_host
from actors.agent.turn.compaction import SUMMARISE
from tests.support.rig import StrictBackend, ask, call, text_in

state, fatal_step = Path(sys.argv[1]), sys.argv[2]


def reach(step):
    if step == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)


def pay():
    with (state / "payments").open("a") as file:
        file.write("paid\n")
    reach("inside the tool")
    return "paid"


def model(request):
    told, last = text_in(request), request.messages[-1]
    if request.system.startswith(SUMMARISE):
        reach("inside compaction")
        return "summary"
    if last.text.startswith(("filler", "task")) or "has answered" in last.text:
        return f"noted {last.text[:6]}"
    if last.text == "go":
        reach("before the intent")
        return call("pay")
    if "filler first" in told:
        return ModelError("too long", "overflow")
    if last.tool == "pay":
        return call("sessions_spawn", '{"task": "task"}')
    reach("before the answer")
    return "the answer"


def listen(event):
    if isinstance(event, events.ToolStarted | events.ToolEnded):
        name = event.call.name if isinstance(event, events.ToolStarted) else event.result.tool
        reach(f"after the {'intent' if isinstance(event, events.ToolStarted) else 'result'} of {name}")
    elif isinstance(event, events.Compacting) and event.phase == "end":
        reach("after compaction")
    elif isinstance(event, events.Ended) and "subagent" in event.address.key:
        reach("before the announcement")


async def main():
    async with open_host(
        state, [AgentSpec("main", StrictBackend(model), tools=[pay, *SESSION_TOOLS])]
    ) as host:
        with host.listen(listen):
            for name in ("first", "second"):
                await ask(host, f"filler {name} " * 600, id=name)
            await ask(host, "go", id="go")
            while (row := await host.session("chat").row()).children or row.open_inputs:
                await trio.sleep(0.01)


trio.run(main)
