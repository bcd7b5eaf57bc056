"""Bugs to plant in the kernel, each as an edit to the source of a function. The product has no switch."""

import inspect
import textwrap
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import NamedTuple

from kernel.core import answers, endings
from kernel.runtime.reading.archive import Archive
from kernel.runtime.reading.subscriptions import LogSubscription
from kernel.runtime.sessions import handlers as requests
from kernel.runtime.sessions.actor import Actor
from kernel.runtime.sessions.dispatch import Dispatcher
from kernel.runtime.sessions.journal import Journal
from kernel.runtime.turns import asks, calls, steps
from kernel.runtime.turns import task as running
from kernel.runtime.turns.attempt import Attempt
from kernel.stores.base import Append


class Edit(NamedTuple):
    function: object
    old: str
    new: str  # Its later lines are indented as the line on which `old` begins.


class Bug(NamedTuple):
    promises: str  # The machine must blame one of these, so that a mere crash does not count as a find.
    edits: tuple[Edit, ...]


def bug(promises, *words):
    return Bug(promises, tuple(Edit(*words[n : n + 3]) for n in range(0, len(words), 3)))


@contextmanager
def planted(bug):
    with ExitStack() as undo:
        for function in dict.fromkeys(edit.function for edit in bug.edits):
            source = textwrap.dedent(inspect.getsource(function))
            for edit in bug.edits:
                if edit.function is function:
                    source = _apply(edit, source)
            module = compile(source, f"<{function.__qualname__} with a planted bug>", "exec")
            undo.callback(setattr, function, "__code__", function.__code__)
            (function.__code__,) = (
                code
                for code in module.co_consts
                if isinstance(code, CodeType) and code.co_name == function.__name__
            )
        yield


def _apply(edit, source):
    if source.count(edit.old) != 1:
        raise LookupError(f"{edit.function.__qualname__} has changed: it must hold {edit.old!r} exactly once")
    line = source[: source.index(edit.old)].rpartition("\n")[2]
    indent = " " * (len(line) - len(line.lstrip()))
    return source.replace(edit.old, edit.new.replace("\n", "\n" + indent))


BUGS = {
    "a turn starts while another runs": bug(
        "P1",
        requests._send,
        'actor.end_turn(running, "cancelled", then=state.turns[id])',
        "actor._seal()\nstate.current = None\nactor.advance(state.turns[id])",
    ),
    "the store lets a stale writer in": bug(
        "P1",
        Append.follows,
        "return stored ==",
        "return bool(stored and self.epoch) or stored ==",
    ),
    "a turn that failed is recorded as completed": bug(
        "P2",
        running.run_agent,
        "failure = describe(error)",
        "pass",
    ),
    "no seal": bug(
        "P3",
        Actor._seal,
        "self.attempt.seal()",
        "self.attempt.cancel_scope.cancel()",
        running.run_agent,
        "if not attempt.sealed:",
        "if attempt.actor.attempt is attempt:",
    ),
    "the next turn waits for a lingering one": bug(
        "P3",
        Actor.end_turn,
        "self.advance(then)",
        "status == 'cancelled' or self.advance(then)",
        running.run_agent,
        "if not attempt.sealed:",
        "if attempt.sealed:\n    attempt.actor.gone or attempt.actor.advance()\nelse:",
    ),
    "teardown clears asks by session": bug(
        "P4",
        running.run_agent,
        "if not attempt.sealed:",
        "if attempt.sealed and name in host.actors and (other := host.actors[name].attempt):\n"
        "    for id in list(other.turn.open_asks):\n"
        "        other.emit(__import__('kernel').AskSettled, id, 'released')\n"
        "        other.waiters[id].woken.set()\n"
        "if not attempt.sealed:",
    ),
    "a waiter is dropped without waking": bug(
        "P4",
        Attempt.seal,
        "waiter.woken.set()",
        "pass",
    ),
    "a truthy answer approves": bug(
        "P4",
        answers.judge,
        "if not isinstance(value, bool):",
        "if value is None:",
    ),
    "no liveness check after approval": bug(
        "P3",
        asks.ask,
        "await attempt.saved()\n    return state",
        "with trio.CancelScope(shield=state.outcome == 'approved' and call_id is not None) as scope:\n"
        "    await (attempt.actor if scope.shield and not attempt.actor.gone else attempt).saved()\n"
        "return state",
        calls._perform,
        "await trio.lowlevel.checkpoint_if_cancelled()",
        "if attempt.sealed and tool.confirm:\n"
        "    with Frame(frame.turn, attempt, '', call.id):\n"
        "        return 'completed', await function()\n"
        "await trio.lowlevel.checkpoint_if_cancelled()",
    ),
    "repair touches a live turn": bug(
        "P5",
        Dispatcher._actor,
        "return actor",
        "actor.recover()\nreturn actor",
    ),
    "repair is skipped": bug(
        "P1 P5",
        Actor.recover,
        "if turn is not None:",
        "if False:",
    ),
    "repair misses a sub-agent's calls": bug(
        "P5",
        endings.close_parts,
        "if call.open:",
        "if call.open and not (resumable and call.slice):",
    ),
    "a tool starts before its commit": bug(
        "P6",
        calls._perform,
        "await attempt.saved()",
        "pass",
    ),
    "an event is published before its commit": bug(
        "P6",
        Actor.take,
        "return Append(",
        "batch.events and self.host.hub.publish(head, batch.events, 0)\nreturn Append(",
    ),
    "a command is acknowledged before its commit": bug(
        "P6",
        Dispatcher._execute,
        "await actor.saved()\n        return result",
        "return result",
    ),
    "a finished call reruns": bug(
        "P7",
        calls.run_call,
        "if call.finished or (",
        "if (",
    ),
    "a call that was cut off is repeated without asking": bug(
        "P7",
        calls._perform,
        "if tool.confirm or repeat:",
        "if tool.confirm:",
    ),
    "a step that the agent gave up on uses up its key": bug(
        "P7",
        steps.run_step,
        "frame.give_back(occurrence)",
        "full_key in attempt.turn.steps or frame.give_back(occurrence)",
    ),
    "a cancelled turn restarts": bug(
        "P8",
        Archive.state,
        "state.apply(event)",
        "state.seq = event.seq\ngetattr(event, 'status', '') == 'cancelled' or state.apply(event)",
    ),
    "attempts are not counted": bug(
        "P8",
        Actor.advance,
        "turn.record.attempts + 1",
        "1",
    ),
    "a turn that keeps killing the process is never given up": bug(
        "P8",
        endings.end_attempt,
        'stalled = cause == "crash"',
        "stalled = False",
    ),
    "replay is off by one": bug(
        "P9",
        LogSubscription.__aenter__,
        "self._stored if after is None else after",
        "self._stored if after is None else max(0, after - 1)",
    ),
    "a key is forgotten until it is stored": bug(
        "P9",
        requests._earlier_message,
        "actor.unsaved_message(id)",
        "None",
    ),
    "unread steering is lost": bug(
        "P9",
        endings.end_turn,
        "for left in turn.unread:",
        "for left in ():",
    ),
    "a failed commit is ignored": bug(
        "P10",
        Journal.run,
        "self._on_failure(error)",
        "pass",
    ),
}
