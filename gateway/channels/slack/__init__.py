"""Slack, in Socket Mode."""

from gateway.channels.slack.adapter import Slack

__all__ = ["Slack"]
