"""The command line. Each command is a module of this package with a `run(args)`."""

import os
from argparse import ArgumentParser
from collections.abc import Callable

from ..runtime.kernel import DEFAULT_STORE, MAX_ATTEMPTS

DEFAULT_PORT = 8765
DEFAULT_URL = f"ws://127.0.0.1:{DEFAULT_PORT}"
_THROUGH = "go through a running server instead of opening the store"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> float:
    return float(text[:-1]) * _SECONDS[text[-1]] if text[-1:] in _SECONDS else float(text)


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="turn-kernel", description="Agent sessions that survive Stop, a crash and a deploy."
    )
    add = top.add_subparsers(dest="command", required=True).add_parser
    _serve(add("serve", help="serve an agent over WebSocket and HTTP, with a web console"))
    chat = add("chat", help="chat with a server from this terminal")
    chat.add_argument("url", nargs="?", default=DEFAULT_URL, help=f"default: {DEFAULT_URL}")
    chat.add_argument("--session", default="chat", metavar="NAME", help="default: chat")
    chat.add_argument("--agent", metavar="NAME", help="for a new session; default: the server's first")
    _store(chat, "the server's SQLite store, beside which it keeps the token that it made")
    sessions = add("sessions", help="list, fork, export, import or delete sessions")
    _sessions(sessions.add_subparsers(dest="action", required=True).add_parser)
    asks = add("asks", help="list the open asks, oldest first")
    asks.add_argument("--limit", type=int, metavar="N", help="default: all")
    asks.add_argument("--owner", metavar="NAME", help="only those in this principal's sessions")
    asks.add_argument("--url", help=_THROUGH)
    _store(asks)
    _json(asks)
    check = add("check", help="verify a store against the promises")
    _store(check)
    _json(check)
    return top


def _serve(serve: ArgumentParser) -> None:
    agent = serve.add_mutually_exclusive_group()
    agent.add_argument(
        "agents",
        nargs="*",
        default=[],
        metavar="[NAME=]MODULE:AGENT",
        help="one agent, a dict of them, or several with names; by default, a scripted demo",
    )
    agent.add_argument(
        "--model", metavar="PROVIDER:NAME", help="an assistant on openai:NAME or anthropic:NAME"
    )
    agent.add_argument("--acp", metavar="COMMAND", help="an Agent Client Protocol agent")
    serve.add_argument("--base-url", metavar="URL", help="where the --model is served")
    serve.add_argument("--api-key-env", metavar="NAME", help="the variable that holds the key for --base-url")
    serve.add_argument(
        "--acp-env",
        action="append",
        default=[],
        metavar="NAME",
        help="pass this variable on to the ACP agent",
    )
    serve.add_argument("--asyncio", action="store_true", help="your agents, tools and hooks are asyncio code")
    _store(serve)
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    serve.add_argument("--port", type=int, default=DEFAULT_PORT, help=f"default: {DEFAULT_PORT}; 0 picks one")
    serve.add_argument("--protocol", choices=["native", "smooth"], default="native")
    serve.add_argument("--root", action="append", metavar="DIR", help="where turns may work; default: here")
    serve.add_argument("--max-attempts", type=int, default=MAX_ATTEMPTS, metavar="N", help="1: no restarts")
    serve.add_argument("--limits", metavar="MODULE:LIMITS", help="a kernel.Limits to use")
    serve.add_argument("--running-turns", type=int, metavar="N", help="how many turns may run at once")
    serve.add_argument("--running-turns-per-principal", type=int, metavar="N", help="and how many for each")
    serve.add_argument(
        "--retention",
        type=duration,
        metavar="TIME",
        help="delete sessions idle this long, such as 90d or 12h",
    )
    serve.add_argument("--show-errors", action="store_true", help="show clients the text of exceptions")
    serve.add_argument("--authorize", metavar="MODULE:HOOK", help="maps tokens to principals")
    serve.add_argument("--authenticate", metavar="MODULE:HOOK", help="maps requests to principals")
    serve.add_argument("--origin", action="append", default=[], help="another site whose pages may connect")
    serve.add_argument("--tls-cert", metavar="FILE", help="a PEM certificate chain, to serve wss://")
    serve.add_argument("--tls-key", metavar="FILE", help="its private key, if in a file apart")
    serve.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="warning")


def _sessions(add: Callable[..., ArgumentParser]) -> None:
    listing = add("list", help="most recently active first")
    listing.add_argument("--limit", type=int, metavar="N", help="default: all")
    listing.add_argument("--status", choices=["idle", "running", "waiting", "sleeping"])
    fork = add("fork", help="copy a session up to the end of a turn")
    fork.add_argument("session")
    fork.add_argument("turn", nargs="?", help="default: its last turn")
    fork.add_argument("--name", help="for the copy; default: a fresh one")
    export = add("export", help="write sessions to standard output as JSON Lines")
    export.add_argument("session", nargs="*", help="default: all")
    delete = add("delete", help="remove a session and all that it stored")
    delete.add_argument("session")
    importing = add("import", help="add the sessions of an export to a store")
    importing.add_argument("file", help="- for standard input")
    for action in (listing, fork, export, delete, importing):
        _store(action)
        _json(action)
        if action is not importing:
            action.add_argument("--url", help=_THROUGH)


def _store(command: ArgumentParser, what: str = 'a SQLite path, ":memory:" or a postgresql:// URL') -> None:
    default = os.environ.get("TURN_KERNEL_STORE", DEFAULT_STORE)
    command.add_argument(
        "--store", default=default, help=f"{what}; default: $TURN_KERNEL_STORE or {DEFAULT_STORE}"
    )


def _json(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
