"""What older releases of OpenClaw wrote, and what people write from memory. It is taken, or named.

A key that trioclaw has always ignored is only named if taking it could turn on a bot or change a model.
"""

import copy
import ipaddress
import os
from collections.abc import Iterator, Mapping
from typing import Any

from gateway.config.channels import SERVICES
from gateway.config.problems import Findings, child

_FILES = (
    "clawdbot.json",
    "moltbot.json",
    "moldbot.json",
    "openclaw.json5",
    "openclaw.json.txt",
    "trioclaw.json",
)
_UNSERVED_CHANNELS = """
    bluebubbles feishu googlechat imessage irc line mattermost msteams nextcloud-talk nostr qqbot signal sms
    synology-chat tlon twitch whatsapp zalo zalouser
"""

# A pattern's "*" is any key or index. Each of these tables is by pattern.
_RENAMED = {
    "bindings.*.match.provider": "channel",
    "bindings.*.match.accountID": "accountId",
    "session.sendPolicy.rules.*.match.provider": "channel",
    "session.threadBindings.ttlHours": "idleHours",
}
_QUEUE_MODES = {"queue": "steer", "steer-backlog": "followup", "steer+backlog": "followup"}
_APIS = {
    "openai": "openai-completions",
    "openai-chat": "openai-completions",
    "openai-compatible": "openai-completions",
    "anthropic": "anthropic-messages",
    "google": "google-generative-ai",
    "gemini": "google-generative-ai",
}
_HTTP = dict.fromkeys(("http", "streamablehttp", "streamable_http"), "streamable-http")
_VALUES: dict[str, Mapping[str, str]] = {
    "gateway.bind": {"0.0.0.0": "lan", "127.0.0.1": "loopback", "localhost": "loopback"},
    "logging.level": {"warning": "warn"},
    "messages.queue.mode": _QUEUE_MODES,
    "messages.queue.byChannel.*": _QUEUE_MODES,
    "models.providers.*.api": _APIS,
    "models.providers.*.models.*.api": _APIS,
    "mcp.servers.*.transport": _HTTP,
    "agents.defaults.contextPruning.mode": {"adaptive": "cache-ttl", "aggressive": "cache-ttl"},
    "channels.*.groupPolicy": {"allowall": "open"},
    "channels.*.accounts.*.groupPolicy": {"allowall": "open"},
}
_MOVED = {
    "agent": "agents.defaults, with its tool lists under tools",
    "defaultModel": "agents.defaults.model",
    "model": "agents.defaults.model",
    "models.default": "agents.defaults.model",
    "providers": "models.providers",
    "heartbeat": "agents.defaults.heartbeat",
    "mcpServers": "mcp.servers",
    "agents.defaults.tools": "tools, at the top",
    "routing.agents": "agents.entries",
    "routing.bindings": "bindings",
    "routing.queue": "messages.queue",
    "messages.queue.byProvider": "messages.queue.byChannel",
    "routing.agentToAgent": "tools.agentToAgent",
    "routing.defaultAgentId": "default: true, in that agent",
    "routing.allowFrom": "allowFrom, in each channel",
    "routing.groupChat": "messages.groupChat",
    "gateway.token": "gateway.auth.token",
    "tools.bash": "tools.exec",
    "channels.telegram.token": "channels.telegram.botToken",
    "channels.*.streamMode": "streaming.mode",
    "channels.*.accounts.*.streamMode": "streaming.mode",
    **{service: f"channels.{service}" for service in SERVICES if service != "bridge"},
}


def upgraded(written: Any, findings: Findings) -> Any:
    """A copy of the config's data in today's spelling, with a warning for what has to be moved by hand."""
    data = copy.deepcopy(written)
    for pattern, name in _RENAMED.items():
        for section, key, _ in _found(data, pattern):
            section.setdefault(name, section.pop(key))
    for _, server in _sections(data, "mcp.servers.*"):
        _upgrade_mcp_server(server)
    for _, account in (*_sections(data, "channels.*"), *_sections(data, "channels.*.accounts.*")):
        if account.get("streamMode") in ("off", "partial", "block", "progress"):
            account.setdefault("streaming", account.pop("streamMode"))
    _upgrade_memory_search(data)
    for pattern, values in _VALUES.items():
        for section, key, _ in _found(data, pattern):
            if isinstance(section[key], str):
                section[key] = values.get(section[key].strip().lower(), section[key])
    for _, gateway in _sections(data, "gateway"):
        if _is_address(gateway.get("bind")):
            gateway |= {"bind": "custom", "customBindHost": gateway["bind"]}
    for pattern, place in _MOVED.items():
        for _, _, path in _found(data, pattern):
            findings.warn(path, f"It has no effect under this name. Write it as {place}.")
    for name in _UNSERVED_CHANNELS.split():
        for path, channel in (*_sections(data, f"channels.{name}"), *_sections(data, name)):
            if channel.get("enabled") is not False:
                findings.warn(
                    path, "trioclaw does not have this channel. It can be connected through the bridge."
                )
    return data


def name_leftovers(environ: Mapping[str, str], findings: Findings) -> None:
    """Warn of a config file or a variable that would be read if it had today's name."""
    if not os.path.exists(findings.file):
        for name in _FILES:
            if os.path.exists(findings.file.with_name(name)):
                findings.warn(name, f"This file is not read. Rename it to {findings.file.name}.")
    for name in ("CLAWDBOT_GATEWAY_TOKEN", "MOLTBOT_GATEWAY_TOKEN"):
        if name in environ and not environ.keys() & {"TRIOCLAW_GATEWAY_TOKEN", "OPENCLAW_GATEWAY_TOKEN"}:
            findings.warn(name, "This variable is not read by itself. Rename it to TRIOCLAW_GATEWAY_TOKEN.")


def _upgrade_mcp_server(server: dict[str, Any]) -> None:
    """Entries are often copied from other MCP clients, which have these keys."""
    if isinstance(server.get("disabled"), bool):
        server.setdefault("enabled", not server.pop("disabled"))
    if server.get("type") in ("stdio", "sse", "streamable-http", "streamableHttp", *_HTTP):
        server.setdefault("transport", server.pop("type"))


def _upgrade_memory_search(data: Any) -> None:
    """Of `memorySearch`, only turning it off has a counterpart."""
    for pattern in ("memorySearch", "agents.defaults.memorySearch", "agents.*.*.memorySearch"):
        for section, key, path in _found(data, pattern):
            if isinstance(section[key], dict) and section[key].get("enabled") is False:
                del section[key]["enabled"]
                owner = data if path.startswith("agents.defaults.") else section
                owner.setdefault("memory", {})
                for _, memory in _sections(owner, "memory"):
                    memory.setdefault("search", {"enabled": False})


def _is_address(value: object) -> bool:
    try:
        ipaddress.ip_address(value if isinstance(value, str) else "")
    except ValueError:
        return False
    return True


def _sections(data: Any, pattern: str) -> list[tuple[str, dict[str, Any]]]:
    return [(path, above[key]) for above, key, path in _found(data, pattern) if isinstance(above[key], dict)]


def _found(data: Any, pattern: str, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Each match as its container, its key there and its path."""
    step, _, rest = pattern.partition(".")
    keys = range(len(data)) if isinstance(data, list) else list(data) if isinstance(data, dict) else ()
    for key in keys:
        if step in ("*", key) and rest:
            yield from _found(data[key], rest, child(path, key))
        elif step in ("*", key):
            yield data, key, child(path, key)
