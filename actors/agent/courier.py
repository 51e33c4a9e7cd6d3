"""The Courier: carries out an agent's outbox rows, in order within each lane.

A row for another session is removed only after it has been committed there. A crash in between repeats it under
the same idempotency key, so that it happens once.

A reply is recorded part by part. Where the channel has no idempotency key, each send is first committed as being
in doubt. A part that has been in doubt twice is not sent a third time: it becomes a dead letter.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from actors.agent.services import HostServices
from actors.core.delivery import channel_id
from actors.model.addresses import Route
from actors.model.channel import Channel, DeliveryError
from actors.model.dates import DAY_MS
from actors.model.errors import Refused, TrioclawError, Unavailable
from actors.model.outbox import Cancel, Deliver, OutboxRow, Send
from actors.runtime.batcher import Batcher
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.descriptors import is_shortage
from actors.runtime.mailbox import Mailbox
from actors.runtime.supervision import report_failure
from actors.store import jobs, outbox
from actors.store.store import Store

RETRY_S = 2
FAULTY_REST_S = 60
BACKOFF_S = (1, 2, 4, 8, 15, 30)
REPEAT_AFTER_S = 30
"""Before the one repeat of a send in doubt, so that it does not meet the same outage."""
SEND_WITHIN_S = 60
SENDS_AT_ONCE = 32
GIVE_UP_AFTER_MS = DAY_MS

log = logging.getLogger("trioclaw")


class Courier:
    def __init__(self, shared: HostServices, store: Store) -> None:
        self._shared, self._store = shared, store
        self.closing = False
        """No send begins."""
        self.sends_running = 0
        self._mailbox = Mailbox[str]("The courier")
        self._lanes: dict[str, bool] = {}
        """The lanes being worked, and whether each has had a row added since it was last read."""
        self._reads = Batcher[str, OutboxRow | None](self._read_many, 64)
        self._saves = Batcher[tuple[str, OutboxRow | None], None](self._save_many, 256)
        self._room = defaultdict[tuple[str, str], trio.Semaphore](partial(trio.Semaphore, SENDS_AT_ONCE))

    def wake(self, lane: str) -> None:
        if lane not in self._lanes:
            self._mailbox.post(lane)
        self._lanes[lane] = True

    def wake_all(self, rows: Iterable[OutboxRow]) -> None:
        for row in rows:
            self.wake(row.lane)

    async def run(self) -> None:
        await self._shared.all_started.wait()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._reads.run)
            nursery.start_soon(self._saves.run)
            while lane := await self._mailbox.receive():
                nursery.start_soon(self._work, lane)

    async def _work(self, lane: str) -> None:
        while self._lanes[lane] and not (self.closing or self._shared.closing):
            self._lanes[lane] = False
            try:
                while row := await self._reads.ask(lane):
                    await self._carry_out(row)
            except TrioclawError:
                self._lanes[lane] = True
                await trio.sleep(RETRY_S)
            except Exception as error:  # noqa: BLE001 - a faulty channel stops only its own lanes
                report_failure(f"A delivery on the lane {lane}", error)
                self._lanes[lane] = True
                await trio.sleep(FAULTY_REST_S)
        del self._lanes[lane]

    async def _carry_out(self, row: OutboxRow) -> None:
        host = self._shared.host
        if isinstance(row.effect, Deliver):
            await self._deliver(row, row.effect)
            return
        target = row.effect.inbound.agent if isinstance(row.effect, Send) else row.effect.child.address.agent
        while target is not None and target not in host.agents:  # It may come back, also in a later process.
            await self._shared.agent_added.wait()
        try:
            match row.effect:
                case Send(inbound):
                    await host.send(inbound)
                case Cancel(child):
                    await host.session(child.address.key, child.address.agent).stop(child.run_id)
        except Refused as refusal:  # It is final: the session is gone, or was stopped and no longer wants it.
            if isinstance(row.effect, Send) and row.effect.inbound.kind == "system":
                now = self._shared.clock()
                await self._store.write(partial(jobs.fail_run, run_id=row.id, now=now, error=str(refusal)))
        await self._save(row, None)

    async def _deliver(self, row: OutboxRow, reply: Deliver) -> None:
        name = channel_id(reply.route.channel, reply.route.account)
        channel = self._shared.channels.get(name)
        if channel is None:
            await self._bury(row, replace(reply, error="Its channel is not configured."))
            return
        failures = 0
        while reply.sent < len(reply.parts):
            if reply.doubts > 1:
                await self._bury(
                    row, replace(reply, error="It was sent twice with no answer, and may have arrived.")
                )
                return
            async with self._room[name]:
                reply, error = await self._send_part(row, reply, channel)
            if error is None:
                failures = 0
                await trio.sleep(channel.gap_s)
                continue
            failures += 1
            too_old = failures > len(BACKOFF_S) and self._shared.clock() - reply.since > GIVE_UP_AFTER_MS
            if error.kind == "permanent" or too_old:
                await self._bury(row, reply)
                return
            in_doubt = error.kind == "unknown" and reply.doubts == 1
            backoff_s = REPEAT_AFTER_S if in_doubt else BACKOFF_S[min(failures, len(BACKOFF_S)) - 1]
            await trio.sleep(max(backoff_s, min(error.retry_after_s or 0, GIVE_UP_AFTER_MS / 1000)))

    async def _send_part(
        self, row: OutboxRow, reply: Deliver, channel: Channel
    ) -> tuple[Deliver, DeliveryError | None]:
        """The reply as it is stored afterwards. A host that is closing waits for this, and starts no other."""
        if self.closing or self._shared.closing:
            raise Unavailable("The host is closing.")
        self.sends_running += 1
        try:
            doubted = reply if channel.idempotent else replace(reply, doubts=reply.doubts + 1)
            if doubted is not reply:
                await self._save(row, doubted)
            key = hashlib.sha256(f"{row.id} {reply.sent}".encode()).hexdigest()[:32]
            if error := await _send(channel, reply.route, reply.parts[reply.sent], key):
                after = replace(doubted if error.kind == "unknown" else reply, error=str(error))
            else:
                after = replace(reply, sent=reply.sent + 1, doubts=0, error="")
            if after != doubted:
                await self._save(row, after if after.sent < len(after.parts) else None)
            return after, error
        finally:
            self.sends_running -= 1

    async def _bury(self, row: OutboxRow, reply: Deliver) -> None:
        await self._save(replace(row, dead=True), reply)
        log.warning(
            "A reply of %s is a dead letter: %s See: trioclaw deliveries list", reply.key, reply.error
        )

    async def _save(self, row: OutboxRow, reply: Deliver | None) -> None:
        """None removes the row. A full disk is waited out: giving up here would send the part again."""
        while True:
            with suppress(Unavailable):
                return await self._saves.ask((row.id, None if reply is None else replace(row, effect=reply)))
            await trio.sleep(RETRY_S)

    async def _read_many(self, lanes: list[str]) -> list[OutboxRow | None]:
        return await self._store.read("outbox", partial(outbox.oldest, lanes=lanes))

    async def _save_many(self, changes: list[tuple[str, OutboxRow | None]]) -> list[None]:
        await self._store.write(partial(outbox.save, changes=changes))
        return [None] * len(changes)


async def _send(channel: Channel, route: Route, text: str, key: str) -> DeliveryError | None:
    await stop_if_overdue()
    try:
        with trio.move_on_after(SEND_WITHIN_S):
            await channel.send(route, text, key)
            return None
    except DeliveryError as error:
        return error
    except Exception as error:  # noqa: BLE001 - a channel's bug is its send's failure
        if is_shortage(error):
            return DeliveryError("The gateway has no more open files.", "not-sent")
        report_failure(f"The channel {channel.name}", error)
        return DeliveryError(f"The channel failed with {type(error).__name__}.", "unknown")
    return DeliveryError(f"The channel did not answer in {SEND_WITHIN_S} s.", "unknown")
