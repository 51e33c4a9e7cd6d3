"""The process that is stressed: the gateway, with one more tool whose effect can be counted."""

import random

import trio

import actors
from gateway.config.settings import load_settings
from gateway.logs import start_logging
from gateway.service import run_gateway
from gateway.stress.peers import STAMPS


async def stamp(context: actors.ToolContext) -> str:
    """Add a line to a file. Not safe to repeat."""
    with (context.host.state_dir.parent / STAMPS).open("a") as file:
        file.write(f"\n{context.call_id} .\n")  # The dot shows that a full disk did not cut the line short.
    await trio.sleep(random.uniform(0, 0.1))
    return "stamped"


if __name__ == "__main__":
    settings = load_settings()
    start_logging(settings.config.logging)
    trio.run(run_gateway, settings, None, None, [actors.tool(stamp)])
