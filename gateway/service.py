"""The gateway's lifecycle: start, serve, and drain on a signal."""

import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import quote

import trio

import actors
import gateway.rpc.methods  # noqa: F401 - fills the registry
from gateway import VERSION, locator
from gateway.access import tokens
from gateway.channels.catalog import make_adapters
from gateway.config.agents import agent_specs
from gateway.config.settings import Settings, is_loopback
from gateway.config.tools import optional_tools
from gateway.garbage import Collector
from gateway.http.server import Server
from gateway.logs import log
from gateway.migrate.legacy import refuse_legacy
from gateway.migrate.starter import create_workspaces
from gateway.protocol.socket import CLOSE_WITHIN_S
from gateway.state import Gateway, open_gateway
from gateway.tasks import background
from gateway.tools.mcp import open_mcp_tools
from gateway.tools.toolbox import with_tools

DRAIN_WITHIN_S = 8
"""Less than the ten seconds after which a container is killed, which would count as a crash."""
SWITCH_INTERVAL_S = 0.001
"""Shorter than Python's default, since the writer thread must win the GIL back from a busy loop at each SQLite step."""


async def run_gateway(
    settings: Settings, port: int | None, token: str | None, more_tools: Sequence[actors.Tool] = ()
) -> None:
    """Serve until a signal. This owns the process: it changes its limits and takes its signals."""
    refuse_legacy(settings.state_dir)
    token = token or tokens.configured_token(settings)
    if token and tokens.is_weak(token) and not is_loopback(settings.bind_host):
        settings.findings.error(
            "gateway.auth.token",
            f"Too weak for listening beyond loopback. Use {tokens.STRONG_MIN_CHARS} or more random characters, "
            "or remove it to have one generated.",
        )
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    _raise_file_limit(settings.config.agents.defaults.max_concurrent)
    async with AsyncExitStack() as stack:
        adapters = make_adapters(settings)
        mcp_tools = await stack.enter_async_context(open_mcp_tools(settings))
        specs = await stack.enter_async_context(with_tools(settings, agent_specs(settings, more_tools)))
        specs = mcp_tools.add_to(specs)
        _log_findings(settings)
        create_workspaces(settings)
        signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
        exit_nursery = await stack.enter_async_context(background())
        node = None
        if settings.config.cluster is not None:
            from gateway.cluster.node import Node

            node = Node(settings)
        (collector := Collector()).install()
        running = await stack.enter_async_context(open_gateway(settings, specs, adapters, node=node))
        exit_nursery.start_soon(collector.watch, lambda: _load_of(running))
        mcp_tools.attach(running.host)
        await _look_after_commands(running, await stack.enter_async_context(background()))
        shared = token or tokens.generated_token(settings.state_dir)
        location = await stack.enter_async_context(listening(running, port, shared))
        url = location.url
        if node is not None and settings.config.cluster is not None:
            node_nursery = await stack.enter_async_context(background())
            address = settings.config.cluster.advertise or url
            await node_nursery.start(
                node.run, running.host, running.tokens, running.channels, running.broadcast, address
            )
        model = running.host.spec(running.default_agent).backend.name
        log.info(
            "trioclaw %s listens on %s, with the model %s and its state in %s",
            VERSION,
            url,
            model,
            settings.state_dir,
        )
        if not token:
            log.info("Clients log in with the token in %s", settings.state_dir / tokens.GENERATED_FILE)
        log.info("To talk to it, run: trioclaw chat")
        # The link holds the token, so it is printed only to a terminal. Any other output may end up in a log.
        if location.link and sys.stdout.isatty():
            print(f"\nOpen {location.link}\n", flush=True)
        elif location.link:
            log.info(
                "The web app is at %s. For a link that logs in, run: trioclaw dashboard",
                location.link.partition("#")[0],
            )
        await anext(signals)
        log.info("Stopping. Turns have %d s to end; the rest go on at the next start.", DRAIN_WITHIN_S)
        exit_nursery.start_soon(_exit_at_next_signal, signals)
        await running.host.drain(DRAIN_WITHIN_S)


@asynccontextmanager
async def listening(running: Gateway, port: int | None, token: str) -> AsyncIterator[locator.Location]:
    """Serve the port while the block lasts, with this shared token. Clients are told when it ends."""
    settings = running.settings
    running.tokens.share(token)
    actors.keep_secret(token)
    port = settings.config.gateway.port if port is None else port
    try:
        listeners = await trio.open_tcp_listeners(port, host=settings.bind_host)
    except OSError as error:
        raise actors.StateError(
            f"Cannot listen on {settings.bind_host}:{port}: {error.strerror}. Stop what uses it, or pass --port."
        ) from None
    host, port = listeners[0].socket.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"
    link = (
        f"http{url[2:]}/#token={quote(token, safe='')}" if settings.config.gateway.control_ui.enabled else ""
    )
    location = locator.Location(url, running.tokens.local, link)
    async with background() as nursery:
        await nursery.start(trio.serve_listeners, Server(running).handle, listeners)
        try:
            await trio.to_thread.run_sync(locator.announce, settings.state_dir, location)
        except actors.Unavailable as error:
            log.warning("Commands will not find this gateway. %s", error)
        try:
            yield location
        finally:
            locator.withdraw(settings.state_dir)
        await trio.lowlevel.checkpoint()
        with trio.move_on_after(CLOSE_WITHIN_S):
            await running.broadcast.shut_down()


async def _look_after_commands(running: Gateway, nursery: trio.Nursery) -> None:
    settings = running.settings
    if agents := [agent_id for agent_id in settings.agents if "exec" in optional_tools(settings, agent_id)]:
        from gateway.tools.shell import warn_if_unconfined
        from gateway.tools.shell.news import tell_of_lost

        nursery.start_soon(warn_if_unconfined, settings, agents)
        await nursery.start(tell_of_lost, running.host, running.files, running.node is not None)


def _load_of(running: Gateway) -> int:
    agents = running.host.inspect().agents
    return len(running.broadcast.subscribers) + sum(agent.live_sessions for agent in agents)


async def _exit_at_next_signal(signals: AsyncIterator[int]) -> None:
    os._exit(128 + await anext(signals))


def _log_findings(settings: Settings) -> None:
    for warning in settings.findings.warnings:
        log.warning("%s", warning)
    if ignored := settings.findings.ignored:
        log.info("Ignored in %s: %s", settings.findings.file.name, ", ".join(ignored))


def _raise_file_limit(max_turns: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (1 << 20, hard, 10_240):  # macOS reports no hard limit, and refuses more than its own.
        with suppress(ValueError, OSError):
            if wanted > soft and (hard == resource.RLIM_INFINITY or wanted <= hard):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if 0 < soft < 2 * max_turns + 512:
        log.warning(
            "Only %d files may be open, too few for %d turns at once. Raise ulimit -Hn.", soft, max_turns
        )
