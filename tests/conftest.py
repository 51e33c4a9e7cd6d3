import gc
import importlib
import logging
import os
from pathlib import Path

import pytest

from gateway.config.providers import PROVIDERS
from tests.support.model import ModelServer
from tests.support.process import GatewayProcess
from tests.support.rig import Rig
from tests.support.services.synapse import Synapse, run_synapse

COMPAT = Path(__file__).parents[2] / "shared" / "compat"


def pytest_collection_finish():
    """The providers' SDKs are large, and every full collection would walk them."""
    gc.freeze()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test can reach a real provider, a proxy or the user's state."""
    for name in list(os.environ):
        if name.startswith(
            (
                *(f"{provider.upper()}_" for provider in PROVIDERS),
                "GEMINI_",
                "OPENCLAW_",
                "TELEGRAM_",
                "SLACK_",
                "MATRIX_",
                "DISCORD_",
                "BRAVE_",
                "SEARXNG_",
            )
        ) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("TRIOCLAW_GATEWAY_TOKEN", raising=False)
    monkeypatch.delenv(
        "PYTHONDONTWRITEBYTECODE", raising=False
    )  # Or each process would compile the source again.
    monkeypatch.setenv("TRIOCLAW_STATE_DIR", str(tmp_path / "state"))
    if os.path.lexists(os.path.expanduser("~/.agents/skills")):  # Or every gateway would offer them.
        monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture(autouse=True)
def no_hidden_failures(request, caplog):
    """Supervisors swallow bugs by design, so a test fails on any error that it has not said it causes."""
    yield
    errors = [r.getMessage() for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert request.node.get_closest_marker("logs_errors") or not errors, "\n".join(errors)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def rig(state):
    """pytest-trio uses a clock only if the test itself names it, so name `autojump_clock` beside this."""
    return Rig(state)


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def process(state, model):
    gateway = GatewayProcess(state, model.url)
    yield gateway
    gateway.kill()


@pytest.fixture
def compat():
    if not COMPAT.is_dir():
        pytest.skip("OpenClaw's recorded behaviour is not in ../shared/compat")
    return COMPAT


@pytest.fixture
def http_server():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="session")
def synapse_url(tmp_path_factory):
    """Synapse is slow to start, so the tests of one process share it."""
    if not (python := os.environ.get("TRIOCLAW_TEST_SYNAPSE")):
        pytest.skip("set TRIOCLAW_TEST_SYNAPSE to a Python that has matrix-synapse")
    with run_synapse(python, tmp_path_factory.mktemp("synapse")) as url:
        yield url


@pytest.fixture
def synapse(synapse_url, state):
    return Synapse(synapse_url, state)


@pytest.fixture(params=["telegram", "slack", "discord", "matrix", "bridge"])
def unstarted_service(request, state):
    if request.param == "matrix":
        return request.getfixturevalue("synapse")
    server = request.getfixturevalue("http_server")
    kind = getattr(importlib.import_module(f"tests.support.services.{request.param}"), request.param.title())
    return kind(server, state, rich=True) if request.param == "bridge" else kind(server)


@pytest.fixture
async def service(unstarted_service, nursery):
    """Each chat service in turn."""
    await unstarted_service.start(nursery)
    return unstarted_service
