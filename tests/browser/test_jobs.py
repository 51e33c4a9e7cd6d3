"""The Jobs screen in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from actors import StoreView
from tests.support.model import ModelServer, echo
from tests.support.page import answers, button, look_again, rows_of
from tests.support.stores import bury

pytestmark = pytest.mark.long

HOURLY = {"everyMs": 3_600_000}


def add(app, name, **fields):
    return app.call("cron.add", **{"name": name, "schedule": HOURLY, "payload": {"message": "Go"}} | fields)


def open_jobs(app):
    page = app.open()
    page.get_by_role("link", name="Jobs").click()
    return page


def test_a_job_is_added_by_keyboard_and_an_edit_changes_only_what_was_edited(app, axe):
    page = open_jobs(app)
    page.set_viewport_size({"width": 360, "height": 720})
    button(page, "New job").press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Name")).to_be_focused()
    page.keyboard.insert_text("Brief")
    page.keyboard.press("Tab")
    page.keyboard.insert_text("Brief me")
    dialog.get_by_label("Schedule").select_option("cron")
    dialog.get_by_label("Time zone").fill("Europe/Berlin")
    dialog.get_by_label("Cron expression").fill("at nine")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("Write five fields")
    dialog.get_by_text("More options").press("Enter")
    axe(page)
    dialog.get_by_label("Cron expression").fill("0 9 1 1 *")
    page.keyboard.press("Enter")
    expect(rows_of(page, "Jobs")).to_contain_text(["0 9 1 1 * (Europe/Berlin)"])
    expect(button(page, "New job")).to_be_focused()

    button(page, "Edit Brief").press("Enter")
    dialog.get_by_label("Message").fill("Mine")
    theirs = {"payload": {"message": "Theirs", "thinking": "low"}, "schedule": HOURLY | {"anchorMs": 7}}
    app.call("cron.update", id="Brief", patch=theirs)
    button(dialog, "Save").press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("Someone else has changed the job's message.")
    assert app.call("cron.get", id="Brief")["payload"]["message"] == "Theirs"
    button(dialog, "Save").press("Enter")
    expect(dialog).to_have_count(0)
    job = app.call("cron.get", id="Brief")
    assert job["payload"] == {"kind": "agentTurn", "message": "Mine", "thinking": "low"}
    assert job["schedule"] == {"kind": "every", "anchorMs": 7} | HOURLY

    button(page, "Edit Brief").press("Enter")
    dialog.get_by_label("Schedule").select_option("at")
    dialog.get_by_label("Time", exact=True).fill("2099-01-31T09:00")
    button(dialog, "Save").press("Enter")
    expect(rows_of(page, "Jobs")).to_contain_text(["Once, on Jan 31, 2099, 9:00"])


def test_a_double_click_acts_once_on_one_job_and_a_reader_gets_no_buttons(app):
    for name in ("a", "b", "c"):
        add(app, name)
    page = open_jobs(app)
    jobs = rows_of(page, "Jobs")
    button(page, "Run now: c").dblclick()
    expect(page.get_by_text("Started c.")).to_be_visible()
    page.get_by_label("Show").select_option("Active")
    button(page, "Pause a").dblclick()
    expect(jobs.get_by_role("link")).to_have_text(["b", "c"])
    button(page, "Remove b").dblclick()
    button(page.get_by_role("dialog"), "Remove").press("Enter")
    expect(jobs.get_by_role("link")).to_have_text(["c"])
    expect(page.locator("main:focus-within")).to_be_visible()
    left = app.call("cron.list", enabled="all", sortBy="name")["jobs"]
    assert [(job["name"], job["enabled"]) for job in left] == [("a", False), ("c", True)]
    assert app.call("cron.runs")["total"] == 1

    page.get_by_label("Show").select_option("All")
    button(page, "Resume a").click()
    expect(jobs.first).to_contain_text("Next in")
    reader = app.open_as("read")
    reader.get_by_role("link", name="Jobs").click()
    expect(rows_of(reader, "Jobs")).to_have_count(2)
    expect(reader.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_runs_show_their_failures_and_whether_the_reply_arrived(app, model, axe):
    with ModelServer() as service:
        service.steps = [(403, {}, {})]
        app.process.config["channels"] = {"bridge": {"secret": "a-bridge-secret", "callbackUrl": service.url}}
        page = open_jobs(app)
        page.emulate_media(color_scheme="dark")
        button(page, "New job").click()
        page.get_by_label("Message").fill("Report")
        page.get_by_label("Reply to").select_option("bridge/default")
        page.get_by_label("Chat", exact=True).fill("ann")
        button(page, "Add").click()
        rows_of(page, "Jobs").get_by_role("link").click()
        expect(page.get_by_text("ann on bridge/default")).to_be_visible()
        button(page, "Run now: Report").click()
        runs = rows_of(page, "Runs")
        expect(runs).to_contain_text([re.compile("Answered.*Not delivered.*403")])
        axe(page)
        service.steps = [(200, {}, {})]
        button(page, "Retry delivery").click()
        expect(runs).to_contain_text(["· Delivered"])

        model.steps = [(400, {}, {"error": {"message": "no"}}), echo]
        button(page, "Run now: Report").press("Enter")
        expect(runs).to_have_count(2)
        expect(runs.filter(has_text="Failed")).to_have_count(1)
        runs.filter(has_text="Answered").get_by_role("link").click()
        expect(answers(page)).to_contain_text(["Report"])
        page.go_back()
        expect(runs).to_have_count(2)
        app.call("cron.remove", id=app.call("cron.list")["jobs"][0]["id"])
        look_again(page)
        expect(page.get_by_text("There is no such job")).to_be_visible()


def test_every_job_can_be_reached_by_paging_or_searching_or_is_said_to_be_missing(app, state, axe):
    bury(state, 0, "broken")
    StoreView(state, "broken").path.write_bytes(b"not a database" * 100)
    app.process.config["agents"] = {"entries": {"main": {"default": True}, "broken": {}}}
    page = open_jobs(app)
    expect(page.get_by_role("alert")).to_contain_text("Agent broken has a damaged store.")
    axe(page)
    page.evaluate(
        """async () => {
          const { call } = await import("/app/js/core/store.js");
          const job = { schedule: { everyMs: 3600000 }, payload: { message: "Go" } };
          await Promise.all(Array.from({ length: 51 }, (_, n) => call("cron.add", { ...job, name: `job ${n + 10}` })));
        }"""
    )
    look_again(page)
    expect(page.get_by_text("1\N{EN DASH}50 of 51")).to_be_visible()
    button(page, "Next page").click()
    button(page, "Remove job 60").click()
    button(page, "Remove").click()
    expect(rows_of(page, "Jobs")).to_have_count(50)
    page.get_by_label("Search jobs").fill("job 42")
    expect(rows_of(page, "Jobs")).to_have_count(1)
