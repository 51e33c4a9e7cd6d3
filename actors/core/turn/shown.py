"""What a person sees of a model's output. The work is linear in the text.

Deltas, the transcript, final events, HTTP and channels all get their text from here. A model's reasoning and its
control tokens are left out wherever they stand, except inside Markdown code.
"""

import re

from actors.model.value import Value

SILENCE = ("NO_REPLY", "HEARTBEAT_OK")
ACKNOWLEDGEMENT_MAX_CHARS = 300
CURRENT_MESSAGE = "current"

_EMPHASIS = " \t\r\n*_`.!"
_REASONING = "think|thinking|thought|antthinking"
_CALLS = "tool_calls?|function_calls?"
_BLOCKS = f"{_REASONING}|{_CALLS}"
# Every repetition is bounded, so a failed match costs a fixed amount.
_IN_PARAGRAPH = r"(?:[^\n]|\n(?![ \t]{0,40}\n))"
_TOKEN = rf"""
    (?i:<(?P<reasoning>{_REASONING})(?:[ \t][^<>\n]{{0,100}})?(?<!/)>)
  | (?i:<(?P<call>{_CALLS})>)(?=\w|[ \t]{{0,20}}(?:[{{<\[\n]|\Z))  # Before a word of a sentence, it is only mentioned.
  | (?P<channel><\|channel\|>)(?=\w|\Z)
  | <\|start\|>\w{{0,12}}
  | (?i:</(?P<closes>{_BLOCKS})[ \t]{{0,4}}>)
  | (?P<template><[|｜][^\s<>|｜]{{1,60}}[|｜]>|<(?:start|end)_of_turn>)
  | (?i:</?final[ \t]{{0,4}}/?>|<(?:{_BLOCKS})[ \t]{{0,4}}/>)
  | (?i:\[\[[ ]{{0,4}}(?:(?P<current>reply_to_current)|audio_as_voice
                      |reply_to[ ]?:(?P<id>[^\[\]\n]{{1,100}}))[ ]{{0,4}}\]\])
  | (?P<silence>(?P<stress>\*{{0,2}})(?<![\w@/=-])(?:{"|".join(SILENCE)})(?![\w@/=-])(?P=stress))
"""
_CODE = rf"""
    ^[ \t>]{{0,12}}(?P<fence>`{{3,20}}(?=[^`\n]{{0,200}}$)|~{{3,20}})
  | (?<![`\\])(?P<ticks>`{{1,4}})(?!`)
    (?:(?P<span>{_IN_PARAGRAPH}{{1,1000}}?(?<!`)(?P=ticks)(?!`))|(?P<unclosed>(?={_IN_PARAGRAPH}{{0,1000}}\Z)))
"""
_TOKENS = re.compile(_TOKEN, re.VERBOSE)
_CODE_OR_TOKEN = re.compile(rf"(?:^|(?=[`<\[*NH]))(?:{_CODE}|{_TOKEN})", re.VERBOSE | re.MULTILINE)
_TAG_HINT = re.compile(rf"<(?i:/?(?:{_BLOCKS}|final|start_of|end_of)|[|｜])")
_END_TAG = rf"</(?:{_REASONING})[ \t]{{0,4}}>"
_REASONING_END = re.compile(rf"(?<!`){_END_TAG}|{_END_TAG}(?!`)", re.IGNORECASE)
_CALL_END = re.compile(rf"</(?:{_CALLS})[ \t]{{0,4}}>", re.IGNORECASE)
# In OpenAI's harmony format each part names its channel, and only `final` is for the person.
_HEADER_END, _PART_END = re.compile(r"<\|message\|>"), re.compile(r"<\|(?:end|call)\|>")
_SPACE, _INDENT = re.compile(r"\s*"), re.compile(r"[ \t]*")
_BEGUN_SILENCES = {word[:length] for word in SILENCE for length in range(len(word) + 1)}
_BEGUN_WORDS = "|".join(sorted(_BEGUN_SILENCES - {""}))
_BEGUN_TOKEN = re.compile(
    rf"""(?: <(?:[/|｜]?[^\s<>]{{1,70}}(?:[ \t][^<>\n]{{0,100}})?)?
           | \[(?:\[[^\[\]\n]{{0,130}}\]?)?
           | \*{{0,2}}(?<!\w)(?:{_BEGUN_WORDS})\*{{0,2}}
           | \*{{1,2}}
        )\Z""",
    re.VERBOSE,
)
_BEGUN_TOKEN_MAX_CHARS = 180
_TOKEN_START = re.compile(r"[<\[*NH]")
_BEGUN_TAG = re.compile(r"(?:<[^<>\n]{0,120})?")
_END_TAG_MAX_CHARS = 20


class Shown(Value, frozen=True):
    """A `silent` reply has no text because the model chose to say nothing."""

    text: str
    silent: bool = False
    reply_to: str = ""
    """What its last reply tag names: the id of a message, or `CURRENT_MESSAGE`."""


def shown(output: str, *, heartbeat: bool = False) -> Shown:
    """What to show of a complete output. A heartbeat's silence token counts even with a few words added to it."""
    text, kept = _without_tokens(output, complete=True)
    silences = kept.silences if kept else []
    bare = text.strip(_EMPHASIS)
    if bare.upper() in SILENCE or (silences and not bare):
        return Shown("", silent=True)
    if heartbeat and len(bare) <= ACKNOWLEDGEMENT_MAX_CHARS:
        at_an_end = any(
            not text[:at].strip(_EMPHASIS) or not text[at:].strip(_EMPHASIS)
            for at in silences[:1] + silences[-1:]
        )
        if at_an_end or bare.startswith(SILENCE) or bare.endswith(SILENCE):
            return Shown("", silent=True)
    return Shown(text if text.strip() else "", reply_to=kept.reply_to if kept else "")


def after_reasoning(output: str) -> str:
    """Strip only the leading reasoning. This is for output that only a model reads, which may mention tokens."""
    output = output.lstrip()
    first = _TOKENS.match(output)
    return output[_end_of(_REASONING_END, output, first.end()) :] if first and first["reasoning"] else output


class LeadingReasoning:
    """Picks out the reasoning that an output opens with, in tags, from the output's chunks."""

    def __init__(self) -> None:
        self.over = False
        self._held, self._inside = "", False

    def take(self, added: str) -> str:
        held = self._held + added
        if not self._inside:
            held = held.lstrip()
            first = _TOKENS.match(held)
            if not (first and first["reasoning"]):
                self._held, self.over = held, not _BEGUN_TAG.fullmatch(held)
                return ""
            self._inside, held = True, held[first.end() :].lstrip()
        if end := _REASONING_END.search(held):
            self.over = True
            return held[: end.start()]
        begun = held.rfind("<", -_END_TAG_MAX_CHARS)
        cut = len(held) if begun < 0 else begun
        self._held = held[cut:]
        return held[:cut]


def shown_so_far(output: str) -> str:
    """What to show of an output that is still arriving. What may yet turn out to be a token is held back."""
    for start in _TOKEN_START.finditer(output, max(0, len(output) - _BEGUN_TOKEN_MAX_CHARS)):
        if _BEGUN_TOKEN.match(output, start.start()):
            output = output[: start.start()]
            break
    text, _ = _without_tokens(output, complete=False)
    bare = text.strip(_EMPHASIS)[:20].upper()
    return "" if bare in _BEGUN_SILENCES else text


def _without_tokens(output: str, *, complete: bool) -> tuple[str, "_Kept | None"]:
    """The text, and what was noted of its tokens if it may have any."""
    if not ("[[" in output or SILENCE[0] in output or SILENCE[1] in output or _TAG_HINT.search(output)):
        return output, None
    kept = _Kept()
    position = start = 0
    before_stray_end, reasoned = "", False
    while match := _CODE_OR_TOKEN.search(output, position):
        position = match.end()
        if fence := match["fence"]:
            closing = re.compile(rf"\n[ \t>]{{0,12}}{fence}{fence[0]}*+[ \t\r]*+$", re.MULTILINE)
            position = _end_of(closing, output, position)
            continue
        if match["ticks"]:
            # While a span is open, nobody knows whether a token in it is code.
            if match["unclosed"] is not None and not complete and (token := _TOKENS.search(output, position)):
                output = output[: token.start()]
                break
            continue
        kept.add(output[start : match.start()])
        if match["reasoning"]:
            position, reasoned = _end_of(_REASONING_END, output, position), True
        elif match["call"]:
            position = _end_of(_CALL_END, output, position)
        elif match["channel"]:
            position = _end_of(
                _HEADER_END if output.startswith("final", position) else _PART_END, output, position
            )
        elif (name := match["closes"]) and not reasoned and re.fullmatch(_REASONING, name, re.IGNORECASE):
            # Some chat templates write the opening tag themselves, so all before this one is reasoning.
            before_stray_end, kept, reasoned = kept.text(), _Kept(), True
        elif match["silence"]:
            kept.silences.append(kept.length)
        elif match["current"] or match["id"]:
            kept.reply_to = CURRENT_MESSAGE if match["current"] else match["id"].strip()
        elif match["template"] and kept.last.isalnum() and output[position : position + 1].isalnum():
            kept.add(" ")
        position = start = kept.skip_space(output, position)
    rest = output[start:]
    kept.add(rest)
    text = kept.text() if rest.strip() or not start else kept.text().rstrip()
    if complete and not text and not kept.silences:
        text = before_stray_end.rstrip()
    return text, kept


def _end_of(closing: re.Pattern[str], output: str, position: int) -> int:
    match = closing.search(output, position)
    return match.end() if match else len(output)


class _Kept:
    """The pieces of text between the tokens."""

    def __init__(self) -> None:
        self.length, self.last = 0, ""
        self.silences: list[int] = []
        """The places in the text where a token of silence stood."""
        self.reply_to = ""
        self._pieces: list[str] = []

    def add(self, piece: str) -> None:
        if piece.strip() or (piece and self._pieces):
            self._pieces.append(piece)
            self.length, self.last = self.length + len(piece), piece[-1]

    def skip_space(self, output: str, position: int) -> int:
        """Where the text goes on after a token, so that the token leaves no gap of its own."""
        if self.last.strip():
            return position
        match = (_SPACE if self.last in ("", "\n") else _INDENT).match(output, position)
        return match.end() if match else position

    def text(self) -> str:
        return "".join(self._pieces)
