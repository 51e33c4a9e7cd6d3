"""A message in HTML, as a Matrix client shows it."""

from html.parser import HTMLParser

from tests.support.services.base import Shown

PERMITTED = (
    "del h1 h2 h3 h4 h5 h6 blockquote p a ul ol sup sub li b i u strong em s code hr br div table thead tbody tr th "
    "td caption pre span img details summary"
)
"""The tags that the Matrix specification lists for `formatted_body`."""


def read_html(message_id, html):
    reader = _Reader(Shown(message_id))
    reader.feed(html)
    reader.close()
    assert not reader.open, html
    reader.message.text = reader.message.text.strip()
    return reader.message


class _Reader(HTMLParser):
    def __init__(self, message):
        super().__init__()
        self.message, self.open = message, []

    def handle_starttag(self, tag, attrs):
        assert tag in PERMITTED.split(), tag
        if tag in ("br", "hr"):
            self.message.text += "\n"
            return
        if tag == "a":
            self.message.links.append(dict(attrs)["href"])
        self.open.append((tag, len(self.message.text)))

    def handle_endtag(self, tag):
        if tag in ("br", "hr"):
            return
        opened, start = self.open.pop()
        assert opened == tag
        if tag == "strong":
            self.message.bold.append(self.message.text[start:])
        elif tag == "code":
            self.message.code.append(self.message.text[start:].removesuffix("\n"))
        elif tag in ("p", "li", "tr"):
            self.message.text += "\n"

    def handle_data(self, data):
        self.message.text += data
