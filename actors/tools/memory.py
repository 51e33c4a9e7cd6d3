"""`memory_search`: the passages of the workspace's notes that best match some words.

Each search indexes the notes afresh, in memory. So an edit counts at once, and nothing is left to keep in step.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from actors.model.file_scope import scope_of
from actors.model.text import safe_text
from actors.model.tool import CallContext, ToolError
from actors.model.words import FILLER, UNSPACED, folded
from actors.tools.functions import tool
from actors.tools.workspace import decode_text, locate, open_folder, read_inside, workspace_of

NOTES_MAX_BYTES = 16 << 20
FILE_MAX_BYTES = 4 << 20
NAMES_MAX = 20_000
PASSAGE_CHARS = 700
PASSAGES_MAX = 200_000
QUERY_MAX_CHARS = 1000
TERMS_MAX = 64
RESULTS_MAX = 50
MISSED_SHOWN = 5

_SHORT_FILLER = frozenset("a am an as at be by do i if in is it me my of on or s so to we".split())  # noqa: SIM905


class _Passage(NamedTuple):
    path: str
    first_line: int
    last_line: int
    text: str


@tool(safe_to_repeat=True)
def memory_search(
    context: CallContext, query: str, maxResults: int = 6, minScore: float = 0, corpus: str = "memory"
) -> dict[str, Any]:
    """Search your notes (MEMORY.md and memory/) by keywords. Use read to see more of a result."""
    if not scope_of(context).private:
        raise ToolError("The notes are private, and cannot be searched from this conversation.")
    if corpus not in ("memory", "all"):
        raise ToolError("Only the notes can be searched. Leave out corpus, or use sessions_search.")
    if not (terms := _terms(query)):
        raise ToolError("The query has no words. Give some that the note would hold.")
    notes = _Notes(workspace_of(context), context.host.state_dir)
    ranked = _ranked(notes.passages(), terms, min(max(maxResults, 1), RESULTS_MAX))
    results = [
        {
            "path": passage.path,
            "startLine": passage.first_line,
            "endLine": passage.last_line,
            "score": round(score, 2),
            "snippet": passage.text,
        }
        for passage, score in ranked
        if score >= minScore
    ]
    if not notes.missed:
        return {"results": results}
    names = ", ".join(notes.missed[:MISSED_SHOWN]) + (" and more" if notes.missed[MISSED_SHOWN:] else "")
    return {"results": results, "warning": f"These are too large or cannot be read in full: {names}."}


class _Notes:
    def __init__(self, workspace: Path, state_dir: Path) -> None:
        self._workspace, self._state_dir = workspace, state_dir
        self.missed: list[str] = []
        """What was not searched, or only in part."""

    def passages(self) -> list[_Passage]:
        """Those of MEMORY.md, and then of the others in reverse order of name, which is the newest days first."""
        passages: list[_Passage] = []
        room = NOTES_MAX_BYTES
        for path in ["MEMORY.md", *sorted(self._paths(), reverse=True)]:
            data = self._read(path, min(room, FILE_MAX_BYTES))
            room -= len(data)
            passages += itertools.islice(_passages(path, decode_text(data)), PASSAGES_MAX - len(passages))
            if data and len(passages) == PASSAGES_MAX:
                self.missed.append(path)
                room = 0
        return passages

    def _read(self, path: str, max_bytes: int) -> bytes:
        try:
            data = read_inside(self._workspace, self._state_dir, path, max_bytes + 1)
        except (FileNotFoundError, IsADirectoryError):
            return b""
        except (OSError, ToolError):
            self.missed.append(path)
            return b""
        if len(data) > max_bytes:
            self.missed.append(path)
        return data[:max_bytes]

    def _paths(self) -> list[str]:
        """Links to folders below `memory/` are not followed, since they could form a loop."""
        folders, paths, left = ["memory"], list[str](), NAMES_MAX
        for folder in folders:
            try:
                with locate(self._workspace, self._state_dir, folder) as found, open_folder(*found) as items:
                    for item in items:
                        if (left := left - 1) < 0:
                            self.missed.append(f"{folder}/")
                            return paths
                        path = safe_text(f"{folder}/{item.name}")
                        if item.name.startswith("."):
                            continue
                        if item.is_dir(follow_symlinks=False):
                            folders.append(path)
                        elif path.lower().endswith(".md"):
                            paths.append(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, ToolError):
                self.missed.append(f"{folder}/")
        return paths


def _passages(path: str, text: str) -> Iterator[_Passage]:
    """Runs of lines. A heading begins a new one, and a long line is cut between words."""
    piece = re.compile(rf".{{1,{PASSAGE_CHARS}}}(?:\s|$)|.{{{PASSAGE_CHARS}}}")
    held, first, last = "", 0, 0
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        for part in piece.findall(line) if len(line) > PASSAGE_CHARS else [line]:
            gap = "\n" * (number - last)
            if held and (part.startswith("#") or len(held) + len(gap) + len(part) > PASSAGE_CHARS):
                yield _Passage(path, first, last, held)
                held = ""
            held, first = (held + gap + part, first) if held else (part, number)
            last = number
    if held:
        yield _Passage(path, first, last, held)


def _terms(query: str) -> list[str]:
    """Each word; each compound, such as a date; and each pair of characters where a script has no spaces."""
    terms = []
    for compound in folded(safe_text(query[:QUERY_MAX_CHARS])).split():
        terms.append(compound.strip("?!.,:;\"'"))
        for unspaced, characters in itertools.groupby(compound, lambda one: bool(UNSPACED.match(one))):
            run = "".join(characters)
            if unspaced:
                terms += [run[place : place + 2] for place in range(max(len(run) - 1, 1))]
            else:
                terms += re.split(r"[!-/:-@\[-`{-~’]", run)
    words = [term for term in dict.fromkeys(terms) if any(map(str.isalnum, term))]
    telling = [term for term in words if term not in FILLER and term not in _SHORT_FILLER]
    return (telling or words)[:TERMS_MAX]


def _tokens(text: str) -> str:
    return text if text.isascii() else " ".join(UNSPACED.split(folded(text)))


def _ranked(passages: list[_Passage], terms: list[str], limit: int) -> list[tuple[_Passage, float]]:
    """The best by BM25, each with its share of the first one's score. A word in a file's name counts too."""
    rows = (
        (number, _tokens(one.text), _tokens(one.path.removeprefix("memory/").rpartition(".")[0]))
        for number, one in enumerate(passages)
    )
    # Quoted, so that a word is never taken for FTS syntax.
    match = " OR ".join('"' + _tokens(term).replace('"', '""') + '"' for term in terms)
    with closing(apsw.Connection(":memory:")) as db:
        db.execute("PRAGMA temp_store = memory")  # An incognito thread's search must reach no file.
        db.execute(
            "CREATE VIRTUAL TABLE notes USING fts5(text, name, content='', tokenize='porter unicode61')"
        )
        with db:
            db.executemany("INSERT INTO notes (rowid, text, name) VALUES (?, ?, ?)", rows)
        select = "SELECT rowid, bm25(notes, 1, 0.5) AS cost FROM notes(?) ORDER BY cost, rowid LIMIT ?"
        best: list[Any] = db.execute(select, (match, limit)).fetchall()
    return [(passages[number], cost / best[0][1]) for number, cost in best]
