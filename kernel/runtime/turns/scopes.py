"""Where in a turn some code is running.

The agent, each sub-agent, each tool and each step has a scope. A replay skips those that have finished, so
what was done inside one is matched, and what was said inside it is kept, apart from the rest.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from ...aio.tasks import Task, calling_task, current_task, has_ended
from ...core.errors import KeyConflict
from ...core.replay import Operation, Visit
from ...core.values import Json
from . import task_identity
from .task_identity import Strand


class RunningTool(NamedTuple):
    call_id: str
    effect_id: str
    turn: Any  # The `Turn` through which it was called.


class Scope:
    __slots__ = (
        "_beginners",
        "_others",
        "_strand",
        "_task",
        "closed",
        "parent",
        "reads",
        "reads_noted",
        "said",
        "stepping",
        "tool",
        "unrecorded",
        "visit",
    )

    def __init__(self, visit: Visit, parent: "Scope | None", origin: str, tool: RunningTool | None) -> None:
        self.visit = visit
        self.parent = parent
        self.tool = tool  # The innermost that it is inside.
        self.closed = False
        self.said: list[list[Json]] = []  # As the field of that name in events.
        self.stepping: set[str] = set()
        self.unrecorded = False  # Whether it has done something that a replay would do again.
        self.reads = self.reads_noted = 0
        self._task: Task | None = current_task()
        self._strand = Strand(origin and task_identity.SCOPE_OWNER, owner=True)
        self._others: WeakKeyDictionary[Task, Strand] | None = None
        self._beginners: WeakValueDictionary[tuple[str, ...], Task] | None = None

    @property
    def path(self) -> str:
        return self.visit.scope

    def outward(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def close(self) -> None:
        # A task's context holds its scope, so holding the task would make a cycle.
        self.closed = True
        self._task = self._others = self._beginners = None

    def strand(self) -> Strand:
        if (task := current_task()) is self._task:
            return self._strand
        if self._others is None:
            self._others = WeakKeyDictionary()
        if (strand := self._others.get(task)) is None:
            strand = self._others[task] = Strand(task_identity.label(task, self._task), owner=False)
        return strand

    def observed(self) -> int:
        """The seq of the newest outcome given to this task, or to those that run the scopes around it."""
        own = self._others.get(task) if self._others and (task := calling_task()) else None
        return max(
            self._strand.observed, own.observed if own else 0, self.parent.observed() if self.parent else 0
        )

    def check_twins(self, strand: Strand, op: Operation, new: bool) -> None:
        """For a task's first operation. Refuses a `new` one that a replay could give to the wrong task."""
        if self._beginners is None:
            self._beginners = WeakValueDictionary()
        task, identity = current_task(), (op.kind, op.names[0], op.origin, op.fingerprint(op.content))
        strand.variables = task_identity.variables(task)
        twin, self._beginners[identity] = self._beginners.get(identity, task), task
        if not new or twin is task or self._others is None or has_ended(twin):
            return
        if not task_identity.interchangeable(strand.variables, self._others[twin].variables):
            what = repr(op.names[0]) if op.names[0] else "a sleep"
            raise KeyConflict(
                f"two tasks that were started alike both begin with {what}, so a replay could not tell "
                "them apart; pass a different key= to each"
            )

    def note_said(self, slice: str | None, reasoning: bool, start: int, end: int) -> None:
        last = self.said[-1] if self.said else None
        if last is not None and last[3] == start and last[1] == reasoning and last[0] == slice:
            last[3] = end
        else:
            self.said.append([slice, reasoning, start, end])

    def count_said(self, slice: str | None, reasoning: bool) -> int:
        return sum(span[3] - span[2] for span in self.said if span[:2] == [slice, reasoning])

    def cut_said(self, slice: str | None, reasoning: bool, length: int) -> None:
        for span in self.said:
            if span[:2] == [slice, reasoning]:
                span[3] = min(span[3], length)
        self.said = [span for span in self.said if span[2] < span[3]]


current_scope: ContextVar[Scope | None] = ContextVar("turn_kernel_scope", default=None)
