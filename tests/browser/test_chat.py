"""The chat screen shows what the gateway knows, the same after a reload as before it."""

import re

import pytest
from playwright.sync_api import expect

from actors import system_clock
from actors.model.session import OpenTurn
from tests.support.model import echo
from tests.support.page import PNG, answers, button, say
from tests.support.stores import fill, interrupt, row

pytestmark = pytest.mark.long

REFUSED = (401, {}, {"error": {"message": "Bad key"}})


def fill_lines(state, name, count, **more):
    fill(state, [row(name, now=system_clock())], lambda _: [f"line {n}" for n in range(1, count + 1)], **more)


def open_chat(app, name, query=""):
    page = app.open()
    expect(page.get_by_label("Conversation", exact=True)).to_be_visible()
    page.goto(f"{app.url}#/chat/main/agent:main:{name}{query}")
    return page


def test_a_cancelled_dropped_or_stopped_message_stays_marked_after_a_reload(app, model, axe):
    model.steps = [model.held, echo]
    app.process.config["messages"] = {"queue": {"mode": "followup", "cap": 2, "drop": "new"}}
    page = app.open()
    say(page, "running")
    expect(page.locator(".streaming")).to_have_text("re:")
    for text in ("cancel me", "stop me", "one too many"):
        say(page, text)
    expect(page.locator(".ended")).to_contain_text("queue is full")
    button(page, "Cancel").first.dblclick()
    expect(page.locator(".ended")).to_have_count(2)
    expect(page.locator(".waiting")).to_contain_text("stop me")
    button(page, "Stop").click()
    ends = [
        re.compile(text) for text in ("one too many.*Dropped", "cancel me.*Cancelled", "stop me.*Cancelled")
    ]
    expect(page.locator(".ended")).to_have_text(ends)
    page.reload()
    expect(page.locator("article.assistant ~ .ended")).to_have_text(ends)
    axe(page)
    button(page, "Send again").first.click()
    expect(answers(page).last).to_have_text("re: one too many")


def test_a_message_sent_during_a_failing_recovery_is_held_and_answered_later(app, model, state):
    def fails_when_released(body):
        model.released.wait()
        return REFUSED

    interrupt(state, "main", OpenTurn(("lost",), 0, failed_starts=2))
    model.steps = [fails_when_released, echo]
    page = app.open()
    expect(page.locator(".working")).to_contain_text("after an interruption")
    say(page, "later")
    expect(page.locator(".waiting")).to_contain_text("Held")
    model.released.set()
    button(page, "Resume in new session").click()
    expect(answers(page)).to_have_text("re: later")


def test_a_commands_result_is_in_view_in_its_place_and_resume_restores_the_context(app, state):
    fill_lines(state, "long", 100)
    page = open_chat(app, "LONG")
    expect(page).to_have_url(re.compile(":long$"))
    say(page, "hello")
    expect(answers(page)).to_have_text("re: hello")
    page.get_by_label("Conversation", exact=True).evaluate("pane => { pane.scrollTop = 500 }")
    say(page, "/model")
    expect(page.locator(".command")).to_be_in_viewport(ratio=1)
    say(page, "/new")
    expect(page.locator(".command")).to_have_text([re.compile("New session started")])
    say(page, "/resume 1")
    results = [re.compile("^/model"), re.compile("^/resume 1")]
    expect(page.locator(".command")).to_have_text(results)
    page.reload()
    expect(page.locator("article.assistant ~ .command")).to_have_text(results)
    expect(page.locator(".command").last).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("meter")).to_have_accessible_name(re.compile("^14 of"))
    page.set_viewport_size({"width": 360, "height": 500})
    say(page, "/help")
    expect(page.locator(".command b", has_text="/help")).to_be_in_viewport()


def test_a_command_shows_its_result_in_a_thread_that_does_not_exist_yet(app):
    page = app.open()
    say(page, "/status")
    expect(page.locator(".command")).to_contain_text("Session: agent:main:main")
    page.get_by_role("link", name="New thread").click()
    expect(page.get_by_role("switch")).to_be_visible()
    say(page, "/status")
    expect(page.locator(".command")).to_contain_text("Session: agent:main:dashboard:")
    page.reload()
    expect(page.locator(".command")).to_contain_text("Session: agent:main:dashboard:")


def test_retry_sends_a_failed_message_again_once_with_its_attachments(app, model):
    model.steps = [REFUSED, REFUSED, lambda body: echo({"messages": [{"content": "at last"}]})]
    page = app.open()
    page.locator("input[type=file]").set_input_files(
        [
            {"name": "a.png", "mimeType": "image/png", "buffer": PNG},
            {"name": "a.txt", "mimeType": "text/plain", "buffer": b"quokka"},
        ]
    )
    expect(page.locator("footer")).to_contain_text("a.txt")
    say(page, "please")
    button(page, "Retry").dblclick()
    expect(page.locator(".notice.bad")).to_have_count(2)
    page.reload()
    expect(button(page, "Retry")).to_have_count(1)
    button(page, "Retry").press("Enter")
    expect(answers(page)).to_have_text("re: at last")
    expect(button(page, "Retry")).to_have_count(0)
    expect(page.locator(".said img")).to_have_count(3)
    assert len(model.requests) == 3
    assert "a.txt (text/plain, 6 bytes)" in model.requests[-1]["messages"][-1]["content"]


def test_an_old_hit_pages_both_ways_up_to_the_live_end(app, state):
    fill_lines(state, "long", 250, earlier=1)
    page = open_chat(app, "long", "?session=id-long&seq=100")
    expect(page.locator(".match")).to_be_in_viewport()
    pane = page.get_by_label("Conversation", exact=True)
    pane.evaluate("pane => { pane.scrollTop = 0 }")
    expect(page.locator(".said")).to_have_count(120)
    expect(page.get_by_text("line 70", exact=True)).to_be_in_viewport()
    for shown, last_before in ((180, 129), (240, 189), (241, 249)):
        pane.evaluate("pane => { pane.scrollTop = pane.scrollHeight }")
        expect(page.locator(".said")).to_have_count(shown)
        expect(page.get_by_text(f"line {last_before}", exact=True)).to_be_in_viewport()
    expect(page.locator(".said")).to_have_text([f"line {n}" for n in range(10, 251)])
    say(page, "and now")
    expect(answers(page)).to_be_in_viewport()

    page.goto(f"{app.url}#/chat/main/agent:main:long?session=id-long-0&seq=249")
    expect(page.locator("footer")).to_contain_text("earlier conversation")
    expect(page.get_by_label("Message", exact=True)).to_have_count(0)


def test_reading_a_thread_leaves_its_age_and_place(app, state):
    now = system_clock()
    fill(
        state,
        [row("old", 7200, now, title="Old", replied_at=now - 7_200_000), row("new", 60, now, title="New")],
    )
    before = app.call("sessions.list")["sessions"]
    page = app.open()
    unread = page.get_by_role("navigation").get_by_label("unread")
    unread.click()
    expect(unread).to_have_count(0)
    assert app.call("sessions.list")["sessions"] == [one | {"unread": False} for one in before]
