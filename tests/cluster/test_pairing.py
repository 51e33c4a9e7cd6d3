"""Pairing, with its book in PostgreSQL."""

from types import SimpleNamespace

import trio

from actors import Authority, Origin, Route, system_clock
from gateway.channels.adapter import Heard
from gateway.channels.gatekeeper import Turned
from gateway.channels.pairing import book
from gateway.channels.pairing.desk import Pairing
from gateway.cluster.joining import bring_in
from gateway.cluster.node import SharedStateFiles
from gateway.config.channels import accounts
from gateway.config.settings import load_settings
from tests.support.process import write_config


async def test_a_decision_on_one_node_holds_at_once_on_another(database, state):
    write_config(state, {"channels": {"slack": {"dmPolicy": "pairing"}}})
    settings = load_settings(state)
    [account] = accounts(settings.config.channels)
    book.store_paired(state, [ann := book.Person("slack", "default", "ann")], 0)
    await trio.to_thread.run_sync(bring_in, database, settings)
    one, other = (Pairing(settings, SharedStateFiles(database), system_clock, in_cluster=True) for _ in "ab")

    async def verdict(sender):
        heard = Heard(id="1", text="hi", origin=Origin("slack"), route=Route("slack", "D1"), sender=sender)
        adapter = SimpleNamespace(config=account, name="slack", account="default")
        return await one.judge(adapter, heard, Turned("stranger"))

    assert (await verdict("ann"), await verdict("eve")) == (Authority("guest"), Turned())
    [request] = (await other.read()).requests
    await other.approve(request, notify=False, first_owner=False)
    await other.forget(ann)
    assert (await verdict("ann"), await verdict("eve")) == (Turned(), Authority("guest"))
