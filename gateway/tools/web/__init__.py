"""The parts of `web_fetch` and `web_search`."""
