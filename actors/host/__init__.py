"""The Host and its handles: the public face of the runtime."""
