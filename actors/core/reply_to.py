"""Where in its chat a reply stands: which message it refers to, and which preview it ends."""

from collections.abc import Sequence

from msgspec.structs import replace

from actors.core.rules import RichTraits
from actors.core.turn.shown import CURRENT_MESSAGE
from actors.model.addresses import Route
from actors.model.inputs import Input
from actors.model.outbox import Deliver
from actors.model.session import OpenTurn


def placed(
    reply: Deliver,
    traits: RichTraits,
    input: Input,
    turn: OpenTurn | None,
    running: Sequence[Input],
    tag: str,
) -> tuple[Deliver, OpenTurn | None]:
    """The reply with the message that it refers to and the preview that it ends, and the turn as that leaves it.

    `turn` is that of `input`, if it is in one, and `running` are those of the turn's inputs that have not ended.
    """
    answered = [input, *running] if turn else [input]
    is_first = not (turn and turn.has_replied)
    reply_to, all_reply = reply_target(traits, reply.route, answered, is_first=is_first, tag=tag)
    reply = replace(reply, reply_to=reply_to, all_reply=all_reply)
    # A question about an approval may go to another chat than the turn's.
    if turn is None or answered[-1].route != reply.route or not (turn.preview or reply_to):
        return reply, turn
    after = replace(turn, preview="", has_replied=turn.has_replied or bool(reply_to))
    return replace(reply, preview=turn.preview), after


def reply_target(
    traits: RichTraits, route: Route, answered: Sequence[Input], *, is_first: bool, tag: str = ""
) -> tuple[str, bool]:
    """The id of the message, if any, and whether every part of the reply refers to it.

    `answered` are the inputs that the reply is for, `is_first` says that no earlier message for them was sent as a
    reply, and `tag` is what the model asked for.
    """
    here = [input for input in answered if input.route == route]
    mode = (here[0].reply_to_mode if here else None) or traits.reply_to_mode
    ids = list(dict.fromkeys(input.message_id for input in here if input.message_id))
    latest = ids[-1] if ids else ""
    if tag and (mode != "off" or traits.obeys_reply_tags):
        return latest if tag == CURRENT_MESSAGE else tag, mode == "all"
    if mode == "all":
        return latest, True
    is_wanted = mode == "first" or (mode == "batched" and len(ids) > 1)
    return latest if is_wanted and is_first else "", False
