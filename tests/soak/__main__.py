"""python -m tests.soak [--kills N]"""

import argparse
import secrets
import shutil
import tempfile
from pathlib import Path

import trio

from tests.soak.soak import soak

parser = argparse.ArgumentParser(description="Kill a real server under load, and check the promises.")
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
args = parser.parse_args()
directory = Path(tempfile.mkdtemp(prefix="turn-kernel-soak-"))
print(f"seed {args.seed}; on a failure, the store and the server's log stay in {directory}", flush=True)
counts = trio.run(soak, directory, args.kills, args.seed)
shutil.rmtree(directory)
print(f"{args.kills} kills, no violation:", ", ".join(f"{n:,} {what}" for what, n in sorted(counts.items())))
