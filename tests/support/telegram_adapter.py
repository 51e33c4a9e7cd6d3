"""The Telegram adapter on its stand-in, with no gateway."""

from contextlib import asynccontextmanager

import trio

from gateway.channels.catalog import make_adapters
from gateway.config.settings import load_settings
from tests.support.process import until, write_config


def adapters_for(state, telegram, config=None, **keys):
    write_config(state, {"channels": {"telegram": telegram.config["telegram"] | keys}} | (config or {}))
    settings = load_settings(state)
    return make_adapters(settings), settings


@asynccontextmanager
async def listening(state, telegram, config=None, **keys):
    """The adapter alone, and a function that gives what it has heard since the last call."""
    [adapter], _ = adapters_for(state, telegram, config, **keys)
    heard, connected = [], trio.Event()

    async def take(one):
        heard.append(one)

    async def news():
        await until(lambda: not telegram.updates)
        found, heard[:] = heard[:], []
        return found

    async with trio.open_nursery() as nursery:
        nursery.start_soon(adapter.listen, take, connected.set)
        await connected.wait()
        yield adapter, news
        nursery.cancel_scope.cancel()
    await adapter.aclose()
