"""Bringing agents to rest, so that their turns can go on elsewhere or later."""

from collections.abc import Iterable
from contextlib import suppress

import trio

from actors.agent.agent import Agent
from actors.model.errors import TrioclawError
from actors.model.runtime_commands import Pause
from actors.runtime.mailbox import Reply

PAUSE_WITHIN_S = 5
SENDS_END_WITHIN_S = 1


async def pause(agents: list[Agent], sends_within_s: float = SENDS_END_WITHIN_S) -> None:
    """Pause the agents' turns, and let their sends finish, because a send that is cut off may be repeated."""
    replies = []
    for current in filter(None, [agent.incarnation for agent in agents]):
        current.paused = True
        for actor in current.sessions.actors.values():
            reply: Reply[None] = Reply()
            actor.mailbox.post((Pause(), reply))
            replies.append(reply)
    with trio.move_on_after(PAUSE_WITHIN_S):
        for reply in replies:
            with suppress(TrioclawError):  # A pause that fails counts as a crash, which loses nothing either.
                await reply.wait()
    await let_sends_end(agents, sends_within_s)


async def let_sends_end(agents: Iterable[Agent], within_s: float) -> None:
    with trio.move_on_after(within_s):
        for current in filter(None, [agent.incarnation for agent in agents]):
            await current.courier.busy_lanes.wait_until_at_most(0)
