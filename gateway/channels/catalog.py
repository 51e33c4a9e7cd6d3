"""From the config to the adapters."""

from importlib import import_module

from gateway.channels.adapter import Adapter, Unconfigured
from gateway.config.channels import accounts
from gateway.config.settings import Settings


def adapter_class(service: str) -> type[Adapter]:
    """It is imported here, so that a start does not pay for the services that are not in use."""
    found: type[Adapter] = getattr(import_module(f"gateway.channels.{service}"), service.title())
    return found


def make_adapters(settings: Settings) -> list[Adapter]:
    """Opens no connection. An account that cannot be used is a warning: it must not keep the others from working."""
    adapters = []
    for account in accounts(settings.config.channels):
        try:
            adapters.append(adapter_class(account.service)(account, settings))
        except Unconfigured as error:
            settings.findings.warn(f"{account.path}.{error.args[0]}", f"{error.args[1]} This channel is off.")
    return adapters
