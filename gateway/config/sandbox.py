"""Whether this machine can confine an agent's commands, and which paths no agent can have tampered with.

All of it blocks.
"""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.config.agents import workspace_of
from gateway.config.exec import ExecOptions, Mode, exec_options
from gateway.config.settings import Settings

LINKS_MAX = 40
PROBE_WITHIN_S = 20
ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent")
NO_NESTING = "--disable-userns"


@dataclass(frozen=True)
class Bubblewrap:
    path: Path
    stops_nesting: bool
    """Whether it can keep a command from making namespaces of its own."""


@dataclass(frozen=True)
class ExecStatus:
    mode: Mode
    network: bool
    """Whether commands reach the network, as unconfined ones always do."""
    confined: bool
    runs: bool
    """Whether any command can run."""
    problem: str
    """Why commands are not confined, with the cure. Empty if they are."""


_working: dict[Path, Bubblewrap] = {}
"""A failure is not remembered, since it may pass, and bubblewrap may be installed meanwhile."""


def exec_status(settings: Settings, agent_id: str) -> ExecStatus:
    """For an agent that has `exec`. It tries bubblewrap out."""
    options = exec_options(settings, agent_id)
    found = sandbox_for(settings, options)
    if isinstance(found, Bubblewrap):
        return ExecStatus(options.mode, options.network, True, options.mode != "deny", "")
    return ExecStatus(options.mode, True, False, may_run_unconfined(options, options.mode), found)


def may_run_unconfined(options: ExecOptions, mode: Mode) -> bool:
    return mode != "deny" and not options.needs_sandbox and (mode == "ask" or options.unconfined)


def sandbox_for(settings: Settings, options: ExecOptions) -> Bubblewrap | str:
    """A bubblewrap that works, or why there is none."""
    if options.unconfined:
        return "tools.exec.unconfined is set. Remove it to use bubblewrap."
    workspaces = real_workspaces(settings)
    for folder in settings.environ.get("PATH", os.defpath).split(os.pathsep):
        path = trusted(Path(folder, "bwrap"), workspaces) if os.path.isabs(folder) else None
        if path is not None and is_program(path):
            return _working.get(path) or _probe(path)
    return "bubblewrap is not installed. Install it, as with: apt install bubblewrap"


def real_workspaces(settings: Settings) -> list[Path]:
    """Where agents write: the workspaces of all, as they are written and with their links resolved."""
    written = sorted(
        {Path(os.path.abspath(workspace_of(settings, agent_id))) for agent_id in settings.agents}
    )
    found = list(written)
    for path in written:  # Outer ones first: a link that is planted in one must not make /usr a workspace.
        if (real := resolved(path, found)) is not None and real != path:
            found.append(real)
    return found


def agents_holding(settings: Settings, path: Path) -> list[str]:
    """Those in whose workspace `path` lies. The state folder is closed even to a workspace above it."""
    state, real = settings.state_dir.resolve(), path.resolve()
    holders = []
    for agent_id in settings.agents:
        workspace = workspace_of(settings, agent_id).resolve()
        is_closed = state.is_relative_to(workspace) and real.is_relative_to(state)
        if real.is_relative_to(workspace) and not is_closed:
            holders.append(agent_id)
    return holders


def resolved(path: Path, workspaces: Sequence[Path]) -> Path | None:
    """`path` with its links resolved. None if one of those lies in a workspace, where it may have been planted."""
    done, ahead, links = Path("/"), list(reversed(path.absolute().parts[1:])), 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            done = done.parent
        elif not os.path.islink(done / part):
            done /= part
        elif is_inside(done, workspaces) or (links := links + 1) > LINKS_MAX:
            return None
        else:
            target = done / os.readlink(done / part)
            done = Path("/")
            ahead += reversed(target.parts[1:])
    return done


def trusted(path: Path, workspaces: Sequence[Path]) -> Path | None:
    """Like `resolved`, and None also if it ends in a workspace."""
    real = resolved(path, workspaces)
    return None if real is None or is_inside(real, workspaces) else real


def is_inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _probe(path: Path) -> Bubblewrap | str:
    failure = _failure(path, NO_NESTING)
    stops_nesting = failure is None
    if failure is not None and (failure := _failure(path)) is not None:
        return (
            f"{path} cannot make a sandbox ({failure}). It needs user namespaces and the option --bind-fd: "
            "update it, and let this user or container make namespaces."
        )
    _working[path] = Bubblewrap(path, stops_nesting)
    return _working[path]


def _failure(path: Path, *more: str) -> str | None:
    root = os.open("/", os.O_RDONLY)
    mounts = ["--ro-bind-fd", str(root), "/", "--proc", "/proc", "--dev", "/dev"]
    try:
        tried = subprocess.run(
            [path, *ISOLATION, *more, *mounts, "/bin/sh", "-c", "echo confined"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            pass_fds=[root],
            timeout=PROBE_WITHIN_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return error.strerror if isinstance(error, OSError) else "it hangs"
    finally:
        os.close(root)
    if tried.stdout == b"confined\n":
        return None
    return " ".join(tried.stderr.decode(errors="replace").split())[:200] or f"exit code {tried.returncode}"
