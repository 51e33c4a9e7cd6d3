"""One picture of the benchmarks that have peers: a group of bars for each, on a linear scale of its own."""

from html import escape

WIDTH, LABELS, ROW = 720, 160, 24


def draw(groups):
    """`groups` maps a title to its bars, each a name and a value."""
    shapes, top = [], 0
    for title, bars in groups.items():
        shapes.append(f'<text x="12" y="{(top := top + 32)}" font-weight="600">{escape(title)}</text>')
        for name, value in bars.items():
            length, top = max(1, (WIDTH - LABELS - 70) * value / max(bars.values())), top + ROW
            colour = "#0f766e" if name.startswith("trioclaw") else "#9aa6ad"
            shapes += [
                f'<text x="12" y="{top}">{escape(name)}</text>',
                f'<rect x="{LABELS}" y="{top - 13}" width="{length:.0f}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.0f}" y="{top}">{value:g}</text>',
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 20}" font-family="sans-serif" '
        'font-size="13"><rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
