"""A host from its opening to its end, under Trio."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any

import trio

from actors.agent.services import HostServices
from actors.backends.price_library import PriceLibrary
from actors.core.routing.router import Routing
from actors.host import checks
from actors.host.host import Host
from actors.host.pausing import PAUSE_WITHIN_S
from actors.host.roster import Roster, Setup
from actors.model.channel import Channel
from actors.model.cluster import Cluster
from actors.model.dates import WallClock, system_clock
from actors.model.hooks import Hooks
from actors.model.specs import AgentSpec, SessionPolicy
from actors.runtime.admission_queue import AdmissionQueue
from actors.runtime.gauge import Gauge
from actors.runtime.lock import own_state_dir
from actors.runtime.slots import SlotPool
from actors.runtime.start_throttle import StartThrottle
from actors.runtime.threads import Executor, Inline, Pool

READER_THREADS = 4
WRITER_THREADS = 4


@asynccontextmanager
async def open_host(
    state_dir: str | os.PathLike[str],
    agents: Sequence[AgentSpec],
    *,
    routing: Routing | None = None,
    policy: SessionPolicy | None = None,
    channels: Sequence[Channel] = (),
    deliver_all: bool = False,
    max_turns: int = 256,
    max_waiting: int = 2000,
    paused: bool = False,
    clock: WallClock = system_clock,
    inline: bool = False,
    cluster: Cluster | None = None,
    deps: Any = None,
    hooks: Sequence[Hooks] = (),
) -> AsyncIterator[Host]:
    """Own `state_dir`, resume its unfinished work, and run the agents until the block ends.

    Leaving the block pauses the open turns; cancelling it is like a crash. Either way they go on at the next
    start. Raises `StateError` if another process owns the folder, a store in it is not ours to write, or every
    agent's store is damaged. If only some are, the other agents serve, and `Host.damaged` names those.

    At most `max_turns` turns run at once. An agent refuses messages while `max_waiting` wait for a slot.

    Replies to inputs that came from one of `channels` are delivered through it, from a durable outbox.
    With `deliver_all`, one for any other channel is kept as a dead letter, to be retried once it is there.

    In a `cluster`, an agent runs here only during `Host.run_agent`, and calls reach it wherever it runs.
    A `paused` host takes no input and runs no turn; it is for looking after a state folder.
    For tests in virtual time, `clock` gives the date and `inline` runs the stores without threads.
    """
    path = Path(state_dir).expanduser().absolute()  # noqa: ASYNC240 - no file is touched
    checks.check_host(policy, channels)
    with ExitStack() as stack:
        stack.enter_context(own_state_dir(path))
        backlog = Gauge()
        writing: Executor = Inline()
        reading: Executor = Inline()
        if not inline:
            writing = stack.enter_context(closing(Pool("write", WRITER_THREADS, backlog)))
            reading = stack.enter_context(closing(Pool("read", READER_THREADS, backlog)))
        setup = Setup(
            routing or Routing(),
            policy or SessionPolicy(),
            tuple(channels),
            tuple(hooks),
            max_turns,
            max_waiting,
        )
        setup = setup.for_agents(agents)
        host = Host(path, setup.routing)
        admission_queue = AdmissionQueue(backlog)
        host._shared = HostServices(
            host._directory,
            host,
            clock if clock is system_clock else lambda: int(clock()),
            writing,
            reading,
            SlotPool(max_turns),
            setup.channels_by_id(),
            max_waiting,
            admission_queue,
            StartThrottle(admission_queue),
            cluster,
            deps=deps,
            hooks=setup.hooks,
            inline=inline,
            price_library=PriceLibrary(inline),
            draining=paused,
            closing=paused,
        )
        host._roster = Roster(setup, host._directory, host._shared, path, deliver_all)
        try:
            async with trio.open_nursery() as nursery:
                await host._start(nursery, agents)
                yield host
                await host.drain(0)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            (own,) = group.exceptions  # Raise the caller's own exception, not a group of one.
            raise own from own.__cause__
        finally:
            with trio.move_on_after(PAUSE_WITHIN_S, shield=True):
                await host._roster.close_backends()
