"""An agent that gives up on each thing that it does after a few ticks, and tries it again."""

from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

import trio

import kernel

CALLS = ("plain", "confirmed", "idempotent", "keyed", "unsure", "unsure idempotent")
LEAVES = (*CALLS, "value", "hasty value", "confirm", "keyed confirm", "ask", "inbox")
NESTS = ("step", "sub-agent", "keyed sub-agent", "tool")


class Act(NamedTuple):
    kind: str
    name: str
    padding: str  # Makes its value lie apart from the log.
    inner: list["Act"]


async def ticks(number):
    for _ in range(number):
        await trio.lowlevel.checkpoint()


class Impatient:
    def __init__(self, random):
        self.random, self.numbers = random, count()
        self.allowed = Counter()
        self.script = self._draw(depth=0)
        self.effects, self.call_ids = Counter(), defaultdict(set)
        # By attempt: each top-level value, with the seq of the last event that it may rest on.
        self.handed = defaultdict(list)

    def _draw(self, depth):
        acts = []
        for _ in range(self.random.randint(1, 3)):
            kind, name = self.random.choice(LEAVES + NESTS * 2 * (depth < 2)), f"n{next(self.numbers)}"
            inner = self._draw(depth + 1) if kind in NESTS else []
            self.allowed[name] = 1 + (kind in LEAVES and "keyed" not in kind and self.random.random() < 0.25)
            acts += [Act(kind, name, self.random.choice(["", " " * 600]), inner)] * self.allowed[name]
        return acts

    async def __call__(self, turn):
        if turn.input == "go":
            for act in self.script:
                value = await self._insist(turn, act)
                if not turn._attempt.sealed:
                    self.handed[turn.attempt].append((turn._attempt.actor.state.seq, value))
            await turn.confirm("Done?")

    async def _all(self, turn, acts):
        return [await self._insist(turn, act) for act in acts]

    async def _insist(self, turn, act):
        async def give_up(scope):
            await ticks(self.random.randint(0, self.random.choice([2, 8, 40])))
            scope.cancel()

        got = []
        for _ in range(self.random.choice([0, 0, 1, 1, 2, 4])):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(give_up, nursery.cancel_scope)
                got.append(await self._try(turn, act))
                nursery.cancel_scope.cancel()
            if got:
                break
        value = got[0] if got else await self._try(turn, act)
        if act.kind == "inbox":  # An empty read is stored only with what comes next.
            await turn.step("read", lambda: 0)
        return value

    async def _try(self, turn, act):
        async def sub_agent(inner):
            await inner.say(repr(await self._all(inner, act.inner)))

        async def tool():
            return await self._all(turn, act.inner)

        key = act.name if "keyed" in act.kind else None
        match act.kind:
            case "value" | "hasty value":
                wait = act.kind == "value"
                return await turn.step(act.name, lambda: f"{next(self.numbers)}{act.padding}", wait=wait)
            case "confirm" | "keyed confirm":
                return await turn.confirm(act.name, key=key)
            case "ask":
                return await turn.ask(act.name, {"type": "integer"})
            case "inbox":
                return await turn.inbox()
            case "step":
                return await turn.step(act.name, tool)
            case "sub-agent" | "keyed sub-agent":
                return await turn.delegate(sub_agent, act.name, name="helper", key=key)
            case "tool":
                return await turn.call(kernel.Tool(tool, name=act.name, idempotent=True))
        return await self._call(turn, act, key)

    async def _call(self, turn, act, key):
        idempotent = "idempotent" in act.kind

        async def effect():
            await ticks(self.random.randint(0, 2))
            self.call_ids[act.name].add(kernel.current_call().id)
            self.effects[act.name] += not idempotent
            await ticks(self.random.randint(0, 2))
            if "unsure" in act.kind and self.random.random() < 0.6:
                raise kernel.OutcomeUnknown("no reply")
            return f"{next(self.numbers)}{act.padding}"

        tool = kernel.Tool(effect, name=act.name, idempotent=idempotent, confirm=act.kind == "confirmed")
        while True:
            try:
                return await turn.call(tool, key=key)
            except kernel.ToolDenied:
                return "denied"
            except kernel.OutcomeUnknown as error:
                if key or "no reply" in str(error):
                    return "unknown"
