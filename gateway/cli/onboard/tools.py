"""The third step: the tools that are off at first. None is turned on unless the user says so."""

import click

from gateway.cli.onboard.wizard import Change, Wizard
from gateway.cli.output import say
from gateway.config.problems import did_you_mean
from gateway.config.tools import OPTIONAL, expanded, permits

_QUESTIONS = {
    "exec": "run commands? They are sandboxed, or else each needs your approval",
    "web_fetch": "read web pages?",
    "web_search": "search the web? It needs a key for Brave Search, or a SearXNG server",
    "automations": "set reminders and jobs?",
    "message": "write to your chats of its own accord?",
}


def tool_names(context: click.Context, parameter: click.Parameter, written: str | None) -> list[str] | None:
    if written is None:
        return None
    names = [name for name in written.replace(",", " ").split() if name.lower() != "none"]
    for name in names:
        if not _optional([name]):
            hint = did_you_mean(name, OPTIONAL) or f" Choose from: {', '.join(OPTIONAL)}."
            raise click.BadParameter(f'"{name}" cannot be turned on.{hint}')
    return _optional(names)


def set_up_tools(wizard: Wizard) -> None:
    chosen = wizard.flags.tools
    if chosen is None and not wizard.asks:
        return
    wizard.heading("Tools")
    settings, change = wizard.settings(), Change()
    now = _optional(settings.config.tools.enable)
    if chosen is None:
        say(
            "An agent can always use its workspace's files. Whoever may write to it can make it use these too."
        )
        chosen = [
            name for name in OPTIONAL if wizard.confirm(f"{name}: may it {_QUESTIONS[name]}", name in now)
        ]
    if chosen != now:
        kept = [name for name in settings.config.tools.enable if name in chosen]
        change.keys["tools", "enable"] = [*kept, *(name for name in chosen if name not in kept)]
    if "web_search" in chosen:
        is_new = "web_search" not in now and "BRAVE_API_KEY" not in settings.environ
        if is_new and (key := wizard.ask("Key for Brave Search (hidden; Enter for none)", hidden=True)):
            change.variables["BRAVE_API_KEY"] = key
        change.keep_from_shell("BRAVE_API_KEY", "SEARXNG_BASE_URL")
    wizard.save(change)
    say(f"Turned on: {', '.join(chosen) or 'none'}.")
    for name in chosen:
        if not any(permits(settings, agent_id, name) for agent_id in settings.agents):
            say(f"Warning: no agent gets {name}, because of tools.profile, tools.allow or tools.deny.")


def _optional(patterns: list[str]) -> list[str]:
    names = {"exec" if name == "process" else name for name in expanded(patterns)}
    return [name for name in OPTIONAL if name in names]
