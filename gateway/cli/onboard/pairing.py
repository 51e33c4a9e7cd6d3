"""Pairs the user with their new bot. The code proves that whoever wrote to it is the one at this terminal."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import click
import msgspec
import trio

import actors
from gateway.access.scopes import LOCAL
from gateway.channels.adapter import Adapter
from gateway.cli import reach
from gateway.cli.onboard.wizard import Wizard
from gateway.cli.output import say
from gateway.config.agents import agent_specs
from gateway.logs import start_logging
from gateway.protocol import frames
from gateway.rpc.registry import Call, dispatch
from gateway.state import open_gateway

_Caller = Callable[..., Awaitable[Any]]


def pair(wizard: Wizard, adapter: Adapter) -> None:
    can_pair = wizard.asks and not wizard.flags.no_test
    if not (can_pair and trio.run(_pair, adapter)):
        say(
            f"To pair, write to the bot while the gateway runs. Then run: trioclaw pairing approve {adapter.name} CODE"
        )


async def _pair(adapter: Adapter) -> bool:
    async with AsyncExitStack() as stack:
        if (call := await _reach(adapter, stack)) is None:
            return False
        say(
            f"Now write anything to the bot on {adapter.name.title()}, in a direct chat. It answers with a code."
        )
        while code := await _read_line("The code (Enter to pair later)"):
            try:
                done = await call(
                    "channels.pairing.approve", channel=adapter.name, code=code, bootstrapCommandOwner=True
                )
            except actors.TrioclawError as error:
                say(str(error))
                continue
            is_owner = done["commandOwnerBootstrap"] == "configured"
            say(f"Paired {done['senderId']}{', as the owner' if is_owner else ''}.")
            return True
    return False


async def _reach(adapter: Adapter, stack: AsyncExitStack) -> _Caller | None:
    """The running gateway, or else a paused one here, which hands out codes and leaves other messages waiting."""
    settings = adapter.settings
    if client := await reach.running_gateway(settings, stack):
        say("The running gateway takes the change. If the bot stays silent, see: trioclaw status")
        return client.call
    if settings.config.cluster is not None:
        return None
    start_logging(msgspec.structs.replace(settings.config.logging, level="warn"))
    gateway = await stack.enter_async_context(
        open_gateway(settings, agent_specs(settings), [adapter], paused=True)
    )

    async def call(method: str, **params: Any) -> Any:
        return await dispatch(Call(gateway, LOCAL, None, lambda _: None), method, frames.encode(params))

    return call


async def _read_line(question: str) -> str:
    click.echo(f"{question}: ", nl=not sys.stdin.isatty())
    if not sys.stdin.isatty():
        return (await trio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)).strip()
    # A thread that waits for a terminal could not be stopped by Ctrl-C.
    await trio.lowlevel.wait_readable(sys.stdin)
    return sys.stdin.readline().strip()
