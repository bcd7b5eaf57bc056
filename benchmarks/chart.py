"""A bar for each CPU time and rate that was measured against a peer."""

from collections.abc import Iterable
from html import escape

from .harness import Row

LABELS, BARS, LINE = 560, 300, 24


def draw(rows: Iterable[Row]) -> str:
    bars = [
        (measure, float(ratio[:-1]))
        for measure, _, _, ratio in rows
        if measure.startswith(("Model", "Standard")) and ("CPU" in measure or "turns a second" in measure)
    ]
    unit, height = BARS / max(ratio for _, ratio in bars), LINE * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 60}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">How many times better than the best peer (dashed)</text>',
    ]
    for number, (label, ratio) in enumerate(bars, 2):
        y, width = LINE * number, round(ratio * unit)
        parts += [
            f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{y - 13}" width="{width}" height="17" fill="#4878c8"/>',
            f'<text x="{LABELS + width + 6}" y="{y}">{ratio:.1f}x</text>',
        ]
    parts.append(f'<path d="M{LABELS + unit:.0f} 30V{height - 14}" stroke="black" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>\n"])
