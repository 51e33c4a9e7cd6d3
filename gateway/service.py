"""The gateway's lifecycle: start, serve, reload, and drain on a signal."""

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
from gateway.config.settings import Settings
from gateway.garbage import Collector
from gateway.http.server import Server
from gateway.logs import log
from gateway.migrate.handover import end_handover, skip_what_openclaw_ran
from gateway.migrate.legacy import refuse_legacy
from gateway.migrate.starter import create_workspaces
from gateway.protocol.socket import CLOSE_WITHIN_S
from gateway.reload.parts import Workshop, shared_token
from gateway.reload.reloader import Reloader, Trigger, log_findings
from gateway.reload.watching import Watcher
from gateway.state import Gateway, open_gateway
from gateway.tasks import background

DRAIN_WITHIN_S = 8
"""Less than the ten seconds after which a container is killed, which would count as a crash."""
SWITCH_INTERVAL_S = 0.001
"""Shorter than Python's default, since the writer thread must win the GIL back from a busy loop at each SQLite step."""


async def run_gateway(
    settings: Settings, port: int | None, token: str | None, more_tools: Sequence[actors.Tool] = ()
) -> None:
    """Serve until a signal. This owns the process: it changes its limits and takes its signals."""
    refuse_legacy(settings.state_dir)
    skip_what_openclaw_ran(settings.state_dir)
    given_token, token = token, shared_token(settings, token)
    watcher, trigger = Watcher(settings), Trigger()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    _raise_file_limit(settings.config.agents.defaults.max_concurrent)
    async with AsyncExitStack() as stack:
        # It is taken first and given up last, since SIGHUP would otherwise kill a gateway that starts or stops.
        hangups = stack.enter_context(trio.open_signal_receiver(signal.SIGHUP))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # The command has held it back so far.
        (await stack.enter_async_context(background())).start_soon(_pull_at_each, hangups, trigger)
        workshop = Workshop(await stack.enter_async_context(background()), more_tools)
        parts = await workshop.make(settings)
        log_findings(settings.findings)
        create_workspaces(settings)
        signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
        exit_nursery = await stack.enter_async_context(background())
        node = None
        if settings.config.cluster is not None:
            from gateway.cluster.node import Node

            node = Node(settings)
        (collector := Collector()).install()
        running = await stack.enter_async_context(
            open_gateway(settings, parts.specs, parts.adapters, node=node)
        )
        exit_nursery.start_soon(collector.watch, lambda: _load_of(running))
        upkeep = await stack.enter_async_context(background())
        await workshop.put_to_use(parts, running, upkeep)
        shared = token or tokens.generated_token(settings.state_dir)
        location = await stack.enter_async_context(listening(running, port, shared))
        end_handover(settings.state_dir)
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
        reloader = Reloader(running, workshop, parts, watcher, upkeep, os.environ, given_token)
        del parts  # A reload is to free them.
        async with background() as reloading:
            reloading.start_soon(reloader.run, trigger)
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


async def _pull_at_each(signals: AsyncIterator[int], trigger: Trigger) -> None:
    async for _ in signals:
        trigger.pull()


def _load_of(running: Gateway) -> int:
    agents = running.host.inspect().agents
    return len(running.broadcast.subscribers) + sum(agent.live_sessions for agent in agents)


async def _exit_at_next_signal(signals: AsyncIterator[int]) -> None:
    os._exit(128 + await anext(signals))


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
