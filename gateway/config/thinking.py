"""An agent's thinking and reasoning levels, from the places where OpenClaw's config has them.

A value that is no level only causes a warning, since configs with these keys loaded before the keys were read.
"""

from typing import Any

import actors
from gateway.config.models import Catalog
from gateway.config.problems import Findings, child
from gateway.config.settings import Settings


def thinking_options(settings: Settings, agent_id: str, catalog: Catalog) -> dict[str, Any]:
    """The keywords for its `AgentSpec`. An agent's own level beats a model's, and that beats the shared one."""
    agent, defaults, findings = settings.agents[agent_id], settings.config.agents.defaults, settings.findings
    own_path, shared_path = f"agents.entries.{agent_id}", "agents.defaults"
    own = _level(agent.thinking_default, f"{own_path}.thinkingDefault", findings)
    shared = _level(defaults.thinking_default, f"{shared_path}.thinkingDefault", findings)
    written = [(shared_path, name, model.params.get("thinking")) for name, model in defaults.models.items()]
    written += [(own_path, name, model.params.thinking) for name, model in agent.models.items()]
    by_model: dict[str, Any] = {}
    for path, name, value in written:
        full_name = catalog.full_name(name)
        if isinstance(value, dict) and path == shared_path:
            # This is the provider's own parameter, which its backend sends as it is.
            by_model[full_name] = None
        elif level := _level(value, child(f"{path}.models", name) + ".params.thinking", findings):
            by_model[full_name] = level
    reasoning = [
        _reasoning(agent.reasoning_default, f"{own_path}.reasoningDefault", findings),
        _reasoning(defaults.reasoning_default, f"{shared_path}.reasoningDefault", findings),
    ]
    return {
        "thinking": own or shared,
        "thinking_by_model": {} if own else by_model,
        "reasoning": next(filter(None, reasoning), "off"),
    }


def _level(value: Any, path: str, findings: Findings) -> str | None:
    if isinstance(value, bool):
        return "adaptive" if value else "off"
    try:
        return None if value is None else actors.thinking_level(str(value))
    except actors.Refused as error:
        findings.warn(path, f"Ignored. {error}")
        return None


def _reasoning(value: Any, path: str, findings: Findings) -> Any:
    if value in (None, "off", "on", "stream"):
        return value
    findings.warn(path, 'Ignored. Use "off", "on" or "stream".')
    return None
