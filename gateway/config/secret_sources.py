"""The files and programs under `secrets.providers`. Blocking. No error quotes what one of them holds or prints."""

import json
import os
import selectors
import signal
import stat
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from gateway.config.section import Count, Name, Section

_SHOWN_CODES = ("NOT_FOUND", "AMBIGUOUS_DUPLICATE_KEY")
_WAIT_MAX_S = 3600


class NoSecret(Exception):
    """Its text gives the cause and the cure."""


class Provider(Section, frozen=True):
    source: Literal["env", "file", "exec", "store"] | None = None
    timeout_ms: Count = 5000
    # env
    allowlist: list[str] | None = None
    # file
    path: Name | None = None
    mode: Literal["json", "singleValue"] = "json"
    max_bytes: Count = 1 << 20
    # exec
    command: Name | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    pass_env: list[str] = []
    trusted_dirs: list[str] = []
    json_only: bool = True
    no_output_timeout_ms: Count | None = None
    max_output_bytes: Count = 1 << 20


def from_file(provider: Provider, file: Path, pointer: str) -> str:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise NoSecret(f"{file} is not a regular file. Correct the provider's path.")
        _check_trusted(file, status)
        if status.st_size > provider.max_bytes:
            raise NoSecret(
                f"{file} is larger than {provider.max_bytes} bytes. Raise the provider's maxBytes."
            )
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise NoSecret(f"Cannot read {file}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeError:
        raise NoSecret(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if provider.mode == "singleValue":
        if pointer != "value":
            raise NoSecret('The provider\'s mode is "singleValue", so write id: "value".')
        return _as_secret(text, f"{file} is empty. Put the secret in it.")
    if not pointer.startswith("/"):
        raise NoSecret(
            'The id must be a JSON pointer, such as "/openai/apiKey". '
            'If the file holds only the secret, give the provider mode: "singleValue".'
        )
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f", at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise NoSecret(f'{file} is not valid JSON{where}. Mend it, or use mode: "singleValue".') from None
    for step in pointer.split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = _member(found, step.replace("~1", "/").replace("~0", "~"))
    return _as_secret(found, f"{file} has no text at this id. Add it, or correct the id.")


def from_program(provider: Provider, alias: str, secret_id: str, environ: Mapping[str, str]) -> str:
    program = _trusted_program(provider)
    env = {name: environ[name] for name in provider.pass_env if name in environ} | provider.env
    request = json.dumps({"protocolVersion": 1, "provider": alias, "ids": [secret_id]})
    output = _run(provider, program, env, request.encode()).decode("utf-8-sig", errors="replace")
    try:
        answer = json.loads(output)
    except (ValueError, RecursionError):
        answer = output
    if not provider.json_only and not isinstance(answer, dict):
        plain = answer if isinstance(answer, str) else output
        return _as_secret(plain, f"{program} printed no secret. Check its args.")
    if _member(answer, "protocolVersion") != 1:
        raise NoSecret(
            f"{program} did not answer with {{protocolVersion: 1, values: ...}}. "
            "If it prints the bare secret, give the provider jsonOnly: false."
        )
    failure = _member(_member(answer, "errors"), secret_id)
    code = _member(failure, "code")
    shown = f" ({code})" if code in _SHOWN_CODES else ""
    value = None if failure else _member(_member(answer, "values"), secret_id)
    return _as_secret(value, f"{program} gave no secret for this id{shown}. Check the id.")


def _member(data: Any, key: str) -> Any:
    return data.get(key) if isinstance(data, dict) else None


def _as_secret(value: object, problem: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise NoSecret(problem)
    return value.strip()


def _check_trusted(file: Path, status: os.stat_result) -> None:
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise NoSecret(f"Other users can change {file}. Run: chmod go-w {file}")
    if status.st_uid not in (0, os.geteuid()):
        raise NoSecret(f"{file} belongs to another user. Give it to the gateway's user, or to root.")


def _trusted_program(provider: Provider) -> Path:
    if provider.command is None:
        raise NoSecret("The provider has no command, and OpenClaw's plugins do not run here. Give it one.")
    program = Path(os.path.expanduser(provider.command))
    if not program.is_absolute():
        raise NoSecret("The provider's command must be a program's absolute path. Its arguments go in args.")
    real = Path(os.path.realpath(program))
    trusted = [os.path.realpath(os.path.expanduser(folder)) for folder in provider.trusted_dirs]
    if trusted and not any(map(real.is_relative_to, trusted)):
        raise NoSecret(f"{real} is outside the provider's trustedDirs. Move it, or add its folder.")
    try:
        _check_trusted(real, real.stat())
    except OSError as error:
        # The command is not shown, since it may be a whole command line with a password in it.
        raise NoSecret(
            f"Cannot find the provider's command: {error.strerror}. Give only its path; arguments go in args."
        ) from None
    return program


def _run(provider: Provider, program: Path, env: dict[str, str], request: bytes) -> bytes:
    try:
        process = subprocess.Popen(
            [program, *provider.args],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
            cwd=program.parent,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "a name in env is not valid"
        raise NoSecret(f"Cannot run {program}: {reason}. Check that it is an executable program.") from None
    with process:
        try:
            output = _converse(provider, process, request)
        except subprocess.TimeoutExpired:
            raise NoSecret(
                f"{program} did not answer in time. See that it asks no question, or raise timeoutMs."
            ) from None
        finally:
            if process.returncode is None:  # Until it is waited for, the group's id is still its own.
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise NoSecret(
            f"{program} exited with status {process.returncode}. Run it yourself to see why. "
            "It gets only the variables in passEnv and env."
        )
    return output


def _converse(provider: Provider, process: "subprocess.Popen[bytes]", request: bytes) -> bytes:
    assert process.stdin is not None and process.stdout is not None
    deadline = time.monotonic() + min(provider.timeout_ms / 1000, _WAIT_MAX_S)
    silence_s = (provider.no_output_timeout_ms or provider.timeout_ms) / 1000
    with suppress(BrokenPipeError), process.stdin:  # A program that prints a bare secret reads nothing.
        process.stdin.write(request)
    output = bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            left_s = deadline - time.monotonic()
            if left_s <= 0 or not selector.select(min(left_s, silence_s)):
                raise subprocess.TimeoutExpired("", silence_s)
            if not (chunk := process.stdout.read(1 << 16)):
                break
            output += chunk
            if len(output) > provider.max_output_bytes:
                raise NoSecret(
                    "The provider's command printed too much. Check its args, or raise maxOutputBytes."
                )
    process.wait(max(deadline - time.monotonic(), 0))
    return bytes(output)
