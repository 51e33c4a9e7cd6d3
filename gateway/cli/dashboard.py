"""`trioclaw dashboard`."""

import click
import trio

import actors
from gateway import locator
from gateway.cli.status import probe
from gateway.config.settings import load_settings


@click.command("dashboard")
def command() -> None:
    """Print a link that opens the web app and logs in. It holds the shared token, so do not pass it on."""
    settings = load_settings()
    if not trio.run(probe, settings)["reachable"] or (location := locator.find(settings.state_dir)) is None:
        raise actors.Unavailable("No gateway runs on this state folder. Start one with: trioclaw gateway")
    if not location.link:
        raise actors.Refused("The web app is off. Run: trioclaw config set gateway.controlUi.enabled true")
    click.echo(location.link)
