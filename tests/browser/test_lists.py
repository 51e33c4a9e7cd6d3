"""The sidebar, the Sessions screen and the Runtime screen in a real Chromium."""

import random

import pytest
from playwright.sync_api import expect

from actors import Address, Route, system_clock
from tests.support.page import button
from tests.support.stores import bury, fates, fill, row

pytestmark = pytest.mark.long


def threads(count):
    """Thread 0 is the newest."""
    now = system_clock()
    return [row(f"t{number}", number + 1, now, title=f"Thread {number}") for number in range(count)]


def open_screen(app, name):
    page = app.open()
    page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()
    return page


def test_threads_can_be_renamed_and_show_their_agent_model_and_sender(app, state, axe):
    now = system_clock()
    ann = row("telegram:direct:7", 1, now, title="hi", person_name="Ann", route=Route("telegram", "7"))
    child = row("subagent:s", 3, now, title="Helper", lineage=(Address("main", ann.key),), parent_key=ann.key)
    fill(
        state,
        [ann, child, row("a", 2, now, title="hi", model="local/other"), row("b", 4, now, label="Taken")],
    )
    app.process.config["models"]["providers"]["local"]["models"].append({"id": "other"})
    app.process.config["agents"] = {"entries": {"main": {"default": True}, "ops": {}}}
    page = open_screen(app, "Sessions")
    sidebar = page.get_by_role("navigation")
    expect(sidebar.get_by_role("link", name="Ann telegram · main")).to_be_visible()
    expect(sidebar.locator("ul ul")).to_contain_text("Helper")
    expect(page.locator("tbody tr").nth(1).locator(".wide")).to_contain_text(["main", "other"])
    sidebar.get_by_role("link", name="hi main · other").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.type("Taken\n")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("label")
    axe(page)
    page.get_by_label("Name", exact=True).fill("Lisbon")
    page.keyboard.press("Enter")
    expect(sidebar.get_by_role("button", name="Rename Lisbon")).to_be_focused()
    expect(page.locator("tbody")).to_contain_text("Lisbon")
    reader = app.open_as("read")
    reader.get_by_role("link", name="Sessions").click()
    expect(reader.locator("tbody tr")).to_have_count(4)
    expect(reader.locator("table :is(button, input), .lists button")).to_have_count(0)


def test_a_bulk_action_takes_exactly_the_ticked_rows_and_counts_truly(app, state):
    fill(state, [*threads(52), row("child", 0, system_clock(), title="Child", parent_key="agent:main:t0")])
    page = open_screen(app, "Sessions")
    for title in ("Child", "Thread 48"):
        page.get_by_label(f"Select {title}", exact=True).check()
    app.call("sessions.create", key="newcomer")
    expect(page.locator("tbody tr").last).to_contain_text("left this page")
    button(page, "Next page").click()
    page.get_by_label("Select Thread 51").check()
    expect(page.locator(".chosen")).to_contain_text("3 selected, 1 not on this page")
    button(page, "Pin").click()
    expect(page.locator(".toast")).to_contain_text("Pinned 2 of 3. Child: A child session cannot be pinned.")
    expect(page.locator(".chosen")).to_contain_text("1 selected")
    pinned = app.call("sessions.list", pinned=True)["sessions"]
    assert {one["key"] for one in pinned} == {"agent:main:t48", "agent:main:t51"}
    button(page, "Clear").click()
    expect(page.locator("tbody")).to_contain_text("Thread 46")
    page.get_by_label("Select all").check()
    button(page, "Delete").dblclick()
    page.get_by_role("dialog", name="Delete 4 sessions?").get_by_role("button", name="Delete").click()
    expect(page.locator(".toast")).to_contain_text("Deleted 4.")
    expect(page.get_by_text("1–50 of 50")).to_be_visible()


def test_a_double_click_archives_one_row_and_the_sidebar_holds_still_under_the_pointer(app, state):
    fill(state, threads(3))
    page = app.open()
    titles = page.locator(".item a > span.clip")
    page.get_by_role("link", name="Thread 0").hover()
    app.call("sessions.patch", key="t2", label="Renamed", pinned=True)
    expect(titles).to_have_text(["Home", "Thread 0", "Thread 1", "Renamed"])
    button(page, "Archive Thread 0").hover()
    page.mouse.down()
    page.mouse.up()
    expect(titles).to_have_text(["Home", "Renamed", "Thread 1"])
    # The second half comes as late as it can, with the next row's button under the pointer.
    page.get_by_role("link", name="Thread 1").hover()
    button(page, "Archive Thread 1").dispatch_event("click", {"detail": 2})
    app.call("sessions.patch", key="t2", label="Later")
    expect(titles).to_have_text(["Home", "Later", "Thread 1"])
    assert sum('"archived":true' in frame for frame in app.calls) == 1


def test_neither_cron_runs_nor_a_bulk_archive_empty_the_sidebar(app, state):
    runs = [row(f"cron:job:run:{number}", now=system_clock()) for number in range(70)]
    fill(state, [*threads(120), *runs])
    page = open_screen(app, "Sessions")
    listed = page.locator(".lists li")
    expect(listed).to_have_count(61)
    page.get_by_role("link", name="Older threads").click()
    expect(page.get_by_text("1–50 of 120")).to_be_visible()
    page.get_by_label("Select all").check()
    button(page, "Archive").click()
    expect(page.locator(".toast")).to_contain_text("Archived 50.")
    expect(listed.last).to_have_text("Thread 109")
    expect(listed).to_have_count(61)
    button(page, "Undo").click()
    expect(page.get_by_text("1–50 of 120")).to_be_visible()


def test_a_search_pages_both_ways_through_every_hit_and_finds_labels(app, state, axe):
    now = system_clock()
    rows = [row("notes", now=now), row("plan", now=now, label="Word of honour", archived_at=now)]
    fill(state, rows, lambda one: [] if one.label else [f"word {number}" for number in range(1, 211)])
    page = open_screen(app, "Sessions")
    page.get_by_label("Search messages").fill("word")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Word of honour")).to_contain_text("archived")
    for shown in ("51–100", "101–150", "151–200", "201–210 of 210"):
        button(page, "Next page").click()
        expect(page.get_by_text(shown, exact=True)).to_be_visible()
    axe(page)
    page.locator(".results a").last.click()
    expect(page.locator(".match")).to_contain_text("word 1")
    page.go_back()
    button(page, "Previous page").click()
    expect(page.locator(".results a").last).to_contain_text("word 11")
    page.get_by_label("Search messages").press("Enter")
    expect(page.get_by_text("1–50", exact=True)).to_be_visible()
    app.call("chat.send", sessionKey="later", message="a new word", idempotencyKey="later")
    app.call("agent.wait", runId="later")
    page.get_by_label("Search messages").press("Enter")
    expect(page.locator(".found").last).to_contain_text("a new word")


def test_runtime_lists_the_exhausted_and_running_first_and_every_dead_letter(app, model, state, axe):
    model.steps = [model.held]
    fill(state, [row("lost", now=system_clock(), exhausted="backend-never-started")])
    bury(state, 221)
    app.process.config["agents"] = {"defaults": {"maxConcurrent": 1}}
    for key, run_id in (("busy", "a"), ("behind", "b"), ("behind", "c")):
        app.call("chat.send", sessionKey=key, message="hi", idempotencyKey=run_id)
    page = open_screen(app, "Runtime")
    states = ["lost exhausted: backend-never-started", "busy running", "behind queued, waiting for a slot"]
    expect(page.locator(".live")).to_contain_text(states)
    expect(page.get_by_role("navigation").get_by_role("img", name="queued")).to_be_visible()
    expect(page.get_by_text("1–20 of 221")).to_be_visible()
    axe(page)
    button(page, "Retry").first.dblclick()
    expect(page.locator(".toast")).to_contain_text("1 dead letter will be tried again.")
    assert sum("deliveries.retry" in frame for frame in app.calls) == 1
    button(page, "Next page").focus()
    for first in range(21, 222, 20):
        page.keyboard.press("Enter")
        expect(page.locator(".pager")).to_contain_text(f"{first}–")
    expect(page.locator(".letter")).to_have_count(1)
    button(page, "Discard").dblclick()
    button(page.get_by_role("dialog"), "Discard").press("Enter")
    expect(page.get_by_text("201–220 of 220")).to_be_visible()
    count = app.call("deliveries.list", limit=1)["deadCount"]
    button(page, "Send all again").click()
    expect(page.locator(".toast")).to_contain_text(f"{count} dead letters will be tried again.")


def test_a_cleanup_takes_the_steps_of_its_preview_and_marks_the_permanent(app, state, axe):
    chance, now = random.Random(1), system_clock()
    rows = [row(f"s{number}", 100 - number, now) for number in range(8)]
    fill(state, rows, lambda _: [chance.randbytes(2000).hex() for _ in range(30)])
    limits = {"mode": "warn", "maxEntries": 3, "maxDiskBytes": 1 << 20}
    app.process.config["session"] = {"maintenance": limits}
    page = open_screen(app, "Runtime")
    button(page, "Preview cleanup").click()
    steps = page.locator(".steps li")
    expect(steps.first).to_have_text("evict agent:main:s0 cap-archived permanent")
    expect(steps.last).to_have_text("archive agent:main:s4 active-session-cap")
    axe(page)
    previewed = steps.all_inner_texts()
    app.call("sessions.create", key="newcomer")
    button(page, "Apply").click()
    expect(page.locator(".store")).to_contain_text(f"Took {len(previewed)} steps")
    assert steps.all_inner_texts() == previewed
    assert [f"s{number}" in fates(state) for number in (0, 5)] == [False, True]
