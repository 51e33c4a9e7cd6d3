"""Measure trioclaw: python -m benchmarks [NAME...] [--json FILE]. With no name, everything."""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

NAMES = ("long_session", "search", "sweep", "importing")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--json", type=Path, help="also write the figures here")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")

sys.setswitchinterval(0.001)  # As the gateway does.
figures = {}
for name in options.names or NAMES:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
    with tempfile.TemporaryDirectory(prefix="trioclaw-bench-") as folder:
        figures[name] = module.measure(Path(folder))
    for label, value in figures[name].items():
        print(f"  {label}: {value}", flush=True)
if options.json:
    options.json.write_text(json.dumps(figures, indent=1))
