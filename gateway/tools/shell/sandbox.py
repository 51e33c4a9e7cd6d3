"""What a confined command sees of this machine, as bubblewrap's arguments. It looks at files, so it blocks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from stat import S_ISLNK
from typing import Literal

import actors
from gateway.config.sandbox import ISOLATION, NO_NESTING, Bubblewrap, is_inside, resolved
from gateway.tools.shell.child import Launch

Access = Literal["none", "ro", "rw"]
Kind = Literal["system", "ro", "rw", "scratch", "hidden"]

SYSTEM = ("/usr", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
ETC = """
    alternatives ca-certificates crypto-policies debian_version fonts gai.conf group host.conf hosts ImageMagick-* java*
    ld.so.* locale.alias localtime magic mime.types nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs
    pki/tls/cert.pem protocols python3* resolv.conf services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone
"""
"""The rest of /etc holds keys and passwords, all of which a gateway that is root could read."""
PRIVATE = ("/usr/local/etc", "/usr/etc")
SCRATCH = Path("/tmp")


class View:
    """The mounts of one command, by their real paths.

    `workspaces` are all the places where agents write. A link in one of those is never followed to a mount's source.
    """

    def __init__(
        self,
        workspace: Path,
        access: Access,
        readable: Sequence[Path],
        private: Sequence[Path],
        workspaces: Sequence[Path],
    ) -> None:
        self.workspace = workspace
        self._mounts: dict[Path, Kind] = {SCRATCH: "scratch"}
        self._links: dict[Path, Path] = {}
        for path in _system_paths():
            if path.parent == Path("/") and path.is_symlink():
                self._links[path] = path.resolve()
            else:
                self._mounts[path] = "system"
        hidden_inside = [one for one in map(Path, map(os.path.realpath, private)) if workspace in one.parents]
        for written in readable:
            if (real := resolved(written, workspaces)) is None or not os.path.exists(real):
                continue
            comes_with_workspace = real.is_relative_to(workspace) and not is_inside(
                real.parent, hidden_inside
            )
            if not comes_with_workspace:
                self._mounts[real] = "ro"
                self.link(written, real)
        self._mounts[workspace] = "hidden" if access == "none" else access
        self.hides_in_workspace = False
        of_others = [one for one in workspaces if self._kind_at(one) == "system" and one == one.resolve()]
        # Outer ones first, since hiding those may hide the rest.
        for written in sorted([*private, *of_others, *map(Path, PRIVATE)], key=os.path.realpath):
            self._hide(written, workspaces)

    def link(self, written: Path, real: Path) -> None:
        """The model knows a folder by its written name, so that must lead there too."""
        if (name := Path(os.path.abspath(written))) != real:
            self._links[name] = real

    def shows(self, path: Path) -> bool:
        return self._kind_at(path) in ("system", "ro", "rw")

    def launch(
        self,
        bubblewrap: Bubblewrap,
        options: list[str],
        opened: ExitStack,
        files: Mapping[str, int] | None = None,
    ) -> Launch:
        """`options` end with the command. The descriptors stay open as long as `opened`.

        Each of `files` is a path, and a descriptor whose content is to be there.
        """
        if self.hides_in_workspace and not bubblewrap.stops_nesting:
            raise actors.ToolError(
                "The gateway's own files lie in the workspace, and this bubblewrap cannot keep them hidden there. "
                "The operator must move the workspace, or install bubblewrap 0.8 or later."
            )
        argv = [str(bubblewrap.path), *ISOLATION, *([NO_NESTING] if bubblewrap.stops_nesting else [])]
        descriptors, sealed = [], ["/proc"]  # Root could change the kernel's settings in /proc/sys.
        for path, kind in sorted(self._mounts.items()):
            if kind == "system":
                argv += ["--ro-bind-try", str(path), str(path)]
            elif kind in ("ro", "rw"):
                descriptors.append(_open(path, opened))
                argv += ["--bind-fd" if kind == "rw" else "--ro-bind-fd", str(descriptors[-1]), str(path)]
            elif kind == "hidden" and not path.is_dir():
                argv += ["--ro-bind", os.devnull, str(path)]
            else:
                argv += ["--tmpfs", str(path)]
                sealed += [str(path)] if kind == "hidden" else []
        for name, real in self._links.items():
            is_covered = any(other in name.parents for other in self._links) or is_inside(real, [name])
            if (
                not self.shows(name)
                and not is_covered
                and not any(name in one.parents for one in self._mounts)
            ):
                argv += ["--symlink", str(real), str(name)]
        if Path("/") not in self._mounts:  # Or the mount points would be made on the real disk.
            for file, descriptor in (files or {}).items():
                descriptors.append(descriptor)
                argv += ["--ro-bind-data", str(descriptor), file]
        argv += ["--proc", "/proc", "--dev", "/dev"]
        for path_name in sealed if Path("/") in self._mounts else [*sealed, "/"]:
            argv += ["--remount-ro", path_name]
        return Launch([*argv, *options], descriptors=descriptors)

    def _kind_at(self, path: Path) -> Kind | None:
        return next((self._mounts[one] for one in (path, *path.parents) if one in self._mounts), None)

    def _hide(self, written: Path, workspaces: Sequence[Path]) -> None:
        if (path := resolved(written, workspaces)) is None:
            raise actors.ToolError(
                f"The way to {written} leads through a link in a workspace, which a command could replace. "
                "The operator must move one of them."
            )
        if path == self.workspace or path == Path("/") or not self.shows(path) or not os.path.exists(path):
            return
        if self._kind_at(path) == "rw":
            # A mount point cannot be renamed. A folder above it could, and the next command would then see into it.
            self.hides_in_workspace = True
            for folder in path.parents:
                if folder.is_relative_to(self.workspace):
                    self._mounts.setdefault(folder, "rw")
        self._mounts[path] = "hidden"


def _system_paths() -> Iterator[Path]:
    yield from (Path(name) for name in SYSTEM if os.path.exists(name))
    for pattern in ETC.split():
        with suppress(OSError):
            yield from Path("/etc").glob(pattern)


def _open(path: Path, opened: ExitStack) -> int:
    """A descriptor of exactly this path. A name could be made a link between our check and bubblewrap's mount."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    opened.callback(os.close, descriptor)
    if os.readlink(f"/proc/self/fd/{descriptor}") != str(path) or S_ISLNK(os.fstat(descriptor).st_mode):
        raise actors.ToolError(
            f"{path} has become a link, so the command was not run. The operator must mend that."
        )
    return descriptor
