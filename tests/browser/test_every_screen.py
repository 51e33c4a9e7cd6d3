"""What every row of the table of screens must do."""

import pytest
from playwright.sync_api import expect

from tests.support.page import answers, button, say

pytestmark = pytest.mark.long

SCREENS = """async () => {
  const { SCREENS } = await import("/app/js/screens.js");
  return SCREENS.map(({ name, label, scope }) => ({ name, label, scope }));
}"""
LINKS = {"chat": "Home", "new": "New thread"}
WATCH_FOCUS = """() => {
  window.reached = new WeakSet([document.activeElement]);
  document.addEventListener("focusin", ({ target }) => reached.add(target));
}"""
UNREACHED = """() => [...document.querySelectorAll("main :is(a[href], button, input, select, textarea, summary)")]
  .filter((one) => one.checkVisibility() && !one.matches(":disabled, [type=radio]") && !reached.has(one))
  .map((one) => one.outerHTML)"""
OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll("main, .top, .scroll")]
  .filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.cloneNode().outerHTML)"""
TABS_MAX = 80


def tab_to(page, target):
    element = target.element_handle()
    for _ in range(TABS_MAX):
        if element.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {target}")


def settle(page):
    expect(page.get_by_role("main").get_by_text("Loading…")).to_have_count(0)


@pytest.mark.parametrize(("width", "theme"), [(1200, "light"), (360, "dark")])
def test_every_screen_works_by_keyboard_fits_and_has_no_serious_finding(app, axe, width, theme):
    page = app.open("")
    page.set_viewport_size({"width": width, "height": 720})
    page.emulate_media(color_scheme=theme, reduced_motion="reduce")
    expect(page.get_by_label("Token")).to_be_focused()
    axe(page)
    page.keyboard.insert_text(app.token("admin"))
    page.keyboard.press("Enter")
    say(page, "hi")
    expect(answers(page)).to_have_text("re: hi")

    for screen in page.evaluate(SCREENS):
        name = screen["label"] or LINKS[screen["name"]]
        if width < 700:
            button(page, "Menu").press("Enter")
        else:
            button(page, "Skip the sidebar").focus()
        tab_to(page, page.get_by_role("navigation").get_by_role("link", name=name).first)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text(name)
        expect(page.locator("main:focus-within")).to_be_visible()
        settle(page)
        axe(page)
        assert page.evaluate(OVERFLOWING) == [], name

        page.get_by_role("main").focus()
        page.evaluate(WATCH_FOCUS)
        for _ in range(TABS_MAX):
            if not page.evaluate(UNREACHED):
                break
            page.keyboard.press("Tab")
        assert page.evaluate(UNREACHED) == [], name


def test_no_screen_asks_for_what_its_token_may_not_have(app):
    answered = []
    app.context.on(
        "page",
        lambda page: page.on(
            "websocket", lambda link: link.on("framereceived", lambda frame: answered.append(frame))
        ),
    )
    for scope, allowed in {"read": {"read"}, "write": {"read", "write"}, "approvals": {"approvals"}}.items():
        page = app.open_as(scope)
        expect(button(page, "Log out")).to_be_visible()
        for screen in page.evaluate(SCREENS):
            page.evaluate(
                """name => new Promise((resolve) => {
                  addEventListener("hashchange", () => setTimeout(resolve), { once: true });
                  location.hash = `#/${name}`;
                })""",
                screen["name"],
            )
            is_allowed = screen["scope"] in allowed
            expect(page.get_by_text("This screen needs a token")).to_have_count(0 if is_allowed else 1)
            if screen["label"]:
                expect(page.locator(f"nav a[href='#/{screen['name']}']")).to_have_count(int(is_allowed))
            settle(page)
        page.close()
    assert answered and not [frame for frame in answered if '"FORBIDDEN"' in frame]
