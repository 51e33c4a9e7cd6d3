"""`trioclaw gateway`."""

import click
import trio

from gateway.config.settings import load_settings
from gateway.logs import start_logging
from gateway.service import run_gateway


@click.command("gateway")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Instead of gateway.port (18789). 0 takes any free one."
)
@click.option(
    "--token", help="The shared token. Other users can see a command line: prefer TRIOCLAW_GATEWAY_TOKEN."
)
def command(port: int | None, token: str | None) -> None:
    """Run the gateway in the foreground, until SIGTERM or Ctrl-C."""
    settings = load_settings()
    start_logging(settings.config.logging)
    trio.run(run_gateway, settings, port, token and token.strip())
