"""The last step: a file with which the system keeps the gateway running. Starting it is left to the user."""

import os
import plistlib
import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import actors
from gateway.cli.onboard.wizard import Wizard
from gateway.cli.output import say
from gateway.config.problems import ConfigError
from gateway.config.settings import read_settings
from gateway.files import write_private

LABEL = "trioclaw.gateway"

_UNIT = """\
[Unit]
Description=trioclaw gateway
Wants=network-online.target
After=network-online.target

[Service]
ExecStart={command}
ExecReload=/bin/kill -HUP $MAINPID
WorkingDirectory={folder}
{variables}
# Only the gateway gets SIGTERM, so that CLI backends and commands live through its drain.
KillMode=mixed
Restart=always
RestartSec=2
# A bad config will not mend itself.
RestartPreventExitStatus=78
LimitNOFILE=65536

[Install]
WantedBy=default.target
"""


def set_up_service(wizard: Wizard) -> None:
    kind, file = wizard.flags.service, wizard.flags.service_file
    if kind == "none" or not (kind or file or wizard.asks):
        return
    wizard.heading("Service")
    is_asked_for, kind = bool(kind or file), kind or ("launchd" if sys.platform == "darwin" else "systemd")
    file = (file or _usual_place(kind)).expanduser().absolute()
    if not (
        is_asked_for or wizard.confirm(f"Write {file}, so that {kind} keeps the gateway running?", False)
    ):
        return
    text = systemd_unit(wizard.state_dir).encode() if kind == "systemd" else launchd_agent(wizard.state_dir)
    wizard.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    if (old := file.read_bytes() if file.exists() else None) == text:
        say(f"{file} is up to date.")
    else:
        if old is not None:
            say(f"The file that was there is kept as {_keep(file, old)}.")
        write_private(file, text)
        file.chmod(0o644)  # It holds no secret, and systemd warns of a unit that others cannot read.
        say(f"Wrote {file}.")
    _warn_of_shell_variables(wizard)
    say("To start it, now and from now on:")
    if kind == "systemd":
        unit = file.name if file.parent == _usual_place(kind).parent else str(file)
        say(f"  systemctl --user daemon-reload && systemctl --user enable --now {shlex.quote(unit)}")
        say("  loginctl enable-linger   # so that it also runs while you are logged out")
    else:
        say(f"  launchctl bootstrap gui/{os.getuid()} {shlex.quote(str(file))}")


def systemd_unit(state_dir: Path) -> str:
    command, variables = _command(), _variables(state_dir)
    if not all(text.isprintable() for text in (*command, *variables.values())):
        raise actors.Refused(
            "A unit file cannot hold a control character. Check PATH and the state folder's name."
        )
    return _UNIT.format(
        command=" ".join(map(_quoted, command)),
        folder=str(state_dir).replace("%", "%%"),
        variables="\n".join("Environment=" + _quoted(f"{name}={value}") for name, value in variables.items()),
    )


def launchd_agent(state_dir: Path) -> bytes:
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": _command(),
            "WorkingDirectory": str(state_dir),
            "EnvironmentVariables": _variables(state_dir),
            "RunAtLoad": True,
            "KeepAlive": True,
            "ExitTimeOut": 20,  # Longer than the drain.
            "ProcessType": "Interactive",  # Otherwise macOS throttles its CPU and its disk.
            "Umask": 0o077,
            "StandardErrorPath": str(state_dir / "gateway.log"),
        }
    )


def _usual_place(kind: str) -> Path:
    if kind == "launchd":
        return Path.home() / "Library" / "LaunchAgents" / f"{LABEL}.plist"
    return (
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user/trioclaw.service"
    )


def _command() -> list[str]:
    script = Path(sys.executable).with_name("trioclaw")
    # -P keeps Python from importing whatever is in the working directory.
    return [str(script), "gateway"] if script.exists() else [sys.executable, "-P", "-m", "gateway", "gateway"]


def _variables(state_dir: Path) -> dict[str, str]:
    """A service's own PATH is short, and would not find CLI backends or MCP servers."""
    folders = [one for one in dict.fromkeys(os.get_exec_path()) if os.path.isabs(one)]
    return {"TRIOCLAW_STATE_DIR": str(state_dir), "PATH": os.pathsep.join(folders)}


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return word if re.fullmatch(r"[\w/.:=+@-]+", word) else f'"{escaped}"'


def _keep(file: Path, data: bytes) -> Path:
    """Copy it under a name that no earlier copy has."""
    copy, number = file.with_name(f"{file.name}.bak"), 1
    while copy.exists():
        number += 1
        copy = file.with_name(f"{file.name}.bak{number}")
    write_private(copy, data)
    return copy


def _warn_of_shell_variables(wizard: Wizard) -> None:
    here = wizard.settings().findings
    try:
        with chdir(wizard.state_dir):  # Where the service runs, without this folder's .env.
            environ = _variables(wizard.state_dir) | {"HOME": str(Path.home())}
            there = read_settings(wizard.state_dir, environ).findings
        problems = [one for one in (*there.errors, *there.warnings) if one not in here.warnings]
    except ConfigError as error:
        problems = error.problems
    for problem in problems:
        say(
            f"Warning: a service lacks this shell's variables, so put them in {wizard.state_dir / '.env'}. {problem}"
        )
