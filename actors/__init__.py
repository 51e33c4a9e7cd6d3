"""Durable sessions for LLM agents, as Trio actors. Start with `open_host`.

Only the names exported here are public. docs/api.md lists them by purpose.
"""

from actors import events
from actors.asyncio_bridge import AsyncioBridge
from actors.auditor import Auditor, Violation
from actors.backends.anthropic import AnthropicBackend
from actors.backends.base import Backend, Completion, ModelError, Request, Stream, ToolSchema
from actors.backends.cli import CliBackend
from actors.backends.http import HttpClient, HttpError
from actors.backends.openai import OpenAIBackend
from actors.backends.scripted import ScriptedBackend
from actors.catalog import SessionPage
from actors.cluster import Cluster, Replica
from actors.delivery.channel import Channel, DeliveryError
from actors.delivery.replies import Delivery
from actors.errors import Conflict, NotFound, Refused, StateError, TrioclawError, Unavailable
from actors.handle import History, SessionHandle
from actors.host import Host, open_host
from actors.maintenance.report import Cleanup, Space
from actors.maintenance.retention import Retention
from actors.messages import (
    Address,
    Authority,
    Entry,
    Generation,
    Image,
    Inbound,
    Input,
    Origin,
    Outcome,
    Peer,
    Route,
    SessionRow,
    ToolCall,
    Usage,
)
from actors.redaction import keep_secret, without_secrets
from actors.routing.ids import slug
from actors.routing.keys import is_incognito, key_facts
from actors.routing.router import Binding, NoAgent, Routed, Routing
from actors.run import Run
from actors.runtime.clock import system_clock
from actors.runtime.supervision import report_failure
from actors.schedule.slots import Job, JobRun
from actors.session.commands import COMMANDS
from actors.session.reports import ago
from actors.specs import (
    AgentSpec,
    Compaction,
    Heartbeat,
    Limits,
    QueuePolicy,
    ResetRule,
    SendRule,
    SessionPolicy,
)
from actors.store.loader import Loader, open_loader
from actors.store.replication import StoreCopy
from actors.store.schema import sync_folder
from actors.store.search import Hit
from actors.store.sessions import SessionFilter
from actors.store.view import StoreView
from actors.text import decode_json, one_line, safe_text
from actors.tools.base import Tool, ToolContext, ToolError, tool
from actors.tools.files import FILE_TOOLS
from actors.tools.mcp import McpServer, open_mcp
from actors.tools.sessions import SESSION_TOOLS

__all__ = [
    "COMMANDS",
    "FILE_TOOLS",
    "SESSION_TOOLS",
    "Address",
    "AgentSpec",
    "AnthropicBackend",
    "AsyncioBridge",
    "Auditor",
    "Authority",
    "Backend",
    "Binding",
    "Channel",
    "Cleanup",
    "CliBackend",
    "Cluster",
    "Compaction",
    "Completion",
    "Conflict",
    "Delivery",
    "DeliveryError",
    "Entry",
    "Generation",
    "Heartbeat",
    "History",
    "Hit",
    "Host",
    "HttpClient",
    "HttpError",
    "Image",
    "Inbound",
    "Input",
    "Job",
    "JobRun",
    "Limits",
    "Loader",
    "McpServer",
    "ModelError",
    "NoAgent",
    "NotFound",
    "OpenAIBackend",
    "Origin",
    "Outcome",
    "Peer",
    "QueuePolicy",
    "Refused",
    "Replica",
    "Request",
    "ResetRule",
    "Retention",
    "Route",
    "Routed",
    "Routing",
    "Run",
    "ScriptedBackend",
    "SendRule",
    "SessionFilter",
    "SessionHandle",
    "SessionPage",
    "SessionPolicy",
    "SessionRow",
    "Space",
    "StateError",
    "StoreCopy",
    "StoreView",
    "Stream",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolSchema",
    "TrioclawError",
    "Unavailable",
    "Usage",
    "Violation",
    "ago",
    "decode_json",
    "events",
    "is_incognito",
    "keep_secret",
    "key_facts",
    "one_line",
    "open_host",
    "open_loader",
    "open_mcp",
    "report_failure",
    "safe_text",
    "slug",
    "sync_folder",
    "system_clock",
    "tool",
    "without_secrets",
]
