"""The actors in an asyncio application.

pip install fastapi
STATE_DIR=state hypercorn fastapi_app:app
curl localhost:8000/chat/ann --json '{"id": "1", "text": "hi"}'
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from actors import (
    AgentSpec,
    AsyncioBridge,
    Inbound,
    NotFound,
    ScriptedBackend,
    TrioclawError,
    Unavailable,
    events,
    open_host,
)

bridge = AsyncioBridge()


async def lookup(order: int) -> str:
    """Find an order."""
    # A tool runs on Trio, and reaches the application's own asyncio code through the bridge.
    return await bridge.in_asyncio(asyncio.sleep(0, f"Order {order} has shipped."))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    agent = AgentSpec("support", ScriptedBackend(), tools=[lookup])
    async with bridge.open(open_host(os.environ["STATE_DIR"], [agent])) as app.state.host:
        yield


app = FastAPI(lifespan=lifespan)


class Message(BaseModel):
    id: str
    text: str


@app.post("/chat/{person}")
async def chat(person: str, message: Message) -> dict[str, str]:
    """Once this answers, the message is on disk. Posting it again is harmless."""
    inbound = Inbound.direct("web", person, message.text, id=message.id)
    return {"run": (await bridge.call(app.state.host.send, inbound)).id}


@app.get("/runs/{run_id}")
async def follow(run_id: str) -> StreamingResponse:
    """A line for each tool that runs, and then the reply."""
    run = await bridge.call_plain(app.state.host.run, "support", run_id)
    await bridge.call(run.status)

    async def lines() -> AsyncIterator[str]:
        async for event in bridge.iterate(run.events()):
            if isinstance(event, events.ToolStarted):
                yield f"[{event.call.name}]\n"
            elif isinstance(event, events.Ended):
                yield event.outcome.text or event.outcome.error

    return StreamingResponse(lines(), media_type="text/plain")


@app.exception_handler(TrioclawError)
async def refuse(request: Request, error: TrioclawError) -> JSONResponse:
    return JSONResponse({"error": str(error)}, {Unavailable: 503, NotFound: 404}.get(type(error), 400))
