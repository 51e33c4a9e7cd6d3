"""Test your own agents and tools: under crashes with `simulate`, or one tool alone with `FakeContext`.

docs/testing-agents.md has examples.
"""

from actors.testing.auditor import Auditor, Violation
from actors.testing.client import Client, ClientRun, ClientSession
from actors.testing.fake_context import FakeContext
from actors.testing.scripted import ScriptedBackend, in_order
from actors.testing.simulation import simulate

__all__ = [
    "Auditor",
    "Client",
    "ClientRun",
    "ClientSession",
    "FakeContext",
    "ScriptedBackend",
    "Violation",
    "in_order",
    "simulate",
]
