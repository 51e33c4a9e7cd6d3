"""The second step: a chat service. Its token is saved once it connects, and then the user pairs with the bot."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import trio

import actors
from gateway.channels.adapter import Adapter, Heard, Unconfigured
from gateway.channels.catalog import adapter_class
from gateway.cli.onboard.pairing import pair
from gateway.cli.onboard.wizard import Change, Flags, Wizard
from gateway.cli.output import say
from gateway.config.channels import accounts
from gateway.config.editing import UNSET
from gateway.config.settings import Settings
from gateway.files import StateFiles

CONNECT_WITHIN_S = 30


@dataclass(frozen=True)
class _Service:
    how: str
    tokens: Mapping[str, str]
    """The config key and the variable of each."""
    url_key: str = "apiRoot"


SERVICES = {
    "telegram": _Service(
        "Send /newbot to @BotFather, and copy the token.", {"botToken": "TELEGRAM_BOT_TOKEN"}
    ),
    "discord": _Service(
        "Create an application at https://discord.com/developers/applications. Under Bot, copy its token and turn "
        "on Message Content Intent. Under OAuth2, invite it to a server of yours.",
        {"token": "DISCORD_BOT_TOKEN"},
    ),
    "slack": _Service(
        "Create an app at https://api.slack.com/apps from the manifest in docs/slack.md, and install it. Copy its "
        "bot token (xoxb-...), and an app-level token (xapp-...) with the scope connections:write.",
        {"botToken": "SLACK_BOT_TOKEN", "appToken": "SLACK_APP_TOKEN"},
    ),
    "matrix": _Service(
        "Register a user for the bot, and copy its access token. Its rooms must have encryption off.",
        {"accessToken": "MATRIX_ACCESS_TOKEN"},
        "homeserver",
    ),
}


def set_up_channel(wizard: Wizard) -> None:
    flags = wizard.flags
    if flags.channel == "none" or not (wizard.asks or flags.channel):
        return
    wizard.heading("Channel")
    if present := sorted({one.service for one in accounts(wizard.settings().config.channels)}):
        say(f"Set up already: {', '.join(present)}. Choose one again to change its token, or to pair.")
    name = flags.channel or wizard.choose("Chat service", [*SERVICES, "none"], "none")
    if name == "none":
        return
    if wizard.asks:
        say(SERVICES[name].how)
    while (choice := _attempt(wizard, flags, name)) == "retry":
        flags = replace(flags, token=None, app_token=None)
    if choice == "save" and (adapter := _adapter(wizard.settings(), name)).config.pairs:
        pair(wizard, adapter)


def _attempt(wizard: Wizard, flags: Flags, name: str) -> str:
    try:
        change = _change_for(wizard, flags, name)
        adapter = _adapter(wizard.preview(change), name)
    except actors.Refused as error:
        return wizard.after_failure(str(error), can_save=False)
    choice = "save"
    if not flags.no_test:
        say(f"Connecting to {name.title()}...")
        if problem := trio.run(_try_connecting, adapter):
            choice = wizard.after_failure(problem, can_save=True)
        else:
            say("Connected.")
    if choice == "save":
        wizard.save(change)
    return choice


def _change_for(wizard: Wizard, flags: Flags, name: str) -> Change:
    service, settings, change = SERVICES[name], wizard.settings(), Change()
    section = ("channels", name)
    written = wizard.written(*section) or {}
    if not isinstance(written, dict) or written.get("accounts"):
        raise actors.Refused(f"channels.{name} is not one plain account. Change it with: trioclaw config set")
    url = flags.channel_url
    if name == "matrix":
        known = written.get("homeserver") or settings.environ.get("MATRIX_HOMESERVER", "")
        url = url or wizard.ask("Homeserver, such as https://matrix.example.org", known)
    if url:
        change.keys[*section, service.url_key] = url
    for (key, variable), given in zip(service.tokens.items(), (flags.token, flags.app_token), strict=False):
        is_written = key in written or "tokenFile" in written
        what = "app-level token" if key == "appToken" else "bot token"
        if token := wizard.secret(what.capitalize(), given, is_written or variable in settings.environ):
            change.variables[variable] = token
            change.keys[*section, "tokenFile"] = UNSET  # It would win over the new token.
        elif not is_written and variable not in settings.environ:
            flag = "--app-token" if key == "appToken" else "--token"
            raise actors.Refused(
                f"{name.title()} needs its {what}. Give it here, as {variable}, or with {flag}."
            )
        if token or not is_written:
            change.keys[*section, key] = f"${{{variable}}}"
        change.keep_from_shell(variable)
        # It may be from the working directory's .env, which a service does not read.
        if any(variable in names for names in settings.findings.from_dotenv.values()):
            change.variables.setdefault(variable, settings.environ[variable])
    if written.get("enabled") is False:
        change.keys[*section, "enabled"] = True
    _let_owner_in(wizard, flags, name, change)
    return change


def _let_owner_in(wizard: Wizard, flags: Flags, name: str, change: Change) -> None:
    """Who may write is left alone where the config already says so."""
    section, people = ("channels", name), list(flags.allow_from)
    # An older config has the list under `dm`, and that one would win.
    path = (
        (*section, "dm", "allowFrom")
        if wizard.written(*section, "dm", "allowFrom")
        else (*section, "allowFrom")
    )
    allowed = wizard.written(*path) or []
    is_decided = allowed or wizard.written(*section, "dmPolicy") or wizard.written(*section, "dm", "policy")
    if name == "matrix" and not (people or is_decided):
        # To pair on Matrix, the bot would have to accept every invitation. People there know their id anyway.
        people = [wizard.ask("Your own Matrix id, such as @you:example.org")]
        if not people[0].startswith("@") or ":" not in people[0]:
            raise actors.Refused(
                "Matrix needs your id, such as @you:example.org. Give it here, or with --allow-from."
            )
    if people:
        new = [one for one in dict.fromkeys(map(str.strip, people)) if one not in map(str, allowed)]
        change.keys[path] = [*allowed, *new]
    elif not is_decided:
        change.keys[*section, "dmPolicy"] = "pairing"
    is_first = not any(accounts(wizard.settings().config.channels))
    if is_first and not wizard.written("session", "dmScope"):
        # Otherwise whoever is let in later would share the owner's conversation.
        change.keys["session", "dmScope"] = "per-channel-peer"


def _adapter(settings: Settings, name: str) -> Adapter:
    for account in accounts(settings.config.channels):
        if account.service == name:
            try:
                return adapter_class(name)(account, settings)
            except Unconfigured as error:
                raise actors.Refused(f"{account.path}.{error.args[0]}: {error.args[1]}") from None
    raise actors.Refused(f"channels.{name} is off, or has a mistake. See: trioclaw config validate")


async def _try_connecting(adapter: Adapter) -> str | None:
    """Why the account cannot connect. No message is acknowledged, so the gateway still gets those that wait."""
    with tempfile.TemporaryDirectory() as scratch, trio.move_on_after(CONNECT_WITHIN_S) as scope:
        adapter.files = StateFiles(Path(scratch))  # A gateway may be using the real ones.
        has_connected = trio.Event()

        def connected() -> None:
            has_connected.set()
            scope.cancel()

        async def take(_: Heard) -> None:
            connected()
            await trio.sleep_forever()

        try:
            await adapter.listen(take, connected)
        except actors.TrioclawError as error:
            return None if has_connected.is_set() else str(error)
        finally:
            with trio.CancelScope(shield=True):
                await adapter.aclose()
    return (
        None if has_connected.is_set() else f"It did not connect in {CONNECT_WITHIN_S} s. Check the network."
    )
