"""`trioclaw onboard`. Each step starts from what is there and is saved as it ends, so it can be repeated."""

import sys
from pathlib import Path
from typing import Any

import click

from gateway import locator
from gateway.cli.onboard.channel import SERVICES, set_up_channel
from gateway.cli.onboard.model import set_up_model
from gateway.cli.onboard.service import set_up_service
from gateway.cli.onboard.tools import set_up_tools, tool_names
from gateway.cli.onboard.wizard import Flags, Wizard
from gateway.cli.output import say
from gateway.config.endpoints import BACKENDS
from gateway.config.settings import find_state_dir
from gateway.migrate.legacy import refuse_legacy

INTERRUPTED = 130


@click.command("onboard")
@click.option(
    "--model", metavar="PROVIDER[/MODEL]", help="Such as anthropic, or local/qwen3 with --base-url."
)
@click.option("--base-url", metavar="URL", help="The model's server, if it is your own.")
@click.option("--api", type=click.Choice(list(BACKENDS)), metavar="API", help="That server's API.")
@click.option(
    "--api-key", help="Other users can see a command line: prefer a variable, such as OPENAI_API_KEY."
)
@click.option("--channel", type=click.Choice([*SERVICES, "none"], case_sensitive=False))
@click.option("--token", help="The bot's token. Prefer a variable, such as TELEGRAM_BOT_TOKEN.")
@click.option("--app-token", help="Slack's second token, or SLACK_APP_TOKEN.")
@click.option("--channel-url", metavar="URL", help="Matrix's homeserver, or another service's apiRoot.")
@click.option(
    "--allow-from", metavar="ID", multiple=True, help="Your id on the channel, in place of pairing."
)
@click.option("--tools", metavar="A,B|none", callback=tool_names, help="The tools that are to be on.")
@click.option("--service", type=click.Choice(["systemd", "launchd", "none"]), help="Write a service file.")
@click.option("--service-file", type=click.Path(dir_okay=False, path_type=Path), help="Where to write it.")
@click.option("--no-test", is_flag=True, help="Save the model and the channel without trying them.")
@click.option("--non-interactive", is_flag=True, help="Ask nothing. What has no flag stays as it is.")
def command(non_interactive: bool, **given: Any) -> None:
    """Set up a model, a channel, tools and a service file. Keys go to .env in the state folder.

    A flag answers its question. Run it again to change something: Enter keeps what is there.
    """
    flags = Flags(**given)
    if flags.channel in (None, "none") and (
        flags.token or flags.app_token or flags.channel_url or flags.allow_from
    ):
        raise click.UsageError("--token, --app-token, --channel-url and --allow-from need --channel.")
    asks = not non_interactive and (sys.stdin.isatty() or flags == Flags())
    wizard = Wizard(find_state_dir(), flags, asks)
    is_stopped = False
    try:
        refuse_legacy(wizard.state_dir)
        findings = wizard.settings().findings
        say(f"Setting up {wizard.state_dir}. Each step is saved as it ends, so Ctrl-C is safe.")
        for warning in findings.warnings:
            say(f"Warning: {warning}")
        if not findings.file.exists() and Path("~/.openclaw/openclaw.json").expanduser().exists():
            say("You have an OpenClaw. To bring it along, stop here and run: trioclaw import ~/.openclaw")
        for step in (set_up_model, set_up_channel, set_up_tools, set_up_service):
            step(wizard)
    except* (KeyboardInterrupt, click.Abort):
        say("\nStopped. The finished steps are saved. To go on, run: trioclaw onboard")
        is_stopped = True
    if is_stopped:
        sys.exit(INTERRUPTED)
    if locator.is_held(wizard.state_dir):
        say("\nDone. A gateway is running. To see whether it has taken the changes, run: trioclaw status")
    else:
        say("\nDone. Start it with `trioclaw gateway` or as a service, and talk to it with `trioclaw chat`.")
