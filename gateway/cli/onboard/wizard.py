"""What the steps share: the flags, the questions, and trying and saving a change."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

import actors
from gateway.cli.output import plain, say
from gateway.config.editing import UNSET, KeyPath, edit_config, value_at, written_config
from gateway.config.env_editing import set_variables
from gateway.config.problems import did_you_mean
from gateway.config.settings import Settings, load_settings


@dataclass(frozen=True)
class Flags:
    model: str | None = None
    base_url: str | None = None
    api: str | None = None
    api_key: str | None = None
    channel: str | None = None
    token: str | None = None
    app_token: str | None = None
    channel_url: str | None = None
    allow_from: tuple[str, ...] = ()
    tools: list[str] | None = None
    service: str | None = None
    service_file: Path | None = None
    no_test: bool = False


@dataclass
class Change:
    keys: dict[KeyPath, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    def keep_from_shell(self, *names: str) -> None:
        """A service does not have the variables of this shell, so those in use are saved."""
        self.variables = {name: os.environ[name] for name in names if os.environ.get(name)} | self.variables


class Wizard:
    def __init__(self, state_dir: Path, flags: Flags, asks: bool) -> None:
        self.state_dir, self.flags = state_dir, flags
        self.asks = asks
        """If false, every question gets its default answer."""

    def settings(self) -> Settings:
        return load_settings(self.state_dir)

    def written(self, *path: str) -> Any:
        """The key's value as the config has it, or None."""
        value = value_at(written_config(self.settings().findings.file), path)
        return None if value is UNSET else value

    def preview(self, change: Change) -> Settings:
        """The settings as they would be. Raises `NotSaved` if they would have a mistake."""
        return edit_config(
            self.state_dir, change.keys, {**os.environ, **change.variables}, save=False
        ).settings

    def save(self, change: Change) -> None:
        """The variables go first, so that after a kill the config never names one that is missing."""
        self.preview(change)
        if changed := set_variables(self.state_dir, change.variables):
            say(f"Saved {', '.join(changed)} in {self.state_dir / '.env'}.")
        for name, value in change.variables.items():
            if os.environ.get(name) not in (None, "", value):
                say(f"Warning: this shell has another {name}, which wins over .env. Run: unset {name}")
                del os.environ[name]  # The later steps must see what the gateway will.
        edited = edit_config(self.state_dir, change.keys)
        for file in edited.files:
            say(f"Saved {file}.")
        for warning in edited.warnings:
            say(f"Warning: {warning}")

    def heading(self, title: str) -> None:
        click.secho(f"\n{title}", bold=True)

    def ask(self, question: str, default: str = "", *, hidden: bool = False) -> str:
        if not self.asks:
            return default
        prompt = plain(f"{question} [{default}]" if default else question)
        if sys.stdin.isatty():
            answer: str = click.prompt(prompt, default="", show_default=False, hide_input=hidden)
        else:
            click.echo(f"{prompt}: ")
            answer = sys.stdin.readline()
            self.asks = bool(answer)  # Where piped answers end, the rest take their defaults.
        return answer.strip() or default

    def confirm(self, question: str, default: bool) -> bool:
        answers = {"": default, "y": True, "yes": True, "n": False, "no": False}
        while (answer := self.ask(f"{question} [{'Y/n' if default else 'y/N'}]").lower()) not in answers:
            say("Answer y or n.")
        return answers[answer]

    def choose(self, question: str, choices: Sequence[str], default: str) -> str:
        if self.asks:
            say(f"Choose from: {', '.join(choices)}")
        while (answer := self.ask(question, default).lower()) not in choices:
            say(f"That is not one of the choices.{did_you_mean(answer, choices)}")
        return answer

    def secret(self, what: str, given: str | None, is_set: bool) -> str:
        """A key from its flag or from the keyboard. Empty if none was given."""
        if given is None:
            given = self.ask(
                f"{what} ({'Enter keeps the one that is set' if is_set else 'hidden'})", hidden=True
            )
        key = given.strip().strip("\"'")
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise actors.Refused(f"The {what} has a space or an odd character in it. Copy it again.")
        actors.keep_secret(key)
        return key

    def after_failure(self, problem: str, *, can_save: bool) -> str:
        """Whether to `retry`, `save` or `skip`. With nobody to ask, the failure ends the command."""
        if not self.asks:
            cure = " To save it untried, add --no-test." if can_save else ""
            raise actors.Refused(f"{problem}\nThis step is not saved.{cure}")
        say(f"Problem: {problem}")
        return self.choose("What now", ["retry", "save", "skip"] if can_save else ["retry", "skip"], "retry")
