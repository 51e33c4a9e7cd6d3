"""Session keys: reading one that a client wrote, and what a key says about its session."""

import re
from functools import lru_cache
from typing import Literal

from actors.core.routing.ids import slug, trimmed, valid_id
from actors.model.addresses import Address
from actors.model.errors import NotFound, Refused
from actors.model.text import safe_text
from actors.model.value import Value

KEY_MAX_CHARS = 8192
GLOBAL = "global"

Kind = Literal["main", "direct", "group", "dashboard", "custom", "api", "subagent", "probe", "automation"]

_FULL = re.compile(r"agent:([^:]+):(.+)", re.IGNORECASE | re.DOTALL)
_CONVERSATION = re.compile(r"(?:([^:]+):(?:[^:]+:)??)??(direct|dm|group|channel):.+", re.DOTALL)
_PROBE = re.compile(r"explicit:model-run-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_INCOGNITO = re.compile(r"agent:[^:]+:(?:dashboard|subagent|internal-session-effects):incognito-")
_AUTOMATION = ("cron:", "hook:", "acp:", "acp-bridge:", "node:")


class KeyFacts(Value, frozen=True):
    kind: Kind
    channel: str = ""
    chat_type: str = "direct"
    thread: bool = False

    @property
    def synthetic(self) -> bool:
        """Whether the session was made by a program for one job, and not by a person."""
        return self.kind in ("subagent", "probe", "automation")

    @property
    def private(self) -> bool:
        """Whether the session is between the agent and one person, as far as the key can tell."""
        return self.kind in ("main", "direct", "dashboard", "custom")


def main_key(agent: str, scope: str) -> str:
    return GLOBAL if scope == "global" else f"agent:{agent}:main"


def name_of(address: Address) -> str:
    """The session's name for a message or a log. Only `global` needs its agent added: other keys contain it."""
    return f"{GLOBAL} of the agent {address.agent}" if address.key == GLOBAL else address.key


def rest_of(key: str) -> str:
    """The key without its `agent:<id>:`."""
    return key.split(":", 2)[2] if key.startswith("agent:") else key


def is_incognito(key: str) -> bool:
    """Whether this full key is reserved for a session that lives in memory only."""
    return _INCOGNITO.match(key) is not None


@lru_cache(maxsize=4096)
def key_facts(key: str) -> KeyFacts:
    """What a session's key alone says about it, such as its `kind` and `channel`."""
    rest = rest_of(key)
    thread = ":thread:" in rest
    if rest == "main" or key == GLOBAL or rest.startswith("main:thread:"):
        return KeyFacts("main", thread=thread)
    if rest.startswith(("openai:", "openai-user:")):
        # These sessions belong to an application's users, who are strangers to each other.
        return KeyFacts("api")
    if rest.startswith(("cron:", "hook:")) and rest.split(":")[1] not in ("direct", "dm", "group", "channel"):
        return KeyFacts("automation")
    # Test this before the synthetic kinds: a real chat may be called `heartbeat`, or be on a channel called `node`.
    if chat := _CONVERSATION.fullmatch(rest):
        if chat[2] in ("direct", "dm"):
            return KeyFacts("direct", chat[1] or "", "direct", thread)
        return KeyFacts("group", chat[1] or "", chat[2], thread or ":topic:" in rest)
    if _PROBE.fullmatch(rest):
        return KeyFacts("probe")
    if rest.startswith("subagent:"):
        return KeyFacts("subagent")
    if rest.startswith(_AUTOMATION) or ("heartbeat" in rest.split(":") and not rest.startswith("dashboard:")):
        return KeyFacts("automation")
    return KeyFacts("dashboard" if rest.startswith("dashboard:") else "custom", thread=thread)


def resolve_key(key: str, agent: str | None, default_agent: str | None, scope: str) -> Address:
    """The session that a client means by `key`, which may be short: `demo` for `agent:main:demo`."""
    rest = trimmed(key)
    if not rest or len(rest) > KEY_MAX_CHARS or safe_text(rest) != rest:
        raise Refused(f"A session key is 1 to {KEY_MAX_CHARS} characters of valid text. Check the key.")
    owner = slug(valid_id(agent, "agent id")) if agent else default_agent
    if full := _FULL.fullmatch(rest):
        if agent and owner != slug(full[1]):
            raise Refused(
                f'The session key belongs to agent "{slug(full[1])}", not "{owner}". Name one of them.'
            )
        owner, rest = slug(full[1]), full[2]
    if owner == "":
        raise NotFound("No agent has such an id, which needs a letter or a digit. Check the key.")
    if owner is None:
        raise Refused("There are several agents and no default. Name one, as in agent:<id>:main.")
    if not _CONVERSATION.fullmatch(rest) and not rest.startswith("main:thread:"):
        rest = rest.lower()  # A channel's key is as the router spelled it, and case may matter there.
    if rest == "main" or (rest == GLOBAL and (scope == "global" or not full)):
        return Address(owner, GLOBAL if rest == GLOBAL else main_key(owner, scope))
    return Address(owner, f"agent:{owner}:{rest}")
