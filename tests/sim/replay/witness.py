"""Remembers what each attempt observed, and holds later attempts to it. It knows nothing of how replay works.

An observation binds once it must be on disk: at once for what the kernel waits to store, and otherwise after
the next commit to begin, or when all is at rest. One that a crash took before then may come out otherwise.
"""

from collections import defaultdict
from itertools import count
from math import inf
from typing import NamedTuple

import kernel
from kernel.core import events as e
from kernel.testing.invariants import LogChecker

SIDE_BY_SIDE = ("parallel", "pool", "race", "insist")


class Differs(AssertionError):
    """Its text begins with the kind of fault, and a colon."""


class Observation(NamedTuple):
    address: str
    value: object
    earlier: tuple  # The addresses of the outcomes that came before it.
    commits: int


class Witness:
    def __init__(self, random, now):
        self.random, self.now, self.numbers = random, now, count(1)
        self.problems, self.story = [], []
        self.bound = {}  # Each binding observation, by its address in the program.
        self.before = defaultdict(set)  # The outcomes that came before each.
        self.effects = defaultdict(list)  # The ids of the calls that ran, by address.
        self.takers, self.awaited, self.entered, self._due = {}, {}, set(), {}
        self.changed = False  # Whether the code has taken another path, which excuses a different result.
        self.refused = False
        self.views = []
        self.log, self.turn, self.ending = LogChecker(), None, None
        self._text, self._parts = "", {}

    def expect(self, holds, kind, problem):
        if not holds and not self.refused:
            self.problems.append(f"{kind}: {problem}")

    def tell(self, words):
        self.story.append(f"{self.now() % 10**6:10.3f} {words}")

    def due(self, address, seconds):
        return self._due.setdefault(address, self.now() + seconds)

    def turned_back(self, address):
        """A step raises short of work that it did when it last ran, and was then cut off."""
        self.changed |= address in self.entered

    def at_rest(self):
        if self.views and self.views[-1].live and not self.views[-1].pauses:
            self.views[-1].bind()

    # The log

    def stored(self, node, session, event):
        self.story.append(event)
        if self.ending is not None:
            return
        self.problems += [f"log: {violation}" for violation in self.log.feed(event)]
        self.turn = self.turn or next(iter(self.log.turns.values()), None)
        if self.views and self.views[-1].node is node:
            self.views[-1].bind(node.disk.commits)
        match event:
            case e.TurnStarted():
                self._text = ""
            case e.TextAdded():
                self._said(event.text)
            case e.TextRemoved(slice=None):
                self._text = self._text[: len(self._text) - event.text]
            case e.AskOpened() if not event.prompt.startswith("?"):
                self._asked(event)
            case e.TurnEnded():
                self.ending = event
                self.expect(event.status == "completed", "ending", f"it is {event.status}: {event.error}")

    def _asked(self, ask):
        call = self.turn.calls[ask.call_id].opened
        doubtful = any(
            other.starts and other.status != "completed"
            for other in self.turn.calls.values()
            if other.opened.args.get("what") == call.args["what"]
        )
        needed = doubtful or self.changed or call.name.startswith("confirmed")
        self.expect(needed, "question", f"a person is asked needlessly: {ask.prompt}")

    def _said(self, text):
        """The agent says a bar after each part of its program."""
        done = self._text.count("|")
        self._text += text
        for number, part in list(enumerate(self._text.split("|")[:-1]))[done:]:
            op, value = self.views[-1].parts[number]
            words = part.split()
            if any(inner.kind in SIDE_BY_SIDE for inner in op.walk()):
                words = sorted(set(words))
            first = self._parts.setdefault(number, words)
            self.expect(words == first or self.changed, "text", f"{op.name} said {first}, and now {words}")
            lost = set(_words(value)) - set(words)
            self.expect(not lost or self.changed, "text", f"{sorted(lost)} is missing from the text")

    def approvals(self):
        return [ask.opened for ask in self.turn.asks.values() if ask.outcome == "approved"]


def _words(value):
    if isinstance(value, dict):
        yield from [value["said"]] if "said" in value else _words(value.get("got"))
    elif isinstance(value, list):
        for item in value:
            yield from _words(item)


class View:
    """What one attempt observes."""

    def __init__(self, witness, node, number):
        self._witness, self.node, self._number = witness, node, number
        self._loose, self._order, self._cancelled = [], [], []
        self.parts, self.pauses, self.running = [], 0, True
        witness.views.append(self)

    @property
    def live(self):
        turn = self._witness.turn
        return self.node.state != "down" and self.running and turn.live and turn.attempts == self._number

    def _expect(self, holds, kind, problem):
        self._witness.expect(holds or not self.live, kind, f"in attempt {self._number}, {problem}")

    def _same(self, holds, kind, problem):
        self._expect(holds or self._witness.changed, kind, problem)

    def _compare(self, address, value):
        first = self._witness.bound.get(address, value)
        self._witness.tell(f"attempt {self._number}: {address} gives {_short(value)}")
        self._same(first == value, "value", f"{address} gives {_short(value)}; it gave {_short(first)}")

    def bind(self, commit=inf):
        """What was observed before that commit began."""
        while self._loose and self._loose[0].commits < commit:
            address, value, earlier, _ = self._loose.pop(0)
            self._witness.bound.setdefault(address, value)
            self._witness.before[address].update(earlier)

    def outcome(self, address, value, *, stored, ordered):
        if not self.live:
            return
        self._compare(address, value)
        earlier = ()
        if ordered and address not in self._order:
            earlier = tuple(self._order)
            passed = [other for other in earlier if address in self._witness.before[other]]
            self._same(not passed, "order", f"{address} comes after {passed}; it came before")
            self._order.append(address)
        self._loose.append(Observation(address, value, earlier, self.node.disk.commits))
        if stored:
            self._witness.bound.setdefault(address, value)

    def cancelled(self, address):
        """Whose cancel it is shows only when a race or a timeout ends with it."""
        self._witness.tell(f"attempt {self._number}: {address} is cancelled")
        if address in self._witness.bound:
            self._cancelled.append(address)

    def shaped(self, path, op, value):
        if self.live:
            names = {inner.name for inner in op.walk()}
            lost = [at for at in self._cancelled if at.rpartition("/")[2].partition("#")[0] in names]
            self._same(not lost, "value", f"{lost} is cancelled, though it had an outcome")
            self.outcome(path + op.name, value, stored=False, ordered=False)

    def part_done(self, op, value):
        self.parts.append((op, value))

    def refused(self, address, op):
        """The kernel may refuse operations that it cannot tell apart, the first time that it meets them."""
        equal = op.options.get("equal") or op.kind in ("inbox", "sleep") or op.inner
        self._same(equal and address not in self._witness.bound, "refusal", f"{address} raises KeyConflict")
        self._witness.refused |= self.live

    def effect(self, address, *, idempotent=False, confirm=False, timeout=None):
        witness, id = self._witness, kernel.current_call().id
        earlier, calls = witness.effects[address], witness.turn.calls
        witness.tell(f"attempt {self._number}: {address} takes effect as {id}")
        approvals = [ask.call_id for ask in witness.approvals() if not ask.prompt.startswith("?")]
        self._expect(id in approvals or not confirm, "approval", f"{address} runs without approval")
        if earlier and not (witness.changed and approvals):
            if idempotent:
                self._expect(id == earlier[-1], "effect", f"{address} is repeated under a new id")
            else:
                finished = calls[earlier[-1]].status == "completed"
                approved = id in approvals and id not in earlier and not finished
                self._expect(approved, "effect", f"{address} takes effect again")
        earlier.append(id)
        return f"{address} {next(witness.numbers)}"

    def result(self, address, value):
        self._same(value.split()[0] == address, "value", f"{address} gets the result {_short(value)}")

    def approved(self, prompt):
        shown = any(ask.prompt == prompt for ask in self._witness.approvals())
        self._expect(shown, "approval", f"{prompt} is approved, though nobody approved that")

    def slept(self, op, due):
        self._same(self._witness.now() + 0.002 >= due, "time", f"{op.name} ends early")

    def signalled(self, address, value):
        taker = self._witness.takers.setdefault(value, address) if self.live else address
        self._same(taker == address, "value", f"{address} takes the signal that {taker} took")


def _short(value):
    return " ".join(repr(value).split())
