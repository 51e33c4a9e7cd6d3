"""5,000 turns that stream at once, for 24 seconds each, to 50 clients."""

from benchmarks.referee import FLOOR, OURS, compare

CHART = "p99 turn s"


def measure(folder):
    shape = {"sessions": 5000, "turns": 1, "pace_ms": 2000, "chunks": 10, "clients": 50}
    return compare({"trioclaw": OURS, "floor": FLOOR}, 1, **shape)
