"""The turn of a skill's command that goes straight to a tool."""

import secrets

import msgspec

from actors.agent.turn.attempt import Attempt
from actors.agent.turn.tool_step import ToolStep
from actors.model.skills import SkillUse
from actors.model.transcript import Entry, ToolCall
from actors.model.turn_commands import Parking

STILL_WAITING = "The command is still waiting. Its result will come later."


async def dispatch(attempt: Attempt, step: ToolStep, use: SkillUse) -> Entry | Parking:
    """Make the call as if a model had, so that policy, approvals, hooks and recovery all apply.

    Its result is the reply. Call this once `step.run_again` has settled whatever an earlier attempt left open.
    """
    assert attempt.row.turn is not None
    if not attempt.row.turn.rounds:
        call = ToolCall(f"call_{secrets.token_hex(12)}", use.tool, _arguments(step, use))
        if (parking := await step.run(Entry("assistant", calls=(call,), stop="toolUse"))) is not None:
            return parking
    result = next(
        entry for entry in reversed(attempt.context) if entry.role == "tool" and not entry.parent_call
    )
    text = STILL_WAITING if result.stop == "pending" else result.text
    return Entry("assistant", text if text.strip() else f"{use.tool} returned nothing.")


def _arguments(step: ToolStep, use: SkillUse) -> str:
    """A tool that names its parameters gets only those, since it may refuse others."""
    arguments, found = use.arguments, step.tools.get(use.tool)
    if found is not None and isinstance(named := found.schema.parameters.get("properties"), dict):
        wanted = {*named, "command"} if arguments["command"] else set(named)
        arguments = {name: value for name, value in arguments.items() if name in wanted}
    return msgspec.json.encode(arguments).decode()
