"""The `trioclaw` command. A command's module is imported only when it runs, which keeps `--help` quick."""

import importlib
import json
import keyword
import os
import signal
import sys
from functools import partial
from typing import Any

import click

from gateway import VERSION

BAD_CONFIG = 78

COMMANDS = {
    "onboard": "Set up a model, a channel, tools and a service.",
    "gateway": "Run the gateway in the foreground.",
    "chat": "Talk to a session from the terminal.",
    "acp": "Serve an editor over the Agent Client Protocol.",
    "dashboard": "Print a link that opens the web app.",
    "status": "Show the gateway, its stores and recent activity.",
    "sessions": "List, read, search, export, remove and clean up sessions.",
    "usage": "Show tokens and cost, by day, model, agent and session.",
    "channels": "Show each channel's health.",
    "pairing": "List and approve the strangers who ask to write.",
    "deliveries": "List replies that have not arrived, and retry or dismiss them.",
    "waits": "List what parked turns wait for; approve or deny tool calls.",
    "allowlist": "List or remove the commands that were allowed always.",
    "cron": "Send an agent a message on a schedule.",
    "route": "Show which session a message would go to, and why.",
    "models": "List the models, and test one.",
    "skills": "List the skills, and why one is not offered.",
    "config": "Read, change and check the config file.",
    "doctor": "Check everything, and repair what can be.",
    "import": "Bring in an OpenClaw installation.",
    "backup": "Create or restore a backup.",
    "cluster": "Show the cluster, or take an agent out of it.",
    "stress": "Kill a scratch gateway under load, and audit it.",
    "security": "Look for unsafe settings.",
    "audit": "Show who did what.",
    "token": "Create, list and revoke named tokens.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"gateway.cli.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["gateway"]:
            # SIGHUP would kill it during its imports. It is held back until `run_gateway` can take it for a reload.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
            ctx.call_on_close(partial(signal.pthread_sigmask, signal.SIG_SETMASK, before))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from actors import TrioclawError, setting_names
        from gateway.config.names import SETTING_NAMES

        try:
            with setting_names(SETTING_NAMES):
                return super().invoke(ctx)
        except Exception as error:
            from gateway.cli.output import plain
            from gateway.config.problems import ConfigError

            message = str(error)
            if isinstance(error, OSError) and error.strerror and not isinstance(error, BrokenPipeError):
                message = f"Cannot use {error.filename or 'the output'}: {error.strerror}. Check the path and the disk."
            elif not isinstance(error, TrioclawError | ConfigError):
                raise
            if ctx.meta.get("json") and not isinstance(error, OSError):
                click.echo(
                    json.dumps({"ok": False, "error": {"type": type(error).__name__, "message": message}})
                )
            else:
                click.echo(plain(message), err=True)
            if isinstance(error, OSError):
                # Otherwise Python would flush the failed output again as it exits, and print a second error.
                sys.stdout = open(os.devnull, "w")  # noqa: SIM115
            sys.exit(BAD_CONFIG if isinstance(error, ConfigError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="trioclaw")
def main() -> None:
    """A session gateway for LLM agents that never loses an acknowledged message.

    Its state and its config, openclaw.json, are in ~/.trioclaw, or in TRIOCLAW_STATE_DIR.
    """
