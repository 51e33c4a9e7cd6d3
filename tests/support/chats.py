"""A gateway with a chat service."""

from contextlib import asynccontextmanager

from tests.support.process import until
from tests.support.served import serve


async def keys_of(served):
    return {row.key.removeprefix("agent:main:") for _, row in (await served.host.sessions()).rows}


async def replies(service, chat, count):
    async def enough():
        return found if len(found := await service.replies(chat)) >= count else None

    return await until(enough)


@asynccontextmanager
async def serving(state, service, *steps, **session):
    async with serve(state, {"channels": service.config, "session": session}, *steps) as served:
        for adapter in served.gateway.channels.adapters.values():
            adapter.gap_s = 0
        await until(lambda: all(one["connected"] for one in served.gateway.channels.health()))
        yield served
