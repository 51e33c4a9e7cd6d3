"""From the config to the adapters."""

from gateway.channels.adapter import Adapter, Unconfigured
from gateway.channels.bridge import Bridge
from gateway.channels.matrix import Matrix
from gateway.channels.slack import Slack
from gateway.channels.telegram import Telegram
from gateway.config.channels import accounts
from gateway.config.settings import Settings

ADAPTERS: dict[str, type[Adapter]] = {
    "telegram": Telegram,
    "slack": Slack,
    "matrix": Matrix,
    "bridge": Bridge,
}


def make_adapters(settings: Settings) -> list[Adapter]:
    """Opens no connection. An account that cannot be used is a warning: it must not keep the others from working."""
    adapters = []
    for account in accounts(settings.config.channels):
        try:
            adapters.append(ADAPTERS[account.service](account, settings))
        except Unconfigured as error:
            settings.findings.warn(f"{account.path}.{error.args[0]}", f"{error.args[1]} This channel is off.")
    return adapters
