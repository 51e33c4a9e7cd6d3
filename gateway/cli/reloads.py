"""What `trioclaw status` says of the latest reload."""

from contextlib import suppress

import trio

import actors
from gateway import locator
from gateway.cli.output import print_json, say
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings, find_state_dir, load_settings
from gateway.protocol.client import connect
from gateway.protocol.shapes import Json

ANSWER_WITHIN_S = 5
_WORDS = {
    "applied": "applied {}",
    "refused": "refused {}, so the earlier config is in effect",
    "held": 'held back {}, since gateway.reload.mode is "off". To apply it, send SIGHUP.',
}


def print_reload(reload: Json | None) -> None:
    if reload is None:
        return
    say(f"Reload:  {_WORDS[reload['status']].format(actors.ago(reload['ts'], actors.system_clock()))}")
    for problem in reload["problems"]:
        say(f"         {problem}")
    if reload["needsRestart"]:
        say(f"         A restart is needed for: {', '.join(reload['needsRestart'])}")


def settings_for_status(as_json: bool) -> Settings:
    """Raises `ConfigError`, but first tells of a gateway that runs on in spite of the mistake."""
    try:
        return load_settings()
    except ConfigError:
        location = locator.find(find_state_dir())
        if location and (status := trio.run(_status, location)):
            if as_json:
                print_json(
                    {"gateway": {"url": location.url, "reachable": True}, "reload": status.get("reload")}
                )
            else:
                say(f"Gateway: running at {location.url}, on the last config that was valid")
                print_reload(status.get("reload"))
        raise


async def _status(location: locator.Location) -> Json | None:
    status = None
    with trio.move_on_after(ANSWER_WITHIN_S), suppress(actors.TrioclawError):
        async with connect(location.url, location.token) as client:
            status = await client.call("status")
    return status
