"""One module for each family of methods. Importing this fills the registry."""

from gateway.rpc.methods import chat, cleanup, editing, listing, system, tokens

__all__ = ["chat", "cleanup", "editing", "listing", "system", "tokens"]
