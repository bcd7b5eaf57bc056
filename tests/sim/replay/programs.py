"""Agents described as trees, which either event loop can run, and the edits that a deploy makes to them.

Each follows the two rules: effects are in tools, and what may differ is in steps. So any difference
between two attempts is the kernel's doing.
"""

from itertools import count
from typing import NamedTuple

TOOLS = ("plain", "plain", "confirmed", "idempotent", "timed", "failing", "unsure", "lossy", "unstorable")
LEAVES = ("call",) * 4 + (
    "step",
    "step",
    "confirm",
    "ask",
    "inbox",
    "sleep",
    "wait_for",
    "call_all",
    "metadata",
)
NESTS = ("step", "step", "tool", "agent")
SHAPES = ("parallel", "parallel", "twins", "pool", "race", "timeout", "timeout", "insist", "loop")
# Some are equal, so that a timeout and a result fall in one instant.
SECONDS = (0, 0, 0, 0.1, 0.3, 0.5, 0.5, 1)
# Directly under a timeout. A replay is quicker, so a second one there could fall first, as it did not before.
TIMED = "timed"
HARMLESS = ("spell out a default", "write a float", "rename with an alias", "add a parameter")
OF_TOOLS = ("rename", "rename with an alias", "add a parameter")
DIVERGING = ("rename", "move into a step", "change an amount", "insert a call", "remove", "reword")


class Op(NamedTuple):
    kind: str
    name: str
    options: dict
    inner: tuple["Op", ...] = ()

    def lines(self):
        yield " ".join([self.kind, self.name, *(f"{key}={value!r}" for key, value in self.options.items())])
        for op in self.inner:
            yield from (f"    {line}" for line in op.lines())

    def walk(self):
        yield self
        for op in self.inner:
            yield from op.walk()

    def edit(self, name, change):
        """With `change(op)`, which gives any number of operations, in place of the one so named."""
        parts = (change(op) if op.name == name else [op.edit(name, change)] for op in self.inner)
        return self._replace(inner=tuple(op for part in parts for op in part))

    def but(self, **options):
        return self._replace(options=self.options | options)


class Writer:
    """`hurried` code may be cancelled by the agent. An equal operation would then count as its retry."""

    def __init__(self, random, without=()):
        self._random, self._numbers, self._without = random, count(), without

    def program(self):
        return self._series(self._random.choice((1, 2, 2, 3)), False)

    def _pick(self, options):
        return self._random.choice([option for option in options if option not in self._without])

    def _chance(self, odds):
        return self._random.random() < odds

    def _op(self, kind, inner=(), **options):
        options = {key: value for key, value in options.items() if value}
        return Op(kind, f"n{next(self._numbers)}", options, tuple(inner))

    def _some(self, make, *args, least=1, most=3):
        return [make(*args) for _ in range(self._random.randint(least, most))]

    def _series(self, depth, hurried):
        return self._op("series", self._some(self._any, depth, hurried))

    def _any(self, depth, hurried):
        if self._chance(0.15):
            # A pause of its own, where a timeout could fall, would be a choice that no log can hold.
            return self._op("say" if hurried else self._pick(("say", "say", "pause")))
        if depth and self._chance(0.45):
            return self._shape(depth - 1, hurried)
        return self._recorded(depth, hurried)

    def _recorded(self, depth, hurried):
        if depth and self._chance(0.35):
            kind = self._pick(NESTS)
            inner = self._some(self._any, depth - 1, bool(hurried))
            return self._step(inner) if kind == "step" else self._op(kind, inner, keyed=self._chance(0.2))
        return self._equal() if not hurried and self._chance(0.1) else self._leaf(self._pick(LEAVES))

    def _step(self, inner=(), **options):
        raises = self._chance(0.4) and self._pick(("early", "late"))
        hasty, big = self._chance(0.15), self._chance(0.15)
        tries = raises and self._pick((0, 3))
        return self._op("step", inner, raises=raises, tries=tries, hasty=hasty, big=big, **options)

    def _leaf(self, kind):
        keyed = self._chance(0.2)
        match kind:
            case "call":
                tool, seconds = self._pick(TOOLS), self._pick(SECONDS)
                tries = not keyed and self._pick((0, 0, 2))
                options = {"keyed": keyed, "tries": tries, "big": self._chance(0.15)}
                return self._op(kind, tool=tool, seconds=seconds, **options)
            case "step":
                return self._step(seconds=self._pick(SECONDS))
            case "call_all":
                return self._op(kind, tools=self._some(self._pick, TOOLS), seconds=self._pick(SECONDS))
            case "sleep":
                return self._op(kind, seconds=self._pick((0.3, 0.5, 100, 3 * 86400)))
            case "wait_for":
                return self._op(kind, seconds=self._pick((0, 0.5, 100)))
            case "inbox" | "metadata":
                return self._op(kind)
        return self._op(kind, keyed=keyed, seconds=self._pick((0, 0, 0, 0.5, 100)))

    def _equal(self):
        """One that has nothing of its own to be told apart by."""
        kind = self._pick(("call", "call", "confirm", "step", "sleep", "wait_for"))
        seconds = 0.5 if kind == "sleep" else kind == "call" and self._pick(SECONDS)
        return self._op(kind, equal=True, seconds=seconds, tool=kind == "call" and "plain")

    def _shape(self, depth, hurried):
        kind = self._pick(SHAPES)
        if (hurried and kind in ("twins", "loop")) or (hurried == TIMED and kind in ("timeout", "insist")):
            kind = "parallel"
        match kind:
            case "parallel":
                branches = self._some(self._series, depth, hurried, least=2)
                return self._op(kind, branches, gather=self._chance(0.5))
            case "twins":
                equal, led = self._equal(), self._chance(0.5)
                return self._op("parallel", self._some(self._twin, equal, led, least=2))
            case "pool":
                return self._op(kind, self._some(self._job, depth, hurried, least=3, most=4))
            case "race":
                return self._op(kind, self._some(self._runner, depth, least=2))
            case "timeout":
                seconds = self._pick((0.2, 0.3, 0.5, 0.5, 1, 30))
                body = self._series(depth, TIMED)
                # In a tie it could fall as tasks are being joined, where no operation is there to record it.
                joins = any(op.kind in ("parallel", "pool", "race") for op in body.walk())
                return self._op(kind, [body], seconds=seconds + 0.013 * joins)
            case "insist":
                ticks = self._some(self._pick, (1, 2, 3, 5, 8, 13, 21, 0.2, 0.5))
                return self._op(kind, [self._recorded(depth, True).but(tries=1)], patience=ticks)
        return self._op("series", self._some(lambda: self._step(equal=True), least=2))

    def _twin(self, equal, led):
        lead = [self._leaf("call")] if led else []
        return self._op("series", [*lead, self._op(equal.kind, **equal.options), self._leaf("call")])

    def _job(self, depth, hurried):
        """Which worker takes it is chance, so it opens with something of its own."""
        return self._op(
            "series", [self._leaf("call"), *self._some(self._any, depth, hurried, least=0, most=1)]
        )

    def _runner(self, depth):
        """Of two runners that need not wait for anything, the scheduler picks the winner."""
        ops = self._some(self._recorded, depth, True, most=2)
        return self._op(
            "series", [self._leaf("call") if op.kind in ("inbox", "metadata") else op for op in ops]
        )

    def deploy(self, program):
        """An edit's name, and the program after it."""
        edit = self._pick(HARMLESS + DIVERGING)
        kind = "confirm" if edit == "reword" else "call"
        if not (ops := [op for op in program.walk() if op.kind == kind and not op.options.get("equal")]):
            return None, program
        chosen = self._random.choice(ops)
        if edit in OF_TOOLS:
            tool = chosen.options["tool"]
            return f"{edit}: {tool}", program.but(**{tool: (*program.options.get(tool, ()), edit)})
        changes = {
            "move into a step": lambda op: [self._op("wrapper", [op])],
            "insert a call": lambda op: [self._op("wrapper", [self._leaf("call")]), op],
            "remove": lambda op: [self._op("say")],
        }
        change = changes.get(edit, lambda op: [op.but(edits=(*op.options.get("edits", ()), edit))])
        return f"{edit} at {chosen.name}", program.edit(chosen.name, change)
