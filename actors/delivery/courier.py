"""The Courier: carries out an agent's outbox rows, in order within each lane.

A row is removed only after its effect has been committed at the target. A crash in between repeats the
effect, under the same idempotency key, so that it happens once.
"""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import trio

from actors.errors import Refused, TrioclawError
from actors.messages import Cancel, Effect, Send
from actors.runtime.mailbox import Mailbox
from actors.store import outbox
from actors.store.store import Store

if TYPE_CHECKING:
    from actors.host import Host

RETRY_S = 2


class Courier:
    def __init__(self, host: "Host", store: Store) -> None:
        self._host, self._store = host, store
        self._mailbox = Mailbox[str]("The courier")
        self._lanes: dict[str, bool] = {}
        """The lanes being worked, and whether each has had a row added since it was last read."""

    def wake(self, lane: str) -> None:
        if lane not in self._lanes:
            self._mailbox.post(lane)
        self._lanes[lane] = True

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while lane := await self._mailbox.receive():
                nursery.start_soon(self._work, lane)

    async def _work(self, lane: str) -> None:
        while self._lanes[lane]:
            self._lanes[lane] = False
            try:
                while row := await self._store.read("outbox", partial(outbox.oldest, lane=lane)):
                    await self._carry_out(row.effect)
                    await self._store.write(partial(outbox.remove, row_id=row.id))
            except TrioclawError:
                self._lanes[lane] = True
                await trio.sleep(RETRY_S)
        del self._lanes[lane]

    async def _carry_out(self, effect: Effect) -> None:
        # A refusal is final: the target is gone, or was stopped and no longer wants it.
        with suppress(Refused):
            match effect:
                case Send(inbound):
                    await self._host.send(inbound)
                case Cancel(child):
                    await self._host.session(child.address.key, child.address.agent).stop(child.run_id)
