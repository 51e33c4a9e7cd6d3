"""200 sessions of 2 turns with 200 chunks 25 ms apart, beside the floor, which wakes for each chunk."""

from benchmarks.referee import FLOOR, OURS, compare

CHART = "CPU ms a turn"


def measure(folder):
    return compare({"trioclaw": OURS, "floor": FLOOR}, 3, sessions=200, turns=2, pace_ms=25, chunks=200)
