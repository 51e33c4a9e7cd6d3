"""The tools of a simulated world that wait, and the operator who answers them.

The model gives each call a ticket of its own. Approvals, signals, effects and results are all known by that ticket.
"""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

import trio

from actors import (
    Author,
    Authority,
    Job,
    SessionFilter,
    StoreView,
    ToolContext,
    ToolError,
    TrioclawError,
    Violation,
    tool,
)

ACTIONS = {"refund": 6, "order": 6, "delegate": 3, "handoff": 1.5, "remind": 3}
"""Each is the first word of a message, and the tool that the model then calls."""
PARCEL_WITHIN_S = 20


class Desk:
    def __init__(self, world):
        self.world, self.chance = world, world.chance
        self.tools = [
            tool(needs_approval=True)(self.refund),
            *map(tool(safe_to_repeat=True), (self.order, self.delegate, self.handoff, self.remind)),
        ]
        self.tickets, self.sloth = 0, self.chance.choice([0.3, 0.7, 1])
        self.decisions = {}
        """By its ticket, whether the operator approves of a refund. It is here from before the host is told."""
        self.signalled = set()
        """The runs whose parcel has been offered to the host."""
        self.promised, self.arrived = set(), Counter()
        """The messages and reminders that were committed, and that came, on the service that removes repeats."""

    def arguments(self):
        self.tickets += 1
        return json.dumps({"ticket": f"t{self.tickets}t"})

    def violation(self, kind, detail):
        self.world.violations.append(Violation(kind, detail))

    async def take_effect(self, name):
        if not self.world.dead:
            self.world.note("effect", name)
            self.world.auditor.effect(name)
        await trio.sleep(self.chance.uniform(0, 2))
        return name

    async def refund(self, ticket: str):
        if not self.decisions.get(ticket):
            self.violation("unapproved", f"{ticket} ran, and its decision is {self.decisions.get(ticket)}")
        await self.take_effect(f"refund {ticket}")
        return f"result of {ticket}"

    async def order(self, ticket: str, ctx: ToolContext):
        await self.step(ctx, "charge", ticket)
        await ctx.sleep(choose(ticket, [0, 4, 8]))
        with suppress(TimeoutError):
            parcel = await ctx.wait_for("parcel", timeout_s=PARCEL_WITHIN_S)
            if parcel not in self.signalled:
                self.violation("replay", f"{ticket} got the parcel {parcel}, which nobody sent")
        await self.step(ctx, "ship", ticket)
        return f"result of {ticket}"

    async def step(self, ctx, name, ticket):
        with suppress(ToolError):  # A crash left its outcome unknown.
            result = await ctx.step(name, partial(self.take_effect, f"{name} {ticket}"))
            if result != f"{name} {ticket}":
                self.violation("replay", f"the step {name} of {ticket} returned {result}")

    async def delegate(self, ticket: str, ctx: ToolContext):
        await self.step(ctx, "brief", ticket)
        await ctx.spawn(choose(ticket, ["task", "refund task"]), wait_s=60, park=True)
        return f"result of {ticket}"

    async def handoff(self, ticket: str, ctx: ToolContext):
        await ctx.handoff("other" if ctx.agent == "main" else "main")
        return f"result of {ticket}"

    async def remind(self, ticket: str, ctx: ToolContext):
        """Send a message now, and a reminder soon."""
        route, key, now = ctx.route, ctx.session.key, ctx.host.now()
        await ctx.deliver(f"Message {ticket}")
        self.promise(route, f"Message {ticket}")
        job = Job(
            message=f"Reminder {ticket}",
            at=now + choose(ticket, [500, 2000, 9000]),
            event=True,
            delete_after_run=True,
            session=choose(ticket, ["", key]),
            route=route,
            show_in=key,
            authority=Authority(author=Author(route.to, ctx.session, route)),
        )
        await ctx.host.schedule("main").add(job, once=ctx.call_id, since=now)
        self.promise(route, job.message)
        await trio.sleep(self.chance.uniform(0, 6))
        return f"result of {ticket}"

    def promise(self, route, text):
        if route.channel == "chat" and not self.world.dead:
            self.promised.add(text)

    def note_arrival(self, route, text):
        if route.channel == "chat":
            self.arrived.update(re.findall(r"(?:Message|Reminder) t\d+t", text))

    async def operate(self):
        """In the storm the operator is slow, so that waits pile up, time out and are detached."""
        while True:
            await trio.sleep(self.chance.uniform(0, 6) if self.world.stormy else trio.current_time() / 10)
            if (host := self.world.host) is None:
                continue
            with suppress(TrioclawError), trio.move_on_after(10):
                for agent, wait in await host.waits():
                    await self.consider(host.run(agent, wait.run_id), wait)

    async def consider(self, run, wait):
        if self.world.stormy and self.chance.random() < self.sloth:
            return
        if wait.kind == "approval":
            ticket = json.loads(wait.arguments)["ticket"]
            decision = self.decisions.setdefault(ticket, self.chance.random() < 0.7)
            await run.resolve(wait.id, decision)
            self.world.note("resolved", ticket, decision)
            with suppress(TrioclawError):
                await run.resolve(wait.id, not decision)
                self.violation("overruled", f"{ticket} was decided twice, in two ways")
        elif wait.kind == "signal":
            await self.signal(run, wait.id)

    async def signal(self, run, wait_id="parcel"):
        """It may come before the wait, during it, or after its timeout."""
        self.signalled.add(run.id)
        with suppress(TrioclawError):
            await run.resolve(wait_id, run.id)
            self.world.note("signalled", run.id)

    def check_results(self):
        """A call has one result at most. One that the model was told is pending gets exactly one later message."""
        for text in sorted({*self.promised, *self.arrived}):
            self.world.trace.append((0, "arrived", text))
            if self.arrived[text] != 1:
                self.violation("once", f"{text} arrived {self.arrived[text]} times")
        view = StoreView(self.world.state, "main")
        for row in view.sessions(SessionFilter(archived=None))[0]:
            pending, results, messages = set(), defaultdict(set), defaultdict(set)
            for generation in view.generations(row.key):
                last_seq = row.last_seq if generation.session_id == row.session_id else generation.last_seq
                tickets = {}
                for entry in view.entries(generation.session_id, 1, last_seq):
                    place = (entry.seq, entry.at)  # A successor repeats its predecessor's entries.
                    tickets.update((call.id, ticket_in(call.arguments)) for call in entry.calls)
                    if entry.stop == "pending":
                        pending.add(tickets[entry.call_id])
                    elif entry.role == "tool":
                        results[tickets[entry.call_id]].add(place)
                    elif entry.role == "system" and entry.text.startswith("Your pending call"):
                        messages[ticket_in(entry.text)].add(place)
            for ticket in sorted({*pending, *results} - {""}):
                self.world.trace += [(0, "detached", ticket)] * (ticket in pending)
                if len(results[ticket]) > 1 or len(messages[ticket]) > 1:
                    self.violation("result", f"{ticket} has more than one result")
                elif ticket in pending and not messages[ticket]:
                    self.violation("result", f"{ticket} was detached, and the model never heard of it again")


def ticket_in(text):
    found = re.search(r"t\d+t", text)
    return found[0] if found else ""


def choose(ticket, choices):
    """A tool that is run again must choose as it did before."""
    return choices[int(ticket[1:-1]) % len(choices)]
