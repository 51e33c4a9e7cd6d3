"""Serving OpenClaw's protocol 4: the handshake, a connection's requests, and the methods."""
