"""An OpenAI Agents SDK agent inside a session. Kill it and run it again: no call that finished is repeated.

pip install openai-agents
python agents_sdk.py STATE_DIR
"""

import asyncio
import copy
import json
import sys
from typing import Any, NoReturn

from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    Runner,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from pydantic import TypeAdapter

from actors import (
    AgentSpec,
    Inbound,
    Request,
    ScriptedBackend,
    ToolCall,
    ToolContext,
    ToolError,
    open_host,
    tool,
)

set_tracing_disabled(True)  # By default the SDK sends each conversation to OpenAI's trace service.

RESPONSE = TypeAdapter(ModelResponse)


class RecordedModel(Model):
    """Each response is a step. One that was cut off is asked for again."""

    def __init__(self, model: Model, ctx: ToolContext) -> None:
        self._model, self._ctx = model, ctx

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        async def ask() -> str:
            response = await self._model.get_response(*args, **kwargs)
            return RESPONSE.dump_json(response, by_alias=True).decode()

        return RESPONSE.validate_json(await self._ctx.step("model", ask, safe_to_repeat=True))

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Use Runner.run, which does not stream.")


def recorded_tool(original: FunctionTool, ctx: ToolContext) -> FunctionTool:
    """Each call is a step, named for its id, since parallel calls begin in any order."""

    async def invoke(call: Any, arguments: str) -> str:
        async def run() -> str:
            return str(await original.on_invoke_tool(call, arguments))

        try:
            return await ctx.step(f"{original.name} {call.tool_call_id}", run)
        except ToolError as error:  # It was cut off. The model is told that its outcome is unknown.
            return str(error)

    recorded = copy.copy(original)
    recorded.on_invoke_tool = invoke
    return recorded


@function_tool
def refund(order: int) -> str:
    """Refund an order."""
    print("refunding", flush=True)
    return f"Order {order} is refunded."


class StandIn(Model):
    """It needs no key. Use OpenAIResponsesModel instead."""

    async def get_response(
        self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any
    ) -> ModelResponse:
        item: dict[str, Any]
        if result := input[-1].get("output"):
            print("answering", flush=True)
            await asyncio.sleep(1)
            text = {"type": "output_text", "text": result, "annotations": []}
            item = {
                "type": "message",
                "id": "m1",
                "role": "assistant",
                "status": "completed",
                "content": [text],
            }
        else:
            print("planning", flush=True)
            item = {"type": "function_call", "call_id": "c1", "name": "refund", "arguments": '{"order": 7}'}
        return RESPONSE.validate_python({"output": [item], "usage": Usage(), "response_id": None})

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError


@tool(safe_to_repeat=True)  # After a crash the agent runs again, and its finished steps return their records.
async def billing(task: str, ctx: ToolContext) -> str:
    """Have the billing agent do a task."""
    agent = Agent("billing", model=RecordedModel(StandIn(), ctx), tools=[recorded_tool(refund, ctx)])
    return str((await Runner.run(agent, task, context=ctx.deps)).final_output)


def pass_on(request: Request) -> str | ToolCall:
    last = request.messages[-1]
    return last.text if last.role == "tool" else ToolCall("1", "billing", json.dumps({"task": last.text}))


async def main(state_dir: str) -> None:
    async with open_host(state_dir, [AgentSpec("shop", ScriptedBackend(pass_on), tools=[billing])]) as host:
        run = await host.send(Inbound.to("ann", "Refund order 7.", id="refund-7"))
        print((await run.result()).text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
