"""200 sessions of 10 turns, beside the floor: the least that a durable turn costs on these libraries."""

from benchmarks.referee import FLOOR, OURS, RELEASE, compare

CHART = "CPU ms a turn"


def measure(folder):
    return compare({"trioclaw": OURS, "floor": FLOOR} | RELEASE, 5, sessions=200, turns=10)
