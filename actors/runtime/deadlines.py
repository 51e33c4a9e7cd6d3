"""Deadlines that pass while the process is frozen."""

import trio


async def stop_if_overdue() -> None:
    """Do not go on past a deadline that Trio has yet to notice, as it has when a frozen process thaws.

    A cluster's lease is such a deadline, so this comes before whatever the outside world would see.
    """
    while trio.current_effective_deadline() <= trio.current_time():
        await trio.lowlevel.checkpoint()
