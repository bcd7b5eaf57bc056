"""python -m tests.sim [--steps N]"""

import argparse
import secrets
import time
from itertools import cycle

from tests.sim.cluster import TwoKernels
from tests.sim.machine import PART_STEPS, OneKernel, explore
from tests.sim.remote import OverTheWire

ROTA = (OneKernel, OverTheWire, OneKernel, TwoKernels)

parser = argparse.ArgumentParser(description="Run the state machines for a long time, with fresh seeds.")
parser.add_argument("--steps", type=int, default=2_000_000, help=f"rounded up to parts of {PART_STEPS}")
parser.add_argument("--machine", choices=sorted({machine.__name__ for machine in ROTA}), help="default: all")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="of the first part")
parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
args = parser.parse_args()
steps, began = 0, time.monotonic()
for seed, machine in enumerate(cycle(m for m in ROTA if args.machine in (None, m.__name__)), args.seed):
    if steps >= args.steps:
        break
    print(f"{steps:,} steps so far; now --machine {machine.__name__} --seed {seed}", flush=True)
    steps += explore(machine, steps=PART_STEPS, seed=seed, shrink=args.shrink)
print(f"{steps:,} steps in {time.monotonic() - began:.0f} s, no violation")
