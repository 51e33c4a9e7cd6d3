"""Chat commands.

A command is an input like any other, with an idempotency key and one end, but it skips the queue and
neither it nor its reply enters the transcript.
"""

import re
from collections.abc import Callable, Sequence
from typing import Literal, get_args

from msgspec.structs import replace

from actors.core.routing.keys import is_incognito, key_facts
from actors.core.session import approvals, lifecycle, queue, reports, skills, thinking, turns, usage
from actors.core.session.draft import Draft
from actors.model.errors import NotFound, Refused
from actors.model.inputs import Input, QueueMode
from actors.model.session import DropPolicy, QueueSetting
from actors.model.specs import SessionPolicy
from actors.model.spending import UsageReport
from actors.model.thinking import reasoning_level
from actors.model.transcript import Entry, Generation
from actors.model.value import Value
from actors.model.waits import Wait

QUEUE_CAP_MAX = 1000
QUEUE_WORDS_MAX = 20

COMMANDS = {
    "new": "[model] [message]: start a new conversation",
    "reset": "[message]: the same, keeping the model",
    "stop": ": cancel the turn and everything queued",
    "status": ": model, context, queue and recovery",
    "usage": "[cost|tokens|full|off|reset]: show tokens and cost, now or under each reply",
    "context": "list: what the system prompt holds",
    "compact": "[instructions]: summarise the history",
    "queue": "[mode] [debounce:1s] [cap:20] [drop:old]: what messages do during a turn",
    "model": "[name]: show or switch the model",
    "think": "[level] [message]: show or set how hard the model thinks, or set it for one message",
    "reasoning": "[on|off]: show or set whether connected clients see the model's reasoning",
    "sessions": ": list this chat's earlier conversations",
    "resume": "<number>: return to one of them",
    "unfocus": ": detach this thread from its subagent",
    "approve": "[id] [allow-once|allow-always|deny]: list the tool calls that wait for approval, or decide one",
    "skill": "[name] [input]: list the skills, or call one",
    "help": ": this list",
}

_ALIASES = {"t": "think", "thinking": "think", "reason": "reasoning", "commands": "help"}
_COMMAND = re.compile(r"/([a-z]+)(?:@\w+)?(?::\s*|\s+|$)", re.IGNORECASE)


class ChatCommand(Value, frozen=True):
    name: str
    argument: str = ""

    @property
    def may_start_turn(self) -> bool:
        return self.name in ("new", "reset", "compact", "think", "skill")


class Findings(Value, frozen=True):
    """What was looked up because a chat command reports it."""

    state: str = ""

    generations: Sequence[Generation] = ()
    tail: Sequence[Entry] = ()
    """The last entries of the generation that `/resume` names."""
    prompt: Sequence[tuple[str, int]] = ()
    agent_tokens: int = 0
    approvals: Sequence[tuple[str, Wait]] = ()
    session_usage: UsageReport = UsageReport()
    agent_usage: UsageReport | None = None
    offer: skills.Offer = skills.Offer()


def of_input(input: Input, policy: SessionPolicy) -> ChatCommand | None:
    """Only a person gives commands. The same words from a program are ordinary text."""
    return parse(input.text, policy) if input.kind == "user" else None


def of_skill(input: Input, findings: Findings) -> ChatCommand | None:
    """`/<name>` is short for `/skill <name>`. Ask only after `of_input`, since a built-in command comes first."""
    argument = skills.called(input, findings.offer)
    return None if argument is None else ChatCommand("skill", argument)


def parse(text: str, policy: SessionPolicy) -> ChatCommand | None:
    """The command that `text` is, if any. An unknown `/word` is ordinary text."""
    if not policy.chat_commands:
        return None
    text = text.strip()
    if match := _COMMAND.match(text):
        name = match[1].lower()
        if (name := _ALIASES.get(name, name)) in COMMANDS:
            return ChatCommand(name, text[match.end() :])
    for trigger in policy.reset_triggers:
        start, rest = text[: len(trigger)], text[len(trigger) :]
        if trigger and start.lower() == trigger.lower() and (not rest or rest[0].isspace()):
            return ChatCommand("reset", rest.strip())
    return None


def run(draft: Draft, input: Input, command: ChatCommand, findings: Findings) -> None:
    """Raises `Refused`, with the words to reply with, if the command cannot be carried out."""
    _authorise(input, command)
    if draft.maybe_row is None and is_incognito(input.key):
        raise NotFound(lifecycle.INCOGNITO_GONE)
    if command.name == "stop":
        stopped = turns.stop(draft, "Stopped by /stop.")
        draft.end(
            input, "answered", text="Stopped." if stopped else "Nothing is running.", stopped=tuple(stopped)
        )
    elif command.name == "compact":
        if draft.maybe_row is None:
            raise Refused("There is nothing to compact yet.")
        queue.admit(draft, replace(input, kind="compact", text=command.argument))
    elif command.name in ("new", "reset"):
        _start_again(draft, input, command)
    elif command.name == "think":
        _think(draft, input, command.argument)
    elif command.name == "skill":
        skills.run(draft, input, command.argument, findings.offer)
    else:
        draft.end(input, "answered", text=_REPLIES[command.name](draft, input, command.argument, findings))


def _authorise(input: Input, command: ChatCommand) -> None:
    if command.name == "approve" and input.authority.role != "owner":
        # A guest's own chat is no exception here, or a customer could approve their own refund.
        raise Refused("Only an owner may use /approve.")
    needs: Literal["operator", "owner"]
    if command.name in ("new", "reset", "resume") or (command.name == "reasoning" and command.argument):
        needs = "owner"
    elif (
        command.name in ("stop", "compact", "sessions", "unfocus")
        or (command.name in ("queue", "model", "think") and command.argument)
        or (command.name == "usage" and usage.changes_footer(input, command.argument))
    ):
        needs = "operator"
    else:
        return
    role = input.authority.role
    # A guest is alone in their own direct chat. An operator reaches every session, so has none of their own.
    if role not in ("owner", needs) and not (role == "guest" and key_facts(input.key).kind == "direct"):
        raise Refused(
            f"You are not authorised to use /{command.name} here, since others share this session. "
            "Ask its owner."
        )


def _ensure_session(draft: Draft) -> None:
    if draft.maybe_row is None:
        lifecycle.create(draft)
    draft.reason = draft.reason or "patch"


def _start_again(draft: Draft, input: Input, command: ChatCommand) -> None:
    lifecycle.start_again(draft)
    if draft.maybe_row is None:
        draft.end(input, "answered", text="This incognito thread has ended. Create a new one to go on.")
        return
    text = command.argument
    words = text.split(maxsplit=1)
    if command.name == "new" and words and draft.rules.spec.find_model(words[0]):
        lifecycle.set_model(draft, words[0])
        text = "".join(words[1:])
    if text or input.images or input.attachments:
        queue.admit(draft, replace(input, text=text))
    else:
        model = draft.rules.spec.backend_for(draft.row.model).name
        draft.end(input, "answered", text=f"New session started, with {model}.")


def _model(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    spec = draft.rules.spec
    if argument.lower() not in ("", "list", "status"):
        _ensure_session(draft)
        lifecycle.set_model(draft, argument)
        return f"Model set to {spec.backend_for(draft.row.model).name}."
    current = spec.backend_for(draft.maybe_row.model if draft.maybe_row else None).name
    return f"Model: {current}\nAvailable: {', '.join(spec.model_names())}\nSwitch with /model <name> or /model default."


def _think(draft: Draft, input: Input, argument: str) -> None:
    level, message = thinking.level_and_message(argument)
    if message or input.images or input.attachments:
        queue.admit(draft, replace(input, text=message, thinking=level or input.thinking))
    elif argument:
        _ensure_session(draft)
        draft.set(thinking=level)
        draft.end(input, "answered", text=thinking.thinking_set(draft))
    else:
        draft.end(input, "answered", text=thinking.thinking_help(draft))


def _reasoning(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    if argument:
        _ensure_session(draft)
        draft.set(reasoning=reasoning_level(argument))
    return f"{thinking.reasoning_line(draft)}. It streams only to connected clients, and never to a chat."


def _queue(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    if argument:
        _ensure_session(draft)
        draft.set(queue=_queue_setting(draft.row.queue, argument))
    return reports.queue_line(draft, input)


def _queue_setting(setting: QueueSetting, argument: str) -> QueueSetting:
    # What is left over after the last split is no setting, and is refused.
    for word in argument.lower().split(maxsplit=QUEUE_WORDS_MAX):
        name, value = re.split("[:=]", word + ":", maxsplit=2)[:2]
        if word in ("default", "reset"):
            setting = QueueSetting()
        elif word in get_args(QueueMode):
            setting = replace(setting, mode=word)
        elif name == "drop" and value in get_args(DropPolicy):
            setting = replace(setting, drop=value)
        elif name == "cap" and re.fullmatch("[0-9]{1,4}", value) and 1 <= int(value) <= QUEUE_CAP_MAX:
            setting = replace(setting, cap=int(value))
        elif name == "debounce" and (time := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)(ms|s|m|)", value)):
            setting = replace(
                setting, quiet_ms=round(float(time[1]) * {"s": 1000, "m": 60_000}.get(time[2], 1))
            )
        else:
            raise Refused(
                "Usage: /queue [steer|followup|collect|interrupt|default] [debounce:500ms] "
                f"[cap:1-{QUEUE_CAP_MAX}] [drop:summarize|old|new]"
            )
    return setting


def _usage(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    parts = []
    if argument.lower() in ("", "cost"):
        parts.append(usage.summary(draft, findings.session_usage, findings.agent_usage))
    if usage.changes_footer(input, argument):
        _ensure_session(draft)
        parts.append(usage.set_footer(draft, input, argument))
    return "\n".join(parts)


def to_resume(argument: str, generations: Sequence[Generation]) -> Generation | None:
    """The earlier generation that `/resume` names, by its number or the start of its id."""
    earlier = [generation for generation in generations if generation.ended_at and generation.last_seq]
    wanted = argument.lower() or "1"
    chosen = [generation for number, generation in enumerate(earlier, 1) if wanted == str(number)]
    chosen = chosen or [g for g in earlier if len(wanted) >= 4 and g.session_id.startswith(wanted)]
    return chosen[0] if len(chosen) == 1 else None


def _resume(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    if (chosen := to_resume(argument, findings.generations)) is None:
        raise Refused(
            "There is no such earlier conversation here. Send /sessions, then /resume with its number."
        )
    lifecycle.return_to(draft, chosen, findings.tail)
    return f"Resumed: {chosen.title or chosen.session_id}"


def _unfocus(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    if draft.maybe_row is None or draft.row.bound is None:
        raise Refused("No subagent is attached here.")
    draft.set(bound=None)
    draft.reason = "patch"
    return "This thread is no longer attached to the subagent."


def _help(draft: Draft, input: Input, argument: str, findings: Findings) -> str:
    lines = [f"/{name}{how}" if how[0] == ":" else f"/{name} {how}" for name, how in COMMANDS.items()]
    return "\n".join(lines + skills.help_lines(input, findings.offer, {*COMMANDS, *_ALIASES}))


_REPLIES: dict[str, Callable[[Draft, Input, str, Findings], str]] = {
    "status": lambda draft, input, _, findings: reports.status(
        draft, input, findings.state, findings.agent_tokens
    ),
    "context": lambda draft, input, _, findings: reports.context(draft, findings.prompt),
    "sessions": lambda draft, input, _, findings: reports.generations(draft, findings.generations),
    "approve": lambda draft, input, argument, findings: approvals.approve(
        draft, input, argument, findings.approvals
    ),
    "model": _model,
    "reasoning": _reasoning,
    "queue": _queue,
    "usage": _usage,
    "resume": _resume,
    "unfocus": _unfocus,
    "help": _help,
}
