"""The files beside the config from which secrets are read."""

import os
from pathlib import Path

from gateway.config.channels import accounts
from gateway.config.environment import dotenv_files
from gateway.config.settings import Settings


def secret_files(settings: Settings) -> list[Path]:
    """The `.env` files, token files and files of `secrets.providers` that exist."""
    tokens = [one.keys.token_file for one in accounts(settings.config.channels)]
    files = [*dotenv_files(settings.state_dir), *settings.secrets.files]
    files += [settings.path(written) for written in tokens if written]
    return [file for file in files if os.path.isfile(file)]
