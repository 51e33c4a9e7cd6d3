"""The chat in Firefox. Playwright drives only its own build of that, so this speaks WebDriver."""

import json
import os
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from actors import HttpClient
from tests.support.model import streamed
from tests.support.page import PNG
from tests.support.process import TOKEN, until

pytestmark = pytest.mark.long

ENTER = "\ue007"


class Firefox:
    def __init__(self, client):
        self._client, self._path = client, "/session"

    async def post(self, path, **body):
        response = await self._client.request("POST", self._path + path, json.dumps(body).encode())
        assert response.status == 200, response.body
        return json.loads(response.body)["value"]

    async def start(self, program):
        # Without name lookups it cannot reach its maker's services.
        options = {"binary": str(program), "args": ["-headless"], "prefs": {"network.dns.disabled": True}}
        made = await self.post("", capabilities={"alwaysMatch": {"moz:firefoxOptions": options}})
        self._path += f"/{made['sessionId']}"

    async def quit(self):
        await self._client.request("DELETE", self._path)

    async def element(self, selector):
        found = await until(lambda: self.post("/elements", using="css selector", value=selector))
        return "/element/" + next(iter(found[0].values()))

    async def type(self, selector, text):
        await self.post(await self.element(selector) + "/value", text=text)

    async def shows(self, selector, *texts):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent.trim())"

        async def matches():
            return await self.post("/execute/sync", script=script, args=[selector]) == list(texts)

        await until(matches)


@asynccontextmanager
async def firefox(tmp_path):
    if not (prefix := os.environ.get("TRIOCLAW_TEST_FIREFOX_DIR")):
        pytest.skip("set TRIOCLAW_TEST_FIREFOX_DIR to a conda prefix that has firefox and geckodriver")
    log = tmp_path / "geckodriver.log"
    command = [Path(prefix, "bin/geckodriver"), "--port=0", "--websocket-port=0"]
    with log.open("wb") as output:
        driver = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"HOME": str(tmp_path)}
        )
    try:
        address = await until(lambda: re.search(r"Listening on (\S+)\n", log.read_text()))
        client = HttpClient(f"http://{address[1]}", {})
        browser = Firefox(client)
        await browser.start(Path(prefix, "bin/FirefoxApp/firefox"))
        try:
            yield browser
        finally:
            with trio.CancelScope(shield=True):
                await browser.quit()
                await client.aclose()
    finally:
        driver.terminate()
        driver.wait()


async def test_a_chat_streams_takes_a_picture_and_survives_a_reload_in_firefox(process, model, tmp_path):
    model.steps = [model.held, streamed("**A dot.**")]
    picture = tmp_path / "a.png"
    picture.write_bytes(PNG)
    await process.start()
    async with firefox(tmp_path) as browser:
        await browser.post("/url", url=f"{process.url.replace('ws:', 'http:')}#token={TOKEN}")
        await browser.type("textarea", "hi" + ENTER)
        await browser.shows(".streaming .markdown", "re:")
        model.released.set()
        await browser.shows("article.assistant .markdown", "re: hi")

        await browser.type("input[type=file]", str(picture))
        await browser.type("textarea", "and this?" + ENTER)
        await browser.shows("article.assistant strong", "A dot.")
        await browser.post("/refresh")
        await browser.shows("article.assistant .markdown", "re: hi", "A dot.")
        await browser.element(".said img")

        await browser.post(await browser.element("[aria-label='Log out']") + "/click")
        await browser.element("input[name=token]")
