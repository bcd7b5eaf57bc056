"""Run the benchmarks, and print one table of medians and ratios."""

import argparse
from pathlib import Path

from . import chart, model, postgres, standard, tables

PARTS = {
    "model": model.rows,
    "providers": model.provider_rows,
    "streams": model.stream_rows,
    "standard": standard.rows,
    "dormancy": tables.dormancy,
    "scale": tables.scale,
    "postgres": postgres.rows,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="append", choices=PARTS, help="repeat it for more; by default, all")
parser.add_argument("--wide", action="store_true", help="instead, time every other feature at two sizes")
parser.add_argument("--rounds", type=int, default=1, help="take the median of this many runs")
parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios to peers, as SVG")
args = parser.parse_args()

if args.wide:
    tables.show(
        ("Milliseconds, at this size / ten times it", "Library", "WebSocket", "Command"), tables.wide()
    )
else:
    rows = (row for part in args.only or PARTS for row in PARTS[part](args.rounds))
    shown = tables.show(("Measure", "turn-kernel", "Against", "Ratio"), rows)
    if args.chart:
        args.chart.write_text(chart.draw(shown))
