"""Every decision of a replay: whatever the agent observed is in the log, and it is given exactly that again.

`match` finds an operation's earlier try, by its content and then by the task that made it. `may_take` keeps
outcomes in their first order. `clearance` stops a new call while the agent seems to have left its old path.

Each of them may answer "wait", until it is told that the runtime has waited long enough. The runtime is
patient while the replay keeps advancing. Nothing here reads a clock or does I/O.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Literal, NamedTuple

from . import version1
from .errors import KeyConflict
from .origins import Doubt, choose, task_of
from .tries import Kind, Tries, Try, enclosing
from .values import Json, digest

Verdict = Literal[
    "give back",  # The try's recorded outcome.
    "give again",  # The same, for a key that this attempt has already used.
    "unknown",  # A restart cut the try off, and it cannot safely run again.
    "resume",  # Continue the try, which has no outcome yet.
    "retry",  # A new try under this one's id.
    "run",  # A new try. With an earlier one, it takes that one's idempotency key.
    "wait",
]
Candidates = dict[str | None, deque[Try]]  # By origin.
Clearance = Literal["run", "wait", "repeat", "divergence"]


class Operation(NamedTuple):
    kind: Kind
    names: tuple[str, ...]  # Today's name, then former ones.
    content: Json = None
    key: str = ""
    origin: str = ""
    canonical: Callable[[Json], Json] = lambda content: content
    repeatable: bool = True  # Whether running it again under the same id is harmless.
    any_key: bool = False  # Whether it retries an equal call under another key, as a model's calls do.

    @property
    def is_sleep(self) -> bool:
        return self.kind == "wait" and self.content is not None

    @property
    def key_slot(self) -> tuple[str, str, str]:
        """Each tool and signal has keys of its own. Asks share theirs."""
        return self.kind, "" if self.kind in ("confirmation", "interaction") else self.names[0], self.key

    def fingerprint(self, content: Json) -> str:
        return digest(self.canonical(content))

    def equals(self, tries: Iterable[Try]) -> Iterator[Try]:
        own = None
        for each in tries:
            if each.kind == self.kind and each.name in self.names:
                own = own or self.fingerprint(self.content)
                if own in (
                    self.fingerprint(each.content),
                    each.corrected and self.fingerprint(each.corrected),
                ):
                    yield each


class Visit:
    """One run of the code in a scope: the recorded tries that it has yet to meet, and the keys it gave."""

    __slots__ = ("_by_identity", "_by_name", "keys", "scope", "strayed")

    def __init__(self, scope: str, recorded: Iterable[Try]) -> None:
        self.scope = scope
        self.keys: dict[tuple[str, str, str], tuple[Operation, Try]] = {}
        self.strayed: set[str] = set()  # Tasks that have gone to other work than the first time.
        self._by_name: dict[tuple[str, str], list[Try]] = {}
        self._by_identity: dict[tuple[str, str, str, str], Candidates] = {}
        self.add(recorded)

    def add(self, recorded: Iterable[Try]) -> None:
        for each in recorded:
            self._by_name.setdefault((each.kind, each.name), []).append(each)

    def put_back(self, op: Operation, done: Try) -> None:
        """The agent never saw this outcome, so the next equal operation gets it."""
        self.candidates(op)
        by_origin = self._by_identity.setdefault(_identity(op, op.key, op.content), {})
        by_origin.setdefault(done.origin, deque()).appendleft(done)

    def candidates(self, op: Operation) -> Candidates:
        """The unmet tries that are equal to `op`."""
        if not (self._by_name or self._by_identity):
            return {}
        # Indexed only now, since they are compared under today's signature.
        fresh = [each for name in op.names for each in self._by_name.pop((op.kind, name), ())]
        for each in sorted(fresh, key=lambda each: each.seq):
            by_origin = self._by_identity.setdefault(_identity(op, each.key, each.content), {})
            by_origin.setdefault(None if each.key else each.origin, deque()).append(each)
        return self._by_identity.get(_identity(op, op.key, op.content), {})


def _identity(op: Operation, key: str, content: Json) -> tuple[str, str, str, str]:
    # A call's key stands in for its arguments. No key carries an answer to another question.
    unnamed = op.kind == "wait" or (key and op.kind in ("tool", "agent"))
    return op.kind, op.names[0], key, "" if unnamed else op.fingerprint(content)


class Replay:
    """One attempt's way through `tries`."""

    def __init__(self, tries: Tries) -> None:
        self.tries = tries
        self.doubts: Sequence[Try] = ()  # Calls of earlier turns that it must not repeat unasked.
        self.unmet: set[Try] = set()  # Recorded tries that the agent is expected to come to.
        self.present: set[Try] = set()  # Tries whose task is now waiting for their outcome.
        self.queued: set[Try] = set()  # Calls that wait behind others of the same model's reply.
        self._ran: dict[Try, list[Try]] = {}  # For each unmet try, the tools that had begun in it.
        self._skipped: list[Try] = []  # The tools that had begun inside what was given back whole.
        self._line: list[tuple[int, int, Try]] = []  # A heap of outcomes that are yet to be handed over.
        self._tickets = count()
        self._lined_up = len(tries.ended)
        if tries.inside:
            self._expect_all()

    def _expect_all(self) -> None:
        version1.place(self.tries, "")
        recorded = sorted(chain.from_iterable(self.tries.inside.values()), key=lambda each: each.seq)
        owners = {each.inner: each for each in recorded if each.inner}
        for each in recorded:
            # What lies inside an operation that is given back whole is met along with it.
            whole, scope = each, each.scope
            while scope:
                owner = owners.get(scope)
                whole = owner if owner is not None and owner.ended_at > each.seq else whole
                scope = enclosing(scope) if owner is None else owner.scope
            if scope is not None:
                if whole is each and each.origin is not None:
                    self._expect(each)
                if each.kind == "tool" and each.started:
                    self._ran.setdefault(whole, []).append(each)

    def _expect(self, recorded: Try) -> None:
        self.unmet.add(recorded)
        self._line_up(recorded)

    def visit(self, scope: str) -> Visit:
        recorded = self.tries.inside.get(scope, ())
        for each in recorded:
            if each.origin is not None and each not in self.unmet:
                self._expect(each)  # It is resumed within this attempt.
        return Visit(scope, recorded)

    # Identity

    def match(self, visit: Visit, op: Operation, waited: Doubt) -> tuple[Verdict, Try | None]:
        if not (self.tries.inside or op.key or self.doubts):
            return "run", None
        if self.tries.inside.get(None):
            visit.add(version1.place(self.tries, visit.scope, op.kind, op.names, op.key))
        before = self._under_key(visit, op) if op.key else None
        if before is not None and before.ending == "finished":
            return "give again", before
        candidates = visit.candidates(op)
        origin: str | None = op.origin
        found = candidates[origin][0] if origin in candidates and not op.is_sleep else None
        if found is None and self.tries.inside:
            firsts = (
                self._next_sleeps(op, candidates) if op.is_sleep else {o: q[0] for o, q in candidates.items()}
            )
            if origin not in firsts:
                visit.strayed.add(task_of(op.origin))
                if choice := choose(op.origin, firsts, self.unmet, visit.strayed):
                    if choice.doubt > waited:
                        return "wait", None
                    origin = choice.origin
            found = firsts.get(origin)
        if found is not None:
            candidates[origin].remove(found)
            if not candidates[origin]:
                del candidates[origin]
            self.unmet.discard(found)
            self._skipped += (each for each in self._ran.pop(found, ()) if each is not found)
            if found.ending is not None:
                return "give back", found
            return "unknown" if found.started and not op.repeatable else "resume", found
        if before is not None and before.started and not op.repeatable:
            return "give again", before
        return self._anew(visit, op)

    def _next_sleeps(self, op: Operation, candidates: Candidates) -> dict[str | None, Try]:
        """Those of the same length. If there are none, it was worked out afresh, as from the time of day."""
        for fits in (lambda each: each.content == op.content, self.unmet.__contains__):
            if found := {
                o: first for o, tries in candidates.items() if (first := next(filter(fits, tries), None))
            }:
                return found
        return {}

    def _under_key(self, visit: Visit, op: Operation) -> Try | None:
        """Within one visit, a key stands for one operation."""
        if (used := visit.keys.get(op.key_slot)) is None:
            return None
        first, before = used
        if first.names[0] != op.names[0] or op.fingerprint(first.content) != op.fingerprint(op.content):
            raise KeyConflict(f"the key {op.key!r} was already used with other arguments or another prompt")
        if before.ending is None:
            raise KeyConflict(f"an operation with the key {op.key!r} is already under way")
        return before

    def _anew(self, visit: Visit, op: Operation) -> tuple[Verdict, Try | None]:
        """A retry keeps the id of the try that it follows, which is what makes it safe."""
        if not (self.tries.loose or self.doubts):
            return "run", None
        spent = {each.effect_id for each in self.tries.latest.values()} if self.doubts else ()
        inherited = (
            each for each in self.doubts if each.ending != "finished" and each.effect_id not in spent
        )
        for each in op.equals(chain(self.tries.loose.values(), inherited)):
            if each in self.unmet or (each.started and not op.repeatable):
                continue
            here = each.scope == visit.scope and each.key == op.key and each.id in self.tries.loose
            if here and (each.ending == "cancelled" or op.kind == "tool"):
                return "retry", each
            if op.kind == "tool" and each.started and (op.any_key or each.key == op.key):
                return "run", each
        return "run", None

    # Order

    def arrive(self, awaited: Try) -> None:
        self.queued.discard(awaited)
        self.present.add(awaited)
        self._line_up(awaited)

    def _line_up(self, done: Try) -> None:
        if done.outcome is not None:
            heapq.heappush(self._line, (done.outcome.seq, next(self._tickets), done))

    def front(self) -> Try | None:
        """The try whose outcome is the next to be handed over."""
        for done in self.tries.ended[self._lined_up :]:
            self._line_up(done)
        self._lined_up = len(self.tries.ended)
        while self._line:
            seq, _, first = self._line[0]
            if first.ended_at == seq and (
                first in self.present or first in self.unmet or first in self.queued
            ):
                return first
            heapq.heappop(self._line)
        return None

    def may_take(self, done: Try, origin: str, patient: bool) -> bool:
        """Whether every earlier outcome has been handed over, or will not be asked for."""
        while (first := self.front()) is not None and first.ended_at < done.ended_at:
            # The turn's own task cannot wait for itself.
            if first in self.present or (patient and (origin or first.origin)):
                return False
            self.unmet.discard(first)
            self.queued.discard(first)
        return True

    # Divergence

    def missed_calls(self, approver: str | None = None) -> Iterator[Try]:
        """Calls that an earlier attempt ran and this one has not come to, unless `approver` excused it."""
        excused = (
            seq for role, seq in self.tries.excused.items() if approver is None or role in ("", approver)
        )
        since = max(excused, default=0)
        return (each for ran in self._ran.values() for each in ran if each.seq > since)

    @property
    def caught_up(self) -> bool:
        return not (self.unmet or any(self.missed_calls()))

    @property
    def has_doubts(self) -> bool:
        """If not, every call is clear to run."""
        return bool(self.unmet or self._ran or self.tries.loose or self.doubts)

    def clearance(self, op: Operation, call: Try, approver: str | None, patient: bool) -> Clearance:
        """Whether a tool may begin, or a person must first be asked."""
        if call.started or call.effect_id != call.id:
            return "run"  # Under an old idempotency key, it is no new effect.
        if self.unmet or any(self.missed_calls(approver)):
            if patient:
                return "wait"
            self.unmet.clear()
            # Off its old path, the agent may have moved one of those out of its step.
            self._ran.update((each, [each]) for each in op.equals(self._skipped))
            if any(self.missed_calls(approver)):
                return "divergence"
        return "repeat" if self.repeats(op) else "run"

    def repeats(self, op: Operation) -> Try | None:
        """An equal call that has, or may have, taken effect, if making it again would be a second effect."""
        earlier = () if op.repeatable else op.equals(chain(self.tries.loose.values(), self.doubts))
        return next((each for each in earlier if each.started), None)
