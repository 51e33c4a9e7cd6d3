"""The simulator's planted bugs cover the auditor's other findings."""

from actors import Auditor, Inbound, Route, StoreView
from tests.support.rig import ask, tell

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
