"""One stress run: start the gateway, hurt it again and again, let it finish, and audit."""

import os
import random
import resource
import signal
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import apsw
import msgspec
import trio

import actors
from gateway.rpc.client import Disconnected
from gateway.rpc.frames import RpcError
from gateway.stress.peers import SILENCE_S, STAMPS, Peers
from gateway.stress.workload import AGENTS, SECRET, Workload
from gateway.tasks import background

FAULTS = ("kill", "term", "stop", "provider", "disk", "reader")
START_WITHIN_S = 60
SETTLE_WITHIN_S = 180
"""Longer than all of a recovery's back-offs, and a delivery's, together."""
MESSAGES_PER_S = 60


class Result(msgspec.Struct, rename="camel"):
    """Times are seconds. `timeline` has each fault with its start and end, and `rate` the acknowledgements a second."""

    ok: bool
    seed: int
    sessions: int
    acknowledged: int
    ends: dict[str, int]
    tool_runs: int
    deliveries: int
    faults: dict[str, int]
    restart_s: dict[str, float]
    settled_s: float
    violations: list[actors.Violation]
    timeline: list[tuple[str, float, float]]
    rate: list[int]


class Stress:
    def __init__(self, folder: Path, sessions: int, seed: int) -> None:
        self._folder, self._state, self._sessions, self._seed = folder, folder / "state", sessions, seed
        self._chance, self.auditor = random.Random(seed), actors.Auditor()
        self._peers = Peers(self.auditor, random.Random(seed))
        self._workload = Workload(self._state, self.auditor, seed)
        self._restarts: list[float] = []
        self._timeline: list[tuple[str, float, float]] = []

    async def run(self, kills: int, faults: Sequence[str], progress: Callable[[int], None]) -> Result:
        """`kills` counts SIGKILLs or, if those are not among the faults, any."""
        self._write_config()
        began = trio.current_time()
        async with background() as nursery:
            nursery.start_soon(self._peers.serve)
            nursery.start_soon(self._workload.stay_connected)
            try:
                await self._start()
                async with trio.open_nursery() as talking:
                    for number in range(self._sessions):
                        talking.start_soon(
                            self._workload.converse, number, max(0.3, self._sessions / MESSAGES_PER_S)
                        )
                    await self._hurt(kills, faults, began, progress)
                    self._workload.stopping = True
                    talking.cancel_scope.relative_deadline = SETTLE_WITHIN_S
                calm_at = trio.current_time()
                await self._settle()
                settled_s = trio.current_time() - calm_at
            finally:
                self._process.kill()
                self._process.wait()
        return self._result(began, settled_s)

    async def _hurt(
        self, kills: int, faults: Sequence[str], began: float, progress: Callable[[int], None]
    ) -> None:
        acts: dict[str, Callable[[], Awaitable[None]]] = {
            "kill": self._kill,
            "term": self._terminate,
            "stop": self._freeze,
            "provider": self._fail_peers,
            "disk": self._fill_disk,
            "reader": self._pin_reader,
        }
        others = [fault for fault in faults if fault != "kill"]
        unused = self._chance.sample(others, len(others))
        for done in range(1, kills + 1):
            chosen = ["kill"] if "kill" in faults else []
            if others and (unused or not chosen or self._chance.random() < 0.15):
                chosen.insert(0, unused.pop() if unused else self._chance.choice(others))
            for fault in chosen:
                await trio.sleep(self._chance.uniform(0.05, 0.6))
                start = trio.current_time()
                await acts[fault]()
                self._timeline.append((fault, round(start - began, 2), round(trio.current_time() - began, 2)))
            progress(done)

    async def _start(self) -> None:
        """The gateway gets none of this process's keys or tokens."""
        began = trio.current_time()
        kept = {
            name: value
            for name, value in os.environ.items()
            if name in ("PATH", "PYTHONPATH", "HOME", "TMPDIR")
        }
        with (self._folder / "gateway.log").open("ab") as log:
            self._process = subprocess.Popen(  # noqa: ASYNC220 - it is killed and reaped by hand
                [sys.executable, "-m", "gateway.stress.target"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=kept | {"TRIOCLAW_STATE_DIR": str(self._state)},
            )
        before = self._workload.client
        while self._workload.client in (None, before):
            if self._process.poll() is not None or trio.current_time() - began > START_WITHIN_S:
                raise actors.StateError(f"The gateway did not start. See {self._folder / 'gateway.log'}")
            await trio.sleep(0.02)
        self._restarts.append(trio.current_time() - began)

    async def _kill(self, number: int = signal.SIGKILL) -> None:
        self._process.send_signal(number)
        await trio.to_thread.run_sync(self._process.wait, abandon_on_cancel=True)
        await self._start()

    async def _terminate(self) -> None:
        await self._kill(signal.SIGTERM)

    async def _freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        await self._linger()
        self._process.send_signal(signal.SIGCONT)

    async def _fail_peers(self) -> None:
        self._peers.failing = True
        await self._linger()
        self._peers.failing = False

    async def _fill_disk(self) -> None:
        """No file of the gateway's may be written past its first page. It needs no privilege, but it needs Linux."""
        if sys.platform == "linux":
            limits = resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
            await self._linger()
            resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, limits)

    async def _pin_reader(self) -> None:
        path = actors.StoreView(self._state, AGENTS[0]).path
        with suppress(apsw.Error), closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as db, db:
            db.pragma("user_version")
            await self._linger()
            with suppress(Disconnected, RpcError):
                if client := self._workload.client:
                    await client.call("sessions.cleanup", allAgents=True)

    async def _linger(self) -> None:
        await trio.sleep(self._chance.uniform(0.3, 1.2))

    async def _settle(self) -> None:
        """Kills in a row can exhaust a recovery, which then waits for its operator: here, us."""
        views = {agent: actors.StoreView(self._state, agent) for agent in AGENTS}
        with trio.move_on_after(SETTLE_WITHIN_S):
            calm = 0
            while calm < 3:
                await trio.sleep(0.1)
                busy = [row for view in views.values() for key in view.busy_keys() if (row := view.row(key))]
                calm, before = 0, calm
                with suppress(Disconnected, RpcError):
                    if client := self._workload.client:
                        for row in busy:
                            if row.exhausted:
                                await client.call("sessions.recover", key=row.key)
                        waiting = [
                            one
                            for one in (await client.call("deliveries.list"))["deliveries"]
                            if one["state"] == "pending"
                        ]
                        calm = 0 if busy or waiting else before + 1

    def _result(self, began: float, settled_s: float) -> Result:
        stamps = (self._folder / STAMPS).read_text().split("\n") if (self._folder / STAMPS).exists() else []
        for line in (whole := [line for line in stamps if line.endswith(" .")]):
            self.auditor.effect(line.removesuffix(" ."))
        violations = self.auditor.check(self._state)
        by_second = Counter(int(at - began) for at in self._workload.acknowledged_at)
        return Result(
            not violations,
            self._seed,
            self._sessions,
            self.auditor.count,
            dict(self.auditor.ends(self._state)),
            len(whole),
            len(self._peers.deliveries),
            dict(Counter(fault for fault, _, _ in self._timeline)),
            {"median": round(statistics.median(self._restarts), 2), "worst": round(max(self._restarts), 2)},
            round(settled_s, 1),
            violations,
            self._timeline,
            [by_second[second] for second in range(int(trio.current_time() - began) + 1)],
        )

    def _write_config(self) -> None:
        url = self._peers.url
        provider = {"baseUrl": f"{url}/v1", "timeoutSeconds": SILENCE_S, "models": [{"id": "stress"}]}
        config = {
            "gateway": {"port": 0},
            "agents": {"entries": {agent: {"default": agent == AGENTS[0]} for agent in AGENTS}},
            "models": {"providers": {"local": provider}},
            "session": {
                "dmScope": "per-channel-peer",
                "maintenance": {"maxEntries": self._sessions // 2 + 5},
            },
            "channels": {"bridge": {"secret": SECRET, "callbackUrl": f"{url}/replies", "allowFrom": ["*"]}},
        }
        self._state.mkdir(0o700)
        (self._state / "openclaw.json").write_bytes(msgspec.json.encode(config))
