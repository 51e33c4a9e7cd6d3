"""`trioclaw acp`: a gateway's sessions, for an editor that speaks the Agent Client Protocol on stdio."""

import os
import select
import signal
import sys
from pathlib import Path

import click
import trio

from gateway.acp.agent import Options, serve
from gateway.acp.editor import Editor
from gateway.config import schema
from gateway.config.settings import find_state_dir
from gateway.logs import start_logging

TOKEN_VARIABLES = ("TRIOCLAW_GATEWAY_TOKEN", "OPENCLAW_GATEWAY_TOKEN")


@click.command("acp")
@click.option("--session", "key", metavar="KEY", help="Continue this session, in place of a new one.")
@click.option("--session-label", "label", metavar="LABEL", help="Continue the session with this label.")
@click.option("--agent", metavar="ID", help="The agent, if not the default one.")
@click.option("--require-existing", is_flag=True, help="Do not create the session of --session.")
@click.option("--reset-session", is_flag=True, help="Start a fresh conversation in it first.")
@click.option("--no-prefix-cwd", is_flag=True, help="Do not tell the model the editor's folder.")
@click.option("--ignore-mcp-servers", is_flag=True, help="Go on without the editor's MCP servers.")
@click.option("--url", help="A gateway elsewhere, such as ws://host:18789.")
@click.option("--token", "--password", help="The token. With --url, TRIOCLAW_GATEWAY_TOKEN is read too.")
@click.option(
    "--token-file",
    "--password-file",
    type=click.Path(path_type=Path),
    help="A file that holds the token, which other users then cannot see in ps.",
)
@click.option("-v", "--verbose", is_flag=True, help="Log each request's method to standard error.")
def command(
    key: str | None,
    label: str | None,
    agent: str | None,
    require_existing: bool,
    reset_session: bool,
    no_prefix_cwd: bool,
    ignore_mcp_servers: bool,
    url: str | None,
    token: str | None,
    token_file: Path | None,
    verbose: bool,
) -> None:
    """Speak the Agent Client Protocol on standard input and output. An editor starts this; a gateway must run."""
    if key and label:
        raise click.UsageError("Give either --session or --session-label.")
    token = _token(token, token_file, url)
    options = Options(
        agent=agent,
        key=key,
        label=label,
        require_existing=require_existing,
        reset=reset_session,
        tell_cwd=not no_prefix_cwd,
        ignore_mcp_servers=ignore_mcp_servers,
    )
    start_logging(schema.Logging(level="debug" if verbose else "warn"))
    if sys.stdin.isatty():
        click.echo("This command is for an editor to start. To talk from a terminal: trioclaw chat", err=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to save, and the turns are to go on.
    stdio = _Stdio()
    trio.run(serve, Editor(stdio, stdio), url or find_state_dir(), token, options)


def _token(token: str | None, file: Path | None, url: str | None) -> str | None:
    if token is not None and file is not None:
        raise click.UsageError("Give either --token or --token-file.")
    if file is not None:
        token = Path(os.path.expanduser(file)).read_text("utf-8-sig", "replace").strip()
    if token == "":
        raise click.UsageError(f"{file or '--token'} is empty. Make a token with: trioclaw token create")
    if url and token is None:
        token = next(filter(None, map(os.environ.get, TOKEN_VARIABLES)), None)
        if token is None:
            raise click.UsageError("--url needs --token-file, --token or TRIOCLAW_GATEWAY_TOKEN.")
    return token


class _Stdio(trio.abc.Stream):
    """It uses threads, since `FdStream` would make a terminal non-blocking for the shell too, and takes no file."""

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        def read() -> bytes:
            select.select([0], [], [])
            return os.read(0, max_bytes or 1 << 20)

        try:
            return await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        def write() -> None:
            left = memoryview(data)
            while left:
                select.select([], [1], [])  # The editor may have handed over a non-blocking pipe.
                left = left[os.write(1, left) :]

        try:
            await trio.to_thread.run_sync(write, abandon_on_cancel=True)
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
