"""`trioclaw sessions`."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

import click
import msgspec

import actors
from gateway.cli import cleanup, reach
from gateway.cli.output import encode_json, json_option, plain, print_json, say, table
from gateway.cli.reach import agent_option, all_agents_option
from gateway.config.agents import agent_specs
from gateway.config.settings import Settings, load_settings
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.stores import view_of

generation_option = click.option("--session-id", help="An earlier generation: its id, or the start of it.")


def _limit(context: click.Context, parameter: click.Parameter, value: str) -> int | None:
    if value != "all" and not (value.isascii() and value.isdigit() and 0 < int(value[:20]) < 1 << 31):
        raise click.BadParameter('Give a positive number, or "all".')
    return None if value == "all" else int(value)


@click.group("sessions", invoke_without_command=True)
@json_option
@click.option(
    "--active", type=click.IntRange(1, 10**9), metavar="MINUTES", help="Only those written this recently."
)
@agent_option
@all_agents_option
@click.option("--limit", default="100", metavar="N|all", callback=_limit, help="How many to list (100).")
@click.option("--archived", is_flag=True, help="List the archived sessions, which are otherwise hidden.")
@click.pass_context
def command(
    context: click.Context,
    as_json: bool,
    active: int | None,
    agent: str | None,
    all_agents: bool,
    limit: int | None,
    archived: bool,
) -> None:
    """List sessions, the last written first. Works whether or not the gateway runs."""
    if context.invoked_subcommand is not None:
        if agent or all_agents or archived or active:
            raise click.UsageError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    settings, now = load_settings(), actors.system_clock()
    views = {name: view_of(settings, name) for name in reach.chosen_agents(settings, agent, all_agents)}
    wanted = actors.SessionFilter(archived=archived, updated_since=now - active * 60_000 if active else None)
    rows, totals, errors = list_rows(settings, views, wanted, limit)
    if errors and not totals:
        raise actors.StateError("\n".join(errors.values()))
    for error in errors.values():
        click.echo(plain(error), err=True)
    total = sum(totals.values())
    if as_json:
        stores = [{"agentId": name, "path": str(view.path)} for name, view in views.items()]
        where = (
            {"path": stores[0]["path"]}
            if len(stores) == 1
            else {"path": None, "stores": stores, "allAgents": True}
        )
        counts = {
            "count": len(rows),
            "totalCount": total,
            "limitApplied": limit,
            "hasMore": len(rows) < total,
        }
        print_json(where | counts | {"activeMinutes": active, "sessions": rows})
    elif not rows:
        say("No archived sessions." if archived else "No sessions.")
    else:
        print_rows(rows)
        if len(rows) < total:
            say(f"{len(rows)} of {total}. Use --limit all for the rest.")


command.add_command(cleanup.command)


def list_rows(
    settings: Settings, views: Mapping[str, actors.StoreView], wanted: actors.SessionFilter, limit: int | None
) -> tuple[list[Json], dict[str, int], dict[str, str]]:
    """Return the newest rows of all these stores, each agent's row count, and each unreadable store's error."""
    specs, now = {spec.id: spec for spec in agent_specs(settings)}, actors.system_clock()
    rows, totals, errors = [], {}, {}
    for agent, view in views.items():
        try:
            found, totals[agent] = view.sessions(wanted, limit)
        except actors.StateError as error:
            errors[agent] = str(error)
        else:
            rows += [shapes.session(specs[agent], row) | {"ageMs": now - row.updated_at} for row in found]
    return sorted(rows, key=lambda row: row["ageMs"])[:limit], totals, errors


def _named(agent: str, key: str) -> str:
    return f"{key} ({agent})" if key == "global" else key


def _state(row: Json) -> str:
    if row["archived"]:
        return f"archived ({row.get('archiveReason', 'unknown')})"
    if row.get("parked"):
        return "parked"
    return "exhausted" if "restartRecoveryStatus" in row else str(row.get("status", "new"))


def print_rows(rows: list[Json]) -> None:
    lines = [
        (
            _named(row["agentId"], row["key"]),
            actors.ago(0, row["ageMs"]),
            _state(row),
            f"{100 * row['totalTokens'] // row['contextTokens']}%",
            row["model"],
            ("[pinned] " if row["pinned"] else "") + row.get("derivedTitle", ""),
        )
        for row in rows
    ]
    table(("Key", "Updated", "State", "Context", "Model", "Title"), lines)


class _Transcript:
    def __init__(self, key: str, agent: str | None, session_id: str | None) -> None:
        settings = load_settings()
        address = settings.routing.resolve(key, agent)
        reach.chosen_agents(settings, address.agent, False)
        self._view = view_of(settings, address.agent)
        if (row := self._view.row(address.key)) is None:
            raise actors.NotFound(f"There is no session {address.key}. See: trioclaw sessions --all-agents")
        self.session = shapes.session(next(s for s in agent_specs(settings) if s.id == address.agent), row)
        self.lengths = {one.session_id: one.last_seq for one in reversed(self._view.generations(row.key))}
        self.lengths[row.session_id] = row.last_seq
        self.session_id = row.session_id
        if session_id is not None:
            matching = [known for known in self.lengths if known.startswith(session_id)]
            if len(matching) != 1:
                raise actors.NotFound(f"Name one of this session's ids: {', '.join(self.lengths)}")
            self.session_id = matching[0]

    def messages(self, session_id: str, limit: int | None = None) -> Iterator[Json]:
        last = self.lengths[session_id]
        for entry in self._view.entries(session_id, last - (limit or last) + 1, last):
            yield shapes.message(entry, session_id)


def _as_text(message: Json) -> str:
    when = datetime.fromtimestamp(message["timestamp"] / 1000).strftime("%Y-%m-%d %H:%M")
    parts = [] if isinstance(message["content"], str) else message["content"]
    more = [
        f"[calls {part['name']} {msgspec.json.encode(part['arguments']).decode()}]"
        if "name" in part
        else "[image]"
        for part in parts
        if part["type"] != "text"
    ]
    who = message.get("senderLabel") or message.get("toolName") or message["role"]
    return "\n".join(filter(None, [f"## {who}, {when}", shapes.text_of(message), *more])) + "\n"


@command.command()
@click.argument("key")
@agent_option
@generation_option
@click.option("--limit", default="50", metavar="N|all", callback=_limit, help="How many messages (50).")
@json_option
def show(key: str, agent: str | None, session_id: str | None, limit: int | None, as_json: bool) -> None:
    """Show a session and its latest messages."""
    found = _Transcript(key, agent, session_id)
    messages = found.messages(found.session_id, limit)
    if as_json:
        print_json({"session": found.session, "sessionIds": list(found.lengths), "messages": list(messages)})
        return
    print_rows([found.session | {"ageMs": actors.system_clock() - found.session["updatedAt"]}])
    others = [f"{id_} ({length} entries)" for id_, length in found.lengths.items() if id_ != found.session_id]
    if others:
        say(f"Other generations, for --session-id: {', '.join(others)}")
    say()
    for message in messages:
        say(_as_text(message))


@command.command()
@click.argument("key")
@agent_option
@generation_option
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "markdown"]), default="jsonl", show_default=True
)
@click.option(
    "-o",
    "--output",
    type=click.Path(allow_dash=True, path_type=Path),
    default="-",
    help="A new file to write.",
)
def export(key: str, agent: str | None, session_id: str | None, form: str, output: Path) -> None:
    """Write a session's whole transcript: every generation, oldest first, unless one is named."""
    found = _Transcript(key, agent, session_id)
    lines = _exported(found, [found.session_id] if session_id else list(found.lengths), form)
    if output == Path("-"):
        for line in lines:
            click.echo(line, nl=False)
        return
    try:
        file = output.open("xb")
        try:
            with file:
                file.writelines(lines)
        except BaseException:
            output.unlink()  # A partial file could be mistaken for the whole transcript.
            raise
    except OSError as error:
        cure = (
            "Name a new file" if isinstance(error, FileExistsError) else "Check the path and the free space"
        )
        raise actors.StateError(f"Cannot write {output}: {error.strerror}. {cure}.") from None


def _exported(found: _Transcript, session_ids: list[str], form: str) -> Iterator[bytes]:
    name = _named(found.session["agentId"], found.session["key"])
    for session_id in session_ids:
        if form == "jsonl":
            yield encode_json({"type": "session", "id": session_id, "session": found.session}) + b"\n"
            for message in found.messages(session_id):
                yield encode_json({"type": "message", "message": message}) + b"\n"
        else:
            yield plain(f"# {name}, {session_id}\n\n").encode()
            for message in found.messages(session_id):
                yield plain(f"{_as_text(message)}\n").encode()


@command.command()
@click.argument("words", nargs=-1, required=True)
@click.option("--agent", metavar="ID", help="Only this agent's sessions.")
@click.option("--limit", type=int, default=20, show_default=True)
@json_option
def search(words: tuple[str, ...], agent: str | None, limit: int, as_json: bool) -> None:
    """Find the messages that hold all of WORDS, in every generation of every session."""
    query = " ".join(words).encode(errors="replace").decode()
    found = reach.call(load_settings(), "sessions.search", query=query, agentId=agent, limit=limit)
    now = actors.system_clock()
    if as_json:
        print_json(found)
    elif hits := found["results"]:
        rows = [
            (
                _named(hit["agentId"], hit["sessionKey"]),
                hit["sessionId"][:8],
                actors.ago(hit["timestamp"], now),
                hit["role"],
                hit["snippet"],
            )
            for hit in hits
        ]
        table(("Key", "Generation", "When", "Who", "Text"), rows)
    else:
        say("No message holds all of those words.")


@command.command()
@click.argument("key")
@agent_option
@click.option("--restore", is_flag=True, help="Bring it back instead.")
@json_option
def archive(key: str, agent: str | None, restore: bool, as_json: bool) -> None:
    """Stop a session's work and hide it from the list. It stays searchable."""
    settings = load_settings()
    address = settings.routing.resolve(key, agent)
    done = reach.call(
        settings, "sessions.patch", key=address.key, agentId=address.agent, archived=not restore
    )
    if as_json:
        print_json(done)
    else:
        say(f"{'Restored' if restore else 'Archived'} {_named(address.agent, address.key)}.")


@command.command()
@click.argument("key")
@agent_option
@json_option
def delete(key: str, agent: str | None, as_json: bool) -> None:
    """Remove a session. Its transcripts are first written to compressed archive files."""
    settings = load_settings()
    address = settings.routing.resolve(key, agent)
    done = reach.call(settings, "sessions.delete", key=address.key, agentId=address.agent)
    if not done["deleted"]:
        raise actors.NotFound(f"There is no session {address.key}. See: trioclaw sessions --all-agents")
    if as_json:
        print_json(done)
    else:
        heading = f"Deleted {_named(address.agent, address.key)}. Its transcripts are in:"
        say("\n".join([heading, *done["archived"]]))
