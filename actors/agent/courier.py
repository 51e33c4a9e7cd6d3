"""The Courier: carries out an agent's outbox rows, in order within each lane.

A row for another session is removed only after it has been committed there. A crash in between repeats it under
the same idempotency key, so that it happens once.

A reply is recorded part by part. Where the channel has no idempotency key, each send is first committed as being
in doubt. A part that has been in doubt twice is not sent a third time: it becomes a dead letter.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

import trio
from msgspec.structs import replace

from actors.agent import sending
from actors.agent.directory import Directory
from actors.agent.previews import Changes, Previews
from actors.core.delivery import channel_id, lane_of
from actors.core.session import approvals
from actors.model.addresses import Route
from actors.model.change import Committed
from actors.model.channel import Channel, DeliveryError
from actors.model.commands import Stop
from actors.model.dates import DAY_MS, WallClock
from actors.model.errors import Refused, TrioclawError, Unavailable
from actors.model.outbox import Cancel, Decide, Deliver, OutboxRow, Preview, Send
from actors.model.rich_channel import Outgoing, RichChannel
from actors.runtime.batcher import Batcher
from actors.runtime.gauge import Gauge
from actors.runtime.mailbox import Mailbox
from actors.runtime.supervision import report_failure
from actors.store import blobs, jobs, outbox
from actors.store.store import Store

RETRY_S = 2
PAUSE_AFTER_BUG_S = 60
BACKOFF_S = (1, 2, 4, 8, 15, 30)
REPEAT_AFTER_S = 30
"""The pause before the one repeat of a send in doubt, so that the repeat does not meet the same outage."""
SENDS_AT_ONCE = 32
UPLOAD_BYTES_PER_S = 100_000
"""The slowest upload that is waited for."""
GIVE_UP_AFTER_MS = DAY_MS

log = logging.getLogger("trioclaw")


class Courier:
    """The Courier works on nothing before `all_started` is set, and begins no send once `is_paused` says so."""

    def __init__(
        self,
        store: Store,
        channels: Mapping[tuple[str, str], Channel],
        directory: Directory,
        clock: WallClock,
        all_started: trio.Event,
        is_paused: Callable[[], bool],
        splitter: sending.Splitter,
    ) -> None:
        self._store, self._channels, self._directory, self._clock = store, channels, directory, clock
        self._all_started, self._is_paused, self._splitter = all_started, is_paused, splitter
        self.busy_lanes = Gauge()
        """The lanes that are being worked, and are not waiting to try again."""
        self._mailbox = Mailbox[Committed | str]("The courier")
        """Commits, and the lanes in which a preview is due for an edit."""
        store.writer.subscribe(self._mailbox, "outbox")
        self._lanes: dict[str, bool] = {}
        """The lanes being worked, and whether each has had a row added since it was last read."""
        self._reads = Batcher[str, OutboxRow | None](self._read_many, 64)
        self._saves = Batcher[tuple[Changes, bool], None](self._save_many, 256)
        self._previews = Previews(store, splitter, self._commit, self._pause)
        self._send_limits = defaultdict[tuple[str, str], trio.Semaphore](
            partial(trio.Semaphore, SENDS_AT_ONCE)
        )

    async def run(self, surveyed: list[str] | None = None) -> None:
        """`surveyed` are the lanes that have rows, if they have just been read."""
        await self._all_started.wait()
        lanes = await self._store.read("outbox", outbox.lanes) if surveyed is None else surveyed
        self._lanes, self._previews = {}, Previews(self._store, self._splitter, self._commit, self._pause)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._reads.run)
            nursery.start_soon(self._saves.run)
            while True:
                for lane in lanes:
                    if lane not in self._lanes:
                        self.busy_lanes.increment()
                        nursery.start_soon(self._work, lane)
                    self._lanes[lane] = True
                match await self._mailbox.receive():
                    case Committed(outbox=added):
                        lanes = [row.lane for row in added]
                    case due:
                        lanes = [due] if due else []
                        with suppress(TrioclawError):  # The next offer tries again.
                            await self._previews.load()

    def offer_preview(self, route: Route, row_id: str, text: str) -> None:
        """Have a preview show `text`, if its chat may be edited now. The caller offers it again otherwise."""
        channel, lane = self._channel_of(route), lane_of(route)
        is_due = isinstance(channel, RichChannel) and self._previews.offer(lane, row_id, text, channel)
        if is_due and lane not in self._lanes:
            self._mailbox.post(lane)

    def _channel_of(self, route: Route) -> Channel | None:
        return self._channels.get(channel_id(route.channel, route.account))

    async def _work(self, lane: str) -> None:
        try:
            await self._drain_lane(lane)
        finally:
            self.busy_lanes.decrement()
            del self._lanes[lane]

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Count the lane as not busy during the block, so that a closing host does not wait out the lane's pause."""
        self.busy_lanes.decrement()
        try:
            yield
        finally:
            self.busy_lanes.increment()

    async def _pause(self, seconds: float) -> None:
        with self._waiting():
            await trio.sleep(seconds)

    async def _drain_lane(self, lane: str) -> None:
        while self._lanes[lane] and not self._is_paused():
            self._lanes[lane] = False
            try:
                while row := await self._reads.ask(lane):
                    await self._carry_out(row)
                await self._edit_previews(lane)
            except TrioclawError:
                self._lanes[lane] = True
                await self._pause(RETRY_S)
            except Exception as error:  # noqa: BLE001 - a faulty channel stops only its own lanes
                report_failure(f"A delivery on the lane {lane}", error)
                self._lanes[lane] = True
                await self._pause(PAUSE_AFTER_BUG_S)

    async def _edit_previews(self, lane: str) -> None:
        for shown in self._previews.shown_in(lane):
            channel = self._channel_of(shown.preview.route)
            if isinstance(channel, RichChannel) and not self._lanes[lane] and not self._is_paused():
                await self._previews.edit(shown, channel)

    async def _carry_out(self, row: OutboxRow) -> None:
        if isinstance(row.effect, Preview):
            await self._post_preview(row, row.effect)
            return
        if isinstance(row.effect, Deliver):
            await self._deliver(row, row.effect)
            return
        target = _agent_of(row.effect)
        if target is not None and not self._directory.has(target):
            with self._waiting():  # The agent may come back, also in a later process.
                await self._directory.wait_for(target)
        try:
            match row.effect:
                case Send(inbound):
                    await self._directory.send(inbound)
                case Cancel(child):
                    await self._directory.ask(child.address, Stop(child.run_id))
                case Decide(address):
                    await self._directory.ask(address, approvals.resolution(row.effect))
        except Refused as refusal:  # A refusal is final: the session is gone, or no longer wants the message.
            if isinstance(row.effect, Send) and row.effect.inbound.kind == "system":
                now = self._clock()
                await self._store.write(partial(jobs.fail_run, run_id=row.id, now=now, error=str(refusal)))
        await self._save(row, None)

    async def _post_preview(self, row: OutboxRow, preview: Preview) -> None:
        channel, failures = self._channel_of(preview.route), 0
        while isinstance(channel, RichChannel) and not self._is_too_old(preview.since, failures):
            self._refuse_if_paused()
            if (error := await self._previews.post(row, channel, failures)) is None:
                return
            failures += 1
            if (stored := await self._back_off(row, channel, error, failures)) is None:
                return
            row = stored
        await self._save(row, None)

    async def _deliver(self, row: OutboxRow, reply: Deliver) -> None:
        channel = self._channel_of(reply.route)
        if channel is None:
            if reply.preview:
                await self._commit([(reply.preview, None)])
            await self._dead_letter(row, replace(reply, error="Its channel is not configured."))
            return
        reply, failures = await self._splitter.cut_to_size(reply, channel), 0
        while reply.preview or reply.sent < reply.messages:
            if reply.doubts > 1:
                await self._dead_letter(
                    row, replace(reply, error="It was sent twice with no answer, and may have arrived.")
                )
                return
            if reply.preview:
                self._refuse_if_paused()
                reply, error = await self._previews.end(row, reply, channel, failures)
            else:
                async with self._send_limits[channel.name, channel.account]:
                    reply, error = await self._send_part(row, reply, channel)
            if error is None:
                failures = 0
                if channel.gap_s and reply.sent:
                    await self._pause(channel.gap_s)
                continue
            if error.kind == "permanent" and reply.reply_to and (reply.all_reply or not reply.sent):
                reply = replace(reply, reply_to="")  # The model may have made that id up.
                continue
            failures += 1
            if error.kind == "permanent" or self._is_too_old(reply.since, failures):
                await self._dead_letter(row, reply)
                if reply.files and reply.sent >= len(reply.parts):
                    await self._tell_of_unsent_file(row, reply, channel)
                return
            in_doubt = error.kind == "unknown" and reply.doubts == 1
            if await self._back_off(row, channel, error, failures, REPEAT_AFTER_S if in_doubt else 0) is None:
                return

    def _refuse_if_paused(self) -> None:
        if self._is_paused():
            raise Unavailable("The host is closing.")

    def _is_too_old(self, since: int, failures: int) -> bool:
        return failures > len(BACKOFF_S) and self._clock() - since > GIVE_UP_AFTER_MS

    async def _back_off(
        self, row: OutboxRow, channel: Channel, error: DeliveryError, failures: int, at_least_s: float = 0
    ) -> OutboxRow | None:
        """Wait for the next try. Returns the row as it is then stored.

        Returns None if it was erased meanwhile, or if the channel was replaced: the lane then takes it up afresh.
        """
        assert isinstance(row.effect, Deliver | Preview)
        backoff_s = BACKOFF_S[min(failures, len(BACKOFF_S)) - 1]
        await self._pause(max(backoff_s, at_least_s, min(error.retry_after_s or 0, GIVE_UP_AFTER_MS / 1000)))
        if self._channel_of(row.effect.route) is not channel:
            return None
        return await self._store.read("outbox", partial(outbox.find, row_id=row.id))

    async def _send_part(
        self, row: OutboxRow, reply: Deliver, channel: Channel
    ) -> tuple[Deliver, DeliveryError | None]:
        """Send the next part. Returns the reply as it is stored afterwards, and the send's error if it failed."""
        self._refuse_if_paused()
        if isinstance(channel, RichChannel):
            await self._previews.make_way(row.lane, reply.route)
        doubted = reply if channel.idempotent else replace(reply, doubts=reply.doubts + 1)
        if doubted is not reply:
            await self._save(row, doubted)
        message = sending.next_message(row.id, reply, channel)
        outcome = await self._post(channel, message)
        error = outcome if isinstance(outcome, DeliveryError) else None
        if error is not None:
            after = replace(doubted if error.kind == "unknown" else reply, error=str(error))
        else:
            after = replace(reply, sent=reply.sent + 1, doubts=0, error="")
        if after != doubted:
            await self._save(row, after if after.sent < after.messages else None)
        return after, error

    async def _post(self, channel: Channel, message: Outgoing) -> str | DeliveryError:
        """A file's bytes are read for each try, so that a lane which waits holds none."""
        within_s: float = sending.SEND_WITHIN_S
        if (file := message.file) is not None:
            if (data := await self._store.read("file", partial(blobs.data, digest=file.ref))) is None:
                return DeliveryError("Its file is no longer stored. Ask for it again.", "permanent")
            message = replace(message, file=replace(file, data=data, ref=""))
            within_s += len(data) / UPLOAD_BYTES_PER_S
        return await sending.outcome_of(channel, partial(sending.post, channel, message), within_s)

    async def _tell_of_unsent_file(self, row: OutboxRow, reply: Deliver, channel: Channel) -> None:
        """The text before it may have promised the file. This is tried once: the dead letter is the record."""
        names = ", ".join(file.name for file in reply.files[reply.sent - len(reply.parts) :])
        text = f"Not sent: {names}. {reply.error}"[: channel.max_chars // 2]
        await self._post(
            channel, Outgoing(route=reply.route, key=sending.key_of(row.id, -2), text=text, verbatim=True)
        )

    async def _dead_letter(self, row: OutboxRow, reply: Deliver) -> None:
        if not reply.messages:  # It was only to delete a preview.
            await self._commit([(reply.preview, None), (row.id, None)])
            return
        await self._save(replace(row, dead=True), reply)
        log.warning(
            "A reply of %s is a dead letter: %s See: trioclaw deliveries list", reply.key, reply.error
        )

    async def _save(self, row: OutboxRow, reply: Deliver | None) -> None:
        """Store `reply` in the row, or with None remove the row."""
        with_files = isinstance(row.effect, Deliver) and bool(row.effect.files)
        await self._commit([(row.id, None if reply is None else replace(row, effect=reply))], with_files)

    async def _commit(self, changes: Changes, with_files: bool = False) -> None:
        """They are one transaction. A full disk is waited out, or the part would be resent."""
        while True:
            with suppress(Unavailable):
                return await self._saves.ask((changes, with_files))
            await trio.sleep(RETRY_S)

    async def _read_many(self, lanes: list[str]) -> list[OutboxRow | None]:
        return await self._store.read("outbox", partial(outbox.oldest, lanes=lanes))

    async def _save_many(self, batch: list[tuple[Changes, bool]]) -> list[None]:
        changes = [change for together, _ in batch for change in together]
        with_files = any(has_files for _, has_files in batch)
        await self._store.write(partial(outbox.save, changes=changes, with_files=with_files))
        return [None] * len(batch)


def _agent_of(effect: Send | Cancel | Decide) -> str | None:
    if isinstance(effect, Send):
        return effect.inbound.agent
    return effect.child.address.agent if isinstance(effect, Cancel) else effect.address.agent
