"""What is known about common programs: which run others, and which only filter their input."""

import re
from collections.abc import Sequence

SAFE_BINS = {
    "head": r"-[nc] ?-?\d+|-\d+|",
    "tail": r"-[nc] ?\+?\d+|-\d+|",
    "wc": r"(-[lwcm]+ ?)*",
    "uniq": r"(-[cdui]+ ?)*",
    "cut": r"((-d ?.|-[fcb] ?[0-9,-]+|-s)( |$))+",
    "tr": r".*",
}
"""For each filter, the arguments with which it reads nothing but its standard input."""

_LAUNCHERS = """
    ash bash busybox bwrap chroot chrt command csh dash doas env eval exec fish flock gdb ionice ksh ld.so ld-linux
    ltrace mksh nice nohup nsenter parallel pkexec prlimit rbash run-parts runuser screen script setarch setpriv setsid
    sg sh stdbuf strace su sudo systemd-run taskset tcsh time timeout tmux toybox unshare watch xargs zsh
"""
_INTERPRETERS = """
    ansible awk bun bundle cargo cc clang cmake composer deno docker dotnet ed emacs ex expect g++ gawk gcc gem git
    go gradle irb java julia just less lua luajit make man mawk mvn nano nawk ninja node nodejs nox npm npx nvim
    osascript perl php pip pipx pnpm podman poetry pwsh pypy pytest python r rake rscript rsync ruby scp sed sqlite ssh
    tar tclsh tox ts-node tsx uv uvx vi vim yarn
"""
_SUFFIX = r"(?:[-.0-9].*)?"
"""As in python3.12 or vim.tiny."""
_ACTIONS = {
    "fd": r"-\w*[xX]|--exec",
    "fdfind": r"-\w*[xX]|--exec",
    "find": r"-(exec|ok|delete|fprint|fls)",
    "rg": r"--(pre|hostname-bin)(=|$)",
    "sort": r"--co",
    "split": r"--f",
}
"""How the options begin with which an everyday program runs another. GNU takes `--co` for `--compress-program`."""


def is_launcher(name: str) -> bool:
    """Whether the program's purpose is to run the command that it is given."""
    return _is_among(name, _LAUNCHERS)


def is_runner(name: str) -> bool:
    """Whether the program runs code from its arguments or from files. The same words can then do anything."""
    return is_launcher(name) or _is_among(name, _INTERPRETERS)


def has_action(name: str, arguments: Sequence[str]) -> bool:
    """Whether these arguments make a program do more than whoever listed it would think."""
    return name in _ACTIONS and any(re.match(_ACTIONS[name], argument) for argument in arguments)


def _is_among(name: str, names: str) -> bool:
    return re.fullmatch(f"(?:{'|'.join(map(re.escape, names.split()))}){_SUFFIX}", name.lower()) is not None
