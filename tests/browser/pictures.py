"""Takes the pictures of docs/web.md, with a scripted model: python -m tests.browser.pictures"""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from actors import system_clock
from tests.browser.conftest import App
from tests.support.model import ModelServer, delta, event
from tests.support.page import answers, say
from tests.support.process import PATIENCE_S, ROOT, GatewayProcess
from tests.support.stores import fill, row

WIDE = {"width": 1200, "height": 720}


def calls(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [delta("tool_calls", tool_calls=[{"function": function}])]


def says(text):
    usage = {"prompt_tokens": 4210, "completion_tokens": 86}
    return [delta(content=text), delta("stop"), event({"choices": [], "usage": usage}), event("[DONE]")]


def prepare(app):
    now = system_clock()
    rows = [
        row("release", 600, now, title="Plan the March release", replied_at=now),
        row("changelog", 700, now, title="Check the changelog", parent_key="agent:main:release"),
        row("refunds", 7200, now, title="Refund policy wording"),
        row("slack:channel:ops", 9000, now),
    ]
    fill(app.process.state, rows, lambda one: [one.title or "Deploy done."])
    config = app.process.config
    config["models"]["providers"]["local"]["models"] = [{"id": "demo", "cost": {"input": 3, "output": 15}}]
    config["agents"] = {"defaults": {"model": "local/demo"}}
    config["tools"] = {"requireApproval": ["write"]}


def converse(app, model):
    """Leaves one call that waits for approval, and in Home a reply under way and a queued message."""

    def unfinished(_):
        yield delta(content="Two things are open: the changelog, and")
        model.released.wait()

    model.steps = [
        calls("write", path="refunds.md", content="Refunds are paid within 14 days."),
        calls("sessions_search", query="refund"),
        says(
            "It came up in **Refund policy wording**. To find it again:\n\n```sh\ntrioclaw sessions search refund\n```"
        ),
        unfinished,
    ]
    page = app.open()
    page.get_by_role("link", name="Refund policy wording").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Refund")
    say(page, "Save the new wording.")
    expect(page.get_by_role("button", name="Deny")).to_be_visible()
    page.get_by_role("link", name="Home").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Home")
    say(page, "Where did we discuss refunds?")
    expect(answers(page)).to_contain_text("To find it again")
    say(page, "What is left for the release?")
    expect(page.locator(".streaming")).to_contain_text("the changelog, and")
    say(page, "Then draft the announcement.")
    expect(page.get_by_text("Queued")).to_be_visible()
    return page


@contextmanager
def staged():
    """A page of a scratch gateway that has something to show."""
    expect.set_options(timeout=PATIENCE_S * 1000)
    program = shutil.which("chromium") or shutil.which("google-chrome")
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, chromium_sandbox=os.geteuid() != 0)
        context = browser.new_context(viewport=WIDE, reduced_motion="reduce")
        app = App(GatewayProcess(Path(folder, "state"), model.url), context)
        try:
            prepare(app)
            yield converse(app, model)
        finally:
            app.process.kill()


def take(page, path, theme="light"):
    page.emulate_media(color_scheme=theme)
    page.mouse.move(WIDE["width"] / 2, 0)
    expect(page.get_by_text("Loading…")).to_have_count(0)
    page.screenshot(path=path)


def main():
    with staged() as page:
        take(page, ROOT / "docs/web.png")
        page.get_by_role("navigation").get_by_role("link", name="Inbox").click()
        expect(page.get_by_role("button", name="Deny")).to_be_visible()
        take(page, ROOT / "docs/web-inbox.png", "dark")


if __name__ == "__main__":
    main()
