"""The Agent: it keeps one store open, and starts again from that store whenever it breaks.

Recovery has one path. A Session that raises is loaded again from its rows. An Agent whose store breaks opens it again,
and wakes the sessions with unfinished work. Both are what a new process does.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import trio

from actors.agent.incarnation import Incarnation
from actors.agent.services import HostServices
from actors.agent.session_table import restarting
from actors.agent.turn.services import tools_by_name
from actors.core.rules import Rules
from actors.model.cluster import Cluster, Replica
from actors.model.errors import StateError, StoreDamaged, TrioclawError, Unavailable
from actors.runtime.supervision import RestartPolicy, Restarts, leaves, report_failure
from actors.store.replication import StoreCopy
from actors.store.schema import store_path
from actors.store.store import Store

T = TypeVar("T")

AGENT_RESTARTS = RestartPolicy(count=2, period_s=5)
RETRY_DAMAGED_S = 30
"""How often a damaged store is tried again, in case it has been restored."""


class Agent:
    def __init__(self, rules: Rules, shared: HostServices, state_dir: Path) -> None:
        self.id, self.rules, self.shared = rules.spec.id, rules, shared
        self.path = store_path(state_dir if shared.cluster is None else state_dir / StoreCopy.FOLDER, self.id)
        self.elsewhere: Cluster | None = shared.cluster
        """The cluster that this agent's commands are sent to. None while the agent runs in this process."""
        self.replica: Replica | None = None
        self.listed = True
        """False while a change of the host is adding it, and after one has left it out."""
        self.incarnation: Incarnation | None = None
        """The agent's running children. None unless the agent has started here and not yet ended."""
        self._tools = tools_by_name(self.id, rules.spec.fixed_tools)
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        self._restarted: trio.Event | None = None
        self._down_for = ""
        """The error of the damaged store that keeps the agent from starting. Empty if there is none."""
        self._was_refusing = False
        """Whether the last incarnation ended with a write that failed."""

    @property
    def ready(self) -> bool:
        current = self.incarnation
        return current is not None and not current.sessions.closed and not current.store.writer.refusing

    @property
    def down(self) -> bool:
        """Whether the agent cannot start until its store is restored."""
        return bool(self._down_for)

    @property
    def damage(self) -> str:
        return self.incarnation.store.damage if self.incarnation else self._down_for

    async def run(
        self, bear_damage: bool = False, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Raises `StateError` if the store cannot be used at the first start; after that it never gives up.

        With `bear_damage`, a damaged store leaves the agent `down` instead, until the store is restored.
        """
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        self.shared.slots.add_owner(self.id)
        try:
            with self._scope:
                await self._supervise(bear_damage, task_status)
        finally:
            self.shared.slots.remove_owner(self.id)
            if self.shared.cluster is not None:
                # The agent's next node may end the same runs, and would then publish those ends itself.
                self.shared.hub.forget(self.shared.hub.expected(self.id))
            self._stopped.set()
            self._end_restart()

    def follow(self, rules: Rules) -> None:
        """Go by these rules from now on. Running turns keep the old ones."""
        self.rules, self._tools = rules, tools_by_name(self.id, rules.spec.fixed_tools)
        if self.incarnation is not None and not self.incarnation.sessions.closed:
            self.incarnation.follow(rules, self._tools, beats=self.listed)

    async def stop(self) -> None:
        self._scope.cancel()
        await self._stopped.wait()

    async def wait_for_restart(self) -> bool:
        """If the agent is restarting here, wait until it runs, is down or has stopped. Returns whether it was."""
        if self._restarted is None:
            return False
        await self._restarted.wait()
        return True

    async def living(self) -> Incarnation:
        """Return the running incarnation without passing a checkpoint. Raises `Unavailable` if there is none."""
        if self.incarnation is None or self.incarnation.sessions.closed:
            await trio.lowlevel.checkpoint_if_cancelled()  # The same cancellation may be what stopped it.
            raise self._away()
        return self.incarnation

    async def use(self, work: Callable[[Incarnation], Awaitable[T]]) -> T:
        """Run `work` for an outside caller. It is cancelled if the agent stops, so that it cannot wait for ever."""
        current = await self.living()
        with trio.CancelScope() as scope:
            current.callers.add(scope)
            try:
                return await work(current)
            finally:
                current.callers.discard(scope)
        await trio.lowlevel.checkpoint_if_cancelled()
        raise self._away()

    async def _supervise(self, bear_damage: bool, task_status: trio.TaskStatus[None]) -> None:
        restarts, has_started = Restarts(AGENT_RESTARTS), False

        def started() -> None:
            nonlocal has_started
            self._end_restart()
            if not has_started:
                has_started = True
                task_status.started()

        while True:
            try:
                await self._incarnate(started)
            except* Exception as errors:  # noqa: BLE001 - this is the supervisor
                cause = next(leaves(errors))
                if has_started and not (self.down and isinstance(cause, StoreDamaged)):
                    report_failure(f"The agent {self.id}", errors)
            self._down_for = str(cause) if isinstance(cause, StoreDamaged) else ""
            if not has_started and not (self.down and bear_damage):
                raise StateError(str(cause)) if isinstance(cause, TrioclawError) else cause
            if self.down:
                started()
            elif self._restarted is None:
                self._restarted = trio.Event()
            await trio.sleep(RETRY_DAMAGED_S if self.down else restarts.delay_s())

    async def _incarnate(self, started: Callable[[], None]) -> None:
        """Runs until it is cancelled, or raises."""
        shared = self.shared
        store = Store(
            self.path, shared.writing, shared.reading, shared.connections, shared.clock, self.replica
        )
        store.writer.refusing = self._was_refusing
        try:
            async with trio.open_nursery() as nursery:
                rules = self.rules
                current = Incarnation(rules, self._tools, shared, store, nursery)
                try:
                    await current.start()
                    self.incarnation, self._down_for = current, ""
                    if self.rules is not rules:  # They changed while the store was opened.
                        self.follow(self.rules)
                    started()
                    await trio.sleep_forever()
                finally:
                    # The nursery closes with its last task, one scheduler pass before this task learns of that.
                    current.sessions.closed = True
        finally:
            if self.incarnation is not None:
                self._was_refusing = store.writer.refusing
                self.incarnation.end()
                self.incarnation = None

    def _end_restart(self) -> None:
        if self._restarted is not None:
            self._restarted.set()
            self._restarted = None

    def _away(self) -> Unavailable:
        if self.down:
            return Unavailable(f"The store of the agent {self.id} is damaged. See: trioclaw status")
        return restarting(self.id)
