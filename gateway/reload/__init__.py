"""Changing a running gateway when its config changes. docs/reload.md is the manual."""
