"""What the tests of the web app do on a page."""

import base64

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def answers(page):
    return page.locator("article.assistant .markdown")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def rows_of(page, name):
    return page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


def look_again(page):
    """A screen that polls asks at once when its tab comes into view."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
