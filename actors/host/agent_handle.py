"""What a host asks of one agent as a whole, wherever that runs."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from actors.agent.agent import Incarnation
from actors.agent.session import CONTROL_ROOM
from actors.agent.session_requests import Admit
from actors.core.delivery import as_delivery
from actors.core.session import chat_commands
from actors.host.placement import Handle, portable
from actors.model.addresses import Route
from actors.model.cleanup import Cleanup, PassOptions
from actors.model.errors import NotFound
from actors.model.inputs import Input, Outcome
from actors.model.listing import Hit, SessionFilter
from actors.model.outbox import Delivery
from actors.model.session import SessionRow
from actors.runtime.mailbox import Reply
from actors.store import inputs, outbox, search, sessions
from actors.store.store import Store

FILTERS_KEPT = 8


class AgentHandle(Handle):
    progress: Callable[[Cleanup], None] | None = None
    """Hears of each slice of a cleanup, if the agent is here."""

    @portable
    async def admit(self, input: Input, routed: bool) -> tuple[Outcome, bool]:
        """Its status, and whether it was there already. One that was `routed` follows its thread to a subagent."""
        agent, now = self._agent, self._agent.shared.clock()
        agent.shared.refuse_if_draining()
        attached = agent.threads.find(input.route, now) if routed and input.route else None
        request = Admit(input := replace(input, key=attached or input.key, at=now), Reply())
        if chat_commands.parse(input.text, agent.rules.policy):
            agent.post(input.key, request, CONTROL_ROOM)
            precedence = agent.shared.admission_queue.urgent
        else:
            agent.offer(input.key, request)
            precedence = agent.shared.start_throttle.acknowledging
        with precedence():
            return await request.reply.wait()

    @portable
    async def attached_session(self, route: Route) -> str | None:
        return self._agent.threads.find(route, self._agent.shared.clock())

    @portable
    async def find_run(self, run_id: str, incognito: bool) -> Outcome:
        found = await self._agent.read(incognito, "find run", partial(inputs.find, run_ids=[run_id]))
        if run_id not in found:
            raise NotFound(
                f"The agent {self._agent.id} has no such run. Runs are kept for two days after they end."
            )
        return found[run_id].outcome

    @portable
    async def page(
        self, wanted: SessionFilter, limit: int, offset: int, newer_than: int
    ) -> tuple[list[SessionRow], int]:
        """A store that is known to have nothing newer gives no rows, and is not opened: there may be a thousand."""

        async def read(store: Store) -> tuple[list[SessionRow], int]:
            listed = store.listed
            if wanted in listed and listed[wanted][0] <= newer_than:
                return [], listed[wanted][1]
            page = partial(sessions.page, wanted=wanted, limit=limit, offset=offset)
            found, count = await store.read("list sessions", page)
            if len(listed) >= FILTERS_KEPT:
                listed.clear()
            if not offset:
                listed[wanted] = (found[0].updated_at if found else -1, count)
            return found, count

        with self._agent.shared.admission_queue.urgent():
            return await self._agent.use_store(wanted.incognito, read)

    @portable
    async def search(self, query: str, keys: list[str] | None, limit: int) -> list[Hit]:
        find = partial(search.find, query=query, keys=keys, limit=limit)
        return await self._agent.use_store(False, partial(Store.search, work=find))

    @portable
    async def deliveries(self, limit: int) -> list[Delivery]:
        found = await self._agent.read(False, "deliveries", partial(outbox.replies, limit=limit))
        return [as_delivery(row) for row in found]

    @portable
    async def retry_delivery(self, delivery_id: str | None) -> int:
        revive = partial(outbox.revive, row_id=delivery_id, now=self._agent.shared.clock())

        async def retry(life: Incarnation) -> int:
            revived = await life.store.write(revive, life.courier.wake_all)
            return len(list(revived))

        return await self._agent.use_life(retry)

    @portable
    async def cleanup(
        self, dry_run: bool, enforce: bool, fix_dm_scope: bool, only: list[tuple[str, str, str]] | None = None
    ) -> Cleanup:
        order = PassOptions(
            enforce=enforce,
            asked=True,
            dry_run=dry_run,
            fix_dm_scope=fix_dm_scope,
            progress=self.progress,
            only=None if only is None or dry_run else frozenset(only),
        )
        return await self._agent.use_life(lambda life: life.maintenance.ask(order))
