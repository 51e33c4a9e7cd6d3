"""The log: one line a record on standard error, as text or JSON. It holds no conversation text and no secret."""

import logging
from datetime import UTC, datetime

import msgspec

from gateway.config import schema

_LEVELS = {"silent": 60, "fatal": 50, "error": 40, "warn": 30, "info": 20, "debug": 10, "trace": 10}
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))} | {10: "\n    "}

log = logging.getLogger("trioclaw")


class _Formatter(logging.Formatter):
    """A record's `facts`, given through `extra`, are its structured fields."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, facts = record.levelname.lower(), getattr(record, "facts", {})
        message = record.getMessage().encode(errors="replace").decode()
        if self._as_json:
            return msgspec.json.encode({"time": time, "level": level, "message": message, **facts}).decode()
        pairs = "".join(f" {name}={msgspec.json.encode(value).decode()}" for name, value in facts.items())
        # A session key may hold a line break. Indented, it cannot pass for a record of its own.
        return f"{time} {level} {message}{pairs}".translate(_CONTROLS)


def start_logging(settings: schema.Logging) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.console_style == "json"))
    log.addHandler(handler)
    log.setLevel(_LEVELS[settings.level])
    # Discard the libraries' own records, which would put headers and bodies in the log.
    logging.getLogger().addHandler(logging.NullHandler())


def follow_logging(settings: schema.Logging) -> None:
    """Change the level and the style of the log, if `start_logging` has set it up."""
    for handler in log.handlers:
        if isinstance(handler.formatter, _Formatter):
            handler.setFormatter(_Formatter(settings.console_style == "json"))
            log.setLevel(_LEVELS[settings.level])
