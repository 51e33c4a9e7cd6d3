"""A turn's system prompt: the agent's instructions, its workspace's files, its skills and a group's own rules.

Nothing that differs from turn to turn belongs here, as it would spoil the provider's cache. See `Asides`.
"""

from collections.abc import Awaitable, Container

from actors.agent.turn.attempt import Attempt
from actors.core.routing.keys import key_facts
from actors.core.turn.media_lines import HOW_TO_ATTACH
from actors.core.turn.prompt_files import group_of, names_for
from actors.model.text import safe_text
from actors.model.validation import checked


async def system_prompt(attempt: Attempt, tools: Container[str]) -> str:
    services, spec = attempt.services, attempt.services.rules.spec
    instructions, policy = spec.instructions, spec.prompt
    if not isinstance(instructions, str):
        written = instructions(attempt.turn_context())
        written = await written if isinstance(written, Awaitable) else written
        instructions = safe_text(checked(written, str, "What AgentSpec.instructions returned"))
    alone = services.turns_running.value == 1
    names = names_for(policy, attempt.row, attempt.lead)
    system = await services.workspace.prompt(instructions, names, alone=alone)
    if (skills := services.workspace.skills).current.prompt and "read" in tools:
        listing = skills.listing(
            spec.backend_for(attempt.row.model).context_window, attempt.lead.authority.skills
        )
        system = "\n\n".join(filter(None, [system, listing]))
    if policy and "read" in tools and _can_send_files(attempt):
        system = "\n\n".join(filter(None, [system, HOW_TO_ATTACH]))
    if policy and policy.for_group and (group := group_of(attempt.row, attempt.lead)):
        rules = checked(policy.for_group(group), str, "What PromptPolicy.for_group returned").strip()
        if rules:
            return f"{system}\n\n# In this group\n\n{safe_text(rules)}".lstrip()
    return system


def _can_send_files(attempt: Attempt) -> bool:
    """Whether some channel takes files, or this is one of the web app's threads, in which no chat has written."""
    rules, row = attempt.services.rules, attempt.row
    if any(channel.sends_files for channel in rules.rich_channels.values()):
        return True
    is_web_thread = row.route is None and key_facts(row.key).kind in ("main", "dashboard")
    return is_web_thread and rules.spec.media.keep_reply_files
