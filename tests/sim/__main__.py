"""python -m tests.sim [--steps N]"""

import argparse
import secrets
import time
from itertools import cycle

from tests.sim.machine import PART_STEPS, explore
from tests.sim.test_machines import PARTS

parser = argparse.ArgumentParser(description="Run the state machines for a long time, with fresh seeds.")
parser.add_argument("--steps", type=int, default=2_000_000)
parser.add_argument("--machine", choices=[machine.__name__ for machine, _ in PARTS], help="default: all")
parser.add_argument("--seed", type=int, help="of the first part, to replay it")
args = parser.parse_args()
machines = [m for n in range(8) for m, parts in PARTS if n < parts and args.machine in (None, m.__name__)]
first = secrets.randbelow(10**9) if args.seed is None else args.seed
steps, began = 0, time.monotonic()
for seed, machine in enumerate(cycle(machines), first):
    if steps >= args.steps:
        break
    print(f"{steps:,} steps so far; now --machine {machine.__name__} --seed {seed}", flush=True)
    steps += explore(machine, steps=PART_STEPS, seed=seed)
print(f"{steps:,} steps in {time.monotonic() - began:.0f} s, no violation")
