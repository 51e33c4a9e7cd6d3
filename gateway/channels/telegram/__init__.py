"""Telegram, through its Bot API."""

from gateway.channels.telegram.bot import Telegram

__all__ = ["Telegram"]
