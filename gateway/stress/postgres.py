"""A scratch PostgreSQL on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import actors

PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")


def programs() -> Path | None:
    """The folder of `initdb`, which most systems keep off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    return max((path.parent for place in PLACES for path in Path("/").glob(f"{place}/initdb")), default=None)


class Postgres:
    """A running PostgreSQL in a temporary folder, which `close` removes. Every method blocks."""

    def __init__(self) -> None:
        if (folder := programs()) is None:
            raise actors.StateError(
                "A cluster is tried on a scratch PostgreSQL. Install it, with initdb on the PATH."
            )
        self._programs, self._data = folder, Path(tempfile.mkdtemp(prefix="trioclaw-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self._user:
            shutil.chown(self._data, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        password = secrets.token_hex(16)
        self.dsn = f"postgresql://trioclaw:{password}@127.0.0.1:{port}/postgres"
        options = ["--username=trioclaw", "--auth=password", "--no-sync", "--locale=C", "--encoding=UTF8"]
        with tempfile.NamedTemporaryFile("w", buffering=1) as secret:
            secret.write(f"{password}\n")
            if self._user:
                shutil.chown(secret.name, self._user)
            self._run("initdb", *options, f"--pwfile={secret.name}")
        with (self._data / "postgresql.conf").open("a") as config:
            config.write(f"port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
        self.start()

    @property
    def pid(self) -> int:
        return int((self._data / "postmaster.pid").read_text().partition("\n")[0])

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", f"--log={self._data / 'log'}")

    def stop(self) -> None:
        """Stop the server without a checkpoint, so that its next start is a crash recovery."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self._data)

    def _run(self, program: str, *args: str) -> None:
        command = [str(self._programs / program), *args, f"--pgdata={self._data}"]
        done = subprocess.run(command, user=self._user, cwd="/", capture_output=True, text=True)
        if done.returncode:
            raise actors.StateError(f"{program} failed: {actors.one_line(done.stderr, 300)}")
