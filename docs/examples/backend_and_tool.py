"""A backend and a tool of your own.

python backend_and_tool.py STATE_DIR
"""

import json
import re
import sys

import trio

from actors import (
    AgentSpec,
    Backend,
    Completion,
    Inbound,
    Request,
    Stream,
    ToolCall,
    ToolContext,
    ToolError,
    events,
    open_host,
    tool,
)

PRICES = {7: 25}
refunds: dict[str, int] = {}


@tool(safe_to_repeat=True)
def refund(context: ToolContext, order: int) -> str:
    """Refund an order."""
    if order not in PRICES:
        raise ToolError(f"There is no order {order}.")
    refunds[context.call_id] = PRICES[order]  # Safe to repeat, because a repeat has the same call_id.
    return f"Refunded {PRICES[order]} euros."


class Clerk(Backend):
    """Where this one has rules, yours would call a model, and raise `ModelError` if that fails."""

    name = "shop/clerk"

    async def complete(self, request: Request, stream: Stream) -> Completion:
        last = request.messages[-1]
        stream.started()
        if last.role == "user" and (number := re.search(r"\d+", last.text)):
            return Completion(calls=(ToolCall("1", "refund", json.dumps({"order": int(number[0])})),))
        reply = last.text if last.role == "tool" else "Which order?"
        stream.text(reply)
        return Completion(reply)


async def main(state_dir: str) -> None:
    async with open_host(state_dir, [AgentSpec("shop", Clerk(), tools=[refund])]) as host:
        for text in ("I want a refund.", "Order 8.", "Sorry, order 7."):
            print(">", text)
            run = await host.send(Inbound.direct("web", "customer-17", text))
            async for event in run.events():
                if isinstance(event, events.ToolStarted):
                    print(f"[{event.call.name}]")
                elif isinstance(event, events.Ended):
                    print(event.outcome.text)


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
