"""The web app in a real Chromium."""

import json
import re

from playwright.sync_api import expect

from actors import system_clock
from actors.model.session import OpenTurn
from tests.support.model import delta, echo, streamed
from tests.support.page import PNG, answers, button, say
from tests.support.process import TOKEN, trioclaw
from tests.support.stores import fill, interrupt, row


def test_the_link_logs_in_and_a_chat_has_markdown_tools_pictures_and_commands(app, model):
    model.steps = [
        [delta("tool_calls", tool_calls=[{"function": {"name": "session_status"}}])],
        streamed("**Bold**\n\n```py\nx = 1\n```"),
    ]
    app.start()
    page = app.open(trioclaw("dashboard").stdout.strip().removeprefix(app.url))
    page.locator("input[type=file]").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": PNG}
    )
    expect(page.locator(".pictures img")).to_be_visible()
    say(page, "hi")
    expect(answers(page).locator("strong, pre code")).to_have_text(["Bold", "x = 1"])
    expect(page.locator(".tool summary")).to_contain_text("session_status")
    expect(page.locator(".facts")).to_contain_text("11 in, 3 out")
    expect(page.locator(".said img")).to_be_visible()
    say(page, "/status")
    expect(page.locator(".command")).to_contain_text("Session: agent:main:main")
    assert TOKEN not in page.url and TOKEN not in app.process.log


def test_a_wrong_token_asks_again_and_the_app_can_be_turned_off(app):
    page = app.open("#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Say something")).to_be_visible()
    assert "script-src 'self'" in page.request.get(app.url).headers["content-security-policy"]
    known = {"if-none-match": page.request.get(app.url).headers["etag"]}
    assert [page.request.get(app.url + name, headers=known).status for name in ("", "app/app.css")] == [
        304,
        200,
    ]
    app.process.kill()
    app.process.config["gateway"]["controlUi"] = {"enabled": False}
    app.start()
    assert page.request.get(app.url).status == 404


def test_a_kill_in_mid_reply_ends_in_one_whole_reply_and_unsent_text_is_sent_once_in_order(app, model):
    model.steps = [model.held]
    page = app.open()
    say(page, "first")
    expect(page.locator(".streaming")).to_have_text("re:")
    page.evaluate("window.neverReloaded = true")
    app.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("Reconnecting")
    waiting = [f"while it is down, {number}" for number in range(8)]
    for text in waiting:
        say(page, text)
    expect(page.get_by_text("Sending…")).to_have_count(len(waiting))
    app.start()
    expect(page.get_by_text("Resumed after an interruption")).to_be_visible()
    model.released.set()
    expect(answers(page)).to_have_text([f"re: {text}" for text in ("first", *waiting)])
    expect(page.locator(".streaming, .working, .waiting")).to_have_count(0)
    assert page.evaluate("window.neverReloaded")


def test_exhausted_recovery_has_a_button_that_runs_what_was_held(app, state):
    interrupt(state, "main", OpenTurn(("lost",), 0, failed_starts=3))
    page = app.open()
    expect(page.locator(".notice.bad")).to_contain_text("could not be resumed")
    say(page, "held")
    expect(page.locator(".waiting")).to_contain_text("Held")
    expect(page.get_by_role("navigation")).to_contain_text("Recovery exhausted")
    button(page, "Resume in new session").click()
    expect(answers(page).last).to_have_text("re: held")
    expect(button(page, "Resume in new session")).to_have_count(0)


def test_two_tabs_share_the_stream_the_queue_and_stop(app, model):
    model.steps = [model.held]
    one, two = app.open(), app.open("")
    say(one, "running")
    expect(two.locator(".streaming")).to_have_text("re:")
    say(two, "cancel me")
    button(one, "Cancel").click()
    expect(two.locator(".waiting")).to_have_count(0)
    button(two, "Stop").click()
    model.steps = [echo]
    for page in (one, two):
        expect(page.locator(".facts")).to_contain_text("Stopped")
    say(one, "again")
    for page in (one, two):
        expect(page.locator(".said")).to_have_text(["running", "cancel me", "again"])
        expect(answers(page)).to_have_text(["re:", "re: again"])


def test_an_incognito_thread_shows_its_time_stores_no_text_and_ends_at_a_restart(app):
    page = app.open()
    page.get_by_role("link", name="New thread").click()
    page.get_by_role("switch").check()
    say(page, "quokka")
    expect(answers(page)).to_have_text("re: quokka")
    expect(page.locator(".top .badge")).to_have_text(re.compile(r"Incognito · (23 h 59 min|1 d) left"))
    app.process.kill()
    say(page, "unsent quokka")
    expect(page.get_by_text("Sending…")).to_be_visible()
    stored = page.evaluate(
        "async () => JSON.stringify([localStorage, sessionStorage, document.title, await indexedDB.databases()])"
    )
    assert "quokka" not in stored + page.url
    app.start()
    expect(page.get_by_text("This incognito thread has ended.")).to_be_visible()


def test_search_opens_at_the_match_and_older_history_loads_on_scrolling(app, state):
    fill(
        state,
        [row("notes", now=system_clock())],
        lambda _: [f"line {n}" + " zebra" * (n == 100) for n in range(1, 401)],
    )
    page = app.open()
    page.get_by_role("link", name="Sessions").click()
    page.get_by_label("Search messages").fill("ZEBRA")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="line 100 zebra").click()
    expect(page.locator(".match")).to_have_text("line 100 zebra")
    expect(page.locator(".match")).to_be_in_viewport()
    page.get_by_role("link", name="Go to the latest").click()
    expect(page.get_by_text("line 400")).to_be_in_viewport()
    page.get_by_label("Conversation").evaluate("pane => { pane.scrollTop = 0 }")
    expect(page.locator(".said")).to_have_count(120)
    expect(page.get_by_text("line 341")).to_be_in_viewport()


def test_hostile_text_never_becomes_markup_or_loads_anything(app, model, http_server):
    hostile = (
        f'<script>window.hacked=1</script><img src=x onerror="window.hacked=1"> ![a]({http_server.url}/a.png) '
        '[b](javascript:window.hacked=1) [c](data:text/html,x) [d](#token=evil) <code><iframe src="/"></iframe>\n\n'
        '<style>body{display:none}</style>\n\n<form action="/"><input name="x"></form>\n\n'
        '```"><img src=x>\n<b>\n```\n\n'
    )
    tool = [
        delta(
            "tool_calls",
            tool_calls=[{"function": {"name": "<img src=x>", "arguments": json.dumps({"a": hostile})}}],
        )
    ]
    model.steps = [tool, streamed(hostile), streamed(">" * 20_000 + " deep")]
    page = app.open()
    page.get_by_role("link", name="New thread").click()
    say(page, hostile)
    expect(answers(page)).to_contain_text("<script>window.hacked=1</script>")
    say(page, "more")
    expect(answers(page).last).to_contain_text("deep")
    expect(
        page.locator(":is(main, .lists) :is(script, img, iframe, style), .scroll :is(form, input)")
    ).to_have_count(0)
    assert [link.get_attribute("href") for link in page.locator(".markdown a[href]").all()] == [
        f"{http_server.url}/a.png"
    ]
    assert page.evaluate("window.hacked") is None


def test_enter_that_confirms_a_word_or_has_shift_does_not_send(app):
    page = app.open()
    box = page.get_by_label("Message", exact=True)
    box.fill("你好")
    for marks in ({"isComposing": True}, {"keyCode": 229}, {"shiftKey": True}):
        box.dispatch_event("keydown", {"key": "Enter", **marks})
    expect(box).to_have_value("你好")
    box.press("Enter")
    expect(answers(page)).to_have_text(["re: 你好"])


def test_pin_archive_undo_bulk_actions_and_the_runtime_screen(app, state):
    now = system_clock()
    child = row("child", now=now, title="Child", parent_key="agent:main:a")
    fill(
        state,
        [
            row("a", now=now, title="Alpha", replied_at=now),
            child,
            row("irc:group:#x", now=now),
            row("cron:old", now=1000),
        ],
    )
    app.process.config["session"] = {"maintenance": {"mode": "warn"}}
    page = app.open()
    sidebar = page.get_by_role("navigation")
    expect(sidebar.locator("ul ul")).to_have_text("Child")
    sidebar.get_by_label("unread").click()
    expect(sidebar.get_by_label("unread")).to_have_count(0)
    button(page, "Pin").click()
    expect(sidebar.get_by_role("heading")).to_have_text(["Pinned", "Groups"])
    button(page, "Archive").click()
    expect(sidebar).not_to_contain_text("Alpha")
    button(page, "Undo").click()
    expect(sidebar.locator("section", has_text="Pinned")).to_contain_text("Alpha")
    page.get_by_role("link", name="Runtime").click()
    expect(page.locator(".tree")).to_contain_text("Agent main")
    button(page, "Preview cleanup").click()
    expect(page.locator(".steps")).to_have_text("delete agent:main:cron:old age-retention")
    page.get_by_role("link", name="Sessions").click()
    page.get_by_label("Select all").check()
    button(page, "Archive").click()
    page.get_by_label("Show").select_option("Archived")
    expect(page.locator("tbody tr")).to_have_count(4)


def test_the_runtime_screen_shows_a_parked_call_and_denies_or_approves_it(app, model, state):
    def writes(content):
        arguments = json.dumps({"path": "note", "content": content})
        return [delta("tool_calls", tool_calls=[{"function": {"name": "write", "arguments": arguments}}])]

    model.steps = [writes("<b>first</b>"), writes("second"), echo]
    app.process.config["tools"] = {"requireApproval": ["write"]}
    page = app.open()
    say(page, "write it")
    expect(page.get_by_role("link", name="See what waits")).to_be_visible()
    page.get_by_role("link", name="Runtime").click()
    card = page.locator(".waits")
    expect(card).to_contain_text("1 parked session")
    expect(card.locator("pre")).to_contain_text("<b>first</b>")
    button(page, "Deny").click()
    expect(card.locator("pre")).to_contain_text(["second"])
    expect(card.locator("pre")).to_have_count(1)
    assert not (state / "workspace/note").exists()
    button(page, "Approve").click()
    expect(card).to_contain_text("0 parked sessions. Nothing waits.")
    page.go_back()
    expect(answers(page).last).to_contain_text("Wrote 6")
    assert (state / "workspace/note").read_text() == "second"


def test_with_fifty_thousand_sessions_the_first_screen_is_a_few_calls_and_a_small_page(app, state):
    now = system_clock()
    fill(state, [row(f"sms:direct:{number}", number, now) for number in range(50_000)], lambda _: [])
    page = app.open()
    expect(page.get_by_text("Say something")).to_be_visible()
    expect(page.locator("nav li")).to_have_count(61)
    assert len(app.calls) < 10 and page.locator("*").count() < 1500
    page.get_by_role("link", name="Sessions").click()
    expect(page.get_by_text("1–50 of 50,000")).to_be_visible()
