"""The process that is stressed: the gateway, with more tools whose effects can be counted."""

import os
import random
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import trio

import actors
from gateway.access.scopes import ADMIN
from gateway.config.settings import load_settings
from gateway.logs import start_logging
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method
from gateway.service import run_gateway
from gateway.stress.peers import PARKED, STAMPS, UNAPPROVED

SLEEP_S = 0.5


@actors.tool
async def stamp(context: actors.ToolContext) -> str:
    """Add a line to a file. Not safe to repeat."""
    return await _stamp(context, "")


@actors.tool(needs_approval=True)
async def stamp_if_approved(context: actors.ToolContext, deserved: bool) -> str:
    """Add a line to a file, once that is approved."""
    return await _stamp(context, PARKED if deserved else UNAPPROVED)


@actors.tool(safe_to_repeat=True)
async def stamp_and_sleep(context: actors.ToolContext) -> str:
    """Add a line to a file, and park. On waking this runs again, and only the step's record prevents a second line."""
    stamped = await context.step("stamp", partial(_stamp, context, PARKED))
    await context.sleep(SLEEP_S)
    return stamped


async def _stamp(context: actors.ToolContext, prefix: str) -> str:
    with (context.host.state_dir.parent / STAMPS).open("a") as file:
        # The dot shows that a full disk did not cut the line short.
        file.write(f"\n{prefix}{context.call_id} .\n")
    await trio.sleep(random.uniform(0, 0.1))
    return "stamped"


async def census(call: Call, params: Params) -> Json:
    """Every task and, on Linux, every open file of the process."""
    root = trio.lowlevel.current_root_task()
    assert root is not None
    return {"held": [*_tasks_under(root), *_open_files()]}


def _tasks_under(task: trio.lowlevel.Task) -> Iterator[str]:
    yield f"task {task.name}"
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _tasks_under(child)


def _open_files() -> Iterator[str]:
    with suppress(FileNotFoundError):
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                yield f"file {os.readlink(f'/proc/self/fd/{number}').partition(':[')[0]}"


if __name__ == "__main__":
    method("stress.census", ADMIN)(census)
    settings = load_settings()
    start_logging(settings.config.logging)
    trio.run(run_gateway, settings, None, None, [stamp, stamp_if_approved, stamp_and_sleep])
