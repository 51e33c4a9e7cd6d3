"""What `doctor` says of the optional tools."""

import json
from collections.abc import Iterator

from gateway.config import tools
from gateway.config.settings import Settings


def expected_but_off(settings: Settings) -> Iterator[str]:
    """A line for each section of the config that counts on tools which `tools.enable` does not name."""
    missing: dict[str, list[str]] = {}
    for agent_id in settings.agents:
        enabled = tools.enabled(settings, agent_id)
        for path, part in tools.sections(settings, agent_id):
            off = missing.setdefault(path, [])
            for name in tools.expected_by(part):
                if name not in (*enabled, *off, *missing["tools"]) and tools.permits(
                    settings, agent_id, name
                ):
                    off.append(name)
    written = dict(pair for agent_id in settings.agents for pair in tools.sections(settings, agent_id))
    for path, off in missing.items():
        if off:
            line = f"enable: {json.dumps([*written[path].enable, *off])}"
            yield f"The config counts on {', '.join(off)}. To turn them on, put this in {path}: {line}"
