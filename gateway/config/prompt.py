"""What agents are told besides the conversation. These keys were once ignored, so a mistake in one only warns."""

import os
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import msgspec

import actors
from gateway.config.channels import Account, Group, accounts
from gateway.config.check import check_later
from gateway.config.guilds import entries, guild_entry
from gateway.config.problems import did_you_mean
from gateway.config.section import Count, Name, S, Section, Switch, overlaid
from gateway.config.settings import Settings

TELEGRAM_GENERAL_TOPIC = "1"
"""Its messages carry no thread id."""


class _Files(Section, frozen=True):
    bootstrap_max_chars: Count | None = None
    bootstrap_total_max_chars: Count | None = None
    context_injection: Literal["always", "continuation-skip", "never"] | None = None


class _Zone(Section, frozen=True):
    user_timezone: Name | None = None


class Starting(Section, frozen=True):
    skip_bootstrap: bool = False
    skip_optional_bootstrap_files: list[str] = []


class _Beat(Section, frozen=True):
    model: Name | None = None


class _GroupPrompt(Section, frozen=True):
    system_prompt: str = ""


class _BundledHooks(Section, frozen=True):
    session_memory: Switch = msgspec.field(default=Switch(), name="session-memory")


class _InternalHooks(Section, frozen=True):
    enabled: bool = True
    entries: _BundledHooks = _BundledHooks()


class Prompts:
    """What all agents share is read once."""

    def __init__(self, settings: Settings) -> None:
        self._settings, config = settings, settings.config
        self._files = _read(_Files, config.agents.defaults, "agents.defaults", settings)
        self._for_group = _group_prompts(settings)
        self.user_timezone = _user_timezone(settings)
        self._timezone = self.user_timezone or _host_timezone()
        hooks = check_later(
            _InternalHooks, config.hooks.internal, "hooks.internal", settings.findings, only_warn=True
        )
        self.carry_over = hooks.enabled and bool(hooks.entries.session_memory.enabled)
        starting(settings)  # Only for its findings.

    def options(self, agent_id: str) -> dict[str, Any]:
        """The fields of the agent's `AgentSpec`."""
        own = _read(_Files, self._settings.agents[agent_id], f"agents.entries.{agent_id}", self._settings)
        files, built_in = overlaid(self._files, own), actors.PromptPolicy()
        return {
            "workspace_prompt": files.context_injection != "never",
            "timezone": self._timezone,
            "prompt": actors.PromptPolicy(
                file_max_chars=files.bootstrap_max_chars or built_in.file_max_chars,
                total_max_chars=files.bootstrap_total_max_chars or built_in.total_max_chars,
                for_group=self._for_group,
            ),
        }


def starting(settings: Settings) -> Starting:
    return _read(Starting, settings.config.agents.defaults, "agents.defaults", settings)


def heartbeat_model(settings: Settings, agent_id: str) -> tuple[str, str] | None:
    """The model's name, and the key that gives it."""
    for path, agent in (
        (f"agents.entries.{agent_id}.heartbeat", settings.agents[agent_id]),
        ("agents.defaults.heartbeat", settings.config.agents.defaults),
    ):
        if name := _read(_Beat, agent.heartbeat, path, settings).model:
            return name, f"{path}.model"
    return None


def _read(section: type[S], owner: Section, path: str, settings: Settings) -> S:
    """Check those of the owner's keys that `section` has."""
    names = zip(section.__struct_fields__, section.__struct_encode_fields__, strict=True)
    written = {key: value for name, key in names if (value := getattr(owner, name)) is not None}
    return check_later(section, written or None, path, settings.findings, only_warn=True)


def _user_timezone(settings: Settings) -> str | None:
    name = _read(_Zone, settings.config.agents.defaults, "agents.defaults", settings).user_timezone
    if name is None or _is_zone(name := name.strip()):
        return name
    known = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    if name.lower() not in known:
        hint = did_you_mean(name, known.values()) or ' Use an IANA name, such as "Europe/Berlin".'
        settings.findings.warn(
            "agents.defaults.userTimezone", f"Unknown time zone, so the host's is used.{hint}"
        )
    return known.get(name.lower())


def _host_timezone() -> str | None:
    """Its IANA name, if that can be found. An abbreviation would not tell the model when the clocks change."""
    name = os.environ.get("TZ")
    if name is None:
        with suppress(OSError):
            name = os.readlink("/etc/localtime")
    name = (name or "").removeprefix(":").rpartition("zoneinfo/")[2]
    return name if _is_zone(name) else None


def _is_zone(name: str) -> bool:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        return False
    return True


def _group_prompts(settings: Settings) -> Callable[[actors.Route], str] | None:
    """A group has its own prompt or else that of `*`. A topic's is chosen the same way, and added to it."""
    written: dict[tuple[str, str, str, str | None], str] = {}  # By channel, account, group and topic.
    with_guilds: dict[tuple[str, str], Account] = {}
    for account in accounts(settings.config.channels):
        for path, _, entry in entries(account):
            if _read(_GroupPrompt, entry, path, settings).system_prompt:
                with_guilds[account.channel_and_account] = account
        keys = account.keys
        lists = {"rooms": keys.rooms, "channels": keys.channels, "groups": keys.groups}  # The last one wins.
        for key, chat, group in [
            (key, *one) for key, groups in lists.items() for one in (groups or {}).items()
        ]:
            path = f"{account.path}.{key}.{chat}"
            places: list[tuple[str | None, Group]] = [(None, group), *(group.topics or {}).items()]
            for topic, place in places:
                if place.system_prompt is not None:
                    where = path if topic is None else f"{path}.topics.{topic}"
                    text = _read(_GroupPrompt, place, where, settings).system_prompt
                    written[*account.channel_and_account, chat, topic] = text.strip()

    def for_group(route: actors.Route) -> str:
        if in_guild := with_guilds.get((route.channel, route.account or "default")):
            prompt = guild_entry(in_guild, route).system_prompt
            return prompt.strip() if isinstance(prompt, str) else ""

        def first(*topics: str | None) -> str:
            account = route.account or "default"
            keys = ((route.channel, account, chat, topic) for chat in (route.to, "*") for topic in topics)
            return next((written[key] for key in keys if key in written), "")

        topic = route.thread or (TELEGRAM_GENERAL_TOPIC if route.channel == "telegram" else "")
        return "\n\n".join(filter(None, [first(None), topic and first(topic, "*")]))

    return for_group if written or with_guilds else None
