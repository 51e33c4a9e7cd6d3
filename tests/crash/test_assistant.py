"""A model follows a skill through Telegram: it fetches a page, edits a file, runs a command and sets a reminder."""

import html
import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.model import ModelServer, delta, event, streamed
from tests.support.process import until
from tests.support.services.telegram import Telegram

SKILL = """---
name: price-watch
description: Note today's price of tea, and remind the user to buy some.
---
Fetch {url}, put the price in prices.md, run `COMMAND`, and set a reminder.
"""


class Assistant:
    """The model. It takes the address, the price and the command from what its tools returned."""

    def __init__(self, process, kill_between_steps):
        self.process, self.kills = process, kill_between_steps
        self.asked, self.results = set(), []

    def __call__(self, body):
        messages = body["messages"]
        if messages[-1]["role"] != "tool" and "Buy tea" in messages[-1]["content"]:
            return streamed("Time to buy tea.")
        self.results = [one["content"] for one in messages if one["role"] == "tool"]
        if self.kills and (step := len(self.results)) not in self.asked:
            self.asked.add(step)
            self.process.kill()
        if (wanted := self.next_call(messages[0]["content"])) is None:
            return streamed("All done.")
        function = {"name": wanted[0], "arguments": json.dumps(wanted[1])}
        call = {"index": 0, "id": f"call{len(self.results)}", "type": "function", "function": function}
        return [delta(tool_calls=[call]), delta("tool_calls"), event("[DONE]")]

    def next_call(self, prompt):
        match self.results:
            case []:
                location = re.search(r"price-watch</name>.*?<location>(.*?)<", prompt, re.DOTALL)[1]
                return "read", {"path": html.unescape(location)}
            case [skill]:
                return "web_fetch", {"url": re.search(r"Fetch (\S+),", skill)[1]}
            case [_, page]:
                # The old text stays, so a second edit would show.
                line = f"# Prices\n{re.search(r'[0-9]+ crowns', page)[0]}\n"
                return "edit", {"path": "prices.md", "edits": [{"oldText": "# Prices\n", "newText": line}]}
            case [skill, _, _]:
                return "exec", {"command": re.search(r"`(.*)`", skill)[1]}
            case [_, _, _, _]:
                at = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
                job = {
                    "schedule": {"kind": "at", "at": at},
                    "payload": {"kind": "agentTurn", "message": "Buy tea"},
                }
                return "automations", {"action": "add", "job": job}
        return None


class Scene:
    def __init__(self, process, model, chat_server, site):
        self.process, self.model, self.site, self.chat = process, model, site, Telegram(chat_server)
        self.workspace, self.kills, self.fetches = process.state / "workspace", 0, []

    async def begin(self, command, assistant):
        (skill := self.workspace / "skills/price-watch").mkdir(parents=True)
        (skill / "SKILL.md").write_text(SKILL.format(url=f"{self.site.url}/tea").replace("COMMAND", command))
        (self.workspace / "prices.md").write_text("# Prices\n")
        self.site.pages = Counted({"/v1/tea": {"tea": "42 crowns"}}, self.fetches)
        self.model.steps = [assistant]
        fetch = {"ssrfPolicy": {"allowedHostnames": ["127.0.0.1"]}}
        tools = {"enable": ["exec", "web_fetch", "automations"], "web": {"fetch": fetch}}
        self.process.config |= {"channels": self.chat.config, "tools": tools}
        await self.process.start()
        await self.chat.say("ann", "Watch the price of tea.")

    async def hear(self, pattern):
        """Wait for a reply, and start the gateway again whenever it has been killed."""

        async def heard():
            if self.process.popen.poll() is not None:
                self.kills += 1
                await self.process.start()
            return re.search(pattern, "\n".join(await self.chat.replies("ann")))

        return await until(heard)

    async def settle(self):
        """Telegram has no idempotency key, so a kill before a send is recorded would repeat it."""
        async with self.process.connect() as client:

            async def nothing_waits():
                return not (await client.call("deliveries.list"))["deliveries"]

            await until(nothing_waits)

    async def approve(self, kill_first):
        wait_id = (await self.hear(r"/approve (\S+)"))[1]
        await self.settle()
        assert not (self.workspace / "ran.log").exists()
        if kill_first:
            self.process.kill()
        await self.chat.say("ann", f"/approve {wait_id} allow-once")

    async def assert_each_effect_once(self):
        await self.hear("Time to buy tea")
        await self.settle()
        replies = await self.chat.replies("ann")
        assert replies[-2:] == ["All done.", "Time to buy tea."] and len(set(replies)) == len(replies)
        assert self.fetches == ["/v1/tea"]
        assert (self.workspace / "prices.md").read_text() == "# Prices\n42 crowns\n"
        assert (self.workspace / "ran.log").read_text() == "42 crowns\n"


class Counted(dict):
    def __init__(self, pages, asked):
        super().__init__(pages)
        self.asked = asked

    def get(self, path, default):
        self.asked.append(path)
        return super().get(path, default)


@pytest.fixture
def scene(process, model, http_server):
    with ModelServer() as site:
        yield Scene(process, model, http_server, site)


async def test_a_kill_between_any_two_steps_leaves_each_effect_once(scene):
    await scene.begin("tail -1 prices.md >> ran.log", Assistant(scene.process, kill_between_steps=True))
    await scene.approve(kill_first=True)
    await scene.assert_each_effect_once()
    assert scene.kills == 7


async def test_a_kill_inside_the_command_leaves_it_once_and_reported_as_unknown(scene):
    assistant, log = Assistant(scene.process, kill_between_steps=False), scene.workspace / "ran.log"
    await scene.begin("tail -1 prices.md >> ran.log; sleep 300", assistant)
    await scene.approve(kill_first=False)
    await until(lambda: log.exists() and log.read_text())
    await scene.settle()
    scene.process.kill()
    await scene.assert_each_effect_once()
    assert "unknown" in assistant.results[3]
