"""An agent's commands: those that run, and for a while those that have ended in the background."""

from dataclasses import dataclass
from functools import partial

import trio

import actors
from actors import events
from gateway.config.exec import ExecOptions, Mode
from gateway.files import StateFiles
from gateway.tools.shell import news
from gateway.tools.shell.child import Child, Launch

RUNNING_MAX = 64
RUNNING_PER_SESSION_MAX = 16
ENDED_KEPT = 50
LOOK_EVERY_S = 1


@dataclass(eq=False)
class Entry:
    child: Child
    session: actors.Address
    authority: actors.Authority
    route: actors.Route | None
    input_mode: Mode
    terms: str
    in_background: bool = False
    end_is_known: bool = False
    """Whether a call has told the model how it ended."""
    was_stopped: bool = False
    """Whether its session's work was stopped, so that nobody wants a turn about it."""


class Table:
    def __init__(self, nursery: trio.Nursery, options: ExecOptions) -> None:
        self._nursery, self._options = nursery, options
        self._entries: list[Entry] = []
        self._teller = news.Teller(options)

    def follow(self, options: ExecOptions) -> None:
        self._options = self._teller.options = options

    def visible_to(self, ctx: actors.ToolContext) -> list[Entry]:
        """People may share a session. A command has its starter's powers, so one with fewer may not drive it."""
        is_owner = ctx.authority.role == "owner" and not ctx.authority.deny_tools
        return [
            one
            for one in self._entries
            if one.in_background
            and one.session == ctx.session
            and (is_owner or _holder(one.authority) == _holder(ctx.authority))
        ]

    def forget(self, entry: Entry) -> None:
        if entry in self._entries:
            self._entries.remove(entry)

    async def start(self, entry: Entry, launch: Launch, timeout_s: float) -> None:
        """The caller must then either send it to the background, or kill and forget it."""
        running = [one for one in self._entries if not one.child.ended.is_set()]
        own = sum(one.session == entry.session for one in running)
        if len(running) >= RUNNING_MAX or own >= RUNNING_PER_SESSION_MAX:
            raise actors.ToolError(
                f"Too many commands are running: {RUNNING_PER_SESSION_MAX} may in a session, and {RUNNING_MAX} in "
                "an agent. Wait for one, or kill one with process."
            )
        self._entries.append(entry)
        await self._nursery.start(entry.child.run, launch, timeout_s)

    async def send_to_background(self, entry: Entry, ctx: actors.ToolContext) -> None:
        wake = partial(
            actors.Inbound.to, authority=ctx.authority, route=ctx.route, context=ctx.context or None
        )
        with trio.CancelScope(shield=True):  # Whatever is noted as running must also be watched.
            await news.note_running(ctx.deps, entry.session, entry.child.id)
            await self._nursery.start(self._watch, entry, ctx.host, ctx.deps, wake)
        await trio.lowlevel.checkpoint_if_cancelled()
        entry.in_background = True

    async def _watch(
        self,
        entry: Entry,
        host: actors.Host,
        files: StateFiles,
        wake: news.Wake,
        task_status: trio.TaskStatus[None],
    ) -> None:
        child = entry.child
        with host.listen(partial(self._hear, entry)):
            task_status.started()
            while not child.ended.is_set():
                with trio.move_on_after(LOOK_EVERY_S):
                    await child.ended.wait()
                if entry.session.agent not in host.agents_here:
                    entry.was_stopped = True
                    child.kill("its agent has moved to another node, or was removed")
            ended = [one for one in self._entries if one.in_background and one.child.ended.is_set()]
            for old in ended[:-ENDED_KEPT]:
                self.forget(old)
            try:
                await self._tell(entry, host, files, wake)
            except actors.TrioclawError:
                pass  # It stays noted as running, so the next start tells of it.
            except Exception as error:  # noqa: BLE001 - the other commands and the gateway must go on
                actors.report_failure("Telling of a command's end", error)
        self._nursery.start_soon(self._forget_later, child.id)

    async def _tell(self, entry: Entry, host: actors.Host, files: StateFiles, wake: news.Wake) -> None:
        session = host.session(entry.session.key, entry.session.agent)
        # A turn that is under way may yet poll it, and a second turn about it would only repeat the first.
        row = await session.row()
        while row and row.turn and not row.turn.parked and not entry.end_is_known:
            await trio.sleep(LOOK_EVERY_S / 4)
            row = await session.row()
        if row is not None and not entry.end_is_known:
            # A woken turn is prompted as its session's own, so only a group's own session may speak in a group.
            in_group = row.took_group_input or (entry.route is not None and entry.route.kind != "direct")
            is_shared = in_group and actors.key_facts(row.key).kind != "group"
            may_wake = not (entry.was_stopped or row.archived_at or is_shared)
            await self._teller.tell(host, entry.session, entry.child, wake if may_wake else None)
        await news.note_told(files, entry.session, entry.child.id)

    async def _forget_later(self, child_id: str) -> None:
        """It holds only the id, so that the output of one that is forgotten sooner is freed."""
        await trio.sleep(self._options.cleanup_s)
        self._entries = [one for one in self._entries if one.child.id != child_id]

    def _hear(self, entry: Entry, event: events.Event) -> None:
        if not isinstance(event, events.Ended | events.Changed) or event.address != entry.session:
            return
        if isinstance(event, events.Ended):
            stops = event.outcome.stopped is not None
        elif event.row is None:
            stops = entry.end_is_known = True
            self.forget(entry)
        else:
            stops = bool(event.row.archived_at) or (event.reason == "abort" and event.row.turn is None)
        if stops:
            entry.was_stopped = True
            entry.child.kill("its session was stopped")


def _holder(authority: actors.Authority) -> tuple[object, ...]:
    """A person is the same in whichever thread they write, and in their job's run."""
    return authority.role, authority.deny_tools, authority.author and authority.author.id
