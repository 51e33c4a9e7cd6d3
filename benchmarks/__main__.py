"""Measure trioclaw: python -m benchmarks [NAME...]. With no name, everything."""

import argparse
import asyncio
import importlib
import inspect
import json
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks import chart
from benchmarks.common import Skipped

NAMES = """realistic capacity paced litellm turns openclaw embedded streams open_loop neighbours agents sockets idle
million listing restart memory cluster long_session search sweep importing hostile parked steps""".split()  # noqa: SIM905

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--json", type=Path, help="also write the figures here")
parser.add_argument("--chart", type=Path, help="draw those that have peers, as SVG")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")

sys.setswitchinterval(0.001)  # As the gateway does.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
figures, bars = {}, {}
for name in options.names or NAMES:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
    with tempfile.TemporaryDirectory(prefix="trioclaw-bench-") as folder:
        try:
            found = module.measure(Path(folder))
            figures[name] = found = asyncio.run(found) if inspect.iscoroutine(found) else found
        except Skipped as reason:
            print(f"  skipped: {reason}")
            continue
    for label, value in found.items():
        print(f"  {label}: {value}", flush=True)
    if shown := getattr(module, "CHART", None):
        bars[f"{module.__doc__.partition(', ')[0]}: {shown}"] = {
            who: own[shown] for who, own in found.items() if who in getattr(module, "CHARTED", found)
        }
if options.json:
    options.json.write_text(json.dumps(figures, indent=1))
if options.chart:
    options.chart.write_text(chart.draw(bars))
