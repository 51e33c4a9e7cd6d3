"""Whether a command runs at once, needs approval or is refused, and on what terms.

A call is judged twice: when the model makes it, and when it is to start, which may be after a restart with another
config. It runs only if it then needs no approval, or if a person has approved exactly the terms that it would get.
"""

import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import trio

import actors
from gateway.access import exec_rules
from gateway.access.exec_rules import Policy
from gateway.config import tools
from gateway.config.agents import workspace_of
from gateway.config.exec import ExecOptions, Mode, Rule, mode_of, strictest
from gateway.config.problems import Findings
from gateway.config.sandbox import (
    Bubblewrap,
    is_inside,
    may_run_unconfined,
    real_workspaces,
    resolved,
    sandbox_for,
)
from gateway.config.secret_files import secret_files
from gateway.config.settings import Settings
from gateway.config.skills import skill_folders
from gateway.config.source import files_of
from gateway.skills.library import skill_environment
from gateway.tools.shell import allowlist, attachments
from gateway.tools.shell.child import Launch
from gateway.tools.shell.question import owners_chat, question, visible, with_env
from gateway.tools.shell.request import Request
from gateway.tools.shell.sandbox import SCRATCH, Access, View

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PASSED_ON = ("LANG", "LC_ALL", "TZ")


@dataclass(frozen=True)
class Plan:
    request: Request
    cwd: Path
    script: str
    search: list[Path]
    sandbox: tuple[Bubblewrap, View] | None
    terms: str
    """Its folder and its confinement, in words."""
    asks: bool
    grant: Rule | None
    """What allow-always would store."""
    input_mode: Mode
    """`full` if the model may write to it freely. Input can be code, as it is to a shell."""

    @property
    def details(self) -> dict[str, Any]:
        """What is approved, in the fields of OpenClaw's request."""
        return {
            "command": visible(with_env(self.request.command, self.request.env)),
            "cwd": visible(str(self.cwd)),
            "envKeys": sorted(self.request.env),
            "host": "sandbox" if self.sandbox else "gateway",
            "warningText": self.terms,
        }


class Gate:
    def __init__(self, settings: Settings, agent_id: str, options: ExecOptions) -> None:
        self.options, self.agent_id, self._settings = options, agent_id, settings
        self.has_process = tools.permits(settings, agent_id, "process")
        self._may_write = tools.permits(settings, agent_id, "write")
        self._write_is_guarded = tools.is_guarded(settings, agent_id, "write")
        agent, defaults = settings.agents[agent_id], settings.config.agents.defaults
        access = agent.sandbox.workspace_access or defaults.sandbox.workspace_access or "none"
        self._hides_workspace = tools.is_sandboxed(settings, agent) and access == "none"
        self._readable = [*skill_folders(settings, agent_id), *options.path_prepend, *options.read_paths]
        self._home = settings.environ.get("HOME") or os.path.expanduser("~")
        self._private = [settings.state_dir, Path(self._home), *_config_files(settings.findings)]
        self._private += secret_files(settings)

    async def plan(self, request: Request, ctx: actors.ToolContext) -> Plan:
        """Raises `ToolError` for a command that may not run, whoever approves."""
        stored = exec_rules.decoded(await ctx.deps.read(exec_rules.FILE)).policies(self.agent_id)
        asked, spec = ctx.approval is not None, ctx.host.spec(self.agent_id)
        try:
            return await trio.to_thread.run_sync(self._plan, request, stored, ctx.authority, asked, spec)
        except OSError as error:
            raise actors.ToolError(f"The command cannot be started: {error.strerror}.") from None

    async def approval(self, plan: Plan, ctx: actors.ToolContext) -> actors.Approval:
        text = question("Run this command?", with_env(plan.request.command, plan.request.env), plan.terms)
        # A grant would put an incognito thread's command on disk.
        offers_always = plan.grant is not None and not actors.is_incognito(ctx.session.key)
        return await self.ask(text, plan.details, ctx, offers_always=offers_always)

    async def ask(
        self, text: str, details: dict[str, Any], ctx: actors.ToolContext, *, offers_always: bool = False
    ) -> actors.Approval:
        approvers: tuple[actors.Route, ...] = ()
        author = ctx.authority.author
        own_chat = author.chat if author and author.depth else ctx.route  # A job's route may be anyone's.
        if not actors.is_incognito(ctx.session.key) and (own_chat is None or ctx.authority.role != "owner"):
            approvers = self.options.approvers or await owners_chat(self._settings, ctx)
        return actors.Approval(
            text=text,
            timeout_s=self.options.approval_timeout_s,
            offers_always=offers_always,
            approvers=approvers,
            details=details,
        )

    def launch(self, plan: Plan, opened: ExitStack, files: dict[str, bytes]) -> Launch:
        """Blocking. The model's variables are set last, so that they reach neither the keeper nor bubblewrap."""
        request, environ = plan.request, self._settings.environ
        env = {
            "LANG": "C.UTF-8",
            **{name: environ[name] for name in PASSED_ON if name in environ},
            "PATH": os.pathsep.join(map(str, plan.search)),
            "HOME": str(SCRATCH) if plan.sandbox else self._home,
            "TERM": "xterm" if request.pty else "dumb",
            "OPENCLAW_SHELL": "exec",
            **request.env,
        }
        attached = attachments.opened_in_memory(files, opened)
        script = plan.script if plan.sandbox else attachments.with_descriptors(plan.script, attached)
        argv = [shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh", "-c", "--", script]
        if request.pty and (setsid := shutil.which("setsid", path=SYSTEM_PATH)):
            argv = [setsid, "--ctty", "--wait", *argv]  # Or Ctrl-C would reach nobody.
        argv = ["/usr/bin/env", *(f"{name}={value}" for name, value in env.items()), *argv]
        granted = skill_environment(self._settings, self.agent_id) if self.options.skill_env else {}
        if plan.sandbox is None:
            return Launch(argv, plan.cwd, list(attached.values()), granted=granted)
        bubblewrap, view = plan.sandbox
        network = ["--share-net"] if self.options.network else []
        return replace(
            view.launch(bubblewrap, [*network, "--chdir", str(plan.cwd), *argv], opened, attached),
            granted=granted,
        )

    def _plan(
        self,
        request: Request,
        stored: list[Policy],
        authority: actors.Authority,
        asked: bool,
        spec: actors.AgentSpec,
    ) -> Plan:
        options = self.options
        mode = strictest([options.mode, *(mode_of(one.security, one.ask) for one in stored)])
        always_asks = options.always_asks or "always" in (request.ask, *(one.ask for one in stored))
        if mode == "deny":
            raise actors.ToolError("Commands are switched off by the stored exec approvals.")
        may_write = self._may_write and authority.allows("write")
        found = sandbox_for(self._settings, options)
        if isinstance(found, str):
            self._refuse_unconfined(request, mode, may_write, found)
            always_asks = always_asks or mode == "ask" or self._write_is_guarded

        workspaces = real_workspaces(self._settings)
        workspace = self._workspace(workspaces)
        cwd = Path(os.path.realpath(workspace / request.workdir))
        path = self._settings.environ.get("PATH", SYSTEM_PATH) if isinstance(found, str) else SYSTEM_PATH
        search = [*options.path_prepend, *(Path(one) for one in path.split(os.pathsep) if os.path.isabs(one))]
        plain = None
        if mode != "full" and not request.env and not request.pty:
            plain = allowlist.as_plain(request.command, cwd, workspace, search, workspaces)
        rules = [*options.allowlist, *(rule for one in stored for rule in one.allowlist)]
        is_listed = plain is not None and plain.is_listed(rules, options.safe_bins)
        passes = mode == "full" or is_listed or (plain is not None and plain.is_granted(rules))
        if mode == "allowlist" and not passes:
            raise actors.ToolError(allowlist.refusal(rules))
        asks = always_asks or not passes

        sandbox, confinement = None, "It is unconfined: it can do all that the gateway's user can."
        if isinstance(found, Bubblewrap):
            writes = may_write and (asks or asked or not self._write_is_guarded)
            access: Access = "none" if self._hides_workspace else "rw" if writes else "ro"
            view = View(workspace, access, self._shown(spec), self._private, workspaces)
            view.link(workspace_of(self._settings, self.agent_id), workspace)
            sandbox, confinement = (found, view), _confinement(access, options.network)
        if not cwd.is_dir() or (sandbox and cwd not in (workspace, SCRATCH) and not sandbox[1].shows(cwd)):
            raise actors.ToolError(
                "workdir is no folder that the command can see. Name one in the workspace."
            )
        may_grant = plain is not None and not always_asks and not (may_write and self._write_is_guarded)
        return Plan(
            request,
            cwd,
            plain.script if plain and passes else request.command,
            search,
            sandbox,
            f"In {visible(str(cwd))}. {confinement}",
            asks,
            plain.grant(request.command) if plain and may_grant else None,
            input_mode="ask" if always_asks else "full" if is_listed else mode,
        )

    def _shown(self, spec: actors.AgentSpec) -> list[Path]:
        """A skill's folder may be a link to a place outside the folders that hold the skills."""
        skills = spec.readable_folders() if callable(spec.readable_folders) else spec.readable_folders
        return self._readable + [folder for folder in skills if not is_inside(folder, self._readable)]

    def _refuse_unconfined(self, request: Request, mode: Mode, may_write: bool, why: str) -> None:
        if self.options.needs_sandbox or request.host == "sandbox":
            raise actors.ToolError(f"The command must run in a sandbox, and there is none: {why}")
        if not may_run_unconfined(self.options, mode):
            raise actors.ToolError(
                f"The command was not run, since there is no sandbox: {why}\n"
                f"To do without one in the mode {mode}, the operator must set tools.exec.unconfined: true."
            )
        if mode != "ask" and not may_write:
            raise actors.ToolError(
                "An unconfined command could write files, and write is not allowed here. "
                "The operator must allow write, or use the sandbox."
            )

    def _workspace(self, workspaces: list[Path]) -> Path:
        real = resolved(workspace_of(self._settings, self.agent_id), workspaces)
        if real is None:
            raise actors.ToolError(
                "The way to the workspace leads through a link in another workspace. The operator must mend that."
            )
        if real == self._settings.state_dir.resolve():
            raise actors.ToolError(
                "The workspace is the state folder itself. The operator must choose another."
            )
        real.mkdir(parents=True, exist_ok=True)
        return real


@lru_cache(1)
def _config_files(findings: Findings) -> list[Path]:
    """Each loading of the config has its own `findings`. So the files are read once for all agents, and never stale."""
    return [file for file, _ in files_of(findings.file)] if findings.file.exists() else []


def _confinement(access: Access, network: bool) -> str:
    workspace = {"none": "no workspace", "ro": "a read-only workspace", "rw": "a writable workspace"}[access]
    return f"It runs in the sandbox, with {workspace} and {'the' if network else 'no'} network."
