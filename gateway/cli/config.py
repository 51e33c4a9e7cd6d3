"""`trioclaw config`."""

import importlib.util
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import pyjson5

import actors
from gateway import locator
from gateway.channels.catalog import make_adapters
from gateway.cli.output import json_option, print_json, say
from gateway.config.agents import agent_specs, mcp_servers
from gateway.config.editing import (
    UNSET,
    Edited,
    KeyPath,
    NotSaved,
    edit_config,
    key_path,
    path_text,
    value_at,
    written_config,
)
from gateway.config.problems import ConfigError, did_you_mean
from gateway.config.redaction import REDACTED, redacted
from gateway.config.settings import Settings, find_state_dir, load_settings
from gateway.tools.python import check_python_tools

_COLLECTIONS = re.compile(r"agents\.(entries|defaults\.models)|models\.providers(\.[^.]+)?|plugins\.entries")
"""Objects that gather what a user has added over time. Whoever sets one usually means to add to it."""

dry_run_option = click.option("--dry-run", is_flag=True, help="Check the change, and save nothing.")


@click.group("config")
def command() -> None:
    """Read, change and check the config file."""


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False)
@json_option
def validate(file: Path | None, as_json: bool) -> None:
    """Report every mistake in FILE, or in the state folder's openclaw.json. Exits 1 if there is one.

    Needs no model, token or gateway.
    """
    try:
        settings = load_settings(file=file and file.absolute())
        make_adapters(settings)
        mcp_servers(settings)
        _warn_of_missing_extras(settings)
        check_python_tools(settings)
        agent_specs(settings)
    except ConfigError as error:
        if as_json:
            print_json({"valid": False, "path": str(error.file), "issues": error.problems, "warnings": []})
        else:
            say(str(error))
        sys.exit(1)
    found = settings.findings
    if as_json:
        print_json(
            {
                "valid": True,
                "path": str(found.file),
                "issues": [],
                "warnings": found.warnings,
                "ignored": found.ignored,
            }
        )
        return
    say(
        f"{found.file} is valid."
        if found.file.exists()
        else f"There is no {found.file}, so the defaults apply."
    )
    for warning in found.warnings:
        say(f"Warning: {warning}")
    for line in found.dotenv_lines:
        say(line)
    if found.ignored:
        say(f"Ignored: {', '.join(found.ignored)}")


@command.command()
@click.argument("path")
@json_option
def get(path: str, as_json: bool) -> None:
    """Print what the config has at PATH, without secrets. Exits 1 if it is not set.

    PATH is like gateway.port, bindings[0].agentId or agents.defaults.models["openai/gpt-5.4"].
    """
    keys, data = key_path(path), redacted(_written())
    if (value := value_at(data, keys)) is UNSET:
        raise _not_set(data, keys)
    if isinstance(value, str) and not as_json:
        say(value)
    else:
        print_json(value)


# A value may begin with a dash, as the id of a Telegram group does.
@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("path")
@click.argument("value")
@click.option("--strict-json", "--json", "strict", is_flag=True, help="VALUE must be JSON.")
@click.option("--merge", is_flag=True, help="Add to the object or list that is there.")
@click.option("--replace", is_flag=True, help="Allow agents, providers or models to be dropped.")
@dry_run_option
def set_(path: str, value: str, strict: bool, merge: bool, replace: bool, dry_run: bool) -> None:
    """Set the key at PATH, and keep the file's comments. A change that would be a mistake is not saved.

    VALUE is JSON5, or else text. With - it is read from standard input, which keeps a secret off the command line.
    """
    if merge and replace:
        raise click.UsageError("Give either --merge or --replace.")
    keys = key_path(path)
    if value == "-":
        value = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    if REDACTED in value:
        raise NotSaved(
            f"The value holds {REDACTED}, which would replace a secret. Set the other keys one by one."
        )
    old, refusals = value_at(_written(), keys), []
    for reading in _readings(value, strict):
        new = _merged(old, reading) if merge else reading
        if not replace:
            _refuse_loss(keys, old, new)
        try:
            edited = edit_config(find_state_dir(), {keys: new}, check=_check, save=not dry_run)
        except NotSaved as refusal:
            refusals.append(refusal)
        else:
            _report(edited, keys, "set", dry_run)
            return
    raise refusals[0]


@command.command()
@click.argument("path")
@dry_run_option
def unset(path: str, dry_run: bool) -> None:
    """Remove the key or the list's item at PATH, and keep the file's comments. Exits 1 if it is not set."""
    keys, data = key_path(path), _written()
    if value_at(data, keys) is UNSET:
        raise _not_set(data, keys)
    edited = edit_config(find_state_dir(), {keys: UNSET}, check=_check, save=not dry_run)
    _report(edited, keys, "removed", dry_run)


@command.command("file")
def file_() -> None:
    """Print the config's path."""
    say(str(config_file()))


def config_file() -> Path:
    return find_state_dir() / "openclaw.json"


def _written() -> Any:
    return written_config(config_file())


def _check(settings: Settings) -> None:
    """What `validate` checks, but for the Python tools: to import those would run their code."""
    make_adapters(settings)
    mcp_servers(settings)
    agent_specs(settings)


def _warn_of_missing_extras(settings: Settings) -> None:
    """Only a warning, since the file may be meant for another machine."""
    for path, is_used, extra, module in (
        ("mcp.servers", mcp_servers(settings), "mcp", "mcp"),
        ("cluster", settings.config.cluster, "cluster", "psycopg"),
    ):
        if is_used and importlib.util.find_spec(module) is None:
            settings.findings.warn(path, f"It needs the {extra} extra. Run: pip install 'trioclaw[{extra}]'")


def _not_set(data: Any, keys: KeyPath) -> actors.NotFound:
    depth = next(depth for depth in range(len(keys)) if value_at(data, keys[: depth + 1]) is UNSET)
    there = value_at(data, keys[:depth])
    hint = did_you_mean(keys[depth], there, 0.75) if isinstance(there, dict) else ""
    return actors.NotFound(
        f"{path_text(keys)} is not set in {config_file()}.{hint or ' Any default applies.'}"
    )


def _readings(text: str, strict: bool) -> list[Any]:
    """What the text may stand for, the likeliest first. A shell takes the quotes off "1234", so it may be text."""
    if strict:
        try:
            return [json.loads(text)]
        except (ValueError, RecursionError):
            raise NotSaved(
                "The value is not JSON. Put text in double quotes, or leave out --strict-json."
            ) from None
    # As a number, a telephone number would lose its plus.
    if re.fullmatch(r"\+\d+|[+-]?(NaN|Infinity)", text):
        return [text]
    with suppress(pyjson5.Json5DecoderException, UnicodeError):
        value = pyjson5.decode(text)
        return [value, text] if isinstance(value, int | float) else [value]
    if re.match(r"\s*(\[|\{(?!\{))", text):
        raise NotSaved(
            "The value begins like a list or an object, but is not valid JSON5. Keep the shell from taking its "
            """quotes, as in '["exec"]'. For text, write '"[like this]"'."""
        )
    return [text]


def _merged(old: Any, new: Any) -> Any:
    """Objects merge key by key. A list gains the items that it lacks, and those with the same id are merged."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), item) for key, item in new.items()}
    if not (isinstance(old, list) and isinstance(new, list)):
        return new
    items = list(old)
    for item in new:
        ids = [one.get("id", one) if isinstance(one, dict) else one for one in (*items, item)]
        if (index := ids.index(ids[-1])) < len(items):
            items[index] = _merged(items[index], item)
        else:
            items.append(item)
    return items


def _refuse_loss(keys: KeyPath, old: Any, new: Any) -> None:
    is_collection = (
        isinstance(old, dict) and isinstance(new, dict) and _COLLECTIONS.fullmatch(path_text(keys))
    )
    if is_collection and (lost := [key for key in old if key not in new]):
        raise NotSaved(
            f"That would remove {', '.join(lost)} from {path_text(keys)}. Pass --merge to keep them, or --replace."
        )


def _report(edited: Edited, keys: KeyPath, done: str, dry_run: bool) -> None:
    findings, name = edited.settings.findings, path_text(keys)
    if not edited.files:
        say(f"{name} has that value already.")
    else:
        say(f"{name} {'would be' if dry_run else 'is'} {done} in {' and '.join(map(str, edited.files))}.")
    for warning in edited.warnings:
        say(f"Warning: {warning}")
    dotted = ".".join(keys) + "."
    ignored = [one for one in findings.ignored if dotted.startswith(f"{one}.") or one.startswith(dotted)]
    if ignored and done == "set":
        say(f"Warning: trioclaw ignores {', '.join(ignored)}.")
    for error in findings.errors:
        say(f"Still wrong: {error}")
    if edited.files and not dry_run and locator.is_held(edited.settings.state_dir):
        say("A gateway is running. To see whether it has taken the change, run: trioclaw status")
