"""One stress run: start the gateway, inject faults again and again, let it finish, and audit."""

import random
import signal
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import trio

import actors
from gateway.config.settings import load_settings
from gateway.protocol.client import Disconnected
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json
from gateway.stress.peers import PARKED, SILENCE_S, STAMPS, UNAPPROVED, Peers
from gateway.stress.postgres import Postgres
from gateway.stress.process import Process
from gateway.stress.reloads import Reloads
from gateway.stress.workload import AGENTS, RECOVERY_ATTEMPTS, SECRET, Endpoint, Workload
from gateway.tasks import background

FAULTS = ("kill", "term", "stop", "provider", "disk", "reader")
CLUSTER_FAULTS = ("wipe", "freeze", "postgres")
LEASE_S = 3
"""The lease is short, so that a run has time for many takeovers."""
SETTLE_WITHIN_S = 180
"""This is longer than all the back-offs of a recovery and of a delivery together."""
MESSAGES_PER_S = 60
OUTAGE_S = 4
"""A model outage outlasts the gateway's quick retries, and the next fault falls within it."""
_INTERRUPTIONS = {"kill": 1, "wipe": 1, "freeze": 1, "disk": RECOVERY_ATTEMPTS, "postgres": RECOVERY_ATTEMPTS}
"""How often each fault may cut a turn off. Some restart an agent again and again while they last."""


class Result(msgspec.Struct, rename="camel"):
    """Times are seconds. `timeline` has each fault with its start and end, and `rate` the acknowledgements a second."""

    ok: bool
    seed: int
    sessions: int
    acknowledged: int
    ends: dict[str, int]
    tool_runs: int
    parked_tool_runs: int
    deliveries: int
    faults: dict[str, int]
    restart_s: dict[str, float]
    settled_s: float
    violations: list[actors.Violation]
    timeline: list[tuple[str, float, float]]
    rate: list[int]


class Stress:
    """A stress run against `nodes` gateways, which form a cluster if `postgres` is given."""

    def __init__(
        self, folder: Path, sessions: int, seed: int, nodes: int = 1, postgres: Postgres | None = None
    ) -> None:
        self._folder, self._sessions, self._seed, self._postgres = folder, sessions, seed, postgres
        self._random, self.auditor = random.Random(seed), actors.Auditor(strict=True)
        self._peers = Peers(self.auditor, random.Random(seed))
        self._endpoints = [Endpoint(folder / f"gateway-{number}") for number in range(1, nodes + 1)]
        self._gateways = [Process(endpoint, self._config()) for endpoint in self._endpoints]
        self._workload = Workload(self._endpoints, self.auditor, seed)
        self._reloads = Reloads(self._gateways, self._config(), random.Random(seed))
        self._restarts: list[float] = []
        self._timeline: list[tuple[str, float, float]] = []

    async def run(
        self, kills: int, faults: Sequence[str], progress: Callable[[int], None], reloads: int = 0
    ) -> Result:
        """Run and audit. `kills` is the number of SIGKILLs or, if "kill" is not in `faults`, of faults of any kind.

        The `reloads` come after the faults, since a restart would hide what they leak.
        """
        began = trio.current_time()
        async with background() as nursery:
            nursery.start_soon(self._peers.serve)
            nursery.start_soon(self._workload.decide_approvals)
            for endpoint in self._endpoints:
                nursery.start_soon(endpoint.stay_connected, self._workload.hear_end)
            try:
                self._restarts += [await gateway.start() for gateway in self._gateways]
                if reloads:
                    await self._victim()  # Every agent runs by then.
                    await self._reloads.note_rest()
                async with trio.open_nursery() as talking:
                    pause_s = max(0.3, self._sessions / MESSAGES_PER_S)
                    for number in range(self._sessions):
                        talking.start_soon(self._workload.converse, number, pause_s)
                        nursery.start_soon(self._workload.await_ends, number)
                    await self._inject_faults(kills, faults, began, progress, amid_reloads=reloads > 0)
                    if reloads:
                        await self._victim()
                    for number in range(1, reloads + 1):
                        start = trio.current_time()
                        await self._reloads.reload(number)
                        self._note("reload", start, began)
                        progress(kills + number)
                    self._workload.stopping = True
                    talking.cancel_scope.relative_deadline = SETTLE_WITHIN_S
                faults_ended_at = trio.current_time()
                await self._settle()
                settled_s = trio.current_time() - faults_ended_at
                if reloads:
                    await self._reloads.check_for_leaks()
            finally:
                for gateway in self._gateways:
                    await gateway.end()
        return self._result(began, settled_s)

    async def _inject_faults(
        self,
        kills: int,
        faults: Sequence[str],
        began: float,
        progress: Callable[[int], None],
        *,
        amid_reloads: bool,
    ) -> None:
        others = [fault for fault in faults if fault != "kill"]
        unused = self._random.sample(others, len(others))
        other_probability = 0.5 if self._postgres else 0.15
        for done in range(1, kills + 1):
            chosen = ["kill"] if "kill" in faults else []
            if others and (unused or not chosen or self._random.random() < other_probability):
                chosen.insert(0, unused.pop() if unused else self._random.choice(others))
            for fault in chosen:
                victim = await self._victim()
                await trio.sleep(self._random.uniform(0.05, 0.6) * (4 if self._postgres else 1))
                start = trio.current_time()
                self._workload.interruptions += _INTERRUPTIONS.get(fault, 0)
                if amid_reloads:
                    victim.hang_up()
                    await trio.sleep(self._random.uniform(0, 0.05))
                await self._inject(fault, victim)
                self._note(fault, start, began)
            progress(done)

    def _note(self, fault: str, start: float, began: float) -> None:
        self._timeline.append((fault, round(start - began, 2), round(trio.current_time() - began, 2)))

    async def _victim(self) -> Process:
        """Wait until every agent is running, then pick a gateway that runs one."""
        with trio.move_on_after(SETTLE_WITHIN_S if self._postgres else 0):
            while True:
                running = []
                for gateway in self._gateways:
                    with suppress(Disconnected, RpcError):
                        if client := gateway.endpoint.client:
                            status = await client.call("runtime.status")
                            running += [gateway for _ in status["agents"]]
                if len(running) == len(AGENTS):
                    return self._random.choice(running)
                await trio.sleep(0.1)
        return self._gateways[0]

    async def _inject(self, fault: str, victim: Process) -> None:
        linger_s = self._random.uniform(0.3, 1.2)
        if fault in ("kill", "term", "wipe"):
            await victim.end(signal.SIGTERM if fault == "term" else signal.SIGKILL)
            if fault == "wipe":
                victim.wipe()
            self._restarts.append(await victim.start())
        elif fault in ("stop", "freeze"):
            if fault == "freeze":
                linger_s += 1.5 * LEASE_S
            with victim.frozen():
                await trio.sleep(linger_s)
        elif fault == "provider":
            self._peers.failing = True
            await trio.sleep(linger_s)
            self._peers.failing = False
            self._peers.away_until = trio.current_time() + OUTAGE_S + linger_s
            await trio.sleep(OUTAGE_S - 1)
        elif fault == "disk":
            with victim.full_disk():
                await trio.sleep(linger_s)
        elif fault == "reader":
            with victim.pinned_reader(), suppress(Disconnected, RpcError):
                await trio.sleep(linger_s)
                if client := victim.endpoint.client:
                    await client.call("sessions.cleanup", allAgents=True)
        elif self._postgres is not None:
            await trio.to_thread.run_sync(self._postgres.stop)
            await trio.sleep(self._random.choice([0, linger_s, LEASE_S]))
            await trio.to_thread.run_sync(self._postgres.start)

    def _stores(self) -> Path:
        """A state folder with the agents as they stand. For a cluster, it is made from PostgreSQL alone."""
        if self._postgres is None:
            return self._endpoints[0].state_dir
        from gateway.cluster import history
        from gateway.cluster.database import Database

        exported = self._folder / "exported"
        exported.mkdir(0o700, exist_ok=True)
        with closing(Database(load_settings(self._endpoints[0].state_dir, {}))) as database:
            for agent in AGENTS:
                history.export(database, agent, exported)
        return exported

    async def _settle(self) -> None:
        """Wait until no work is left. Kills in a row can exhaust a recovery, so resume those as an operator would."""
        with trio.move_on_after(SETTLE_WITHIN_S):
            idle_polls = 0
            while idle_polls < 3:
                await trio.sleep(0.1)
                state = await trio.to_thread.run_sync(self._stores)
                views = [actors.StoreView(state, agent) for agent in AGENTS]
                busy = [row for view in views for key in view.busy_keys() if (row := view.row(key))]
                idle_polls, before = 0, idle_polls
                with suppress(Disconnected, RpcError):
                    if client := self._endpoints[0].client:
                        for row in busy:
                            if row.exhausted:
                                await client.call("sessions.recover", key=row.key)
                        unsent = (await client.call("deliveries.list"))["deliveries"]
                        sending = any(one["state"] == "pending" for one in unsent)
                        waits = (await client.call("waits.list", limit=1))["waits"]
                        unheard = any(self._workload.unheard.values())
                        idle_polls = 0 if busy or sending or waits or unheard else before + 1

    def _result(self, began: float, settled_s: float) -> Result:
        stamps = (self._folder / STAMPS).read_text().split("\n") if (self._folder / STAMPS).exists() else []
        whole = [line for line in stamps if line.endswith(" .")]
        for line in whole:
            self.auditor.effect(line.removesuffix(" ."))
        state = self._stores()
        violations = self.auditor.check(state) + self._reloads.violations
        violations += [bug for gateway in self._gateways for bug in gateway.bugs()]
        violations += [
            actors.Violation("unapproved", f"{line.removeprefix(UNAPPROVED).removesuffix(' .')} ran")
            for line in whole
            if line.startswith(UNAPPROVED)
        ]
        by_second = Counter(int(at - began) for at in self._workload.acknowledged_at)
        return Result(
            not violations,
            self._seed,
            self._sessions,
            self.auditor.count,
            dict(self.auditor.ends(state)),
            len(whole),
            sum(line.startswith(PARKED) for line in whole),
            len(self._peers.deliveries),
            dict(Counter(fault for fault, _, _ in self._timeline)),
            {"median": round(statistics.median(self._restarts), 2), "worst": round(max(self._restarts), 2)},
            round(settled_s, 1),
            violations,
            self._timeline,
            [by_second[second] for second in range(int(trio.current_time() - began) + 1)],
        )

    def _config(self) -> Json:
        url = self._peers.url
        provider = {"baseUrl": f"{url}/v1", "timeoutSeconds": SILENCE_S, "models": [{"id": "stress"}]}
        config: Json = {
            "gateway": {"port": 0},
            "agents": {"entries": {agent: {"default": agent == AGENTS[0]} for agent in AGENTS}},
            "models": {"providers": {"local": provider}},
            "session": {
                "dmScope": "per-channel-peer",
                "maintenance": {"maxEntries": self._sessions // 2 + 5},
            },
            "channels": {"bridge": {"secret": SECRET, "callbackUrl": f"{url}/replies", "allowFrom": ["*"]}},
        }
        if self._postgres is not None:
            config["cluster"] = {"postgres": self._postgres.dsn, "leaseSeconds": LEASE_S}
        return config
