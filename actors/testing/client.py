"""What a scenario is given: a client of the simulated host, which tries each call again until a host answers."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import trio

from actors.host.host import Host
from actors.host.run import Run
from actors.model.inputs import Inbound, Outcome, RunStatus
from actors.model.listing import History
from actors.model.session import SessionRow
from actors.model.waits import Wait, WaitKind
from actors.testing.trial import Trial

T = TypeVar("T")


class Client:
    """Made by `simulate`, anew for each run of the scenario. It outlives the host's crashes."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._runs: list[ClientRun] = []
        self.deps: Any = None
        """What `simulate`'s `deps` made for this run."""
        self.effects: list[str] = []
        """The names given to `effect`, in order."""

    def effect(self, name: str) -> None:
        """Record something that must happen at most once, such as a payment. It may be called from a thread."""
        self.effects.append(name)

    async def send(self, inbound: Inbound, *, may_end: Iterable[RunStatus] = ()) -> "ClientRun":
        """Like `Host.send`. The audit wants the message answered, unless `may_end` allows another end."""
        run = await self.call(lambda host: host.send(inbound))
        self._trial.auditor.acknowledged(run.agent, run.id)
        for status in may_end:
            self._trial.auditor.may_end(run.agent, run.id, status)
        self._runs.append(ClientRun(self._trial, run.agent, run.id))
        return self._runs[-1]

    def session(self, key: str, agent: str | None = None) -> "ClientSession":
        return ClientSession(self._trial, key, agent)

    async def sleep(self, seconds: float) -> None:
        """Let virtual time pass."""
        await trio.sleep(seconds)

    async def call(self, function: Callable[[Host], Awaitable[T]]) -> T:
        """Do anything else with the host. `function` runs again if the host dies before it has returned."""
        return await self._trial.call(function)

    def kill(self) -> None:
        """Kill the host now. It starts again a second later."""
        self._trial.kill()


class ClientRun:
    """Like a `Run`, across restarts."""

    def __init__(self, trial: Trial, agent: str, run_id: str) -> None:
        self._trial, self.agent, self.id = trial, agent, run_id

    async def status(self) -> Outcome:
        return await self._call(Run.status)

    async def result(self) -> Outcome:
        outcome = await self._call(Run.result)
        self._trial.auditor.heard(self.agent, self.id, outcome.status)
        return outcome

    async def output(self, kind: type[T]) -> T:
        return await self._call(lambda run: run.output(kind))

    async def waits(self, kind: WaitKind | None = None) -> list[Wait]:
        """Wait until the run has open waits, of this kind or any, and return them. There are none if it is over."""
        while True:
            changed = self._trial.changed
            outcome = await self.status()
            found = [wait for wait in outcome.waits if kind in (None, wait.kind)]
            if found or (outcome.ended and not outcome.waits):
                return found
            await changed.wait()

    async def resolve(self, wait_id: str, value: object = None) -> None:
        await self._call(lambda run: run.resolve(wait_id, value))

    async def _call(self, function: Callable[[Run], Awaitable[T]]) -> T:
        return await self._trial.call(lambda host: function(host.run(self.agent, self.id)))


class ClientSession:
    """Like a `SessionHandle`, across restarts. A reset whose answer is lost in a crash is done twice."""

    def __init__(self, trial: Trial, key: str, agent: str | None) -> None:
        self._call, self._key, self._agent = trial.call, key, agent

    async def row(self) -> SessionRow | None:
        return await self._call(lambda host: host.session(self._key, self._agent).row())

    async def history(self, *, limit: int = 200) -> History:
        return await self._call(lambda host: host.session(self._key, self._agent).history(limit=limit))

    async def stop(self) -> None:
        await self._call(lambda host: host.session(self._key, self._agent).stop())

    async def reset(self) -> None:
        await self._call(lambda host: host.session(self._key, self._agent).reset())
