"""The key that sets each parameter of the runtime, so that an error names what its reader can change."""

SETTING_NAMES = {
    "state_dir": "TRIOCLAW_STATE_DIR",
    "Limits.turn_s": "agents.defaults.timeoutSeconds",
    "Routing.default_agent": "agents.defaults.systemAgent.agentId",
    "SessionPolicy.bind_threads": "session.threadBindings",
    "AgentSpec.spawn_agents": "subagents.allowAgents",
    "api_key": "apiKey",
    "base_url": "baseUrl",
    "class": "api setting",
    "context_window": "contextWindow",
    "ephemeral_args": "ephemeralArgs",
    "max_tokens": "maxTokens",
}
