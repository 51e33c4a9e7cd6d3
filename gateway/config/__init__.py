"""From `openclaw.json` to typed settings."""
