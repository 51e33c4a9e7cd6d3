"""The part of `openclaw.json` that trioclaw reads, key for key.

An unknown key is an error in a `Strict` section, and is listed as ignored anywhere else.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gateway.config.automation import Cron, HookMapping
from gateway.config.channels import Channels
from gateway.config.section import (
    Amount,
    Count,
    Name,
    Positive,
    Secret,
    SecretRef,
    Section,
    Strict,
    Switch,
    Whole,
)
from gateway.config.sessions import Binding, Session
from gateway.config.units import Duration

QueueMode = Literal["steer", "followup", "collect", "interrupt"]


class Queue(Section, frozen=True):
    mode: QueueMode = "steer"
    by_channel: dict[str, QueueMode] = {}
    debounce_ms: Whole = 500
    debounce_ms_by_channel: dict[str, Whole] = {}
    cap: Count = 20
    drop: Literal["summarize", "old", "new"] = "summarize"


class Debounce(Section, frozen=True):
    debounce_ms: Whole | None = None
    by_channel: dict[str, Whole] = {}


class GroupChat(Section, frozen=True):
    history_limit: Whole | None = None


class Messages(Section, frozen=True):
    lenient = ("inbound", "groupChat")
    inbound: Debounce = Debounce()
    group_chat: GroupChat = GroupChat()
    queue: Queue = Queue()
    response_usage: Any = None


class Commands(Section, frozen=True):
    lenient = ("native",)
    native: bool | Literal["auto"] = "auto"
    text: bool = True
    owner_allow_from: list[str | int] = []


class ToolList(Section, frozen=True):
    profile: Literal["minimal", "coding", "messaging", "full"] | None = None
    allow: list[str] = []
    also_allow: list[str] = []
    deny: list[str] = []


class NestedToolList(Section, frozen=True):
    tools: ToolList = ToolList()


class SessionTools(Section, frozen=True):
    visibility: Literal["self", "tree", "agent", "all"] | None = None


class AgentToAgent(Section, frozen=True):
    enabled: bool = True
    allow: list[str] = []


class AgentTools(ToolList, frozen=True):
    python: list[Name] = []
    enable: list[str] = []
    require_approval: list[str] = []
    exec: Any = None
    by_provider: dict[str, ToolList] = {}
    tools_by_sender: dict[str, ToolList] = {}
    sandbox: NestedToolList = NestedToolList()
    subagents: NestedToolList = NestedToolList()
    message: Any = None


class Tools(AgentTools, frozen=True):
    unused = ("web",)
    sessions: SessionTools = SessionTools()
    agent_to_agent: AgentToAgent = AgentToAgent()
    web: Any = None
    media: Any = None


class ToolFilter(Section, frozen=True):
    include: list[str] = []
    exclude: list[str] = []


class McpServer(Section, frozen=True):
    enabled: bool = True
    command: Name | None = None
    args: list[str] = []
    env: dict[str, str | int | bool | SecretRef] = {}
    cwd: str | None = None
    url: Name | None = None
    transport: Literal["stdio", "sse", "streamable-http"] | None = None
    headers: dict[str, str | int | bool | SecretRef] = {}
    connection_timeout_ms: Count = 30_000
    request_timeout_ms: Count | None = None
    tool_filter: ToolFilter = ToolFilter()


class Mcp(Section, frozen=True):
    servers: dict[str, McpServer] = {}


class Model(Section, frozen=True):
    id: Name
    name: str = ""
    cost: Any = None
    api: str | None = None
    input: list[str] | None = None
    context_window: Count | None = None
    context_tokens: Count | None = None
    max_tokens: Count | None = None


class Provider(Section, frozen=True):
    base_url: str | None = None
    api_key: Secret | None = None
    api: str | None = None
    headers: dict[str, Secret] = {}
    timeout_seconds: Positive | None = None
    models: list[Model] = []


class Models(Section, frozen=True):
    providers: dict[str, Provider] = {}


class ModelChoice(Section, frozen=True):
    primary: Name | None = None
    fallbacks: list[Name] | None = None


class ModelOptions(Section, frozen=True):
    alias: str | None = None
    params: dict[str, Any] = {}


class AgentModelParams(Section, frozen=True):
    thinking: Any = None


class AgentModel(Section, frozen=True):
    params: AgentModelParams = AgentModelParams()


class ModelPolicy(Section, frozen=True):
    allow: list[str] = []


class CliBackend(Section, frozen=True):
    command: Name | None = None
    args: list[str] | None = None
    resume_args: list[str] | None = None
    ephemeral_args: list[str] | None = None
    model_arg: str | None = None
    env: dict[str, Secret] = {}


class Sandbox(Section, frozen=True):
    mode: str | None = None
    workspace_access: Literal["none", "ro", "rw"] | None = None


class Subagents(Section, frozen=True):
    max_concurrent: Count | None = None
    max_spawn_depth: Count | None = None
    allow_agents: list[str] | None = None


class MemorySearch(Section, frozen=True):
    enabled: bool | None = None
    remember_across_conversations: bool | None = None


class Memory(Section, frozen=True):
    search: MemorySearch = MemorySearch()


class Compaction(Section, frozen=True):
    enabled: bool = True
    keep_recent_tokens: Count = 20_000
    model: Name | None = None
    memory_flush: Switch = Switch()


class Pruning(Section, frozen=True):
    mode: Literal["off", "cache-ttl"] = "off"
    ttl: Duration = "5m"


class Limits(Section, frozen=True):
    tool_rounds: Count | None = None
    tool_timeout_seconds: Positive | None = None
    jobs_per_person: Count | None = None
    job_interval_seconds: Positive | None = None
    session_tokens_per_day: Count | None = None
    agent_tokens_per_day: Count | None = None
    session_cost_per_day: Amount | None = None
    agent_cost_per_day: Amount | None = None


Clock = Annotated[
    str, Meta(pattern=r"^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$", description='a time such as "08:30"')
]


class ActiveHours(Section, frozen=True):
    start: Clock = "00:00"
    end: Clock = "24:00"
    timezone: str | None = None


class Heartbeat(Section, frozen=True):
    every: Duration | None = None
    prompt: Name | None = None
    target: Name | None = None
    to: str | int | None = None
    account_id: str | None = None
    active_hours: ActiveHours | None = None
    model: Any = None


class AgentCommon(Section, frozen=True):
    heartbeat: Heartbeat = Heartbeat()
    model: Name | ModelChoice | None = None
    workspace: str | None = None
    sandbox: Sandbox = Sandbox()
    subagents: Subagents = Subagents()
    limits: Limits = Limits()
    model_policy: ModelPolicy | None = None
    thinking_default: Any = None
    reasoning_default: Any = None
    bootstrap_max_chars: Any = None
    bootstrap_total_max_chars: Any = None
    skills: Any = None


class Agent(AgentCommon, frozen=True):
    id: Name | None = None
    name: str | None = None
    default: bool = False
    models: dict[str, AgentModel] = {}
    tools: AgentTools = AgentTools()
    memory: Memory = Memory()
    context_injection: Any = None


class SystemAgent(Section, frozen=True):
    agent_id: str | None = None


class AgentDefaults(AgentCommon, frozen=True):
    models: dict[str, ModelOptions] = {}
    cli_backends: dict[str, CliBackend] = {}
    max_concurrent: Count = 256
    max_waiting: Count = 2000
    timeout_seconds: Amount = 172_800
    outage_wait_seconds: Amount = 900
    context_injection: str = "always"
    user_timezone: Any = None
    media_max_mb: Any = None
    image_max_dimension_px: Any = None
    skip_bootstrap: Any = None
    skip_optional_bootstrap_files: Any = None
    system_agent: SystemAgent = SystemAgent()
    compaction: Compaction = Compaction()
    context_pruning: Pruning = Pruning()


class Agents(Section, frozen=True):
    ownership: str | None = None
    defaults: AgentDefaults = AgentDefaults()
    entries: dict[str, Agent] = {}
    roster: list[Agent] = msgspec.field(default=[], name="list")


class RateLimit(Section, frozen=True):
    max_attempts: Count = 10
    window_ms: Count = 60_000
    lockout_ms: Count = 300_000
    exempt_loopback: bool = True


class Auth(Section, frozen=True):
    mode: Literal["token", "password", "none", "trusted-proxy"] = "token"
    token: Secret | None = None
    password: Secret | None = None
    rate_limit: RateLimit = RateLimit()


class ControlUi(Section, frozen=True):
    enabled: bool = True
    allowed_origins: list[str] = []


class Endpoints(Section, frozen=True):
    chat_completions: Switch = Switch()
    responses: Switch = Switch()


class Http(Section, frozen=True):
    endpoints: Endpoints = Endpoints()


class Reload(Section, frozen=True):
    mode: Literal["hybrid", "off", "hot", "restart"] = "hybrid"
    """OpenClaw has retired `hot` and `restart`, which count as `hybrid`."""


class Gateway(Section, frozen=True):
    lenient = ("reload",)
    reload: Reload = Reload()
    mode: str = "local"
    port: Annotated[int, Meta(ge=0, le=65535)] = 18789
    bind: Literal["loopback", "lan", "auto", "custom", "tailnet"] = "loopback"
    custom_bind_host: Name | None = None
    auth: Auth = Auth()
    control_ui: ControlUi = ControlUi()
    trusted_proxies: list[str] = []
    tls: Switch = Switch()
    http: Http = Http()


class Logging(Section, frozen=True):
    level: Literal["silent", "fatal", "error", "warn", "info", "debug", "trace"] = "info"
    console_style: Literal["pretty", "compact", "json"] = "pretty"
    audit: Switch = Switch()


class Hooks(Section, frozen=True):
    lenient = ("mappings", "presets")
    enabled: bool = False
    token: Secret | None = None
    path: Annotated[str, Meta(pattern=r"^(/[\w.-]+)+/?$", description='a path such as "/hooks"')] = "/hooks"
    max_body_bytes: Count = 256 << 10
    allow_request_session_key: bool = False
    allowed_session_key_prefixes: list[str] = msgspec.field(default_factory=lambda: ["hook:"])
    allowed_agent_ids: list[str] = msgspec.field(default_factory=lambda: ["*"])
    default_session_key: Name | None = None
    mappings: list[HookMapping] = []
    presets: list[str] = []
    internal: Any = None


class Cluster(Strict, frozen=True):
    postgres: Secret
    advertise: (
        Annotated[str, Meta(pattern=r"^wss?://[^/\s]+/?$", description='a URL such as "ws://10.0.0.1:18789"')]
        | None
    ) = None
    lease_seconds: Annotated[float, Meta(ge=2, le=600)] = 10


class Config(Section, frozen=True):
    unused = ("plugins",)
    lenient = ("cron",)
    env: dict[str, Any] = {}
    secrets: Any = None
    gateway: Gateway = Gateway()
    cluster: Cluster | None = None
    logging: Logging = Logging()
    agents: Agents = Agents()
    models: Models = Models()
    session: Session = Session()
    bindings: list[Binding] = []
    messages: Messages = Messages()
    commands: Commands = Commands()
    approvals: Any = None
    tools: Tools = Tools()
    mcp: Mcp = Mcp()
    skills: Any = None
    memory: Memory = Memory()
    channels: Channels = Channels()
    hooks: Hooks = Hooks()
    cron: Cron = Cron()
    plugins: Any = None
