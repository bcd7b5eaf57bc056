"""Runs measuring scripts, each in a fresh process, and takes medians."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OURS = sys.executable
PEERS = os.environ.get("BENCH_PEERS_PYTHON", str(ROOT / ".venv-peers/bin/python"))

Figures = dict[str, float]
# A measure, our figure, what it is compared with, and the ratio.
Row = tuple[str, str, str, str]


def command(python: str, module: str, *words: object, **options: object) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return [python, "-m", module, *map(str, words), *flags]


def measure(python: str, module: str, *words: object, **options: object) -> Figures:
    """The figures that a script under `benchmarks` prints as its last line."""
    line = command(python, f"benchmarks.{module}", *words, **options)
    output = subprocess.run(
        line, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=3600
    ).stdout
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def interleave(rounds: int, contenders: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
    """Each contender's median figures. They take turns, so that a slow spell falls on all alike."""
    runs = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {
        name: {figure: statistics.median(run[name][figure] for run in runs) for figure in figures}
        for name, figures in runs[0].items()
    }


@contextmanager
def server(line: list[str], **environment: str) -> Iterator[tuple[str, int]]:
    """The address that ends a server's first line of output, and its process id."""
    with subprocess.Popen(
        line, cwd=ROOT, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()
