"""`simulate`: a scenario, run once for each point at which its host could die."""

import logging
import random
import re
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio

from actors.host.host import Host
from actors.host.lifetime import open_host
from actors.model.specs import AgentSpec
from actors.testing.auditor import has_work
from actors.testing.client import Client
from actors.testing.process import SCRATCH, threads_finished
from actors.testing.scripted import ScriptedBackend
from actors.testing.trial import Fault, Trial

Agents = Sequence[AgentSpec] | Callable[[Client], Sequence[AgentSpec]]

NO_FAULT = "no fault"
FAULTS_PER_SEED = 2
"""Three in a row may use up a turn's recovery budget, and the turn would then rightly fail."""
DELAYS_S = (0, 0, 0.01, 0.5, 3)


def simulate(
    agents: Agents,
    scenario: Callable[[Client], Awaitable[object]],
    *,
    deps: Callable[[Client], object] | None = None,
    check: Callable[[Client], object] | None = None,
    options: Mapping[str, Any] | None = None,
    seeds: int = 0,
    only: str | None = None,
    within_s: float = 30 * 86_400,
    allow_exceptions: bool = False,
) -> int:
    """Blocking. Run `scenario` with no fault, and then with a kill before and after each commit of that run.

    Each run has a fresh state folder and virtual time. When the scenario returns, the host finishes its work, the
    stores are audited, and `check` may assert more. The first run that fails raises an `AssertionError`, which names
    the `only` that repeats just that run. Returns how many runs there were.

    `agents` may be a function, which is called at each start of the host. `deps` is called once a run, for the
    outside world that survives the kills. `options` go to `open_host`. Each of `seeds` further runs has two random
    faults and a scheduling of its own. A run that is not over after `within_s` virtual seconds fails.
    So does one in which a tool or backend raises what is no `TrioclawError`, unless you `allow_exceptions`.
    """
    simulation = _Simulation(agents, scenario, deps, check, options or {}, within_s, allow_exceptions)
    if only is not None:
        # A seed's faults are placed among the commits of the run with no fault.
        simulation.run(only, simulation.run(NO_FAULT) if only.startswith("seed") else 0)
        return 1
    commits = simulation.run(NO_FAULT)
    names = [f"{when} commit {number}" for number in range(1, commits + 1) for when in ("before", "after")]
    names += [f"seed {seed}" for seed in range(1, seeds + 1)]
    for name in names:
        simulation.run(name, commits)
    return 1 + len(names)


def _plan(name: str, commits: int) -> tuple[list[Fault], int]:
    """The faults that a run's name stands for, and the seed of its scheduling."""
    if name == NO_FAULT:
        return [], 0
    if point := re.fullmatch(r"(before|after) commit (\d+)", name):
        return [Fault("kill", "before" if point[1] == "before" else "after", int(point[2]))], 0
    if seed := re.fullmatch(r"seed (\d+)", name):
        chance = random.Random(int(seed[1]))
        return [_random_fault(chance, commits) for _ in range(FAULTS_PER_SEED)], int(seed[1])
    raise ValueError(
        f"only={name!r} names no run. Use 'no fault', 'before commit 3', 'after commit 3' or 'seed 3'."
    )


def _random_fault(chance: random.Random, commits: int) -> Fault:
    commit, delay_s = chance.randint(1, max(commits, 1)), chance.choice(DELAYS_S)
    return chance.choice(
        [
            Fault("kill", "before", commit),
            Fault("kill", "after", commit, delay_s),
            Fault("restart", "after", commit, delay_s),
            Fault("refusal", "before", commit),
        ]
    )


@dataclass
class _Simulation:
    agents: Agents
    scenario: Callable[[Client], Awaitable[object]]
    deps: Callable[[Client], object] | None
    check: Callable[[Client], object] | None
    options: Mapping[str, Any]
    within_s: float
    allow_exceptions: bool

    def run(self, name: str, commits: int = 0) -> int:
        """Returns how many commits the run made."""
        __tracebackhide__ = True
        faults, seed = _plan(name, commits)
        trial = Trial(faults)
        client = Client(trial)
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, _hidden_exceptions() as hidden:
            cause: BaseException | None = None
            try:
                trial.run_in_virtual_time(lambda: self._main(trial, client, Path(folder)), seed)
            except* Exception as group:  # noqa: BLE001 - it is raised below, with the way to repeat it
                cause = _first(group)
            for effect in client.effects:
                trial.auditor.effect(effect)
            found = trial.auditor.check(folder)
        if cause is not None:  # The run was broken off, so only what has happened twice is evidence.
            found = [one for one in found if one.kind in ("tool-twice", "doubled", "two-ends")]
        elif not found and self.check is not None:
            try:
                self.check(client)
            except Exception as error:  # noqa: BLE001 - likewise
                cause = error
        problems = [f"{one.kind}: {one.detail}" for one in found]
        if not self.allow_exceptions:
            problems += [f"bug: {message}" for message in hidden[:1]]
        if cause is not None:
            problems.append(f"{type(cause).__name__}: {cause}")
        if problems:
            raise AssertionError(self._report(name, faults, problems)) from cause
        return trial.commits

    def _report(self, name: str, faults: list[Fault], problems: list[str]) -> str:
        suffered = " and ".join(str(fault) for fault in faults) or NO_FAULT
        scenario = getattr(self.scenario, "__name__", "scenario")
        return "\n".join(
            [
                f"With {suffered}:",
                *(f"  {problem}" for problem in problems),
                f"Reproduce it with: simulate(..., {scenario}, ..., only={name!r})",
            ]
        )

    async def _main(self, trial: Trial, client: Client, folder: Path) -> None:
        if self.deps is not None:
            client.deps = self.deps(client)
        async with trio.open_nursery() as trial.nursery:
            trial.nursery.start_soon(trial.keep_alive, lambda: self._open_host(trial, client, folder))
            with trio.move_on_after(self.within_s) as limit:
                await self.scenario(client)
            if limit.cancelled_caught:
                raise TimeoutError(f"The scenario still waits after {self.within_s} virtual seconds.")
            with trio.move_on_at(limit.deadline):  # The audit names what has not ended by then.
                await _finish(client, folder)
            trial.nursery.cancel_scope.cancel()
        await threads_finished()

    def _open_host(self, trial: Trial, client: Client, folder: Path) -> AbstractAsyncContextManager[Host]:
        agents = self.agents(client) if callable(self.agents) else self.agents
        for spec in agents:
            if any(isinstance(one, ScriptedBackend) and len(one.steps) > 1 for one in spec.backends()):
                raise ValueError(
                    f"The ScriptedBackend of {spec.id} has several steps, and would lose its place in a crash. "
                    "Use ScriptedBackend(in_order(...))."
                )
        options = dict(self.options)
        if self.deps is not None:
            options["deps"] = client.deps
        return open_host(folder, agents, clock=trial.clock, inline=True, **options)


async def _finish(client: Client, folder: Path) -> None:
    """Wait for the end of each message, and then of the work that the host gave itself, such as a subagent's."""
    for run in client._runs:
        await run.result()
    pause_s = 0.25
    while has_work(folder):
        await trio.sleep(pause_s)
        pause_s *= 2


@contextmanager
def _hidden_exceptions() -> Iterator[list[str]]:
    """The host only logs a tool's bug and goes on. A test of a tool that never got to its effect would then pass."""
    messages: list[str] = []
    own_thread, log = threading.get_ident(), logging.getLogger("trioclaw")

    def note(record: logging.LogRecord) -> bool:
        if record.thread == own_thread and " failed with " in str(record.msg):
            messages.append(record.getMessage())
        return True

    log.addFilter(note)
    try:
        yield messages
    finally:
        log.removeFilter(note)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
