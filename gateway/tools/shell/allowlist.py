"""Whether a command may run without a person's word. It looks at files, so it blocks."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import actors
from gateway.config.exec import Rule
from gateway.config.programs import SAFE_BINS, has_action, is_launcher, is_runner
from gateway.config.sandbox import is_program, trusted
from gateway.tools.shell import grammar
from gateway.tools.shell.grammar import Step

GRANTED = "allow-always"
LISTED_MAX_CHARS = 1000
_HASHED = "sha256:"
_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Program:
    path: Path
    """As it is run. A program may behave by its name, so links are left in."""
    real: Path
    spellings: frozenset[str]
    """All that a pattern may match: its paths, and its bare name if it was looked up by that."""

    @property
    def names(self) -> tuple[str, str]:
        return self.path.name, self.real.name


@dataclass(frozen=True)
class Plain:
    """A plain command, whose programs lie where no agent can write."""

    steps: Sequence[Step]
    programs: Sequence[Program]
    cwd: Path
    workspace: Path

    @property
    def script(self) -> str:
        return grammar.script(self.steps, [program.path for program in self.programs])

    def grant(self, command: str) -> Rule | None:
        """The rule that allows just this, in this folder. None if the same words could later do something else."""
        for step, program in zip(self.steps, self.programs, strict=True):
            if any(is_runner(name) or has_action(name, step.words[1:]) for name in program.names):
                return None
        folder = self.cwd.relative_to(self.workspace)  # The workspace may lie elsewhere on another node.
        digest = hashlib.sha256(os.fsencode(f"{folder}\0{self.script}")).hexdigest()
        return Rule(f"=command:{digest}", id=digest[:12], source=GRANTED, command_text=command.strip())

    def is_granted(self, rules: Sequence[Rule]) -> bool:
        wanted = self.grant("")
        if wanted is None:
            return False
        return any(rule.pattern == wanted.pattern for rule in rules) or self._fits(rules, (), hashed=True)

    def is_listed(self, rules: Sequence[Rule], safe_bins: Collection[str]) -> bool:
        return self._fits(rules, safe_bins, hashed=False)

    def _fits(self, rules: Sequence[Rule], safe_bins: Collection[str], *, hashed: bool) -> bool:
        for step, program in zip(self.steps, self.programs, strict=True):
            named = [rule for rule in rules if _names(rule.pattern, program)]
            is_allowed = (
                any(_takes(rule, program, step.words[1:]) for rule in named)
                or (hashed and any(rule.arg_pattern == _imported_hash(step, self.cwd) for rule in named))
                or _is_filter(step, safe_bins)
            )
            if step.redirections or not is_allowed:
                return False
        return True


def as_plain(
    command: str, cwd: Path, workspace: Path, search: Sequence[Path], workspaces: Sequence[Path]
) -> Plain | None:
    if not cwd.is_relative_to(workspace) or (steps := grammar.parse(command)) is None:
        return None
    programs = [found for step in steps if (found := _program(step.words[0], cwd, search, workspaces))]
    return Plain(steps, programs, cwd, workspace) if len(programs) == len(steps) else None


def refusal(rules: Sequence[Rule]) -> str:
    """For a command that is not listed, in the mode `allowlist`. The model has no other way to learn the list."""
    listed = [
        f"{rule.pattern} (with arguments like {rule.arg_pattern})" if rule.arg_pattern else rule.pattern
        for rule in rules
        if not _is_grant(rule)
    ]
    return (
        "The command is not on the allowlist, so it was not run. Only listed programs run, with literal arguments: "
        "no variable, substitution, glob, redirection, env or pty. Use workdir in place of cd. "
        f"Listed: {actors.one_line(', '.join(listed), LISTED_MAX_CHARS) or 'none'}."
    )


def _program(word: str, cwd: Path, search: Sequence[Path], workspaces: Sequence[Path]) -> Program | None:
    if ".." in word.split("/"):
        return None
    candidates = [cwd / word] if "/" in word else [folder / word for folder in search]
    found = [(path, real) for path in candidates if is_program(path) and (real := trusted(path, workspaces))]
    if not found:
        return None
    path, real = found[0]
    spellings = {str(real), *(str(other) for other, its_real in found if its_real == real)}
    return Program(path, real, frozenset(spellings if "/" in word else {word, *spellings}))


def _names(pattern: str, program: Program) -> bool:
    parts = re.split(r"(\*\*|[*?])", os.path.expanduser(pattern.strip()))
    glob = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
    return pattern == "*" or any(re.fullmatch(glob, spelling) for spelling in program.spellings)


def _is_grant(rule: Rule) -> bool:
    return rule.source == GRANTED or (rule.arg_pattern or "").startswith(_HASHED)


def _takes(rule: Rule, program: Program, arguments: list[str]) -> bool:
    if _is_grant(rule):
        return False
    if rule.arg_pattern:
        return re.search(rule.arg_pattern, " ".join(arguments)) is not None
    if any(has_action(name, arguments) for name in program.names):
        return False
    # Where every tool is a link to busybox, only the name by which it is called tells what it does.
    return not is_launcher(program.path.name) and (
        program.real.name == "busybox" or not is_launcher(program.real.name)
    )


def _is_filter(step: Step, safe_bins: Collection[str]) -> bool:
    name, *arguments = step.words
    if step.after != "|" or name not in safe_bins:
        return False
    return re.fullmatch(SAFE_BINS[name], " ".join(arguments)) is not None


def _imported_hash(step: Step, cwd: Path) -> str:
    """The `argPattern` that OpenClaw stores for an allow-always."""
    folder, *arguments = (os.fsencode(part) for part in (str(cwd), *step.words[1:]))
    subject = b"%d\0%s\0%d\0" % (len(folder), folder, len(arguments))
    subject += b"".join(b"%d\0%s\0" % (len(argument), argument) for argument in arguments)
    return f"{_HASHED}cwd-argv:v1:{hashlib.sha256(subject).hexdigest()}"
