"""Edits of the config under load, and the check that they leave no task or file behind."""

import copy
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import trio

import actors
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json
from gateway.stress.process import Process
from gateway.stress.workload import AGENTS

ANSWER_WITHIN_S = 30
CALM_WITHIN_S = 90
"""Longer than an idle session's actor and an idle connection are kept."""
LOOKS_AT_REST = 4
BAD_SHARE = 0.15


class Reloads:
    def __init__(self, gateways: Sequence[Process], config: Json, chance: random.Random) -> None:
        self._gateways, self._config, self._chance = gateways, config, chance
        self._at_rest = Counter[str]()
        self.violations: list[actors.Violation] = []

    async def note_rest(self) -> None:
        """Call it before the load begins. It looks several times, since a cluster may still be moving an agent."""
        for _ in range(LOOKS_AT_REST):
            self._at_rest |= await self._census()

    async def reload(self, number: int) -> None:
        """Edit one gateway's config, and wait for its verdict. A bad edit is then mended, which is a further reload."""
        gateway, config = self._chance.choice(self._gateways), self._edited(number)
        if self._chance.random() < BAD_SHARE:
            await self._save(gateway, config | {"bindings": "mistaken"}, "refused")
        await self._save(gateway, config, "applied")

    async def check_for_leaks(self) -> None:
        """Once the load is over and the first config is back, nothing may be left that was not there at rest."""
        for gateway in self._gateways:
            await self._save(gateway, self._config, "applied")
        deadline = trio.current_time() + CALM_WITHIN_S
        while (extra := await self._census() - self._at_rest) and trio.current_time() < deadline:  # noqa: ASYNC110
            await trio.sleep(1)
        self.violations += [
            actors.Violation("leak", f"{count} more: {what}") for what, count in extra.items()
        ]

    async def _census(self) -> Counter[str]:
        """What the processes hold together, since an agent may have moved.

        A store stays open once it is used. So the agents' files are left out, and their incognito stores are opened.
        """
        with suppress(RpcError):
            await _call(self._gateways[0], "waits.list", incognito=True)
        await trio.sleep(0.5)
        held = [one for gateway in self._gateways for one in (await _call(gateway, "stress.census"))["held"]]
        return Counter(one for one in held if not any(f"/agents/{agent}/" in one for agent in AGENTS))

    def _edited(self, number: int) -> Json:
        config, chance = copy.deepcopy(self._config), self._chance
        config["agents"]["defaults"] = {
            "maxConcurrent": chance.choice([8, 256]),
            "heartbeat": {"every": chance.choice(["0m", "1000h"])},
        }
        config["models"]["providers"]["local"]["headers"] = {"x-edit": str(number)}
        config["tools"] = {"enable": chance.choice([[], ["web_fetch", "message"]])}
        config["hooks"] = {"enabled": chance.random() < 0.5, "token": "the-hooks-of-a-stress-run"}
        bridge = config["channels"]["bridge"]
        bridge["textChunkLimit"] = chance.choice([50_000, 100_000])
        if "cluster" not in config and chance.random() < 0.5:
            config["agents"]["entries"]["guest"] = {}
            config["bindings"] = [{"agentId": "guest", "match": {"channel": "bridge-guest"}}]
            bridge["accounts"] = {"guest": {}}
        return config

    async def _save(self, gateway: Process, config: Json, expected: str) -> None:
        before = await _last_reload(gateway)
        gateway.save(config)
        if self._chance.random() < 0.5:
            gateway.hang_up()
        last = before
        with trio.move_on_after(ANSWER_WITHIN_S):
            while last == before or last["status"] != expected:
                await trio.sleep(0.05)
                last = await _last_reload(gateway)
            return
        self.violations.append(actors.Violation("reload", f"An edit was not {expected}: {last}"))


async def _call(gateway: Process, method: str, **params: object) -> Json:
    if (client := gateway.endpoint.client) is None:
        raise actors.StateError("A reload has closed a client's socket, or ended the gateway. See its log.")
    answer: Json = await client.call(method, **params)
    return answer


async def _last_reload(gateway: Process) -> Json:
    return (await _call(gateway, "status"))["reload"] or {}
