"""`turn-kernel serve`"""

import faulthandler
import logging
import os
import resource
import shlex
import signal
import ssl
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial

import trio
from attrs import evolve

from ..core.errors import InvalidInput
from ..core.limits import Limits
from ..net.server.connection import Protocol
from ..net.server.listening import Server, listen
from ..net.server.native import NATIVE
from ..runtime.kernel import DEFAULT_STORE, open_kernel
from ..serving import serve
from . import garbage_collection, tokens
from .arguments import DEFAULT_URL
from .loading import choose_agents, load
from .terminal import plain

# Beyond the drain. With the default drain, the process is gone within 5 s of the signal.
EXIT_SECONDS = 2.6
THREAD_SECONDS = 1
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


async def run(args: Namespace) -> None:
    # Until the address is out, which must be the first line whatever a module or a restarted turn prints.
    with ExitStack() as quiet:
        quiet.enter_context(redirect_stdout(sys.stderr))
        await _serve(args, quiet.close)
    # All is on disk, and the interpreter would wait for a tool's own threads.
    timer = threading.Timer(THREAD_SECONDS, _exit_now, [0])
    timer.daemon = True
    timer.start()


async def _serve(args: Namespace, on_ready: Callable[[], None]) -> None:
    agents, limits = choose_agents(args), _limits(args)
    authorize, authenticate = (load(spec) if spec else None for spec in (args.authorize, args.authenticate))
    protocol, tls = _protocol(args.protocol), _tls(args)
    _prepare_process(args.log_level)
    stop = _stop_on_signal(limits.drain_seconds + EXIT_SECONDS)
    listeners = await listen(args.host, args.port)
    os.register_at_fork(after_in_child=partial(_leave_fork_clean, listeners))
    async with open_kernel(
        agents,
        store=args.store,
        roots=args.root,
        limits=limits,
        max_attempts=args.max_attempts,
        retention=args.retention,
        show_errors=args.show_errors,
    ) as k:
        try:
            token = tokens.given_token() or (
                None if authorize or authenticate else tokens.kept_token(args.store)
            )
            async with serve(
                k,
                host=args.host,
                token=token,
                authorize=authorize,
                authenticate=authenticate,
                protocol=protocol,
                tls=tls,
                origins=args.origin,
                listeners=listeners,
            ) as server:
                on_ready()
                _announce(server, args)
                await stop.wait()
                await k.close()  # While clients are still there to see how their turns stood.
        finally:
            if await k.close():
                # Tasks that ignore cancellation would hold the process, and all is on disk.
                _exit_now(0 if stop.is_set() else 1)


def _exit_now(status: int) -> None:
    sys.stdout.flush()
    logging.shutdown()
    os._exit(status)


def _leave_fork_clean(listeners: Sequence[trio.SocketListener]) -> None:
    """A tool's forked worker can outlive the server, and must not hold its port or handle its signals."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    for listener in listeners:
        if (descriptor := listener.socket.fileno()) >= 0:
            os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _limits(args: Namespace) -> Limits:
    limits = load(args.limits) if args.limits else Limits()
    if not isinstance(limits, Limits):
        raise InvalidInput(f"{args.limits} is not a kernel.Limits")
    caps = {name: getattr(args, name) for name in ("running_turns", "running_turns_per_principal")}
    return evolve(limits, **{name: cap for name, cap in caps.items() if cap is not None})


def _protocol(name: str) -> Protocol:
    if name == "native":
        return NATIVE
    from ..smooth import PROTOCOL

    return PROTOCOL


def _tls(args: Namespace) -> ssl.SSLContext | None:
    if not args.tls_cert:
        if args.tls_key:
            raise InvalidInput("--tls-key goes with --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(args.tls_cert, args.tls_key)
    except OSError as error:
        raise InvalidInput(f"cannot use the certificate {args.tls_cert} and its key: {error}") from None
    return context


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def _prepare_process(log_level: str) -> None:
    """Settings that a library must leave alone, but a command that owns its process need not."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    # Ours alone: at debug level, other libraries log request bodies and headers.
    logging.getLogger("kernel").setLevel(log_level.upper())
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if most < 0 else most, most))
    garbage_collection.collect_seldom()
    trio.lowlevel.spawn_system_task(garbage_collection.sweep)


def _stop_on_signal(deadline: float) -> trio.Event:
    stop, token, asked = trio.Event(), trio.lowlevel.current_trio_token(), False

    def handle(number: int, frame: object) -> None:
        nonlocal asked
        if not asked:
            asked = True
            # A watchdog outside Python, since a tool may be blocking the event loop. It shows where.
            faulthandler.dump_traceback_later(deadline, exit=True)
            token.run_sync_soon(stop.set)

    for number in STOP_SIGNALS:
        signal.signal(number, handle)
    return stop


def _announce(server: Server, args: Namespace) -> None:
    # Output that is not a terminal usually ends up in a log, which is no place for the operator's secret.
    secret = tokens.given_token() and not sys.stdout.isatty()
    chat = ["turn-kernel", "chat"] + ([] if server.url == DEFAULT_URL else [server.url])
    if server.token and not tokens.given_token():
        if tokens.kept_token(args.store) is None:
            chat.insert(0, f"{tokens.VARIABLE}={server.token}")
        elif args.store != DEFAULT_STORE:
            chat += ["--store", args.store]
    lines = [
        f"listening on {server.url}",
        f"console:  {server.console_url.partition('#')[0] if secret else server.console_url}",
        f"terminal: {shlex.join(chat)}",
    ]
    if not (args.agents or args.model or args.acp):
        lines.append(
            "This is the scripted demo, with no model behind it. To serve your own agent, see --help."
        )
    print("\n".join(lines), flush=True)
