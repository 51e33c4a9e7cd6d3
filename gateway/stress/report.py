"""A stress run as text, and as a self-contained HTML page."""

from html import escape

from gateway.stress.run import CLUSTER_FAULTS, FAULTS, Result

WIDTH, LEFT, CHART, LANE = 960, 70, 140, 22


def summary(result: Result) -> list[tuple[str, str]]:
    def counts(found: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in sorted(found.items())) or "none"

    restart = result.restart_s
    return [
        ("faults", counts(result.faults)),
        ("acknowledged", f"{result.acknowledged:,}, in {result.sessions} sessions, with seed {result.seed}"),
        ("ended", counts(result.ends)),
        ("side effects", f"{result.tool_runs:,} unsafe tool runs, {result.deliveries:,} deliveries"),
        ("parked", f"{result.parked_tool_runs:,} of those runs followed an approval, or came before a sleep"),
        ("restart", f"{restart['median']} s at the median, {restart['worst']} s at worst"),
        ("settled", f"{result.settled_s} s after the last fault"),
        ("violations", str(len(result.violations))),
    ]


def page(result: Result) -> str:
    facts = "".join(f"<tr><th>{name}<td>{escape(value)}" for name, value in summary(result))
    violations = "".join(f"<li><b>{escape(one.kind)}</b>: {escape(one.detail)}" for one in result.violations)
    return f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>trioclaw stress</title>
<meta name="viewport" content="width=device-width">
<style>:root{{color-scheme:light dark}}
body{{font:15px/1.5 system-ui;max-width:{WIDTH}px;margin:2rem auto;padding:0 1rem}}
th{{text-align:left;padding-right:2rem}}text{{font-size:12px;fill:currentColor}}</style>
<h1>{"No violation" if result.ok else "The promise was broken"}</h1><table>{facts}</table><ul>{violations}</ul>
<h2>Acknowledgements a second, and faults</h2>{_timeline(result)}</html>"""


def _timeline(result: Result) -> str:
    scale, most = (WIDTH - LEFT) / len(result.rate), max(1, *result.rate)
    lanes = [fault for fault in (*FAULTS, *CLUSTER_FAULTS, "reload") if fault in result.faults]
    bottom = CHART + 10 + LANE * len(lanes)

    def box(start: float, end: float, top: float, height: float, colour: str) -> str:
        left, width = LEFT + start * scale, max((end - start) * scale, 0.5)
        return (
            f'<rect x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
        )

    shapes = [
        box(at, at + 0.9, CHART * (1 - n / most), CHART * n / most, "#3b82c4")
        for at, n in enumerate(result.rate)
    ]
    shapes += [
        box(start, end, CHART + 10 + LANE * lanes.index(fault), LANE - 6, "#d9623b")
        for fault, start, end in result.timeline
    ]
    shapes += [f'<text y="{CHART + 22 + LANE * number}">{fault}</text>' for number, fault in enumerate(lanes)]
    shapes.append(
        f'<text y="12">{most}</text><text y="{CHART}">0</text><text x="{LEFT}" y="{bottom + 14}">0 s</text>'
    )
    shapes.append(f'<text x="{WIDTH}" y="{bottom + 14}" text-anchor="end">{len(result.rate)} s</text>')
    return (
        f'<svg viewBox="0 0 {WIDTH} {bottom + 20}" role="img" aria-label="Timeline">{"".join(shapes)}</svg>'
    )
