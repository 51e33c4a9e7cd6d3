"""Reading OpenClaw's state, and looking after our own: import, doctor and backup."""
