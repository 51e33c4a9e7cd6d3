"""Approvals and other waits, in the chat and in the inbox."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.model import delta, echo
from tests.support.page import answers, button, say

pytestmark = pytest.mark.long

PARCEL_TOOL = '''
from actors import ToolContext, tool

@tool(safe_to_repeat=True)
async def parcel(ctx: ToolContext):
    """Wait for a parcel, and then for a day."""
    got = await ctx.wait_for("parcel")
    if got == {"late": True}:
        await ctx.sleep(86_400)
    return got
'''


def calls(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return [delta("tool_calls", tool_calls=[{"id": "same", "function": function}])]


def writes_what_is_named(body):
    last = body["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("write "):
        return calls("write", path=last["content"].split()[1], content="<b>\u202e</b>")
    return echo(body)


@pytest.fixture
def guarded(app, model):
    model.steps = [writes_what_is_named]
    app.process.config["tools"] = {"requireApproval": ["write"]}


def test_the_chat_shows_exactly_what_is_asked_and_only_an_approver_may_decide(app, guarded, state, axe):
    page = app.open()
    say(page, "write a")
    card = page.locator(".wait")
    expect(card.locator("pre")).to_have_text('{"path": "a", "content": "<b>\\u{202e}</b>"}')
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("1")
    axe(page)
    button(page, "Deny").press("Enter")
    expect(card).to_have_count(0)
    assert page.evaluate("document.activeElement !== document.body")
    expect(answers(page)).to_have_count(1)

    say(page, "write b")
    expect(card).to_contain_text('"b"')
    app.call("chat.send", sessionKey="main", message="hello?", idempotencyKey="k", queueMode="steer")
    expect(card).to_contain_text("gone on without it")
    expect(page.locator(".tool").get_by_role("img", name="waiting")).to_have_count(1)
    page = app.open_as("write")
    card = page.locator(".wait")
    expect(card).to_contain_text("write needs approval")
    expect(card.locator("button, pre")).to_have_count(0)
    expect(page.get_by_role("link", name="Inbox")).to_have_count(0)
    [wait] = app.call("waits.list")["waits"]
    app.call("waits.resolve", id=wait["id"], value=True)
    expect(answers(page).last).to_contain_text("Wrote")
    expect(card).to_have_count(0)
    assert (state / "workspace/b").exists() and not (state / "workspace/a").exists()


def test_the_inbox_follows_every_session_holds_still_and_approves_one_for_a_double_click(app, guarded, axe):
    page = app.open_as("approvals")
    expect(page.get_by_text("Nothing waits for you.")).to_be_visible()
    cards = page.locator(".wait")
    for number, name in enumerate("abc", 1):
        app.call("chat.send", sessionKey=name, message=f"write {name}", idempotencyKey=name)
        expect(cards).to_have_count(number)
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("3")
    expect(cards.get_by_role("link")).to_have_count(0)
    axe(page)

    aimed = cards.filter(has_text="agent:main:b").get_by_role("button", name="Approve")
    aimed.hover()
    place = aimed.bounding_box()
    app.call("chat.abort", sessionKey="a")
    expect(page.locator(".wait.over")).to_contain_text("agent:main:a")
    assert aimed.bounding_box() == place
    aimed.dblclick()
    expect(cards).to_have_count(1)
    assert [wait["sessionKey"] for wait in app.call("waits.list")["waits"]] == ["agent:main:c"]
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("1")


def test_a_signal_of_an_incognito_thread_is_answered_and_a_sleep_is_only_shown(app, model, state):
    state.mkdir(exist_ok=True)
    (state / "parcels.py").write_text(PARCEL_TOOL)
    app.process.config["tools"] = {"python": ["parcels.py"]}
    model.steps = [calls("parcel"), echo]
    app.call("sessions.create", incognito=True, message="where is it?")
    page = app.open()
    page.get_by_role("link", name="Inbox").click()
    button(page, "Answer").click()
    page.get_by_label("Value").fill('{"late": true')
    page.get_by_label("It is JSON").check()
    button(page, "Send").click()
    expect(page.get_by_role("dialog")).to_contain_text("That is not JSON")
    page.get_by_label("Value").fill('{"late": true}')
    button(page, "Send").click()
    others = page.get_by_role("region", name="Other waits")
    expect(others).to_contain_text("wakes in 23 h 59 min")
    expect(others.get_by_role("button")).to_have_count(0)
