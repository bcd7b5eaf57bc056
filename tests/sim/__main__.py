"""python -m tests.sim [--steps N]"""

import argparse
import gc
import secrets
import sys
import time
from functools import partial
from itertools import cycle

from tests.sim import rules
from tests.sim.cluster import TwoKernels
from tests.sim.loops import LOOPS
from tests.sim.machine import OneKernel
from tests.sim.on_sqlite import OnSqlite
from tests.sim.remote import OverTheWire
from tests.sim.replay import play
from tests.sim.story import brief

PART_STEPS = 5000
MACHINES = {machine.__name__: machine for machine in (OneKernel, OverTheWire, TwoKernels, OnSqlite)}
ROTA = ("OneKernel", "trio", "OverTheWire", "OnSqlite", "OneKernel", "asyncio", "TwoKernels")


def replay(loop, *, steps, seed):
    taken, seed = 0, seed * PART_STEPS
    while taken < steps:
        kind, played = play.fault(seed, loop)
        if kind:
            sys.exit(f"{played.witness.problems[0]}\nShrink it with --machine {loop} --example {seed}")
        taken, seed = taken + played.steps, seed + 1
    return taken


def show(name, seed):
    if name in LOOPS:
        played = play.shrink(seed, name)
        print(played.report())
        sys.exit(next(iter(played.witness.problems), None))
    machine = MACHINES[name]()
    try:
        rules.example(MACHINES[name], seed, machine)
    finally:
        print(*(line if isinstance(line, str) else brief(line) for line in machine.story), sep="\n")


def run(args):
    gc.freeze()  # Collecting would otherwise take an eighth of the time.
    gc.set_threshold(20_000)
    steps, began = 0, time.process_time()
    for seed, name in enumerate(cycle([args.machine] if args.machine else ROTA), args.seed):
        if steps >= args.steps:
            break
        print(f"{steps:,} steps so far; now --machine {name} --seed {seed}", flush=True)
        drive = rules.explore if args.hypothesis else rules.walk
        part = partial(replay, name) if name in LOOPS else partial(drive, MACHINES[name])
        steps += part(steps=PART_STEPS, seed=seed)
    print(f"{steps:,} steps in {time.process_time() - began:.0f} CPU-seconds, no violation")


parser = argparse.ArgumentParser(description="Run the state machines and generated agents, with fresh seeds.")
parser.add_argument("--steps", type=int, default=5_000_000, help=f"rounded up to parts of {PART_STEPS}")
parser.add_argument(
    "--machine", choices=[*MACHINES, *LOOPS], help="a loop means generated agents; default: all"
)
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="of the first part")
parser.add_argument("--hypothesis", action="store_true", help="draw with Hypothesis: slower, but it shrinks")
parser.add_argument("--example", type=int, help="print the story of the one that a failure named")
args = parser.parse_args()
if args.example is None:
    run(args)
else:
    show(args.machine or "OneKernel", args.example)
