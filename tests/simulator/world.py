"""The real Host on real SQLite, in virtual time. One seed fixes the workload, Trio's scheduling and the faults."""

import logging
import random
import secrets
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import apsw
import trio
import trio.testing

from actors import (
    SESSION_TOOLS,
    AgentSpec,
    Auditor,
    Backend,
    Channel,
    Completion,
    DeliveryError,
    Inbound,
    ModelError,
    QueuePolicy,
    Refused,
    Retention,
    Route,
    SessionPolicy,
    StateError,
    StoreView,
    ToolContext,
    TrioclawError,
    Violation,
    events,
    open_host,
)
from actors.session.actor import Session
from actors.store import ageing, schema
from actors.store.writer import Writer
from tests.support.disk import Disk
from tests.support.rig import EPOCH_MS, call, check_pairing

SESSIONS, MESSAGES, STORMY_S = 4, 4, 50
RESTARTS_AFTER_STORM = 25
ACTIONS = {"say": 10, "tool": 6, "spawn": 4, "/new": 2, "/stop": 1, "/compact": 1, "poison": 0.2}
CALLS = {"tool": call("stamp"), "spawn": call("sessions_spawn", '{"task": "task"}')}
SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None


def simulate(seed):
    """The violations, and a trace of all that was seen."""
    scheduler = trio._core._run
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, Disk() as disk, ExitStack() as stack:
        world, ids = World(seed, Path(folder), disk), random.Random(seed)
        for owner, name, value in (
            (scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
            (uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128))),
            (secrets, "token_hex", lambda size: ids.randbytes(size).hex()),
            (Writer, "_on_thread", world.around_commit(Writer._on_thread)),
            (schema, "close", world.closing(schema.close)),
            (Session, "_advance", world.with_bugs(Session._advance)),
            (ageing, "apply", world.watching_gate(ageing.apply)),
            (logging.getLogger("trioclaw"), "callHandlers", world.hear_log),
        ):
            stack.enter_context(patch.object(owner, name, value))
        scheduler._r.seed(seed)
        random.seed(seed)
        trio.run(world.run, clock=trio.testing.MockClock(autojump_threshold=0))
        return world.violations + world.auditor.check(folder), world.trace


class Planted(Exception):
    pass


class World(Backend, Channel):
    """It is also the model and the chat service. What a host does in the instant after its death is not seen."""

    name, idempotent, silence_s = "chat", True, 20

    def __init__(self, seed, state, disk):
        self.chance, self.state, self.disk = random.Random(seed), state, disk
        self.auditor, self.violations, self.trace = Auditor(), [], []
        self.host, self.life, self.stormy = None, trio.CancelScope(), True
        self.jumped_ms, self.keys, self.reader, self.deletes_while_pinned = 0, set(), None, 0
        # Each seed has its own mix, so that rare faults are not always drowned by common ones.
        self.rates = {
            name: self.chance.choice([0, 0.01, 0.05]) for name in ("crash", "io", "bug", "model", "send")
        }

    def happens(self, fault, times=1):
        return self.stormy and self.chance.random() < self.rates[fault] * times

    @property
    def dead(self):
        return self.life.cancel_called

    def note(self, *what):
        self.trace.append((round(trio.current_time(), 3), *what))

    def crash(self):
        if not self.dead:
            self.note("died")
            self.life.cancel()
            if self.stormy and self.chance.random() < 0.5:
                self.disk.cut_power()

    async def run(self):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.keep_alive, nursery.cancel_scope)
            with trio.move_on_after(20 * 3600):
                async with trio.open_nursery() as storm:
                    storm.start_soon(self.make_weather)
                    for number in range(SESSIONS):
                        storm.start_soon(self.converse, number)
                await self.finish()
            nursery.cancel_scope.cancel()

    async def keep_alive(self, whole):
        policy = SessionPolicy(queue=QueuePolicy(cap=3), retention=Retention(max_entries=SESSIONS))
        agents, calm_restarts = [AgentSpec("main", self, tools=[self.stamp, *SESSION_TOOLS])], 0
        while calm_restarts < RESTARTS_AFTER_STORM:
            with trio.CancelScope() as self.life, suppress(StateError):
                options = {
                    "policy": policy,
                    "channels": [self],
                    "max_turns": 2,
                    "inline": True,
                    "clock": self.clock,
                }
                async with open_host(self.state, agents, **options) as self.host:
                    with self.host.listen(self.hear):
                        self.stop = trio.Event()
                        await self.stop.wait()
                        await self.host.drain(self.chance.choice([0, 2]))
            self.host, calm_restarts = None, calm_restarts + (not self.stormy)
            await trio.sleep(self.chance.uniform(0, 3))
            if self.disk.off:  # After the pause, in which the power may fail too.
                self.unpin()
                self.disk.restore_power()
        self.violations.append(Violation("unended", "the host keeps dying after the faults have stopped"))
        whole.cancel()

    def clock(self):
        return EPOCH_MS + self.jumped_ms + round(trio.current_time() * 1000)

    async def make_weather(self):
        while trio.current_time() < STORMY_S:
            await trio.sleep(self.chance.expovariate(1 / 3))
            self.note(
                fault := self.chance.choice(
                    ["crash", "stop", "full", "jump", "pin", "pin", "cleanup", "cleanup"]
                )
            )
            if fault == "crash":
                self.crash()
            elif fault == "stop" and self.host:
                self.stop.set()
            elif fault == "full":
                self.disk.full = True
                await trio.sleep(self.chance.uniform(0, 4))
                self.disk.full = False
            elif fault == "jump":
                self.jumped_ms = self.chance.randint(-3, 3) * 3_600_000
            elif fault == "pin" and self.reader is None:
                self.pin()
            elif fault == "cleanup" and self.host:
                with suppress(TrioclawError), trio.move_on_after(10):
                    await self.host.cleanup("main")
        self.stormy, self.disk.failing_syncs, self.disk.failing_writes = False, 0, 0
        self.unpin()

    def pin(self):
        with suppress(apsw.Error):
            self.reader = apsw.Connection(str(StoreView(self.state, "main").path), apsw.SQLITE_OPEN_READONLY)
            self.deletes_while_pinned = 0
            self.reader.execute("BEGIN; SELECT * FROM counts").fetchall()
            return
        self.unpin()

    def unpin(self):
        if self.reader is not None:
            self.reader.close()
            self.reader = None

    async def converse(self, number):
        mode = self.chance.choice(["followup", "steer", "collect", "interrupt"])
        for count in range(MESSAGES):
            await trio.sleep(self.chance.choice([0, 0.5, STORMY_S / MESSAGES * 2]) * self.chance.random())
            name = f"s{number}m{count}"
            text = f"{self.chance.choices(list(ACTIONS), list(ACTIONS.values()))[0]} {name}"
            inbound = Inbound.direct("chat", f"P{number}", text, id=name, queue_mode=mode)
            while not await self.offer(inbound):
                await trio.sleep(self.chance.uniform(0.1, 2))

    async def offer(self, inbound):
        with suppress(TrioclawError):
            if self.host is not None and not self.dead:
                life, run = self.life, await self.host.send(inbound)
                if not life.cancel_called:
                    self.note("acknowledged", run.id)
                    self.auditor.acknowledged("main", run.id, Route("chat", inbound.sender))
                    return True
        return False

    async def finish(self):
        """With the faults over, all work must end. Only an exhausted recovery may wait for its operator."""
        view, calm = StoreView(self.state, "main"), 0
        while calm < 2:
            await trio.sleep(40)
            calm, before = 0, calm
            with suppress(TrioclawError):
                if (host := self.host) is not None and host.ready:
                    busy = view.busy_keys()
                    for key in busy:
                        with suppress(Refused):
                            await host.session(key).recover()
                    calm = 0 if busy or await host.deliveries("main") else before + 1

    def hear(self, event):
        if isinstance(event, events.Ended) and not self.dead:
            self.note(event.outcome.status, event.outcome.run_id)
            self.auditor.ended("main", event.outcome.run_id, event.outcome.status)

    def hear_log(self, record):
        """A supervisor would hide a bug of the product's own."""
        if (
            " failed with " in (message := record.getMessage())
            and "Planted" not in message.partition("\n")[0]
        ):
            self.violations.append(Violation("bug", message))

    async def complete(self, request, stream):
        check_pairing(request.messages)
        last = request.messages[-1].text
        if last.startswith("poison"):  # It kills the process before the model starts, in fair weather too.
            self.crash()
        await trio.sleep(self.chance.uniform(0, 1))
        if self.happens("model", 4):
            raise ModelError("Away.", self.chance.choice(["transient", "failed", "overflow"]))
        stream.text("re")
        await trio.sleep(99 if self.happens("model") else self.chance.uniform(0, 3))
        asked = next(message.text for message in reversed(request.messages) if message.role == "user")
        tool = CALLS.get(last.partition(" ")[0])
        return Completion(calls=(tool,)) if tool else Completion(f"re {asked[-30:].strip()}")

    async def stamp(self, context: ToolContext):
        if not self.dead:
            self.auditor.effect(context.call_id)
        await trio.sleep(self.chance.uniform(0, 4))

    async def send(self, route, text, key):
        await trio.sleep(self.chance.uniform(0, 1))
        if self.happens("send", 4):
            raise DeliveryError("Away.", "not-sent")
        if key not in self.keys and not self.dead:
            self.keys.add(key)
            self.auditor.delivered(route, text)
        if self.happens("send", 4):
            raise DeliveryError("No answer.", "unknown")

    def around_commit(self, original):
        def commit(writer, work, transaction):
            if self.happens("crash", 0.5):
                self.crash()
            if self.dead:
                raise apsw.BusyError("The process is dead.")
            if self.happens("io", 0.5):
                setattr(self.disk, self.chance.choice(["failing_syncs", "failing_writes"]), 1)
            # Written, and killed before the sync.
            self.disk.skipping_syncs = mid_commit = (
                transaction and writer._handle.db is not None and self.happens("crash")
            )
            try:
                return original(writer, work, transaction)
            finally:
                if mid_commit or self.happens("crash", 0.5):
                    self.crash()
                self.disk.skipping_syncs = False

        return commit

    def closing(self, original):
        def close(db):
            # A process that is killed tidies nothing.
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, self.dead)
            original(db)

        return close

    def with_bugs(self, original):
        def advance(session):
            if self.happens("bug", 0.3):
                raise Planted
            return original(session)

        return advance

    def watching_gate(self, original):
        def apply(db, steps, now):
            if self.reader is not None and any(step.action != "archive" for step in steps):
                self.deletes_while_pinned += 1
                if self.deletes_while_pinned > 1:
                    self.violations.append(
                        Violation("gate", "a cleanup deleted again with no checkpoint in between")
                    )
            return original(db, steps, now)

        return apply
