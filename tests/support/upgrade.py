"""A gateway with unfinished work of every kind: how a release leaves it, and what must become of it."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

from tests.support.process import ROOT, until
from tests.support.served import transcript, turn

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLUSTER_TABLES = ("facts", "leases", "log", "snapshots", "files", "origins")

DIE_IN_MIGRATION = """
import os, signal, sys, apsw
left, begun = int(sys.argv[1]), False

def trace(cursor, sql, values):
    global left, begun
    begun = begun or "CREATE TABLE deletions" in sql
    left -= begun
    if left < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return True

apsw.connection_hooks.append(lambda db: db.set_exec_trace(trace))
from gateway.cli import main
main(["gateway"])
"""


def die_in_migration(statements, environ):
    """Start a gateway that is killed after this many statements of its migration."""
    command = [sys.executable, "-c", DIE_IN_MIGRATION, str(statements)]
    done = subprocess.run(command, cwd=ROOT, env=environ, capture_output=True, text=True, timeout=60)
    assert done.returncode == -9, done.stderr


def load_cluster(db, version):
    for table, lines in json.loads(
        gzip.decompress((FIXTURES / f"cluster-{version}.json.gz").read_bytes())
    ).items():
        db.execute(f"DELETE FROM {table}")
        with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            copy.write(lines)


async def check_finished(client, bridge):
    for run_id in ("interrupted", "queued"):
        assert (await client.call("agent.wait", runId=run_id, timeoutMs=50_000))["status"] == "ok"
    assert await transcript(client, "busy") == [
        line for text in ("hold on", "then this") for line in (f"user: {text}", f"assistant: re: {text}")
    ]
    assert await transcript(client, "done") == ["user: a walrus", "assistant: re: a walrus"]
    assert len((await client.call("sessions.search", query="walrus"))["results"]) == 2
    await until(lambda: bridge.replies("ann"))
    (job,) = (await client.call("cron.list"))["jobs"]
    await client.call("cron.run", id=job["id"])
    await until(lambda: bridge.replies("bob"))
    assert await bridge.replies("ann") == ["re: deliver this"]
    assert set(await bridge.replies("bob")) == {"re: on time"}
    assert await turn(client, "done", "again") == "re: again"
    assert (await client.call("sessions.delete", key="done"))["deleted"]
