"""The context of a tool's call, as a host's author sees it."""

from typing import Protocol

from actors.host.host import Host
from actors.model.tool import CallContext


class ToolContext(CallContext, Protocol):
    """A tool's parameter of this type is filled in by the host and hidden from the model."""

    @property
    def host(self) -> Host: ...
