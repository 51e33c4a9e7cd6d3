"""OpenClaw's WebSocket protocol 4."""
