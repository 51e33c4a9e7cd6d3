"""Discord's adapter with no gateway behind it."""

import secrets
from contextlib import asynccontextmanager

import trio

import actors
from gateway.channels.catalog import make_adapters
from gateway.config.settings import load_settings
from tests.support.process import until, write_config


def settings_with(state, keys, **config):
    write_config(state, {"channels": {"discord": {"token": "T"} | keys}} | config)
    return load_settings(state)


@asynccontextmanager
async def adapter_of(state, discord, **keys):
    """`heard` has what it passes on, and `failures` why its connections ended."""
    [adapter] = make_adapters(settings_with(state, discord.config["discord"] | keys))
    adapter.heard, adapter.failures, adapter.connects, adapter.gate = [], [], [], trio.Semaphore(1)

    async def take(heard):
        async with adapter.gate:
            adapter.heard.append(heard)

    async def listen():
        while True:
            try:
                await adapter.listen(take, lambda: adapter.connects.append(1))
            except actors.DeliveryError as error:
                adapter.failures.append(error)
                await trio.sleep(error.retry_after_s or 0.01)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        await until(lambda: adapter.connects or adapter.failures)
        yield adapter
        nursery.cancel_scope.cancel()
    await adapter.aclose()


async def texts(adapter, count):
    await until(lambda: len(adapter.heard) >= count)
    return [heard.text for heard in adapter.heard]


def outgoing(to="400", text="hi", thread="", **more):
    route = actors.Route("discord", to, thread=thread)
    return actors.Outgoing(route=route, key=secrets.token_hex(16), text=text, **more)
