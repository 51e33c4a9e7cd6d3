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
from msgspec.structs import replace

from actors import (
    SESSION_TOOLS,
    AgentSpec,
    Auditor,
    Inbound,
    Limits,
    QueuePolicy,
    Refused,
    Retention,
    Route,
    Routing,
    SessionPolicy,
    StateError,
    StoreView,
    ToolContext,
    TrioclawError,
    Violation,
    events,
    open_host,
)
from actors.agent.courier import Courier
from actors.agent.maintenance.actor import Maintenance
from actors.agent.session import SessionActor
from actors.agent.timers import Timers
from actors.model.outbox import Deliver
from actors.store import ageing, outbox, schema
from actors.testing.process import SCRATCH, Process
from tests.simulator import desk
from tests.simulator.peers import Model, RichService, Service
from tests.support.disk import Disk

SESSIONS, MESSAGES, STORMY_S = 4, 4, 50
RESTARTS_AFTER_STORM = 40
QUEUE_CAP, RECOVERY_ATTEMPTS, OUTAGE_WAIT_S = 3, 3, 300
OUTAGES_S = (3, 10, 75, 75, OUTAGE_WAIT_S + 100)
ACTIONS = {"say": 10, "tool": 6, "spawn": 4, "/new": 2, "/stop": 1, "/compact": 1, "poison": 0.2}
FAULTS = {"crash": 1, "stop": 1, "full": 1, "jump": 1, "pin": 2, "cleanup": 2, "outage": 0.4}


def simulate(seed):
    """The violations, and a trace of all that was seen. With an odd seed, the model also calls tools that wait.

    With one seed in three, the chats show previews.
    """
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, Disk() as disk, ExitStack() as stack:
        world, ids = World(seed, Path(folder), disk), random.Random(seed)
        for owner, name, value in (
            (uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128))),
            (secrets, "token_hex", lambda size: ids.randbytes(size).hex()),
            (schema, "close", world.closing(schema.close)),
            (SessionActor, "_serve_next", world.with_bugs(SessionActor._serve_next)),
            (SessionActor, "_adopt", world.with_bug_before_telling(SessionActor._adopt)),
            (Timers, "_handle", world.with_bugs(Timers._handle, times=2)),
            (Courier, "_work", world.with_bugs(Courier._work)),
            (Maintenance, "_note_commit", world.with_bugs(Maintenance._note_commit)),
            (ageing, "apply", world.watching_gate(ageing.apply)),
            (outbox, "save", world.watching_sends(outbox.save)),
            (logging.getLogger("trioclaw"), "callHandlers", world.hear_log),
        ):
            stack.enter_context(patch.object(owner, name, value))
        world.run_in_virtual_time(world.run, seed)
        audited = world.auditor.check(folder)
        if not any(one.kind == "integrity" for one in audited):
            world.desk.check_results()
        strays = [violation for service in world.rich for violation in service.left_over()]
        return world.violations + audited + strays, world.trace


class Planted(Exception):
    pass


class World(Process):
    def __init__(self, seed, state, disk):
        super().__init__()
        self.chance, self.state, self.disk = random.Random(seed), state, disk
        self.auditor, self.violations, self.trace = Auditor(strict=True), [], []
        self.host, self.stormy = None, True
        self.edits = random.Random(seed) if seed % 3 == 2 else None
        """Chooses when and how the host is reconfigured, for every third seed."""
        self.model, self.desk, self.parks = Model(self), desk.Desk(self), seed % 2 == 1
        self.actions = ACTIONS | desk.ACTIONS if self.parks else ACTIONS
        self.services = [Service(self, "chat", idempotent=True), Service(self, "sms", idempotent=False)]
        preview = "progress" if seed % 4 == 1 else "partial"
        self.rich = [RichService(service, preview) for service in self.services if seed % 3 == 2]
        self.jumped_ms, self.reader, self.deletes_while_pinned = 0, None, 0
        self.interruptions, self.jumped_at = 0, -1
        self.outage_began_at = self.interrupted_at = 0
        self.began = {}
        """By its name, when each message was offered, and how many interruptions there had been."""
        self.open_runs = {}
        """By its name, each message that has been offered and whose end is not known: its run's id."""
        # Each seed has its own mix, so that rare faults are not always drowned by common ones.
        self.rates = {
            name: self.chance.choice([0, 0.01, 0.05]) for name in ("crash", "io", "bug", "model", "send")
        }

    def happens(self, fault, times=1):
        return self.stormy and self.chance.random() < self.rates[fault] * times

    def note(self, *what):
        self.trace.append((round(trio.current_time(), 3), *what))

    def crash(self):
        if not self.dead:
            self.note("died")
            self.interrupted()
            self.kill()
            if self.stormy and self.chance.random() < 0.5:
                self.disk.cut_power()

    def interrupted(self):
        self.interruptions += 1
        self.interrupted_at = trio.current_time()
        for service in self.services:
            service.doubt()

    def excuse(self, status, names):
        for name in names:
            if name in self.open_runs:
                self.auditor.may_end("main", self.open_runs[name], status)

    def made_fail(self, names):
        self.excuse("failed", names)

    async def run(self):
        async with trio.open_nursery() as nursery:
            self.waiters = nursery
            nursery.start_soon(self.keep_alive, nursery.cancel_scope)
            if self.edits is not None:
                nursery.start_soon(self.reconfigure)
            if self.parks:
                nursery.start_soon(self.desk.operate)
            with trio.move_on_after(20 * 3600):
                async with trio.open_nursery() as storm:
                    storm.start_soon(self.make_weather)
                    for number in range(SESSIONS):
                        storm.start_soon(self.converse, number)
                await self.finish()
            nursery.cancel_scope.cancel()

    async def keep_alive(self, whole):
        policy = SessionPolicy(queue=QueuePolicy(cap=QUEUE_CAP), retention=Retention(max_entries=SESSIONS))
        limits = Limits(outage_wait_s=OUTAGE_WAIT_S)
        tools = [self.stamp, *SESSION_TOOLS, *self.desk.tools]
        names = ["main", "other"] if self.parks else ["main"]
        agents = [AgentSpec(name, self.model, tools=tools, limits=limits) for name in names]
        calm_restarts = 0
        while calm_restarts < RESTARTS_AFTER_STORM:
            with trio.CancelScope() as self.life, suppress(StateError):
                options = {
                    "policy": policy,
                    "routing": Routing(default_agent="main"),
                    "channels": self.rich or self.services,
                    "max_turns": 2,
                    "inline": True,
                    "clock": self.clock,
                }
                async with open_host(self.state, agents, **options) as self.host:
                    with self.host.listen(self.hear):
                        self.stop = trio.Event()
                        await self.stop.wait()
                        await self.host.drain(self.chance.choice([0, 2]))
                        self.interrupted()  # On a full disk, a stop is as good as a crash.
            self.host, calm_restarts = None, calm_restarts + (not self.stormy)
            await trio.sleep(self.chance.uniform(0, 3))
            if self.disk.off:  # After the pause, in which the power may fail too.
                self.unpin()
                self.disk.restore_power()
        self.violations.append(Violation("unended", "the host keeps dying after the faults have stopped"))
        whole.cancel()

    async def reconfigure(self):
        """It is no interruption, so nothing that it did to a turn would be excused."""
        while self.stormy:
            await trio.sleep(self.edits.expovariate(1 / 2))
            if (host := self.host) is not None and not self.dead:
                kept = [replace(spec) for spec in host.agents.values() if spec.id != "guest"]
                guest = [AgentSpec("guest", self.model)] * self.edits.randint(0, 1)
                with suppress(TrioclawError):
                    await host.reconfigure([*kept, *guest], max_turns=self.edits.randint(2, 4))
                    self.note("reconfigured")

    def clock(self):
        return super().clock() + self.jumped_ms

    async def make_weather(self):
        while trio.current_time() < STORMY_S:
            await trio.sleep(self.chance.expovariate(1 / 3))
            self.note(fault := self.chance.choices(list(FAULTS), list(FAULTS.values()))[0])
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
                self.jumped_at = trio.current_time()
            elif fault == "outage":
                if trio.current_time() > self.model.away_until:
                    self.outage_began_at = trio.current_time()
                self.model.away_until = max(
                    self.model.away_until, trio.current_time() + self.chance.choice(OUTAGES_S)
                )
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
        modes = ["followup", "steer", "collect", "interrupt"]
        mode = self.chance.choice([*modes, "steer", "steer"] if self.parks else modes)  # Steering detaches.
        channel = self.services[number % 2].name
        for count in range(MESSAGES):
            await trio.sleep(self.chance.choice([0, 0.5, STORMY_S / MESSAGES * 2]) * self.chance.random())
            name = f"s{number}m{count}"
            text = f"{self.chance.choices(list(self.actions), list(self.actions.values()))[0]} {name}"
            inbound = Inbound.direct(channel, f"P{number}", text, id=name, queue_mode=mode)
            earlier = [other for other in self.open_runs if other.startswith(f"s{number}m")]
            if text.startswith(("/new", "/stop")) or mode == "interrupt":
                self.excuse("cancelled", earlier)
            if len(earlier) >= QUEUE_CAP:
                self.excuse("dropped", earlier)
            self.open_runs[name] = f"{channel}:default:P{number}:{name}"
            # A message that steers a turn shares what that turn has been through.
            shared = [self.began[other] for other in earlier if mode == "steer"]
            self.began[name] = min(shared, default=(trio.current_time(), self.interruptions))
            while not (run := await self.offer(inbound)):
                await trio.sleep(self.chance.uniform(0.1, 2))
            self.waiters.start_soon(self.wait_for, name, run, *self.began[name])
            if text.startswith("order") and self.chance.random() < 0.3:
                await self.desk.signal(run)

    async def offer(self, inbound):
        with suppress(TrioclawError):
            if self.host is not None and not self.dead:
                life, run = self.life, await self.host.send(inbound)
                if not life.cancel_called:
                    self.note("acknowledged", run.id)
                    self.auditor.acknowledged("main", run.id, Route(inbound.origin.channel, inbound.sender))
                    return run
        return None

    async def wait_for(self, name, run, began_at, interruptions_before):
        """As a client does, it asks again only when the host has gone."""
        while True:
            with suppress(TrioclawError):
                outcome = await run.result()
                break
            await trio.sleep(1)
            run = self.host.run("main", run.id) if self.host else run
        exhausted = self.interruptions - interruptions_before >= RECOVERY_ATTEMPTS
        # A wait's end is stored as a date, so a restart after the date has jumped may find it over.
        jumped = min(self.jumped_at, self.interrupted_at) > began_at
        outlasted = jumped or self.model.away_until - self.outage_began_at > OUTAGE_WAIT_S / 2
        if "could not be resumed" in outcome.error and (exhausted or outlasted):
            self.made_fail([name])
        if "did not come back" in outcome.error and outlasted:
            self.made_fail([name])
        del self.open_runs[name]
        self.auditor.heard("main", run.id, outcome.status)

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
                    sending = any(not one.dead for one in await host.deliveries("main"))
                    due = [job.next_at for job in await host.schedule("main").jobs() if job.next_at]
                    calm = 0 if busy or sending or due or await host.waits() else before + 1
                    if due:  # The date may have gone back by hours.
                        self.jumped_ms += max(0, due[0] - self.clock())

    def hear(self, event):
        if isinstance(event, events.WaitClosed) and not self.dead:
            self.note("wait", event.wait.kind, event.how, event.wait.run_id)
        elif isinstance(event, events.Parked | events.HandedOff) and not self.dead:
            self.note(type(event).__name__, *event.run_ids)
        elif isinstance(event, events.Ended) and not self.dead:
            self.note(event.outcome.status, event.outcome.run_id, event.outcome.error)
            self.auditor.ended("main", event.outcome.run_id, event.outcome.status)

    def hear_log(self, record):
        """A supervisor would hide a bug of the product's own."""
        message = record.getMessage()
        if " failed with " in message and "Planted" not in message.partition("\n")[0]:
            self.violations.append(Violation("bug", message))
        elif message.startswith(("The agent main failed", "The session", "The courier")):
            self.interrupted()

    async def stamp(self, context: ToolContext):
        if not self.dead:
            self.auditor.effect(context.call_id)
        await trio.sleep(self.chance.uniform(0, 4))

    def write(self, perform, is_commit):
        if self.happens("crash", 0.5):
            self.crash()
        if not self.dead and self.happens("io", 0.5):
            setattr(self.disk, self.chance.choice(["failing_syncs", "failing_writes"]), 1)
        # Written, and killed before the sync.
        self.disk.skipping_syncs = mid_commit = is_commit and self.happens("crash")
        try:
            return super().write(perform, is_commit)
        finally:
            if mid_commit or self.happens("crash", 0.5):
                self.crash()
            self.disk.skipping_syncs = False

    def closing(self, original):
        def close(db):
            # A process that is killed tidies nothing.
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, self.dead)
            original(db)

        return close

    def with_bugs(self, original, times=0.3):
        def buggy(*arguments):
            if self.happens("bug", times):
                raise Planted
            return original(*arguments)

        return buggy

    def with_bug_before_telling(self, original):
        """The actor dies with an end that is committed and not yet published."""

        def adopt(actor, decision):
            if decision.change and decision.change.ended and self.happens("bug", 5):
                raise Planted
            original(actor, decision)

        return adopt

    def watching_sends(self, original):
        """A send is in doubt from the commit that announces it, before the service sees anything."""

        def save(db, changes, **options):
            for reply in [row.effect for _, row in changes if row is not None]:
                if isinstance(reply, Deliver) and reply.parts:
                    self.services[1].latest[reply.route] = reply.parts[reply.sent]
            original(db, changes, **options)

        return save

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
