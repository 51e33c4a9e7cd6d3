"""A message as the arguments of `chat.postMessage` and `chat.update`. Pure."""

import actors
from gateway.channels import markup
from gateway.channels.markup.slack import escape, render
from gateway.protocol.shapes import Json

TEXT_MAX_CHARS = 4000
"""Slack cuts a longer text wherever it likes, also inside a code block, and refuses it in an edit."""
BLOCKS_MAX_CHARS = 8000
"""A message that is longer than a text may be goes as several blocks."""
SECTION_MAX_CHARS = 3000
LABEL_MAX_CHARS = 75
BUTTONS_IN_A_ROW = 25
NOTIFICATION_CHARS = 150

THREAD_MARK = "thread:"
"""A row of buttons names its conversation's thread in its id. `replyToMode` may show it in another."""

NO_PINGS: Json = {"parse": "none", "link_names": False}


def text_of(message: actors.Outgoing) -> str:
    """Both forms are escaped, so `<!channel>` pings nobody."""
    return escape(message.text) if message.verbatim else render(message.text)


def notification_of(message: actors.Outgoing) -> str:
    """A short `text` for a message whose blocks hold all of it."""
    return escape((message.text if message.verbatim else markup.plain(message.text))[:NOTIFICATION_CHARS])


def blocks_of(message: actors.Outgoing) -> list[Json]:
    if message.verbatim:
        # Only rich text is shown as it stands: plain text is still read for escapes.
        section = {"type": "rich_text_section", "elements": [{"type": "text", "text": message.text}]}
        blocks: list[Json] = [{"type": "rich_text", "elements": [section]}]
    else:
        parts = markup.split(message.text, lambda part: markup.length(render(part)) <= SECTION_MAX_CHARS)
        # Without `verbatim`, Slack would make a mention of a typed @here.
        blocks = [
            {"type": "section", "text": {"type": "mrkdwn", "text": render(part), "verbatim": True}}
            for part in parts
        ]
    buttons = [_button(number, button) for number, button in enumerate(message.buttons)]
    for first in range(0, len(buttons), BUTTONS_IN_A_ROW):
        row_id = f"{THREAD_MARK}{message.route.thread}:{first}"
        blocks.append({"type": "actions", "block_id": row_id, "elements": buttons[first:][:BUTTONS_IN_A_ROW]})
    return blocks


def _button(number: int, button: actors.Button) -> Json:
    label = {"type": "plain_text", "text": button.label[:LABEL_MAX_CHARS]}
    return {"type": "button", "action_id": f"command-{number}", "text": label, "value": button.command}
