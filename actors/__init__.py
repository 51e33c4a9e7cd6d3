"""Durable sessions for LLM agents, as Trio actors. Start with `open_host`.

Only the names exported here are public. docs/api.md lists them by purpose.
"""

from actors import events
from actors.agent.model_health import ModelFailure
from actors.backends.anthropic import AnthropicBackend
from actors.backends.cli import CliBackend
from actors.backends.gemini import GeminiBackend
from actors.backends.http import HttpClient, HttpError
from actors.backends.ollama import OllamaBackend
from actors.backends.openai import OpenAIBackend
from actors.backends.responses import ResponsesBackend
from actors.backends.transcription import Transcriber
from actors.core.routing.ids import slug
from actors.core.routing.keys import is_incognito, key_facts
from actors.core.routing.router import Binding, NoAgent, Routed, Routing
from actors.core.session.chat_commands import COMMANDS
from actors.core.session.reports import ago
from actors.host.asyncio_bridge import AsyncioBridge
from actors.host.catalog import SessionPage
from actors.host.host import Host
from actors.host.opening import open_host, open_mcp
from actors.host.run import Run
from actors.host.session_handle import SessionHandle
from actors.host.session_tools import SESSION_TOOLS
from actors.host.tool_context import ToolContext
from actors.model.addresses import Address, Origin, Peer, Route
from actors.model.attachments import Attachment, Quoted
from actors.model.backend import Backend, Completion, ModelError, Request, Stream, ToolSchema
from actors.model.backlog import Backlog
from actors.model.channel import Channel, DeliveryError
from actors.model.cleanup import Cleanup, Space
from actors.model.client_tools import ClientTools
from actors.model.cluster import Cluster, ErasableReplica, Replica
from actors.model.dates import system_clock
from actors.model.erasure import Erasure
from actors.model.errors import Conflict, NotFound, Refused, StateError, TrioclawError, Unavailable
from actors.model.hooks import Hooks, TurnContext
from actors.model.inputs import Author, Authority, Inbound, Input, Outcome
from actors.model.jobs import FailureAlert, Job, JobRun
from actors.model.listing import History, Hit, SessionFilter
from actors.model.media import MediaPolicy
from actors.model.outbox import Delivery
from actors.model.overheard import Overheard, Piece
from actors.model.redaction import keep_secret, without_secrets
from actors.model.retention import Retention
from actors.model.rich_channel import Button, Outgoing, RichChannel
from actors.model.session import SessionRow
from actors.model.settings import setting_names
from actors.model.side_notes import SideNote
from actors.model.skills import Skill, SkillSet
from actors.model.specs import (
    AgentSpec,
    Compaction,
    Heartbeat,
    Limits,
    PromptPolicy,
    QueuePolicy,
    ResetRule,
    SendRule,
    SessionPolicy,
)
from actors.model.spending import Price, SessionUsage, Spending, UsageReport, UsageRow
from actors.model.text import decode_json, one_line, safe_text
from actors.model.thinking import THINKING_LEVELS, thinking_level
from actors.model.tool import Tool, ToolError
from actors.model.transcript import Entry, Generation, Image, ToolCall, ToolResult, Usage
from actors.model.waits import Approval, Wait
from actors.runtime.supervision import report_failure
from actors.store.loader import Loader, open_loader
from actors.store.replication import StoreCopy
from actors.store.schema import sync_folder
from actors.store.view import StoreView
from actors.testing.auditor import Auditor, Violation
from actors.testing.scripted import ScriptedBackend
from actors.tools.files import FILE_TOOLS, WORKSPACE_TOOLS
from actors.tools.functions import tool
from actors.tools.mcp_server import McpServer
from actors.tools.workspace import decode_text, read_inside

__all__ = [
    "COMMANDS",
    "FILE_TOOLS",
    "SESSION_TOOLS",
    "THINKING_LEVELS",
    "WORKSPACE_TOOLS",
    "Address",
    "AgentSpec",
    "AnthropicBackend",
    "Approval",
    "AsyncioBridge",
    "Attachment",
    "Auditor",
    "Author",
    "Authority",
    "Backend",
    "Backlog",
    "Binding",
    "Button",
    "Channel",
    "Cleanup",
    "CliBackend",
    "ClientTools",
    "Cluster",
    "Compaction",
    "Completion",
    "Conflict",
    "Delivery",
    "DeliveryError",
    "Entry",
    "ErasableReplica",
    "Erasure",
    "FailureAlert",
    "GeminiBackend",
    "Generation",
    "Heartbeat",
    "History",
    "Hit",
    "Hooks",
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
    "MediaPolicy",
    "ModelError",
    "ModelFailure",
    "NoAgent",
    "NotFound",
    "OllamaBackend",
    "OpenAIBackend",
    "Origin",
    "Outcome",
    "Outgoing",
    "Overheard",
    "Peer",
    "Piece",
    "Price",
    "PromptPolicy",
    "QueuePolicy",
    "Quoted",
    "Refused",
    "Replica",
    "Request",
    "ResetRule",
    "ResponsesBackend",
    "Retention",
    "RichChannel",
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
    "SessionUsage",
    "SideNote",
    "Skill",
    "SkillSet",
    "Space",
    "Spending",
    "StateError",
    "StoreCopy",
    "StoreView",
    "Stream",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSchema",
    "Transcriber",
    "TrioclawError",
    "TurnContext",
    "Unavailable",
    "Usage",
    "UsageReport",
    "UsageRow",
    "Violation",
    "Wait",
    "ago",
    "decode_json",
    "decode_text",
    "events",
    "is_incognito",
    "keep_secret",
    "key_facts",
    "one_line",
    "open_host",
    "open_loader",
    "open_mcp",
    "read_inside",
    "report_failure",
    "safe_text",
    "setting_names",
    "slug",
    "sync_folder",
    "system_clock",
    "thinking_level",
    "tool",
    "without_secrets",
]
