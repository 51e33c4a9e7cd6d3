"""Discord: messages come over its gateway's websocket, and replies leave through its HTTP API."""

from gateway.channels.discord.adapter import Discord

__all__ = ["Discord"]
