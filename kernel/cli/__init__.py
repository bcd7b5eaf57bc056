"""The `turn-kernel` command."""

import os
import sys
from importlib import import_module

import trio

from .. import aio
from ..core.errors import KernelError
from .arguments import parser
from .terminal import plain


def main() -> None:
    args = parser().parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        run = aio.run if getattr(args, "asyncio", False) else trio.run
        status = run(import_module(f".{args.command}", __name__).run, args)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(141)
    except (KernelError, OSError) as error:
        sys.exit(f"turn-kernel: {plain(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(status)
