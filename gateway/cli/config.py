"""`trioclaw config`."""

import sys
from pathlib import Path

import click

from gateway.channels.catalog import make_adapters
from gateway.cli.output import json_option, print_json, say
from gateway.config.agents import agent_specs, mcp_servers
from gateway.config.problems import ConfigError
from gateway.config.settings import load_settings
from gateway.tools.python import check_python_tools


@click.group("config")
def command() -> None:
    """Check the config file."""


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
    if found.ignored:
        say(f"Ignored: {', '.join(found.ignored)}")
