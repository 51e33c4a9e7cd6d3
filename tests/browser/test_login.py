"""What belongs to a login, and to a thread, stays with it."""

import pytest
from playwright.sync_api import expect

from tests.support.model import streamed
from tests.support.page import PNG, answers, button, say
from tests.support.process import TOKEN

pytestmark = pytest.mark.long

# A page whose network can be cut while the gateway goes on serving others.
CUTTABLE = """
const Real = WebSocket;
window.WebSocket = function (url) {
  if (!window.isCut) return (window.socket = new Real(url));
  const dead = { close() {} };
  setTimeout(() => dead.onclose?.({}));
  return dead;
};
"""
STORED = """async () => {
  const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const found = [localStorage, sessionStorage, document.cookie, document.title, location.href, history.state];
  for (const { name } of await indexedDB.databases()) {
    const database = await done(indexedDB.open(name));
    for (const table of database.objectStoreNames) {
      found.push(await done(database.transaction(table).objectStore(table).getAll()));
    }
  }
  return JSON.stringify(found);
}"""
FILES = [
    {"name": "a.png", "mimeType": "image/png", "buffer": PNG},
    {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"milk"},
]


def box(page):
    return page.get_by_label("Message", exact=True)


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)


def cut(page):
    expect(box(page)).to_be_visible()
    page.evaluate("window.isCut = true; socket.close()")
    expect(page.get_by_text("Reconnecting")).to_be_visible()


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_revoked_tab_never_comes_back_as_another_and_logging_out_ends_every_tab(app):
    guest, admin = app.open_as("write"), app.open()
    say(admin, "quokka")
    expect(answers(guest)).to_have_text("re: quokka")
    guest.reload()
    expect(answers(guest)).to_have_text("re: quokka")
    expect(guest.get_by_role("link", name="Runtime")).to_have_count(0)
    assert guest.evaluate("sessionStorage.token") not in admin.evaluate(STORED)

    app.call("tokens.revoke", name="write")
    expect(guest.get_by_role("alert")).to_have_text("Your token was revoked.")
    assert "quokka" not in guest.content()
    guest.reload()
    log_in(guest, reader := app.token("read"))
    expect(guest.get_by_text("Your token may only read.")).to_be_visible()

    box(admin).fill("a quokka draft")
    button(guest, "Log out").click()
    for page in (guest, admin):
        expect(page.get_by_label("Token")).to_be_visible()
        left = page.content() + page.evaluate(STORED)
        assert not [secret for secret in ("quokka", TOKEN, reader) if secret in left]


def test_text_written_offline_goes_with_its_author(app, model):
    app.context.add_init_script(CUTTABLE)
    page = app.open_as("write")
    cut(page)
    say(page, "quokka, unsent")
    box(page).fill("quokka, a draft")
    app.call("tokens.revoke", name="write")
    page.evaluate("window.isCut = false")
    expect(page.get_by_role("alert")).to_contain_text("1 unsent message was discarded.")
    log_in(page, TOKEN)
    expect(box(page)).to_have_value("")
    say(page, "mine")
    expect(answers(page)).to_have_text(["re: mine"])
    assert "quokka" not in page.evaluate(STORED) + str(model.requests) + str(app.calls)


def test_each_thread_keeps_its_draft_and_an_incognito_one_is_never_stored(app):
    app.context.add_init_script(CUTTABLE)
    page = app.open()
    box(page).fill("for home")
    page.locator("input[type=file]").set_input_files(FILES)
    go(page, "New thread")
    expect(box(page)).to_have_value("")
    box(page).fill("quokka")
    assert "quokka" not in page.evaluate(STORED)
    page.get_by_role("switch").check()
    box(page).fill("quokka one")
    go(page, "Home")
    expect(box(page)).to_have_value("for home")
    expect(page.get_by_label("Attachments").get_by_role("listitem")).to_have_count(2)
    go(page, "New thread")
    expect(box(page)).to_have_value("quokka one")
    expect(page.get_by_role("switch")).to_be_checked()

    cut(page)
    box(page).press("Enter")
    expect(page.get_by_text("Sending…")).to_be_visible()
    box(page).fill("quokka two")
    assert "quokka" not in page.evaluate(STORED)
    page.evaluate("window.isCut = false")
    expect(answers(page)).to_have_text("re: quokka one")
    expect(box(page)).to_have_value("quokka two")
    box(page).fill("quokka three")
    assert "quokka" not in page.evaluate(STORED)

    app.call("sessions.delete", key=page.url.rpartition("/")[2])
    page.locator("footer").get_by_role("link", name="New thread").click()
    expect(page.get_by_role("switch")).to_be_checked()
    expect(box(page)).to_have_value("quokka three")
    page.get_by_role("switch").uncheck()
    box(page).fill("for a new one")
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.reload()
    assert asked == ["beforeunload"], "the files for Home would be lost"
    expect(box(page)).to_have_value("for a new one")
    go(page, "Home")
    expect(box(page)).to_have_value("for home")


def test_files_and_a_new_thread_sent_with_the_gateway_down_arrive_once_even_from_a_closed_tab(app, model):
    model.steps = [streamed("Seen.")]
    page = app.open()
    expect(box(page)).to_be_visible()
    app.process.kill()
    page.locator("input[type=file]").set_input_files(FILES)
    say(page, "look")
    expect(page.locator(".waiting")).to_contain_text("notes.txt")
    go(page, "New thread")
    say(page, "one")
    say(page, "two")
    expect(page.get_by_text("Sending…")).to_have_count(2)
    assert "two" in page.evaluate(STORED)
    page.close()

    app.start()
    home, new = app.open(""), app.open("#/new")
    expect(answers(home)).to_have_text("Seen.")
    go(new, "one")
    expect(answers(new)).to_have_count(2)
    expect(new.locator(".said")).to_have_text(["one", "two"])
    assert app.call("sessions.list")["totalCount"] == 2
    [said] = [one for one in app.call("chat.history", sessionKey="main")["messages"] if one["role"] == "user"]
    assert [part["type"] for part in said["content"]] == ["text", "image"]
    assert [one["fileName"] for one in said["attachments"]] == ["notes.txt"]


def test_a_refused_message_stays_with_its_reason_and_can_be_edited(app, axe):
    app.process.config["session"] = {"sendPolicy": {"default": "deny"}}
    page = app.open()
    page.locator("input[type=file]").set_input_files(FILES)
    say(page, "hello")
    expect(page.locator(".waiting")).to_contain_text("Not sent: send blocked")
    axe(page)
    page.reload()
    button(page, "Edit").click()
    expect(box(page)).to_have_value("hello")
    expect(box(page)).to_be_focused()
    button(page, "Remove a.png").click()
    expect(page.get_by_label("Attachments")).to_have_text("notes.txt4 B")
    expect(page.locator(".waiting")).to_have_count(0)
