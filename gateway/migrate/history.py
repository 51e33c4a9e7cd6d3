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

SPOKEN = ("message", "compaction", "branch_summary", "custom_message")
SILENT = (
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
    """One session's. `seen` lets a rewind's abandoned messages be left out when an earlier transcript has them."""

    def __init__(self, key: str, fallback_at: int, notes: Notes) -> None:
        self._key, self._at, self._notes = key, fallback_at, notes
        self._seen: set[str | None] = set()

    def read(self, transcripts: list[Transcript]) -> Iterator[actors.Generation | actors.Entry]:
        for transcript in transcripts:
            links = self._links(transcript)
            live = _live_branch(links)
            abandoned = [
                n
                for n, link in links.items()
                if n not in live and link.type in SPOKEN and link.id not in self._seen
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
        """By line number."""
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
            lines = ", ".join(map(str, bad[:5])) + f" and {len(bad) - 5} more" * (len(bad) > 5)
            self._notes.problem(
                transcript.name, f"Line {lines}: cut short, or not an entry in UTF-8 JSON. Left out."
            )
        for kind, count in Counter(
            link.type for link in links.values() if link.type not in SPOKEN + SILENT
        ).items():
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
        line = _Line(next(names), self._key, self._time(header, transcript))
        yield line.generation
        for number, text in enumerate(transcript.lines(), 1):
            if number not in wanted:
                continue
            link = links[number]
            at = self._time(link, transcript)
            line.reach(link.id, carrying=link.id in kept_from)
            if link.type == "reset":
                yield replace(line.generation, ended_at=at)
                carried, line = line.since(link.first_kept_entry_id), _Line(next(names), self._key, at)
                yield line.generation
                for entry_id, entry in carried:
                    line.reach(entry_id, carrying=entry_id in kept_from)
                    yield line.add(entry, entry_id)
            elif link.type in SPOKEN and (made := self._entry(transcript, number, link, text, header)):
                yield line.add(replace(made, at=at), link.id, link.first_kept_entry_id)
        yield replace(line.generation, ended_at=self._at)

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
        """One that is missing or unreadable is that of the entry before."""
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


class _Line:
    """A generation in the making."""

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
    """The lines from the root to the last entry. Where a link is broken, the line before stands in: better too much."""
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
        tip = tip if link.append_mode == "side" and link.type != "leaf" else number
    live = set()
    while tip is not None:
        live.add(tip)
        tip = parents[tip]
    return live


def _derived(session_id: str, part: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{session_id} {part}"))
