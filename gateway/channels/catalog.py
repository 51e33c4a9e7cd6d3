"""From the config to the adapters."""

from importlib import import_module

from gateway.channels.adapter import Adapter, Unconfigured
from gateway.config.channels import SERVICES, accounts
from gateway.config.settings import Settings

IS_OFF = "This channel is off."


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
            settings.findings.warn(f"{account.path}.{error.args[0]}", f"{error.args[1]} {IS_OFF}")
    return adapters


def accounts_off(settings: Settings) -> dict[tuple[str, str], str]:
    """By channel and account, the mistakes that keep it off. Call it after `make_adapters`, which finds them."""
    warnings, found = settings.findings.warnings, {}
    if not warnings:
        return {}
    for account in accounts(settings.config.channels):
        own = [one for one in warnings if one.path.rpartition(".")[0] == account.path]
        if why := [str(one) for one in own if one.message.endswith(IS_OFF)]:
            found[account.channel_and_account] = " ".join(why)
    for (
        service
    ) in SERVICES:  # The check of the config drops a lenient service that has a mistake anywhere in it.
        if why := [str(one) for one in warnings if one.message.endswith(f" channels.{service} is ignored.")]:
            found[service, "default"] = " ".join(why)
    return found
