"""A reply's Markdown, in each service's own form. Pure."""

from gateway.channels.markup import discord, matrix, slack, telegram
from gateway.channels.markup.lines import plain
from gateway.channels.markup.splitting import length, split

__all__ = ["discord", "length", "matrix", "plain", "slack", "split", "telegram"]
