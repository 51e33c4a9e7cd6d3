"""From what an adapter has heard to a message for its agent."""

from collections.abc import Sequence

import actors
from gateway.access.audit import Audit
from gateway.access.authors import Authors
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.gatekeeper import Turned, judge
from gateway.channels.pairing.desk import Pairing
from gateway.logs import log

STRANGERS_KEPT = 10_000


class Intake:
    def __init__(
        self, host: actors.Host, owners: Sequence[str | int], audit: Audit, authors: Authors, pairing: Pairing
    ) -> None:
        self._host, self._owners, self._audit, self._authors = host, owners, audit, authors
        self._pairing = pairing
        self._logged_cures: set[str] = set()

    async def admit(self, adapter: Adapter, heard: Heard) -> actors.Run | Turned:
        """Send a message to its agent, unless the gatekeeper turns it away. Raises what `Host.send` raises."""
        if heard.edited:
            return Turned()
        verdict = await self._judge(adapter, heard)
        if isinstance(verdict, Turned):
            self._log_refusal(adapter, verdict)
            return verdict
        inbound = self._inbound(adapter, heard, verdict)
        run = await self._host.send(inbound)
        self._audit.admitted(inbound, run, channel=adapter.name, sender=heard.sender)
        return run

    async def _judge(self, adapter: Adapter, heard: Heard) -> actors.Authority | Turned:
        host, attached = self._host, None
        if heard.route.thread:
            attached = await host.attached_session(host.routing.route(heard.origin).agent, heard.route)
        verdict = judge(
            adapter.config,
            heard,
            self._owners,
            listed_admits_members=adapter.listed_groups_admit_members,
            attached=attached is not None,
        )
        return await self._pairing.judge(adapter, heard, verdict) if isinstance(verdict, Turned) else verdict

    def _log_refusal(self, adapter: Adapter, turned: Turned) -> None:
        logged = self._logged_cures
        if turned.cure and turned.cure not in logged and len(logged) < STRANGERS_KEPT:
            logged.add(turned.cure)
            log.warning("Refused a stranger's message on %s. %s", adapter.name, turned.cure)

    def _inbound(self, adapter: Adapter, heard: Heard, authority: actors.Authority) -> actors.Inbound:
        return actors.Inbound(
            text=heard.text,
            id=heard.id,
            origin=heard.origin,
            route=heard.route,
            sender=heard.sender,
            sender_name=heard.sender_name,
            authority=self._authors.named(authority, adapter.name, heard.sender),
            new_thread=heard.new_thread,
            attachments=heard.attachments,
            quoted=heard.quoted,
            message_id=heard.message_id,
        )
