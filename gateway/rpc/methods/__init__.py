"""One module for each family of methods. Importing this fills the registry."""

from gateway.rpc.methods import (
    channels,
    chat,
    cleanup,
    cluster,
    cron,
    editing,
    exec_approvals,
    listing,
    pairing,
    runtime,
    skills,
    system,
    tokens,
    usage,
    waits,
)

__all__ = [
    "channels",
    "chat",
    "cleanup",
    "cluster",
    "cron",
    "editing",
    "exec_approvals",
    "listing",
    "pairing",
    "runtime",
    "skills",
    "system",
    "tokens",
    "usage",
    "waits",
]
