"""The simulator's planted bugs cover the auditor's other findings."""

from contextlib import closing

import apsw

from actors import Auditor, Inbound, ModelError, Route, StoreView
from tests.support.rig import ask, echo, tell

ANN, BOB = Route("shop", "ann"), Route("shop", "bob")


def kinds(auditor, state):
    return sorted(violation.kind for violation in auditor.check(state))


async def test_a_reply_must_arrive_once_and_at_its_own_route(rig, autojump_clock):
    async with rig.open() as host:
        outcome = await tell(host, Inbound.direct("shop", "ann", "hi"))
    for arrivals, found in (([ANN], 0), ([], 1), ([ANN, ANN], 1), ([ANN, BOB], 1)):
        (auditor := Auditor()).acknowledged("main", outcome.run_id, ANN)
        for route in arrivals:
            auditor.delivered(route, outcome.text)
        assert kinds(auditor, rig.state) == ["delivery"] * found


async def test_a_wrong_order_a_second_end_and_a_damaged_store_are_found(rig, autojump_clock):
    async with rig.open() as host:
        first, second = [(await ask(host, text)).run_id for text in "ab"]
    auditor = Auditor()
    for run_id in (second, first):
        auditor.acknowledged("main", run_id)
        auditor.ended("main", first, "answered")
    assert kinds(auditor, rig.state) == ["order", "two-ends"]
    with StoreView(rig.state, "main").path.open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\xff" * 4096)
    assert kinds(auditor, rig.state) == ["integrity"]


async def test_a_strict_audit_wants_answers_heard_and_kept(rig, autojump_clock):
    rig.script(ModelError("No."), echo)
    async with rig.open() as host:
        ends = [await ask(host, "hi", key) for key in ("failed", "deleted", "erased")]
        await host.session("deleted").delete()
    lenient, strict = Auditor(), Auditor(strict=True)
    for outcome in ends:
        for auditor in (lenient, strict):
            auditor.acknowledged("main", outcome.run_id)
    assert kinds(strict, rig.state) == ["unanswered", "unheard", "unheard", "unheard"]
    for outcome in ends:
        strict.heard("main", outcome.run_id, outcome.status)
    strict.may_end("main", ends[0].run_id, "failed")
    assert kinds(strict, rig.state) == []
    with closing(apsw.Connection(str(StoreView(rig.state, "main").path))) as db:
        db.execute("DELETE FROM sessions WHERE key = 'agent:main:erased'")
    assert (kinds(lenient, rig.state), kinds(strict, rig.state)) == ([], ["vanished"])
