"""Between an import and the gateway's first start, OpenClaw may go on running the imported jobs.

So until a gateway has served, whoever opens the stores first looks at what OpenClaw has run.
"""

import os
from contextlib import suppress
from pathlib import Path

from gateway.migrate.ledger import JOB_SOURCES, job_sources


def skip_what_openclaw_ran(state_dir: Path) -> None:
    """Blocking. Call it before the host is opened, since it takes the folder's lock."""
    for source in filter(os.path.isdir, job_sources(state_dir)):
        from gateway.migrate.jobs import catch_up  # Few starts need it.

        catch_up(state_dir, source)


def end_handover(state_dir: Path) -> None:
    """Call it once the gateway listens. A start that fails, as on a port that OpenClaw holds, does not count."""
    with suppress(OSError):
        (state_dir / JOB_SOURCES).unlink()
