"""A reload: read the config, make new parts of it, and swap them in. Up to the swap, a mistake changes nothing.

A reload stores no settings. After a kill at any point of it, the next start reads the same files.
"""

from collections.abc import Mapping
from typing import Literal

import trio

import actors
from gateway.channels.adapter import Adapter
from gateway.config.problems import ConfigError, Findings
from gateway.config.settings import Settings, load_settings
from gateway.logs import follow_logging, log
from gateway.migrate.starter import create_workspaces
from gateway.reload import fixed
from gateway.reload.parts import Parts, Workshop, shared_token
from gateway.reload.watching import Watcher
from gateway.state import Gateway, Reload
from gateway.tasks import background

Cause = Literal["edit", "signal"]


class Trigger:
    """Any number of signals during a reload cause one more."""

    def __init__(self) -> None:
        self._pulled = trio.Event()

    def pull(self) -> None:
        self._pulled.set()

    async def wait(self) -> None:
        await self._pulled.wait()
        self._pulled = trio.Event()


class Reloader:
    """`environ` is the process's own, and `token` the one from its command line, if any."""

    def __init__(
        self,
        running: Gateway,
        workshop: Workshop,
        parts: Parts,
        watcher: Watcher,
        upkeep: trio.Nursery,
        environ: Mapping[str, str],
        token: str | None = None,
    ) -> None:
        self._running, self._workshop, self._parts, self._watcher = running, workshop, parts, watcher
        self._upkeep, self._environ, self._token = upkeep, environ, token
        self._fixed = fixed.fixed_values(parts.settings, token)
        self._thread = trio.CapacityLimiter(1)

    async def run(self, trigger: Trigger) -> None:
        async with trio.open_nursery() as self._retiring:
            while True:
                await self._reload(await self._next_cause(trigger))

    async def _next_cause(self, trigger: Trigger) -> Cause:
        cause: Cause = "edit"

        async def watch() -> None:
            await self._watcher.wait_for_edit()
            nursery.cancel_scope.cancel()

        async with background() as nursery:
            nursery.start_soon(watch)
            await trigger.wait()
            cause = "signal"
        return cause

    async def _reload(self, cause: Cause) -> None:
        running, problems = self._running, list[str]()
        outcome: Literal["applied", "refused", "held"] = "refused"
        needs_restart = running.last_reload.needs_restart if running.last_reload else []
        try:
            settings = await trio.to_thread.run_sync(self._read, limiter=self._thread, abandon_on_cancel=True)
            wanted = fixed.fixed_values(settings, self._token)
            if cause == "edit" and settings.config.gateway.reload.mode == "off":
                outcome = "held"
                log.info(
                    'The config has changed, and gateway.reload.mode is "off". To apply it, send SIGHUP.'
                )
            else:
                await self._apply(fixed.as_started(settings, running.settings))
                outcome = "applied"
                log.info("Reloaded %s", settings.findings.file)
            needs_restart = [key for key, value in wanted.items() if self._fixed.get(key) != value]
        except ConfigError as error:
            is_included = error.file != running.settings.findings.file
            problems = [f"{error.file}: {one}" if is_included else str(one) for one in error.problems]
            log.error("The config was not reloaded, and the earlier one stays in effect. %s", error)
        except actors.TrioclawError as error:
            problems = [str(error)]
            log.error("The config was not reloaded, and the earlier one stays in effect. %s", error)
        except Exception as error:  # noqa: BLE001 - no edit may end a gateway that is serving
            problems = [f"It failed with {type(error).__name__}. See the gateway's log."]
            actors.report_failure("Reloading the config", error)
        if needs_restart and not problems:
            log.warning("These keys take effect only after a restart: %s", ", ".join(needs_restart))
        count = running.last_reload.count + 1 if running.last_reload else 1
        running.last_reload = Reload(count, running.host.now(), outcome, problems, needs_restart)
        running.audit.record("reload", cause=cause, status=outcome)

    def _read(self) -> Settings:
        before, watcher = self._running.settings, self._watcher
        watcher.look_before_reading()
        watcher.refuse_if_emptied()
        settings = load_settings(before.state_dir, self._environ, before.findings.file)
        watcher.add(settings)
        shared_token(settings, self._token)
        settings.findings.raise_errors()
        return settings

    async def _apply(self, settings: Settings) -> None:
        running, old = self._running, self._parts
        new = await self._workshop.make(settings, old)
        try:
            await trio.to_thread.run_sync(create_workspaces, settings, limiter=self._thread)
            new.mcp.attach(running.host)  # A new agent's turns resume as soon as the swap is made.
            replaced = await running.change(settings, new.specs, new.adapters)
        except BaseException:
            new.close(kept=old)
            raise
        self._parts = new
        self._watcher.note_in_effect()
        self._retiring.start_soon(self._retire, old, new, replaced)
        if settings.config.logging != old.settings.config.logging:
            follow_logging(settings.config.logging)
        log_findings(settings.findings, old.settings.findings)
        await self._workshop.put_to_use(new, running, self._upkeep)

    async def _retire(self, old: Parts, new: Parts, replaced: list[Adapter]) -> None:
        await self._running.host.wait_for_old_turns()
        old.close(kept=new)
        for adapter in replaced:
            await adapter.aclose()


def log_findings(findings: Findings, earlier: Findings | None = None) -> None:
    """Those that `earlier` had too are in the log already."""
    for warning in findings.warnings:
        if earlier is None or warning not in earlier.warnings:
            log.warning("%s", warning)
    for line in findings.dotenv_lines:
        if earlier is None or line not in earlier.dotenv_lines:
            log.info("%s", line)
    if ignored := [key for key in findings.ignored if earlier is None or key not in earlier.ignored]:
        log.info("Ignored in %s: %s", findings.file.name, ", ".join(ignored))
