import os
import shutil
import socket
from pathlib import Path

import pytest
import trio
from playwright.sync_api import expect, sync_playwright

from tests.support.process import PATIENCE_S, TOKEN


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("install Chromium to test the web app")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=os.geteuid() != 0)


class App:
    """A gateway on a port that it keeps across restarts, and a browser profile."""

    def __init__(self, process, context):
        self.process, self.context, self.faults, self.calls = process, context, [], []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            process.config["gateway"]["port"] = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{process.config['gateway']['port']}/"
        context.on(
            "request",
            lambda request: request.url.startswith((self.url, "data:")) or self.faults.append(request.url),
        )

    def start(self):
        trio.run(self.process.start)

    def call(self, method, **params):
        """Call the gateway as its owner, from outside the browser."""

        async def once():
            async with self.process.connect() as client:
                return await client.call(method, **params)

        if self.process.popen is None:
            self.start()
        return trio.run(once)

    def token(self, scope, *, name=None, approvals=False):
        """A new token with the scope read, write, approvals or admin. Its name is the scope's, unless given."""
        made = self.call("tokens.create", name=name or scope, scope=f"operator.{scope}", approvals=approvals)
        return made["token"]

    def open_as(self, scope, **options):
        return self.open(f"#token={self.token(scope, **options)}")

    def open(self, fragment=f"#token={TOKEN}"):
        if self.process.popen is None:
            self.start()
        page = self.context.new_page()
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))
        page.on("websocket", lambda link: link.on("framesent", lambda frame: self.calls.append(frame)))
        page.goto(self.url + fragment)
        return page


@pytest.fixture
def app(browser, process):
    """A test fails on any script error, any breach of the page's policy, and any request that leaves the gateway."""
    with browser.new_context() as context:
        yield (made := App(process, context))
    assert made.faults == []


@pytest.fixture
def axe():
    """`axe(page)` fails on any serious or critical finding in the page as it stands."""
    script = Path(os.environ.get("TRIOCLAW_TEST_NODE_DIR", ""), "node_modules/axe-core/axe.min.js")
    if not script.is_file():
        pytest.skip("set TRIOCLAW_TEST_NODE_DIR to a folder where npm has installed axe-core")

    def check(page):
        if not page.evaluate("'axe' in window"):
            page.evaluate(script.read_text())  # The page's policy would refuse a script element.
        found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert not [
            (one["id"], node["html"], node["failureSummary"]) for one in serious for node in one["nodes"]
        ]

    return check
