"""The Usage screen in a real Chromium."""

import pytest
from playwright.sync_api import expect

from actors import Spending, system_clock
from tests.support.page import button
from tests.support.stores import charge, fill, row

pytestmark = pytest.mark.long


def test_costs_add_up_an_unknown_price_is_never_zero_and_the_chart_works_by_keyboard(app, state, axe):
    now = system_clock()
    sessions = [row(f"s{number}", now=now, title=f"Thread {number}") for number in range(12)]
    fill(state, sessions)
    for one in sessions:
        charge(state, one, "paid/big", Spending(calls=1, tokens=100, known_cost=0.25), now)
    charge(state, sessions[0], "local/echo", Spending(calls=2, tokens=7, unpriced=2), now - 86_400_000)
    charge(state, sessions[5], "paid/big", Spending(calls=1, tokens=9, known_cost=10), now - 20 * 86_400_000)
    app.process.config["agents"] = {"list": [{"id": "main", "default": True}, {"id": "idle"}]}
    page = app.open_as("read")
    page.get_by_role("link", name="Usage").click()

    cost = page.get_by_role("region", name="Cost")
    expect(cost).to_contain_text("at least $13.00")
    expect(cost).to_contain_text("No price is known for 2 calls: local/echo")
    expect(page.get_by_role("table", name="By model").locator("td:last-child")).to_have_text(
        ["$13.00", "unknown"]
    )
    expect(page.get_by_role("table", name="By day").locator("td:last-child")).to_have_text(
        ["$3.00", "unknown", "$10.00"]
    )
    slider = page.get_by_role("slider")
    for said in ("cost unknown, 7 tokens", "no calls"):
        slider.press("ArrowLeft")
        expect(page.locator(".readout")).to_contain_text(said)
        assert slider.get_attribute("aria-valuetext").endswith(said)
    axe(page)

    listed = page.get_by_role("table", name="By session").get_by_role("link")
    expect(page.get_by_text("The costliest 10 of 12")).to_be_visible()
    expect(listed.first).to_have_text("Thread 5")
    button(page, "More sessions").click()
    expect(listed).to_have_count(12)
    page.get_by_label("Period").select_option("7d")
    expect(cost).to_contain_text("at least $3.00")
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.locator("main .scroll").evaluate("one => one.scrollWidth === one.clientWidth")
    listed.first.click()
    page.go_back()
    expect(cost).to_contain_text("at least $3.00")
    page.get_by_label("Agent", exact=True).select_option("idle")
    expect(page.get_by_text("No model was called")).to_be_visible()
