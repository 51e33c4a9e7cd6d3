"""A shop's support desk: triage, a handoff, a refund that waits for a manager, and a stream that can be resumed.

Kill it at any point and start it again. The conversation goes on, and the customer is refunded once.

    pip install fastapi
    STATE_DIR=state MANAGER_TOKEN=secret hypercorn support_desk:app
    curl localhost:8000/customers/ann/messages --json '{"id": "1", "text": "Please refund order 7"}'
    curl -N localhost:8000/customers/ann/runs/<run>/events
    curl localhost:8000/approvals -H 'x-token: secret'
    curl localhost:8000/approvals/<id> -H 'x-token: secret' --json '{"approved": true}'
"""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi import Request as HttpRequest
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from actors import (
    AgentSpec,
    Conflict,
    Host,
    Inbound,
    NotFound,
    Origin,
    Peer,
    Request,
    Routing,
    ScriptedBackend,
    SessionPolicy,
    ToolCall,
    ToolContext,
    TrioclawError,
    Unavailable,
    events,
    open_host,
    tool,
)


class Payments:
    """It stands in for a payment provider. Like one, it pays once for each idempotency key."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    async def refund(self, customer: str, amount: int, key: str) -> None:
        await asyncio.sleep(0.2)
        with suppress(FileExistsError), (self._folder / quote(key, safe="")).open("x") as receipt:
            receipt.write(f"{customer} {amount}")
        await asyncio.sleep(0.2)


@tool(safe_to_repeat=True)
async def transfer_to_billing(ctx: ToolContext) -> str:
    """Give the conversation to the billing team."""
    await ctx.handoff("billing")
    return "Billing has the conversation now."


# It is safe to repeat because `ctx.call_id` stays the same, and the provider knows that key.
@tool(needs_approval=True, safe_to_repeat=True)
async def refund(order: int, amount: Annotated[int, Field(gt=0, le=500)], ctx: ToolContext) -> str:
    """Refund an order, in whole euros."""
    payments: Payments = ctx.deps
    await payments.refund(ctx.context["customer"], amount, key=ctx.call_id)
    return f"Refunded {amount} euros for order {order}."


# These two functions play the models. Use OpenAIBackend or AnthropicBackend in their place.
async def triage_model(request: Request) -> str | ToolCall:
    await asyncio.sleep(0.2)
    return ToolCall("", "transfer_to_billing") if "refund" in request.messages[-1].text else "How can I help?"


async def billing_model(request: Request) -> str | ToolCall:
    await asyncio.sleep(0.2)
    last = request.messages[-1]
    if last.tool == "transfer_to_billing":
        return ToolCall("", "refund", '{"order": 7, "amount": 25}')
    return f"Thank you for your patience. {last.text.splitlines()[-1]}"


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    state = Path(os.environ["STATE_DIR"])
    agents = [
        AgentSpec("triage", ScriptedBackend(triage_model), "Find out who can help.", [transfer_to_billing]),
        AgentSpec("billing", ScriptedBackend(billing_model, pace_s=0.1), "You handle refunds.", [refund]),
    ]
    async with open_host(
        state,
        agents,
        routing=Routing(default_agent="triage"),
        policy=SessionPolicy(chat_commands=False),  # Or a customer could type /new.
        deps=Payments(state / "payments"),
    ) as app.state.host:
        yield


app = FastAPI(lifespan=lifespan)


async def the_host(request: HttpRequest) -> Host:
    host: Host = request.app.state.host
    return host


async def manager(x_token: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(x_token.encode(), os.environ["MANAGER_TOKEN"].encode()):
        raise HTTPException(403, "Only a manager may do this.")


TheHost = Annotated[Host, Depends(the_host)]


class Message(BaseModel):
    id: str
    text: str


class Decision(BaseModel):
    approved: bool


# A real shop takes the customer from its own log-in, and not from the path.
@app.post("/customers/{customer}/messages")
async def post_message(customer: str, message: Message, host: TheHost) -> dict[str, str]:
    """Once this answers, the message is on disk. Posting it again is harmless."""
    inbound = Inbound.direct("shop", customer, message.text, id=message.id, context={"customer": customer})
    return {"run": (await host.send(inbound)).id}


@app.get("/customers/{customer}/runs/{run_id}/events")
async def follow(
    customer: str, run_id: str, host: TheHost, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Server-sent events. A browser's EventSource reconnects by itself, and sends the last id that it got."""
    run = host.run("triage", run_id)
    if (await run.status()).key != host.routing.route(Origin("shop", Peer("direct", customer))).key:
        raise HTTPException(404, "You have no such run.")

    async def stream() -> AsyncIterator[str]:
        async for event in run.events(after=last_event_id):
            if shown := for_customer(event):
                yield f"id: {event.id}\ndata: {json.dumps(shown)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


def for_customer(event: events.RunEvent) -> dict[str, str] | None:
    match event:
        case events.ToolStarted(call=call):
            return {"started": call.name}
        case events.ToolEnded(result=result):
            return {"ended": result.tool}
        case events.WaitOpened(wait=wait):
            return {"waiting": wait.kind}
        case events.Delta(text=text):
            return {"text": text}
        case events.Ended(outcome=outcome):
            return {"answer": outcome.text or outcome.error}
    return None


@app.get("/approvals", dependencies=[Depends(manager)])
async def approvals(host: TheHost) -> list[dict[str, str]]:
    return [
        {"id": wait.id, "session": wait.key, "tool": wait.tool, "arguments": wait.arguments}
        for _, wait in await host.waits(kind="approval")
    ]


@app.post("/approvals/{wait_id}", dependencies=[Depends(manager)])
async def decide(wait_id: str, decision: Decision, host: TheHost) -> None:
    found = await host.waits(kind="approval", id=wait_id)
    if not found:
        raise HTTPException(404, "No such approval is waiting.")
    agent, wait = found[0]
    await host.run(agent, wait.run_id).resolve(wait.id, decision.approved)


@app.exception_handler(TrioclawError)
async def refuse(request: HttpRequest, error: Exception) -> JSONResponse:
    statuses: dict[type[Exception], int] = {Unavailable: 503, NotFound: 404, Conflict: 409}
    return JSONResponse({"error": str(error)}, statuses.get(type(error), 400))
