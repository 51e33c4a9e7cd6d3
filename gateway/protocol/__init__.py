"""The wire side of OpenClaw's protocol 4: frames, their shapes, sockets, a client, and events for subscribers."""
