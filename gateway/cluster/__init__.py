"""Several gateways that share their agents, on PostgreSQL. Only a config with `cluster` imports this."""
