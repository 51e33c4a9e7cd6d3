"""One message in the web app: reading it, copying it, editing it, and its files."""

import json
import queue
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.model import delta, echo, event, streamed
from tests.support.page import PNG, answers, button, say

pytestmark = pytest.mark.long

SELECT = """(paragraph, [start, end]) =>
    getSelection().setBaseAndExtent(paragraph.firstChild, start, paragraph.firstChild, end)"""

DEAF_AFTER_A_CUT = """() => {
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function (frame) {
    if (frame.includes("sessions.rewind")) this.onmessage = null;
    send.call(this, frame);
  };
}"""


def selected(page):
    return page.evaluate("getSelection().toString()")


def said(page):
    return page.locator("article .said")


@pytest.fixture
def chunks(model):
    """The model's first reply is whatever is put in this queue, up to None."""
    waiting = queue.SimpleQueue()
    model.steps = [lambda _: iter(waiting.get, None), echo]
    yield waiting
    waiting.put(None)


def finish(chunks, text):
    for chunk in (*streamed(text), None):
        chunks.put(chunk)


def test_a_selection_stays_while_a_reply_streams_and_when_it_ends(app, chunks):
    page = app.open()
    say(page, "go")
    chunks.put(delta(content="Keep these words, and **mo"))
    stream = page.locator(".streaming")
    stream.locator("p").evaluate(SELECT, [5, 16])
    chunks.put(delta(content="re**\n\n- one item"))
    expect(stream.locator("strong, li")).to_have_text(["more", "one item"])
    assert selected(page) == "these words"

    stream.locator("li").evaluate(SELECT, [4, 8])
    chunks.put(delta(content="\n\n- two"))  # The blank line puts each item in a paragraph.
    expect(stream.locator("li p")).to_have_count(2)
    assert selected(page) == "item"

    finish(chunks, " more")
    expect(answers(page)).to_contain_text("two more")
    expect(stream).to_have_count(0)
    assert selected(page) == "item"


def test_tildes_are_text_and_copy_covers_no_code_and_copies_all_of_it(app, model, axe):
    code = "print('" + "long " * 60 + "')\n\tdone = '<b>'"
    text = f"From ~5 to ~10, 3~4 or 5~6, ~~not 7~~.\n\n[1]: https://example.com/a\n\n```py\n{code}\n```"
    model.steps = [streamed(text)]
    app.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page = app.open()
    page.set_viewport_size({"width": 360, "height": 640})
    say(page, "go")
    expect(answers(page).locator("p")).to_have_text(
        ["From ~5 to ~10, 3~4 or 5~6, not 7.", "[1]: https://example.com/a"]
    )
    expect(answers(page).locator("del")).to_have_text("not 7")
    copy, block = button(page, "Copy").bounding_box(), answers(page).locator("pre").bounding_box()
    assert copy["y"] + copy["height"] <= block["y"] and block["x"] + block["width"] <= 360
    button(page, "Copy").press("Enter")
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == code
    # As on plain HTTP, which has no such method.
    page.evaluate("navigator.clipboard.writeText = undefined")
    button(page, "Copy reply").click()
    assert page.evaluate("navigator.clipboard.readText()") == text
    axe(page)


def test_files_of_a_message_and_a_reply_are_downloaded_and_an_edit_keeps_them(app, model, state, axe):
    (state / "workspace").mkdir(parents=True)
    (state / "workspace/chart.png").write_bytes(PNG)
    notes = bytes(range(256)) * 13_000  # More than one part.
    look = {"index": 0, "id": "c", "function": {"name": "read", "arguments": '{"path": "chart.png"}'}}
    looking = [delta("tool_calls", tool_calls=[look]), event("[DONE]")]
    model.steps = [looking, streamed("Here.\nMEDIA:chart.png"), streamed("Edited.")]
    page = app.open()
    page.locator("input[type=file]").set_input_files(
        {"name": "notes.bin", "mimeType": "application/octet-stream", "buffer": notes}
    )
    expect(page.get_by_text("notes.bin")).to_be_visible()
    say(page, "first")
    expect(answers(page)).to_have_text("Here.")
    expect(page.get_by_role("img", name="chart.png")).to_have_js_property("naturalWidth", 1)
    assert "MEDIA:<path" in model.requests[0]["messages"][0]["content"]
    page.locator(".tool summary").click()
    expect(page.locator(".tool img")).to_have_js_property("naturalWidth", 1)

    def downloaded(name):
        with page.expect_download() as download:
            button(page, f"Download {name}").click()
        assert download.value.suggested_filename == name
        return Path(download.value.path()).read_bytes()

    assert downloaded("chart.png") == PNG
    button(page, "Edit message").press("Enter")
    expect(page.get_by_label("New text")).to_be_focused()
    expect(page.get_by_label("New text")).to_have_value("first")
    axe(page)
    page.get_by_label("New text").fill("second")
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    expect(answers(page)).to_have_text(["Edited."])
    expect(said(page)).to_contain_text(["second"])
    assert "first" not in json.dumps(model.requests[-1]["messages"][1:])
    assert downloaded("notes.bin") == notes


def test_a_writer_edits_only_in_a_fork_and_a_reader_is_offered_neither(app):
    page = app.open_as("write")
    for text in ("one", "two"):
        say(page, text)
        expect(answers(page).last).to_have_text(f"re: {text}")
    button(page, "Edit message").last.click()
    expect(page.get_by_role("radio")).to_have_count(1)
    page.get_by_label("New text").fill("three")
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    expect(answers(page)).to_have_text(["re: one", "re: three"])
    button(page, "Fork from here").first.dblclick()
    expect(answers(page)).to_have_text(["re: one"])
    expect(page.get_by_role("heading", level=1)).to_contain_text("one (fork)")
    assert len(app.call("sessions.list")["sessions"]) == 3
    page = app.open_as("read")
    expect(answers(page)).to_have_text(["re: one", "re: two"])
    for name in ("Edit message", "Fork from here", "Thinking"):
        expect(button(page, name)).to_have_count(0)


def test_an_edit_keeps_its_text_when_the_tab_closes_at_the_cut_or_the_thread_is_reset(app):
    page = app.open()
    say(page, "zero")
    expect(answers(page)).to_have_text("re: zero")
    page.evaluate(DEAF_AFTER_A_CUT)
    button(page, "Edit message").click()
    page.get_by_label("New text").fill("one")
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    expect(page.get_by_text("Sending…")).to_be_visible()
    page.close()
    page = app.open()
    expect(answers(page)).to_have_text(["re: one"])

    button(page, "Edit message").click()
    page.get_by_label("New text").fill("carefully written")
    app.call("sessions.reset", key="main")
    expect(page.get_by_role("dialog")).to_contain_text("rewound or reset meanwhile")
    page.get_by_role("dialog").get_by_role("button", name="Send").click()
    expect(answers(page)).to_have_text(["re: carefully written"])


def test_reasoning_is_turned_on_streams_and_stays_folded_with_its_reply(app, chunks):
    app.call("sessions.create", key="main")
    page = app.open()
    button(page, "Thinking").click()
    page.get_by_label("How hard the model thinks").select_option("high")
    page.get_by_label("Show the reasoning").check()
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert app.call("chat.history", sessionKey="main")["thinkingLevel"] == "high"
    say(page, "capital?")
    chunks.put(delta(reasoning_content="Peru, so"))
    expect(page.get_by_text("Peru, so")).to_be_visible()
    finish(chunks, "Lima.")
    expect(answers(page)).to_have_text("Lima.")
    expect(page.locator(".reasoning")).to_have_count(1)
    page.locator("article").get_by_text("Reasoning").click()
    expect(page.get_by_text("Peru, so")).to_be_visible()
