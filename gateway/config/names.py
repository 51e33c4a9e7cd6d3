"""The key that sets each parameter of the runtime, so that an error names what its reader can change."""

SETTING_NAMES = {
    "state_dir": "TRIOCLAW_STATE_DIR",
    "Limits.turn_s": "agents.defaults.timeoutSeconds",
    "Limits.session_cost_per_day": "agents.defaults.limits.sessionCostPerDay",
    "Limits.agent_cost_per_day": "agents.defaults.limits.agentCostPerDay",
    "Limits.jobs_per_author": "agents.defaults.limits.jobsPerPerson",
    "Limits.job_interval_s": "agents.defaults.limits.jobIntervalSeconds",
    "SessionPolicy.send_rules": "session.sendPolicy",
    "AgentSpec.prices": "models.providers.*.models[].cost",
    "Routing.default_agent": "agents.defaults.systemAgent.agentId",
    "SessionPolicy.bind_threads": "session.threadBindings",
    "AgentSpec.spawn_agents": "subagents.allowAgents",
    "Compaction.backend": "agents.defaults.compaction.model",
    "api_key": "apiKey",
    "base_url": "baseUrl",
    "class": "api setting",
    "context_window": "contextWindow",
    "ephemeral_args": "ephemeralArgs",
    "max_tokens": "maxTokens",
}
