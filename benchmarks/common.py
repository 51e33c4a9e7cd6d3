"""What the benchmarks share."""

from actors import Backend, Completion


class Skipped(Exception):
    """A peer is not installed."""


class Instant(Backend):
    async def complete(self, request, stream):
        stream.text("A short reply.")
        return Completion("A short reply.")


def percentile_ms(seconds, share):
    return round(sorted(seconds)[min(len(seconds) - 1, int(len(seconds) * share))] * 1000, 2)
