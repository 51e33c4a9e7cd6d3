"""A stand-in for `ToolContext`, for calling one tool with no host."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from actors.host.host import Host
from actors.model.addresses import Address, Route
from actors.model.attachments import Attachment
from actors.model.dates import system_clock
from actors.model.inputs import Authority, Outcome
from actors.model.outbox import Delivery
from actors.model.tool import WaitTimedOut
from actors.model.transcript import Usage
from actors.model.waits import Approval


class FakeContext:
    """Pass it as a tool's context in a unit test, under Trio or asyncio. Nothing waits, and nothing is stored.

    `signals` answers `wait_for` by the wait's name. `replies` answers `call` by the tool's name, `send` by the
    session's key and `spawn` by the task. An answer that is an exception is raised, and a wait with a timeout and no
    answer times out. `files` are its attachments, by path. What the tool did is kept in
    `steps`, `slept_s`, `calls`, `sent`, `delivered`, `delivered_files`, `spawned`, `spent` and `handed_to`.
    """

    def __init__(
        self,
        *,
        context: Mapping[str, Any] | None = None,
        deps: Any = None,
        signals: Mapping[str, Any] | None = None,
        replies: Mapping[str, str | Exception] | None = None,
        agent: str = "main",
        call_id: str = "call-1",
        workspace: Path | None = None,
        authority: Authority | None = None,
        route: Route | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        self._files = files or {}
        self.authority, self.route = authority or Authority("owner"), route
        self.context, self.deps, self.agent = dict(context or {}), deps, agent
        self.call_id, self.workspace = call_id, workspace
        self.session = Address(agent, f"agent:{agent}:test")
        self._signals, self._replies = signals or {}, replies or {}
        self.steps: list[str] = []
        self.slept_s = 0.0
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self.sent: list[tuple[Address, str]] = []
        self.delivered: list[tuple[Route, str]] = []
        self.delivered_files: list[Attachment] = []
        self.received_at = system_clock()
        self.spawned: list[str] = []
        self.spent: list[tuple[str, Usage]] = []
        self.handed_to: str | None = None
        self.approval: Approval | None = None
        self.approved_always = False

    @property
    def host(self) -> Host:
        raise AssertionError(
            "A FakeContext has no host. Test a tool that needs one with simulate or open_host."
        )

    async def step(self, name: str, function: Callable[[], Any], *, safe_to_repeat: bool = False) -> Any:
        self.steps.append(name)
        result = function()
        return await result if inspect.isawaitable(result) else result

    async def sleep(self, seconds: float) -> None:
        self.slept_s += seconds

    async def wait_for(self, name: str, *, timeout_s: float | None = None) -> Any:
        if timeout_s is not None and name not in self._signals:
            raise WaitTimedOut(f"Nobody resolved {name} in {timeout_s:g} s.")
        return _answer(self._signals, "signals", name)

    async def handoff(self, agent: str) -> None:
        self.handed_to = agent

    async def spend(self, model: str, usage: Usage) -> None:
        self.spent.append((model, usage))

    async def check_limits(self) -> None:
        pass

    async def attachments(self) -> list[Attachment]:
        return [
            Attachment(name=Path(path).name, size=len(data), ref=path) for path, data in self._files.items()
        ]

    async def load_attachment(self, path: str) -> bytes:
        return bytes(_answer(self._files, "files", path))

    async def call(self, name: str, /, **arguments: Any) -> str:
        self.calls.append((name, arguments))
        return str(_answer(self._replies, "replies", name))

    async def deliver(
        self,
        text: str,
        to: Route | None = None,
        *,
        wait_s: float = 0,
        files: Sequence[Attachment] = (),
        reply_to: str = "",
        silent: bool = False,
    ) -> Delivery:
        if (route := to or self.route) is None:
            raise AssertionError("The tool sends to the current chat. Pass FakeContext(route=...).")
        self.delivered.append((route, text))
        self.delivered_files += files
        return Delivery(
            f"reply-{len(self.delivered)}", self.session.key, route, self.received_at, 1, 1, "", False
        )

    async def send(self, to: Address, text: str, *, wait_s: float = 0, park: bool = False) -> Outcome:
        self.sent.append((to, text))
        return self._outcome(to.key, to.key, waits=bool(wait_s or park))

    async def spawn(
        self,
        task: str,
        *,
        agent: str | None = None,
        label: str | None = None,
        model: str | None = None,
        wait_s: float = 0,
        thread: bool = False,
        park: bool = False,
    ) -> Outcome:
        self.spawned.append(task)
        key = f"agent:{agent or self.agent}:subagent:{len(self.spawned)}"
        return self._outcome(key, task, waits=bool(wait_s or park))

    def _outcome(self, key: str, question: str, waits: bool) -> Outcome:
        run_id = f"run-{len(self.sent) + len(self.spawned)}"
        if not waits:
            return Outcome(run_id, key, "queued")
        return Outcome(run_id, key, "answered", _answer(self._replies, "replies", question))


def _answer(answers: Mapping[str, Any], parameter: str, name: str) -> Any:
    if name not in answers:
        raise AssertionError(f"The tool waits for {name!r}. Pass FakeContext({parameter}={{{name!r}: ...}}).")
    if isinstance(answers[name], Exception):
        raise answers[name]
    return answers[name]
