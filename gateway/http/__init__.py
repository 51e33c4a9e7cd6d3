"""The one port, and what is served on it besides the WebSocket."""
