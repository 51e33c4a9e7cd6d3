"""A gateway with a chat service."""

import io
from contextlib import asynccontextmanager

import PIL.Image

from tests.support.process import until
from tests.support.served import serve
from tests.support.services.base import File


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


async def shown_once(service, chat, text):
    """The chat's messages, once one of them holds `text`."""

    async def look():
        found = await service.shown(chat)
        return found if any(text in message.text for message in found) else None

    return await until(look)


def picture(name, width, height):
    PIL.Image.new("RGB", (width, height), "teal").save(data := io.BytesIO(), "JPEG")
    return File(name, "image/jpeg", data.getvalue())
