"""The config's variables. The first to set one wins: the process, `./.env`, `<state>/.env`, the config's `env`.

They are never put into `os.environ`, so no child process inherits a key, and each load starts afresh.
"""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import actors
from gateway.config import providers
from gateway.config.problems import Findings

DOTENV = ".env"
DOTENV_MAX_BYTES = 1 << 20

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_STEERS_THE_GATEWAY = re.compile(
    r"(TRIOCLAW|OPENCLAW|CLAWHUB|LD|DYLD|XDG|AWS|SSL|GIT|LC)_.*|(PYTHON|NODE_|BASH).*"
    r"|.*_(BASE_URL|API_URL|API_HOST|ENDPOINT|HOMESERVER|PROXY|OAUTH_TOKEN)"
    r"|PATH|HOME|SHELL|TMPDIR|ENV|IFS|LANG|(GH|GITHUB|HF)_TOKEN"
)
_SERVICES_WITH_KEYS = ("brave", "deepgram", "elevenlabs", "exa", "firecrawl", "perplexity", "tavily")
_READ_BY_LIBRARIES = re.compile(r"(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|TRIOCLAW_STATE_DIR")


def dotenv_files(state_dir: Path) -> list[Path]:
    """The files that may hold variables, whether they exist or not. The state folder's is last."""
    own = state_dir / DOTENV
    try:
        local = Path.cwd() / DOTENV
    except OSError:  # The working directory was removed.
        return [own]
    return [own] if os.path.realpath(local) == os.path.realpath(own) else [local, own]


def local_dotenv(state_dir: Path) -> Path | None:
    """The working directory's file, if there is one and it is not the state folder's."""
    return next(filter(os.path.isfile, dotenv_files(state_dir)[:-1]), None)


def outer_variables(
    state_dir: Path,
    local_file: Path | None,
    environ: Mapping[str, str],
    own_providers: Iterable[str],
    findings: Findings,
) -> dict[str, str]:
    """Those of the process and the `.env` files. An empty one counts as not set."""
    process = {name: value for name, value in environ.items() if value}
    own_file = state_dir / DOTENV
    variables = read_dotenv(own_file, findings)
    for name in variables:
        if _READ_BY_LIBRARIES.fullmatch(name.upper()) and name not in process:
            findings.warn(str(own_file), f"{name} has no effect here. Set it in the process's environment.")
    taken = {}
    if local_file:
        # It may be any project's, so it must not choose whose model account is used, or where a key is sent.
        guarded, missed = _provider_variables(own_providers), []
        for name, value in read_dotenv(local_file, findings).items():
            if name in process:
                continue
            if name.upper() not in guarded and not _STEERS_THE_GATEWAY.fullmatch(name.upper()):
                taken[name] = value
            elif name not in variables:
                missed.append(name)
        if missed:
            findings.warn(
                str(local_file),
                f"Not taken from the working directory: {', '.join(missed)}. "
                f"Move what is meant for the gateway to {own_file}.",
            )
        warn_of_overrides(local_file, taken, str(own_file), variables, findings)
        findings.from_dotenv[local_file] = list(taken)
    findings.from_dotenv[own_file] = [name for name in variables if name not in process and name not in taken]
    return variables | taken | process


def warn_of_overrides(
    file: Path, its_own: Mapping[str, str], other: str, others: Mapping[str, str], findings: Findings
) -> None:
    if names := [name for name, value in its_own.items() if others.get(name, value) != value]:
        findings.warn(
            str(file), f"It overrides {', '.join(names)} of {other}. Remove the value that is wrong."
        )


def keep_secrets(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if _SECRET_NAME.search(name):
            actors.keep_secret(value)


def read_dotenv(file: Path, findings: Findings) -> dict[str, str]:
    """The variables that the file sets. Values are literal. A mistake is a warning that never quotes its line."""
    text = _text_of(file, findings)
    if not text:
        return {}
    from dotenv.parser import parse_stream  # `dotenv_values` would only log a bad line, without its file.

    variables = {}
    for name, value, (written, line), is_bad in parse_stream(io.StringIO(text)):
        if name is None and not is_bad:
            continue
        if name is None or value is None or not _NAME.fullmatch(name) or re.search("^[“”„‘’`]|\0", value):
            line += written[: -len(written.lstrip())].count("\n")
            cure = "Write NAME=value, with a pair of straight quotes or none."
            findings.warn(str(file), f"Line {line} is skipped. {cure}")
        else:
            variables[name] = value
    keep_secrets(variables)
    return {name: value for name, value in variables.items() if value.strip()}


def _text_of(file: Path, findings: Findings) -> str:
    try:
        if not file.is_file():  # A virtual environment is often named .env.
            return ""
        if file.stat().st_size <= DOTENV_MAX_BYTES:
            return file.read_text(encoding="utf-8-sig")
        problem = f"It is larger than {DOTENV_MAX_BYTES >> 20} MiB. Keep only variables in it."
    except OSError as error:
        problem = f"Cannot read it: {error.strerror}. Check its permissions."
    except UnicodeError:
        problem = "It is not UTF-8 text. Save it as UTF-8."
    findings.warn(str(file), f"{problem} Until then, its variables are not set.")
    return ""


def _provider_variables(own_providers: Iterable[str]) -> set[str]:
    names = set[str]()
    for provider in (*providers.PROVIDERS, *_SERVICES_WITH_KEYS, *own_providers):
        names |= {*providers.key_variables(provider)}
        names |= {providers.variable(provider, suffix) for suffix in ("API_KEY", "AUTH_TOKEN", "MODEL")}
    return names
