"""Run the simulator: python -m tests.simulator FIRST_SEED [COUNT]. With one seed, its trace is printed."""

import sys

from tests.simulator.world import simulate

first, count = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
failed = acknowledged = crashes = 0
for seed in range(first, first + count):
    try:
        violations, trace = simulate(seed)
    except BaseException as error:
        error.add_note(f"Reproduce it with: python -m tests.simulator {seed}")
        raise
    acknowledged += sum(line[1] == "acknowledged" for line in trace)
    crashes += sum(line[1] == "died" for line in trace)
    failed += bool(violations)
    for line in [*trace] * (count == 1) + [(f"seed {seed}:", one.kind, one.detail) for one in violations[:3]]:
        print(*line, flush=True)
print(f"{count} seeds, {acknowledged} acknowledged, {crashes} crashes, {failed} seeds with a violation")
sys.exit(bool(failed))
