"""Heartbeats: a turn of the main session at fixed intervals, in which the agent may speak up."""

import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import trio

from actors.agent.directory import Directory
from actors.agent.workspace_files import WorkspaceFiles
from actors.model.addresses import Route
from actors.model.agent_commands import GetRow
from actors.model.dates import WallClock
from actors.model.errors import TrioclawError
from actors.model.inputs import Inbound
from actors.model.specs import AgentSpec, Heartbeat
from actors.model.text import cut_middle
from actors.runtime.threads import Executor

CHECKLIST = "HEARTBEAT.md"
CHECKLIST_MAX_CHARS = 20_000
_NOTHING_TO_DO = re.compile(
    r"""(?: \s | \#[^\n]* | <!--.*?-->
          | (?: (?:[-*+]++|[0-9]++[.)])[ ]*+(?:\[[ xX]?\])? | (?:```|~~~)\w* ) (?=[^\S\n]*+(?:\n|$))
        )*+""",
    re.DOTALL | re.VERBOSE,
)


async def beat_forever(
    spec: AgentSpec, files: WorkspaceFiles | None, directory: Directory, clock: WallClock, reading: Executor
) -> None:
    """A heartbeat that passes while the host is down is not made up, so it needs no durable timer.

    Slots are counted from the epoch and name their runs, so a restart cannot double one.
    """
    beat = spec.heartbeat
    assert beat is not None and beat.every_s
    every_ms = max(1000, round(beat.every_s * 1000))
    while True:
        slot = (clock() // every_ms + 1) * every_ms
        await trio.sleep(max(0, slot - clock()) / 1000)
        with suppress(TrioclawError):
            if is_active(beat, slot):
                checklist = await reading.run(partial(_checklist, files))
                if _has_work(beat, checklist):
                    await _beat(spec, beat, directory, slot, checklist or "")
        await trio.sleep(0.002)  # The date may lag Trio's clock a little, and would give the same slot again.


async def _beat(spec: AgentSpec, beat: Heartbeat, directory: Directory, slot: int, checklist: str) -> None:
    row = await directory.ask(directory.resolve("main", spec.id), GetRow())
    if row is None or not (row.open_inputs or row.exhausted or row.archived_at):
        text = "\n\n".join(filter(None, [beat.prompt, checklist]))
        await directory.send(heartbeat_input(spec, text, f"heartbeat:{slot}", row.route if row else None))


def heartbeat_input(spec: AgentSpec, text: str, run_id: str, last: Route | None) -> Inbound:
    target = spec.heartbeat.target if spec.heartbeat else None
    route = last if isinstance(target, str) else target
    return Inbound.to("main", text, id=run_id, agent=spec.id, kind="heartbeat", route=route)


def is_active(beat: Heartbeat, moment: int) -> bool:
    if beat.active_hours is None:
        return True
    zone = ZoneInfo(beat.timezone) if beat.timezone else None
    now = datetime.fromtimestamp(moment // 1000, zone).strftime("%H:%M")
    start, end = beat.active_hours
    return start <= now < end if start <= end else not end <= now < start


def _has_work(beat: Heartbeat, checklist: str | None) -> bool:
    """A checklist without a task says that there is nothing to do, unless the prompt itself asks for something."""
    if checklist:
        return True
    return not beat.needs_checklist and (checklist is None or beat.prompt != Heartbeat().prompt)


def _checklist(files: WorkspaceFiles | None) -> str | None:
    """None if there is none to read. One with only headings, comments, fences and empty bullets is empty."""
    with suppress(OSError):
        if files is not None and (text := files.read(CHECKLIST)) is not None:
            return "" if _NOTHING_TO_DO.fullmatch(text) else cut_middle(text.strip(), CHECKLIST_MAX_CHARS)
    return None
