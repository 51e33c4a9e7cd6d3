"""What is wrong with a config, or worth a warning. Everything is collected, so that it is reported at once."""

import difflib
from collections.abc import Iterable
from pathlib import Path

import msgspec


class Problem(msgspec.Struct, frozen=True):
    """`message` holds no value from the config that could be a secret."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class ConfigError(Exception):
    def __init__(self, file: Path, problems: list[Problem]) -> None:
        super().__init__("\n".join([f"Bad config in {file}:", *(f"  - {problem}" for problem in problems)]))
        self.file, self.problems = file, problems


class Findings:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.ignored: list[str] = []
        self.filled: set[str] = set()
        """The paths whose text came from a variable, and so may stand for a number or a switch."""
        self.from_dotenv: dict[Path, list[str]] = {}
        """The names of the variables in effect that each `.env` file has set."""

    def apart(self) -> "Findings":
        """Empty findings for the same config, for a part whose mistakes are weighed before they are reported."""
        own = Findings(self.file)
        own.filled = self.filled
        return own

    def adopt(self, own: "Findings") -> None:
        """Take the warnings and ignored keys of findings that were kept `apart`. The caller weighs their errors."""
        for problem in own.warnings:
            self.warn(problem.path, problem.message)
        self.ignored += [key for key in own.ignored if key not in self.ignored]

    def error(self, path: str, message: str) -> None:
        if (problem := Problem(path, message)) not in self.errors:
            self.errors.append(problem)

    def warn(self, path: str, message: str) -> None:
        if (problem := Problem(path, message)) not in self.warnings:
            self.warnings.append(problem)

    @property
    def dotenv_lines(self) -> list[str]:
        """A forgotten `.env` can choose the model, a bot or the token, so what it sets is always said."""
        return [f"Set by {file}: {', '.join(names)}" for file, names in self.from_dotenv.items() if names]

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(self.file, self.errors)


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    by_folded = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.strip().lower(), by_folded, 1, cutoff)
    return f' Did you mean "{by_folded[close[0]]}"?' if close else ""


def child(path: str, key: str | int) -> str:
    return f"{path}.{key}" if path else str(key)
