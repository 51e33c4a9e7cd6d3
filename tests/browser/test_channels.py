"""The Channels screen in a real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.model import ModelServer
from tests.support.page import button, look_again, rows_of
from tests.support.services.bridge import signed

pytestmark = pytest.mark.long


@pytest.fixture
def bridge(app):
    with ModelServer() as service:
        service.steps = [(200, {}, {})]
        keys = {"secret": "a-bridge-secret", "callbackUrl": service.url, "dmPolicy": "pairing"}
        app.process.config["channels"] = {"bridge": keys}
        yield


def write(app, page, sender, text):
    body = json.dumps({"id": text, "chat": sender, "sender": sender, "senderName": "Ann", "text": text})
    return page.request.post(f"{app.url}channels/bridge", data=body, headers=signed(body.encode())).json()


def test_a_stranger_is_approved_dismissed_or_revoked_and_nobody_else_with_them(app, bridge, axe):
    page = app.open()
    page.get_by_role("link", name="Channels").click()
    expect(page.get_by_text("Nobody is waiting.")).to_be_visible()
    for sender in ("eve", "ann", "bob"):
        write(app, page, sender, "Hello")
    look_again(page)
    requests = rows_of(page, "Pairing requests")
    button(page, "Dismiss eve on bridge/default").dblclick()
    expect(requests).to_have_text([re.compile("ann on"), re.compile("bob on")])

    button(page, "Approve ann on bridge/default").press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(app.call("channels.pairing.list")["requests"][0]["code"])
    expect(dialog).to_contain_text("share one conversation")
    axe(page)
    button(dialog, "Approve").press("Enter")
    expect(requests).to_have_text([re.compile("bob on")])
    expect(rows_of(page, "Paired people")).to_contain_text(["ann on"])
    expect(dialog).to_have_count(0)
    assert not app.call("channels.pairing.list")["paired"][0]["owner"]
    assert "runId" in write(app, page, "ann", "Again")
    axe(page)

    button(page, "Revoke ann on bridge/default").press("Enter")
    button(dialog, "Revoke").press("Enter")
    expect(page.get_by_text("Nobody is paired.")).to_be_visible()
    expect(page.locator("main:focus-within")).to_be_visible()
    assert write(app, page, "ann", "Once more")["ignored"]


def test_health_names_what_fails_and_claims_nothing_while_the_gateway_is_down(app, bridge, model):
    model.steps = [(401, {}, {"error": {"message": "no"}})]
    page = app.open_as("write")
    page.get_by_role("link", name="Channels").click()
    expect(page.get_by_text("No problems")).to_be_visible()
    expect(rows_of(page, "Chat accounts")).to_contain_text(["Connected"])
    expect(page.get_by_text("Pairing requests")).to_have_count(0)
    app.call("chat.send", sessionKey="main", message="hi", idempotencyKey="hi")
    app.call("agent.wait", runId="hi")
    look_again(page)
    expect(rows_of(page, "Needs attention")).to_contain_text(["HTTP 401"])
    expect(rows_of(page, "Models")).to_contain_text(["Failing"])
    app.process.kill()
    expect(page.get_by_text("The gateway cannot be reached")).to_be_visible()
