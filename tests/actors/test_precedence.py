"""What goes first on a busy loop. How much that gains is measured in benchmarks/."""

from collections import Counter

import pytest
import trio

from actors.runtime.admission_queue import (
    NEIGHBOUR_PASSES,
    NEIGHBOUR_S,
    PER_PASS,
    URGENT_PASSES,
    AdmissionQueue,
)
from actors.runtime.start_throttle import GAP_S, HOLD_MAX_S, StartThrottle


@pytest.fixture
def started():
    return []


@pytest.fixture
async def start_throttle(nursery):
    nursery.start_soon((made := StartThrottle(AdmissionQueue())).run)
    return made


async def start(start_throttle, lane, started):
    await start_throttle.wait(lane, False)
    started.append((lane, trio.current_time()))


async def test_a_turn_waits_only_as_long_as_an_acknowledgement_does(
    autojump_clock, start_throttle, started, nursery
):
    await start(start_throttle, "alone", started)
    with start_throttle.acknowledging():
        for _ in range(3):
            nursery.start_soon(start, start_throttle, "held", started)
        await trio.sleep(GAP_S / 2)
    await trio.sleep(1)
    assert started == [("alone", 0), ("held", 0), ("held", GAP_S / 2), ("held", GAP_S / 2)]


async def test_a_stuck_acknowledgement_holds_no_turn_for_long_and_lanes_take_turns(
    autojump_clock, start_throttle, started
):
    with start_throttle.acknowledging():
        async with trio.open_nursery() as nursery:
            for lane in ["hot"] * 100 + ["quiet"]:
                nursery.start_soon(start, start_throttle, lane, started)
    assert len(started) == 101 and started[-1][1] == HOLD_MAX_S and dict(started)["quiet"] <= GAP_S


async def test_less_enters_in_the_passes_of_something_urgent_and_no_time_is_lost(autojump_clock, nursery):
    admission_queue, entered = AdmissionQueue(), Counter()
    nursery.start_soon(admission_queue.run)

    async def entries_in(passes):
        entered.clear()
        for _ in range(passes):
            await trio.lowlevel.checkpoint()
        return entered.total()

    for _ in range(400):
        admission_queue.enter("lane", lambda: entered.update("x"))
    with admission_queue.urgent():
        assert 0 < await entries_in(40) <= PER_PASS * (40 // URGENT_PASSES)
    assert await entries_in(40) >= PER_PASS * 38 and trio.current_time() == 0


async def test_a_quiet_agent_passes_a_busy_ones_queues_and_slows_them_only_for_a_while(
    autojump_clock, nursery, started
):
    queue, entered = AdmissionQueue(), Counter()
    nursery.start_soon(queue.run)
    nursery.start_soon((throttle := StartThrottle(queue)).run)

    async def busy_entries_in(passes):
        entered.clear()
        for number in range(200):
            queue.note_message("busy", under_way=number)
            queue.enter("busy", lambda: entered.update(["busy"]))
        for _ in range(passes):
            await trio.lowlevel.checkpoint()
        return entered["busy"]

    assert await busy_entries_in(40) >= PER_PASS * 38
    queue.note_message("quiet", under_way=0)
    queue.enter("quiet", lambda: entered.update(["quiet"]), quiet=queue.is_quiet("quiet"))
    assert entered["quiet"] == 1
    with throttle.acknowledging():
        await start(throttle, "quiet", started)
        assert await busy_entries_in(40) <= 40 // NEIGHBOUR_PASSES
        await start(throttle, "busy", started)
    assert started == [("quiet", 0), ("busy", 0)]
    await trio.sleep(NEIGHBOUR_S)
    assert await busy_entries_in(40) >= PER_PASS * 38
