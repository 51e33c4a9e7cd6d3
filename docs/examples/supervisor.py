"""A supervisor delegates to two specialists. Kill it at any moment and run it again: it goes on where it was.

python supervisor.py STATE_DIR
"""

import json
import sys

import trio

from actors import AgentSpec, Inbound, Request, ScriptedBackend, ToolCall, ToolContext, open_host, tool


@tool(safe_to_repeat=True)  # After a crash it runs again, and each `spawn` finds the run that it began.
async def write_report(context: ToolContext, topic: str) -> str:
    """Have a topic researched, and then written up."""
    facts = await context.spawn(topic, agent="researcher", wait_s=600)
    report = await context.spawn(facts.text, agent="writer", wait_s=600)
    return report.text


# These three stand in for models, so that no key is needed. Use OpenAIBackend or AnthropicBackend instead.
def supervise(request: Request) -> str | ToolCall:
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    return ToolCall("1", "write_report", json.dumps({"topic": last.text}))


def research(request: Request) -> str:
    print("researching", flush=True)
    return f"facts about {request.messages[-1].text}"


async def write(request: Request) -> str:
    print("writing", flush=True)
    await trio.sleep(3)
    return f"A report on the {request.messages[-1].text}."


async def main(state_dir: str) -> None:
    agents = [
        AgentSpec("supervisor", ScriptedBackend(supervise), tools=[write_report]),
        AgentSpec("researcher", ScriptedBackend(research)),
        AgentSpec("writer", ScriptedBackend(write)),
    ]
    async with open_host(state_dir, agents) as host:
        # The same id names the same run, so a second start does not ask a second time.
        run = await host.send(Inbound.to("agent:supervisor:main", "tides", id="report-1"))
        print((await run.result()).text)


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
