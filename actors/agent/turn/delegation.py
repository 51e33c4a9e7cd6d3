"""A tool's messages to other sessions, and its waits for their answers."""

import uuid
from contextlib import nullcontext, suppress

import msgspec
import trio
from msgspec.structs import replace

from actors.agent.directory import Sent
from actors.agent.turn.attempt import STORE_RETRY_S, Attempt
from actors.agent.turn.journal import Journal
from actors.core import admission
from actors.core.deadlock import would_never_end
from actors.core.routing.keys import is_incognito, name_of
from actors.core.session.waits import chat_of
from actors.model.addresses import Address
from actors.model.agent_commands import FindRun, ListWaits
from actors.model.errors import NotFound, Refused, TrioclawError, Unavailable
from actors.model.inputs import Delegation, Inbound, Outcome
from actors.model.session import Child
from actors.model.settings import setting
from actors.model.transcript import ToolCall
from actors.model.turn_commands import ExpectChild, OpenWait, SettleChild

HOPS_MAX = 16
"""The most messages in one chain of sessions that write to each other, reports included."""


class Delegator:
    """It sends for the call `call`, which is the journal's or nested in it."""

    def __init__(self, attempt: Attempt, journal: Journal, call: ToolCall) -> None:
        self._attempt, self._journal, self._call = attempt, journal, call
        self._directory, self._session = attempt.services.directory, attempt.address

    def subagent(
        self, run_id: str, agent: str | None, label: str | None, model: str | None
    ) -> tuple[Address, Delegation]:
        """The address of a new subagent, and what creates it."""
        row = self._attempt.row
        lineage, depth = (
            (*row.lineage, self._session),
            self._attempt.services.rules.spec.limits.subagent_depth,
        )
        if len(lineage) > depth:
            raise Refused(f"Subagents may be nested only {depth} deep. Do this task yourself.")
        prefix = "subagent:" if row.expires_at is None else "subagent:incognito-"
        key = f"{prefix}{uuid.uuid5(uuid.NAMESPACE_URL, run_id)}"
        to = self._directory.resolve(key, agent or self._attempt.services.rules.spec.id)
        if row.expires_at is not None and not self._directory.runs_here(to.agent):
            raise Refused("An incognito thread's subagent must be on the same node. Leave the agent out.")
        return to, Delegation(self._session, 0, None, lineage, label, model, row.expires_at)

    async def start_in_thread(self, to: Address, task: str, run_id: str, subagent: Delegation) -> Outcome:
        lead = self._attempt.lead
        if not self._attempt.services.rules.policy.bind_threads or to.agent != self._session.agent:
            raise Refused(
                "A thread can be attached only to this agent's own subagent, "
                f"with {setting('SessionPolicy.bind_threads')} on."
            )
        if lead.route is None or lead.kind != "user" or not (thread := lead.route.thread or lead.new_thread):
            raise Refused("This conversation has no threads. Spawn it without one.")
        route = replace(lead.route, thread=thread)
        inbound = Inbound.to(
            to.key,
            task,
            id=run_id,
            kind="agent",
            route=route,
            authority=lead.authority,
            context=lead.context,
            delegation=replace(subagent, hops=1, route=route, expires_at=None, bound=True),
        )
        run = await self._send(to, inbound)
        return Outcome(run.id, run.session.key, "running")

    async def delegate(
        self, child: Child, text: str, wait_s: float, subagent: Delegation | None, park_as: str | None
    ) -> Outcome:
        """With `park_as`, it waits by parking, under that name in the journal. Otherwise it waits as a live task."""
        attempt, to = self._attempt, child.address
        running = Outcome(child.run_id, to.key, "running")
        if park_as is not None and self._journal.stored_wait(park_as) is not None:
            return await self._park(child, wait_s, park_as) or running
        await self._journal.allow_new()
        inbound = self._inbound(child, text, subagent)
        # Check the message now, so that one that would be refused never reaches the outbox.
        admission.prepare(inbound, self._directory.routing)
        with attempt.services.wait_graph.waiting(self._session, to) if wait_s else nullcontext():
            with self._journal.busy():
                if wait_s and subagent is None:
                    await self._refuse_stored_cycle(to)
                await attempt.ask(ExpectChild(child, inbound))
                try:
                    run = await self._send(to, inbound)
                except Refused:
                    await attempt.ask(SettleChild(child))
                    raise
                if not wait_s:
                    return running
                # After a crash the run may be over already, and its report may have come and gone.
                if park_as is None or (run.seen is not None and run.seen.ended):
                    return await self._wait_live(run, child, wait_s) or running
            return await self._park(child, wait_s, park_as) or running

    def _inbound(self, child: Child, text: str, subagent: Delegation | None) -> Inbound:
        lead = self._attempt.lead
        hops = 1 + (lead.delegation.hops if lead.delegation else 0)
        if hops > HOPS_MAX:
            raise Refused(f"Sessions have passed this along {HOPS_MAX} times without a person. Answer now.")
        sender_name = "a session" if self._attempt.row.expires_at else name_of(self._session)
        return Inbound(
            text=text,
            id=child.run_id,
            session=child.address.key,
            agent=child.address.agent,
            kind="agent",
            authority=lead.authority,
            context=lead.context,
            sender_name="" if subagent else sender_name,
            delegation=replace(
                subagent or Delegation(self._session, 0),
                hops=hops,
                route=lead.route,
                chat=None if lead.route else chat_of(lead),
            ),
        )

    async def _refuse_stored_cycle(self, to: Address) -> None:
        ahead, seen = [to], set()
        while ahead:
            if (address := ahead.pop()) == self._session:
                raise would_never_end(to)
            if address not in seen:
                seen.add(address)
                with suppress(TrioclawError):  # A cycle through an agent that is away ends at its timeout.
                    stored = await self._directory.ask(address, ListWaits("run"))
                    ahead += [wait.target for wait in stored if wait.target and not wait.detached]
                ahead += self._attempt.services.wait_graph.targets_of(address)

    async def _send(self, to: Address, inbound: Inbound) -> Sent:
        """The Courier also sends this message, in case this task dies first. Its id makes the two sends one."""
        while True:
            await self._directory.wait_for(to.agent)
            try:
                return await self._directory.send(inbound)
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)

    async def _wait_live(self, run: Sent, child: Child, wait_s: float) -> Outcome | None:
        self._attempt.lease.release()
        outcome = None
        with trio.move_on_after(wait_s):
            outcome = await run.result()
        if outcome is not None:
            await self._attempt.ask(SettleChild(child))
        return outcome

    async def _park(self, child: Child, wait_s: float, name: str) -> Outcome | None:
        journal = self._journal
        wanted = OpenWait(
            journal.call, journal.call_id, name, "run", self._call, timeout_s=wait_s, child=child
        )
        stored = await journal.wait(wanted)
        if stored.end != "resolved":
            return None
        find = FindRun(child.run_id, is_incognito(child.address.key))
        while True:
            try:
                return await self._directory.ask(Address(child.address.agent, ""), find)
            except NotFound:  # The run has expired since, and its report is all that is left.
                return Outcome(child.run_id, child.address.key, "answered", msgspec.json.decode(stored.value))
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)
