"""What the parts of one import share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway.migrate.found import Notes
from gateway.migrate.ledger import Ledger


@dataclass(frozen=True)
class Move:
    source: Path
    state_dir: Path
    scratch: Path
    config: Any
    """OpenClaw's, as plain data."""
    ledger: Ledger
    notes: Notes
    dry_run: bool
