"""A turn's preview: the message in its chat that shows it at work, and that its next message there replaces.

The turn's row names its open preview. The change that clears that name also puts a `Deliver` with the name into the
outbox, so every preview gets one end, wherever the process dies.
"""

import hashlib
import re

from actors.core.delivery import channel_id, lane_of
from actors.core.reply_to import reply_target
from actors.core.rules import Rules
from actors.core.session.draft import Draft
from actors.model.inputs import Input
from actors.model.outbox import Deliver, OutboxRow, Preview
from actors.model.rich_channel import PreviewMode
from actors.model.session import OpenTurn, SessionRow
from actors.model.text import one_line

WORKING = "Working…"
TOOLS_NAMED = 5
BLOCK_MIN_CHARS = 200
"""A paragraph that is longer than this is shown by the sentence."""

_MEDIA_LINE = re.compile(r"^[ \t]*(?:MEDIA:.*\n?|M(?:E(?:D(?:IA?)?)?)?\Z)", re.MULTILINE)
_SENTENCE_ENDS = (". ", "! ", "? ", "\n", "。")


def mode_for(rules: Rules, row: SessionRow, lead: Input) -> PreviewMode:
    """Only a person waits for a preview. After a kill, nothing could remove that of an incognito thread."""
    if not rules.rich_channels or lead.route is None or lead.kind != "user" or row.expires_at is not None:
        return "off"
    traits = rules.rich_channels.get(channel_id(lead.route.channel, lead.route.account))
    return traits.preview if traits and rules.may_send(lead.key, lead.route) else "off"


def status_of(turn: OpenTurn) -> str:
    """What `progress` shows once the turn has called a tool. Arguments are left out, since a group would see them."""
    if not turn.rounds and not turn.open_calls:
        return ""
    names = list(dict.fromkeys(one_line(call.name, 64) for call in turn.open_calls))[:TOOLS_NAMED]
    return f"{WORKING} ({', '.join(names)})" if names else WORKING


def text_of(streamed: str, mode: PreviewMode) -> str:
    """What `partial` and `block` show of a reply so far."""
    text = _MEDIA_LINE.sub("", streamed)
    if mode == "block":
        end = max(text.rfind("\n\n"), 0)
        sentence_end = max(text.rfind(mark) for mark in _SENTENCE_ENDS) + 1
        text = text[: sentence_end if sentence_end - end > BLOCK_MIN_CHARS else end]
    return text.strip("\n").rstrip()


def begin(draft: Draft, text: str, *, verbatim: bool) -> None:
    turn, route = draft.turn, draft.running[0].route
    if turn.preview or route is None:
        return
    if (traits := draft.rules.rich_channels.get(channel_id(route.channel, route.account))) is None:
        return
    name = f"{draft.address.agent} {turn.id} {turn.started_at} {turn.previews}"
    row_id = f"preview-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    reply_to, _ = reply_target(traits, route, draft.running, is_first=not turn.has_replied)
    preview = Preview(route, text, draft.address.key, draft.now, verbatim=verbatim, reply_to=reply_to)
    draft.outbox.append(OutboxRow(row_id, lane_of(route), preview))
    draft.set_turn(preview=row_id, previews=turn.previews + 1)


def remove(draft: Draft, lead: Input) -> None:
    """Have the open preview deleted, if no message has taken its place."""
    if (row_id := draft.turn.preview) and lead.route is not None:
        nothing = Deliver(lead.route, (), draft.address.key, draft.now, preview=row_id)
        draft.outbox.append(OutboxRow(f"end-{row_id}", lane_of(lead.route), nothing))
        draft.set_turn(preview="")
