"""How Slack reads a message's text and blocks, as its formatting and Block Kit references describe."""

import html
import re

from tests.support.services.base import Shown

_CODE = re.compile(r"```\n?(.*?)\n?```|`([^`\n]+)`", re.DOTALL)
_SPECIAL = re.compile(r"<([^<>|\s]+)(?:\|([^<>]*))?>")
_STYLE = re.compile(r"(?<![\w*_~])([*_~])(?=\S)([^\n]*?\S)\1(?![^\W_])")
_TYPED_PING = re.compile(r"@(channel|here|everyone)\b")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060"))


def shown_as(body):
    """What people see of the arguments of `chat.postMessage`. Blocks take the place of the text."""
    shown = Shown(body["ts"], reply_to=body.get("thread_ts", ""))
    if not body.get("blocks"):
        links_names = body.get("link_names") or body.get("parse") == "full"
        shown.text = _read(body["text"], shown, body.get("mrkdwn", True), links_names)
        return shown
    texts = []
    for block in body["blocks"]:
        if block["type"] == "section":
            text = block["text"]
            texts.append(_read(text["text"], shown, text["type"] == "mrkdwn", not text.get("verbatim")))
        elif block["type"] == "rich_text":
            texts += [piece["text"] for section in block["elements"] for piece in section["elements"]]
        else:
            shown.buttons += [button["text"]["text"] for button in block["elements"]]
    shown.text = "\n".join(texts)
    return shown


def _read(text, shown, is_mrkdwn, links_names):
    held = []

    def hold(seen):
        held.append(seen)
        return f"\0{len(held) - 1}\0"

    def code(found):
        shown.code.append(html.unescape(found[1] or found[2] or ""))
        return hold(found[1] or found[2] or "")

    def special(found):
        if found[1] in ("!channel", "!here", "!everyone"):
            shown.pings_all = True
        elif found[1][0] not in "!@#":
            shown.links.append(html.unescape(found[1]))
        return hold(found[2] or found[1])

    def style(found):
        inner = _STYLE.sub(style, found[2])
        if found[1] == "*":
            shown.bold.append(restored(inner))
        return inner

    def restored(seen):
        while "\0" in seen:
            seen = re.sub("\0(\\d+)\0", lambda found: held[int(found[1])], seen)
        return html.unescape(seen).translate(_INVISIBLE)

    text = _SPECIAL.sub(special, _CODE.sub(code, text) if is_mrkdwn else text)
    shown.pings_all = shown.pings_all or bool(links_names and _TYPED_PING.search(text))
    return restored(_STYLE.sub(style, text) if is_mrkdwn else text)


def are_valid(blocks):
    ids = [block["block_id"] for block in blocks if "block_id" in block]
    return len(blocks) <= 50 and len(set(ids)) == len(ids) and all(map(_is_valid, blocks))


def _is_valid(block):
    if block["type"] == "section":
        return 0 < len(block["text"]["text"]) <= 3000
    if block["type"] == "rich_text":
        return all(piece["text"] for section in block["elements"] for piece in section["elements"])
    buttons = block["elements"]
    return 0 < len(buttons) == len({button["action_id"] for button in buttons}) <= 25 and all(
        0 < len(button["text"]["text"]) <= 75 and len(button["value"]) <= 2000 for button in buttons
    )
