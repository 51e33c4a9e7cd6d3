"""Heartbeats: a turn of the main session at fixed intervals, in which the agent may speak up."""

import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import trio

from actors.agent.services import HostServices
from actors.model.addresses import Route
from actors.model.errors import TrioclawError
from actors.model.inputs import Inbound
from actors.model.specs import AgentSpec, Heartbeat
from actors.model.text import cut_middle

CHECKLIST = "HEARTBEAT.md"
CHECKLIST_MAX_CHARS = 20_000
_NOTHING_TO_DO = re.compile(r"(?:\s|#[^\n]*|<!--.*?-->|[-*] *+(?:\[ ?\])?(?=[^\S\n]*+(?:\n|$)))*+", re.DOTALL)


async def beat_forever(spec: AgentSpec, shared: HostServices) -> None:
    """Slots are counted from the epoch and name their runs, so a restart cannot double one. None is made up."""
    beat = spec.heartbeat
    assert beat is not None and beat.every_s
    every_ms = max(1000, round(beat.every_s * 1000))
    while True:
        slot = (shared.clock() // every_ms + 1) * every_ms
        await trio.sleep(max(0, slot - shared.clock()) / 1000)
        with suppress(TrioclawError):
            if is_active(beat, slot):
                await _beat(spec, beat, shared, slot)
        await trio.sleep(0.002)  # Past the slot, though the two clocks differ a little.


async def _beat(spec: AgentSpec, beat: Heartbeat, shared: HostServices, slot: int) -> None:
    checklist = await shared.reading.run(partial(_checklist, spec.workspace))
    if beat.needs_checklist and not checklist:
        return
    row = await shared.host.session("main", spec.id).row()
    if row is None or not (row.open_inputs or row.exhausted or row.archived_at):
        text = "\n\n".join(filter(None, [beat.prompt, checklist]))
        await shared.host.send(heartbeat_input(spec, text, f"heartbeat:{slot}", row.route if row else None))


def heartbeat_input(spec: AgentSpec, text: str, run_id: str, last: Route | None) -> Inbound:
    target = spec.heartbeat.target if spec.heartbeat else None
    route = last if isinstance(target, str) else target
    return Inbound.to("main", text, id=run_id, agent=spec.id, kind="heartbeat", route=route)


def is_active(beat: Heartbeat, moment: int) -> bool:
    if beat.active_hours is None:
        return True
    now = datetime.fromtimestamp(moment // 1000, ZoneInfo(beat.timezone) if beat.timezone else None).strftime(
        "%H:%M"
    )
    start, end = beat.active_hours
    return start <= now < end if start <= end else not end <= now < start


def _checklist(workspace: Path | None) -> str:
    """Empty if it holds only headings, comments and empty bullets."""
    with suppress(OSError):
        if workspace is not None:
            with (workspace / CHECKLIST).open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(1 << 20)
            return "" if _NOTHING_TO_DO.fullmatch(text) else cut_middle(text.strip(), CHECKLIST_MAX_CHARS)
    return ""
