"""Where messages come from: one small protocol, and one module for each service."""
