"""What a person is shown before they approve a command, and where."""

import re
import shlex
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

import actors
from gateway.config.channels import accounts
from gateway.config.settings import Settings

SHOWN_MAX_CHARS = 20_000
SESSIONS_SEARCHED = 200

_BLANK_LETTERS = "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0"


def visible(text: str) -> str:
    """One line, with each character spelled out that is invisible, or could move or hide others."""
    return re.sub(r"[^ -~]", lambda found: _spelled(found[0]), text)


def _spelled(char: str) -> str:
    is_hidden = not char.isprintable() or char in _BLANK_LETTERS or unicodedata.category(char) in ("Mn", "Me")
    # Letters that are written from the right reorder the signs around them.
    if is_hidden or unicodedata.bidirectional(char) in ("R", "AL", "AN"):
        return f"\\u{{{ord(char):X}}}"
    return char


def with_env(command: str, env: dict[str, str]) -> str:
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in env.items()]
    return "".join([*exports, command])


def question(heading: str, text: str, terms: str) -> str:
    """Each line of `text` is marked, so that none can pass for one of ours."""
    lines = [f"│ {visible(line)}" for line in text.split("\n")]
    whole = "\n".join([heading, *lines, terms])
    if len(whole) > SHOWN_MAX_CHARS:
        raise actors.ToolError(
            f"This needs approval, and is too long to be shown whole ({SHOWN_MAX_CHARS:,} characters). Split it."
        )
    return whole


async def owners_chat(settings: Settings, ctx: actors.ToolContext) -> tuple[actors.Route, ...]:
    """The direct chat in which an owner has last written to any agent, if there is one."""
    owners = dict(_owners(settings))
    if not any(owners.values()):
        return ()
    with suppress(actors.Unavailable):
        for _, row in (await ctx.host.sessions(limit=SESSIONS_SEARCHED)).rows:
            if (route := row.route) is None or route.kind != "direct":
                continue
            for owner in owners.get((route.channel, actors.slug(route.account) or "default"), ()):
                if route.to == owner or row.senders == (f"{route.channel}:{owner}",):
                    return (route,)
    return ()


def _owners(settings: Settings) -> Iterator[tuple[tuple[str, str], set[str]]]:
    named = settings.config.commands.owner_allow_from
    for account in accounts(settings.config.channels):
        yield (
            account.channel_and_account,
            set(account.senders(named) if named else account.allow_from) - {"*"},
        )
