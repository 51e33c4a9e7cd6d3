"""From what an adapter has heard to a message for its agent: one to answer, or one only to know of."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

import actors
from gateway.access.audit import Audit
from gateway.access.authors import Authors
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.context import Quoter, history_limit, piece_of, shows_strangers
from gateway.channels.gatekeeper import Turned, group_of, is_command, judge
from gateway.channels.loops import LoopGuard, Pause
from gateway.channels.pairing.desk import Pairing
from gateway.channels.rebinding import Rebinding
from gateway.logs import log

STRANGERS_KEPT = 10_000
KEPT_IN_PAUSE = 50


class Intake:
    def __init__(
        self,
        host: actors.Host,
        owners: Sequence[str | int],
        audit: Audit,
        authors: Authors,
        pairing: Pairing,
        rebinding: Rebinding,
    ) -> None:
        self._host, self.owners, self._audit, self._authors = host, owners, audit, authors
        self._pairing, self._rebinding = pairing, rebinding
        self._logged_cures: set[str] = set()
        self._quoter, self._loops = Quoter(host), LoopGuard(host)

    async def admit(self, adapter: Adapter, heard: Heard) -> actors.Run | Turned:
        """Send a message to its agent, unless the gatekeeper turns it away. Raises what `Host.send` raises.

        What is kept of a message that gets no answer is committed too by the time this returns.
        """
        verdict = await self._judge(adapter, heard)
        if isinstance(verdict, Turned):
            if not verdict.cure:
                await self._overhear_group(adapter, heard)
            if heard.edited:
                return Turned()
            self._log_refusal(adapter, verdict)
            return verdict
        inbound = self._inbound(adapter, heard, verdict)
        if heard.edited:
            await self._overhear(inbound, heard, history_limit(adapter))
            return Turned()
        command = is_command(heard.text)
        if (heard.from_bot or not command) and (pause := await self._loops.check(adapter, heard)):
            return await self._pause(adapter, heard, inbound, pause)
        quoted = await self._quoter.quotes_for(adapter, heard, command)
        inbound = replace(inbound, quoted=quoted, piece=piece_of(adapter, heard))
        run = await self._rebinding.send(inbound, heard.sent_at)
        if isinstance(run, Turned):
            return run
        if not command:
            self._quoter.admitted(heard)
        self._loops.admitted(adapter, heard, run)
        self._audit.admitted(inbound, run, channel=adapter.name, sender=heard.sender)
        return run

    async def _judge(self, adapter: Adapter, heard: Heard) -> actors.Authority | Turned:
        host, attached = self._host, None
        if heard.route.thread:
            attached = await host.attached_session(host.routing.route(heard.origin).agent, heard.route)
        verdict = judge(
            adapter.config,
            heard,
            self.owners,
            listed_admits_members=adapter.listed_groups_admit_members,
            attached=attached is not None,
        )
        return await self._pairing.judge(adapter, heard, verdict) if isinstance(verdict, Turned) else verdict

    async def _overhear_group(self, adapter: Adapter, heard: Heard) -> None:
        """Keep a message that was not for the bot, if its group is one that the bot answers in."""
        if heard.route.kind == "direct":
            return
        keep, verdict = history_limit(adapter), await self._judge(adapter, replace(heard, mentioned=True))
        if not isinstance(verdict, Turned):
            # It may be a piece of a message whose mention is in another piece.
            piece, inbound = piece_of(adapter, heard), self._inbound(adapter, heard, verdict)
            if keep or (not heard.edited and (piece.wait_ms or adapter.cuts_text_at)):
                await self._overhear(replace(inbound, piece=piece), heard, keep)
        elif keep and verdict.only_sender and shows_strangers(adapter):
            await self._overhear(self._inbound(adapter, heard, actors.Authority()), heard, keep)

    async def _pause(self, adapter: Adapter, heard: Heard, inbound: actors.Inbound, pause: Pause) -> Turned:
        if pause.is_new:
            log.warning(
                "A sender on %s seems to be a bot in a loop with ours, and is not answered for a while. "
                "If that is wrong, change %s.botLoopProtection.",
                adapter.name,
                adapter.config.path,
            )
        keep = max(history_limit(adapter), KEPT_IN_PAUSE)
        await self._overhear(inbound, heard, keep, pause.reason if pause.tell else "")
        return Turned(reason=pause.reason)

    async def _overhear(self, inbound: actors.Inbound, heard: Heard, keep: int, reason: str = "") -> None:
        """Its id is not the message's own, which stays free in case the service tells of it again with a mention."""
        suffix = "heard"
        if heard.edited:
            version = f"{heard.sent_at} {heard.text}".encode(errors="replace")
            suffix = f"edit-{hashlib.blake2b(version, digest_size=6).hexdigest()}"
            inbound = replace(inbound, attachments=(), quoted=(), piece=None)
        how = actors.Overheard(keep=keep, edit=heard.edited, reason=reason)
        # Nobody is owed a reason for what cannot be kept, such as a message without content.
        with suppress(actors.Refused, actors.Conflict):
            await self._host.send(replace(inbound, id=f"{heard.id}~{suffix}", overheard=how))

    def _log_refusal(self, adapter: Adapter, turned: Turned) -> None:
        logged = self._logged_cures
        if turned.cure and turned.cure not in logged and len(logged) < STRANGERS_KEPT:
            logged.add(turned.cure)
            log.warning("Refused a stranger's message on %s. %s", adapter.name, turned.cure)

    def _inbound(self, adapter: Adapter, heard: Heard, authority: actors.Authority) -> actors.Inbound:
        group = None if heard.route.kind == "direct" else group_of(adapter.config, heard)
        return actors.Inbound(
            text=heard.text,
            id=heard.id,
            origin=heard.origin,
            route=heard.route,
            sender=heard.sender,
            sender_name=heard.sender_name,
            authority=self._authors.named(
                authority, adapter.name, heard.sender, heard.origin.member_role_ids
            ),
            new_thread=heard.new_thread,
            attachments=heard.attachments,
            quoted=heard.quoted,
            message_id=heard.message_id,
            reply_to_mode=group.reply_to_mode if group else None,
        )
