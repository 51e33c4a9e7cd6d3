"""From OpenClaw's transcripts, which are trees with resets in them, to our generations, which are lines.

A transcript is read twice, so that none has to fit in memory: first its links, to find the branch that is live, and
then its messages.
"""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

import actors
from gateway.migrate import messages
from gateway.migrate.found import Notes, Transcript

MESSAGE_TYPES = ("message", "compaction", "branch_summary", "custom_message")
METADATA_TYPES = (
    "session",
    "reset",
    "leaf",
    "model_change",
    "thinking_level_change",
    "custom",
    "label",
    "session_info",
)


class _Link(msgspec.Struct, rename="camel"):
    type: str
    id: str | None = None
    parent_id: str | None = None
    timestamp: str | float | None = None
    target_id: str | None = None
    first_kept_entry_id: str | None = None
    append_mode: str | None = None
    version: float | None = None


_LINK, _BODY = msgspec.json.Decoder(_Link), msgspec.json.Decoder(messages.Body)


class History:
    """Converts one session's transcripts.

    `_seen` holds the entry ids of earlier transcripts, so that messages abandoned by a rewind are not imported twice.
    """

    def __init__(self, key: str, fallback_at: int, notes: Notes) -> None:
        self._key, self._at, self._notes = key, fallback_at, notes
        self._seen: set[str | None] = set()

    def read(self, transcripts: list[Transcript]) -> Iterator[actors.Generation | actors.Entry]:
        for transcript in transcripts:
            links = self._links(transcript)
            live = _live_branch(links)
            abandoned = [
                number
                for number, link in links.items()
                if number not in live and link.type in MESSAGE_TYPES and link.id not in self._seen
            ]
            if abandoned:
                self._notes.notice(
                    transcript.name, f"{len(abandoned)} abandoned messages are kept as an earlier generation."
                )
                branch = replace(transcript, session_id=_derived(transcript.session_id, "abandoned"))
                yield from self._generations(branch, links, set(abandoned))
            yield from self._generations(transcript, links, live)
            self._seen.update(link.id for link in links.values() if link.id)

    def _links(self, transcript: Transcript) -> dict[int, _Link]:
        """Read each entry's place in the tree, keyed by line number."""
        links, bad = {}, []
        for number, line in enumerate(transcript.lines(), 1):
            try:
                if line:
                    links[number] = actors.decode_json(line, _LINK)
            except (msgspec.DecodeError, RecursionError):
                bad.append(number)
                continue
            if (
                not line.isascii()
                and "\ufffd" in line.decode(errors="replace")
                and b"\xef\xbf\xbd" not in line
            ):
                self._notes.problem(
                    transcript.name, f"Line {number} is not UTF-8, and some of its characters are lost."
                )
        if bad:
            lines = ", ".join(map(str, bad[:5]))
            if len(bad) > 5:
                lines += f" and {len(bad) - 5} more"
            self._notes.problem(
                transcript.name, f"Line {lines}: cut short, or not an entry in UTF-8 JSON. Left out."
            )
        unknown = [link.type for link in links.values() if link.type not in MESSAGE_TYPES + METADATA_TYPES]
        for kind, count in Counter(unknown).items():
            self._notes.problem(
                transcript.name,
                f"{count} entries of the unknown type {actors.one_line(kind, 40)} are left out.",
            )
        if not links and not bad and transcript.version == "0":
            self._notes.problem(transcript.name, "It is empty.")
        return links

    def _generations(
        self, transcript: Transcript, links: dict[int, _Link], wanted: set[int]
    ) -> Iterator[actors.Generation | actors.Entry]:
        """Each reset begins a generation. The last one keeps the transcript's id."""
        header = next((link for link in links.values() if link.type == "session"), _Link("session"))
        resets = [number for number in sorted(wanted) if links[number].type == "reset"]
        names = iter(
            [*(_derived(transcript.session_id, str(number)) for number in resets), transcript.session_id]
        )
        kept_from = {links[number].first_kept_entry_id for number in resets} - {None}
        builder = _GenerationBuilder(next(names), self._key, self._time(header, transcript))
        yield builder.generation
        for number, text in enumerate(transcript.lines(), 1):
            if number not in wanted:
                continue
            link = links[number]
            at = self._time(link, transcript)
            builder.reach(link.id, carrying=link.id in kept_from)
            if link.type == "reset":
                yield replace(builder.generation, ended_at=at)
                carried = builder.since(link.first_kept_entry_id)
                builder = _GenerationBuilder(next(names), self._key, at)
                yield builder.generation
                for entry_id, entry in carried:
                    builder.reach(entry_id, carrying=entry_id in kept_from)
                    yield builder.add(entry, entry_id)
            elif link.type in MESSAGE_TYPES and (made := self._entry(transcript, number, link, text, header)):
                yield builder.add(replace(made, at=at), link.id, link.first_kept_entry_id)
        yield replace(builder.generation, ended_at=self._at)

    def _entry(
        self, transcript: Transcript, number: int, link: _Link, text: bytes, header: _Link
    ) -> actors.Entry | None:
        old, in_group = (header.version or 0) < 4, actors.key_facts(self._key).kind == "group"
        try:
            return messages.converted(link.type, actors.decode_json(text, _BODY), old=old, in_group=in_group)
        except (ValueError, RecursionError) as error:
            self._notes.problem(transcript.name, f"Line {number} is left out: {error}.")
            return None

    def _time(self, link: _Link, transcript: Transcript) -> int:
        """The entry's time in Unix milliseconds. If it is missing or unreadable, the previous entry's time is used."""
        if isinstance(link.timestamp, str):
            with suppress(ValueError):
                moment = datetime.fromisoformat(link.timestamp)
                self._at = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
                return self._at
        elif link.timestamp is None or 1e11 < link.timestamp < 1e14:
            self._at = round(link.timestamp or self._at)
            return self._at
        message = "A timestamp is neither ISO 8601 nor Unix milliseconds. The one before it is used."
        if not self._notes or (self._notes[-1].where, self._notes[-1].message) != (transcript.name, message):
            self._notes.problem(transcript.name, message)
        return self._at


class _GenerationBuilder:
    """Numbers the entries of one generation, and remembers those that a reset may carry into the next."""

    def __init__(self, session_id: str, key: str, at: int) -> None:
        self.generation = actors.Generation(session_id, key, at)
        self._seq_at: dict[str | None, int] = {}
        self._carried: list[tuple[str | None, actors.Entry]] | None = None

    def reach(self, entry_id: str | None, *, carrying: bool) -> None:
        if entry_id is not None:
            self._seq_at[entry_id] = self.generation.last_seq + 1
        if carrying and self._carried is None:
            self._carried = []

    def add(self, entry: actors.Entry, entry_id: str | None, first_kept: str | None = None) -> actors.Entry:
        now = self.generation
        entry = replace(entry, seq=now.last_seq + 1)
        title = now.title or (actors.one_line(entry.text, 60) if entry.role == "user" else "")
        boundary = self._seq_at.get(first_kept, entry.seq) if entry.role == "summary" else now.context_from
        self.generation = replace(now, last_seq=entry.seq, title=title, context_from=boundary)
        if self._carried is not None and entry.role in ("user", "assistant") and entry.text:
            self._carried.append((entry_id, replace(entry, calls=())))
        return entry

    def since(self, entry_id: str | None) -> list[tuple[str | None, actors.Entry]]:
        """The messages that a reset keeps visible."""
        first = self._seq_at.get(entry_id, self.generation.last_seq + 1)
        return [pair for pair in self._carried or () if pair[1].seq >= first]


def _live_branch(links: dict[int, _Link]) -> set[int]:
    """The line numbers on the path from the root to the last entry.

    Where a parent is missing, the line before stands in for it: importing too much is better than losing messages.
    """
    parents: dict[int, int | None] = {}
    lines: dict[str | None, int] = {}
    tip = None
    for number, link in links.items():
        if link.type == "session":
            continue
        if link.type == "leaf":
            parents[number] = None if link.target_id is None else lines.get(link.target_id, tip)
        else:
            parents[number] = lines.get(link.parent_id, tip)
        if link.id is not None:
            lines[link.id] = number
        if link.append_mode != "side" or link.type == "leaf":
            tip = number
    live = set()
    while tip is not None:
        live.add(tip)
        tip = parents[tip]
    return live


def _derived(session_id: str, part: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{session_id} {part}"))
