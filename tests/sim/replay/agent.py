"""Runs a program as an agent, and tells the witness all that it observes."""

from functools import partial
from typing import NamedTuple
from zlib import crc32

import kernel
from tests.sim.replay.tools import OPTIONS, arguments, body, make_tool

PADDING = " " * 600  # Makes a value lie apart from the log.
WAITED_FOR = ("step", "confirm", "ask", "wait_for")  # Their values are on disk before they are given.
HANDLED = (kernel.ToolDenied, kernel.ToolFailed, kernel.OutcomeUnknown, kernel.AskDeclined, kernel.AskExpired)


class Declined(ValueError):
    def __init__(self, card, *, code):
        super().__init__(f"{card}: {code}")


ERRORS = (ConnectionResetError, KeyError, partial(Declined, "visa", code=5), kernel.ToolFailed)
STEP_ERRORS = (ConnectionError, LookupError, Declined, kernel.ToolFailed)


class Place(NamedTuple):
    """Where in the run an operation is. Arguments depend on `after`, the digest of the last result."""

    turn: kernel.Turn
    path: str = ""
    after: str = ""
    insisting: bool = False

    def following(self, value):
        return self._replace(after=f"{crc32(repr(value).encode()):x}")


class Attempt:
    def __init__(self, loop, witness, view, program):
        self._loop, self._witness, self._view, self._program = loop, witness, view, program

    def _tool_of(self, kind):
        return make_tool(kind, self._program.options.get(kind, ()))

    async def run(self, turn):
        at = Place(turn)
        for op in self._program.inner:
            value = await self._do(op, at)
            self._view.part_done(op, value)
            await turn.say("|")
            at = at.following(value)

    async def _do(self, op, at):
        return await getattr(self, f"_{op.kind}")(op, at)

    async def _observe(self, op, at, operation, errors=HANDLED, *, number=0):
        """The outcome of one operation of the kernel's: its value, or its error as a handler sees it."""
        address = f"{at.path}{op.name}" + f"#{number}" * bool(number)
        try:
            value = await operation()
        except errors as error:
            # Less the name of the tool, which a deploy may change.
            text = str(error).rpartition(": ")[2] if isinstance(error, kernel.KernelError) else ""
            value = {"raised": next(cls.__name__ for cls in errors if isinstance(error, cls)), "text": text}
        except self._loop.Cancelled:
            if not at.insisting:
                self._view.cancelled(address)
            raise
        except kernel.KeyConflict:
            self._view.refused(address, op)
            raise
        stored = op.kind in WAITED_FOR and not op.options.get("hasty") and not isinstance(value, dict)
        if self._binds(at, value):
            # A replay skips a try that was cancelled, so it first meets what is inside on a later try.
            ordered = op.kind not in ("inbox", "metadata") and not at.insisting
            self._view.outcome(address, value, stored=stored, ordered=ordered)
        return value

    def _binds(self, at, value):
        """Work that the agent cancels and tries again may also try its last failures again."""
        return not (at.insisting and any(word in repr(value) for word in ("raised", "interrupted", "failed")))

    def _shaped(self, op, at, value):
        if self._binds(at, value):
            self._view.shaped(at.path, op, value)
        return value

    async def _retry(self, op, at, operation, errors=HANDLED):
        for number in range(op.options.get("tries", 1)):
            value = await self._observe(op, at, partial(operation, number), errors, number=number)
            if not (isinstance(value, dict) and "raised" in value):
                break
        return value

    # Shapes

    async def _series(self, op, at, values=None):
        values = [] if values is None else values
        for inner in op.inner:
            values.append(await self._do(inner, at))
            at = at.following(values[-1])
        return values

    async def _parallel(self, op, at):
        values = [None] * len(op.inner)

        async def branch(number):
            values[number] = await self._do(op.inner[number], at)

        await self._loop.together(branch, len(values), op.options.get("gather"))
        return values

    async def _pool(self, op, at):
        values, jobs = [None] * len(op.inner), enumerate(op.inner)

        async def worker(_):
            for number, job in jobs:
                values[number] = await self._do(job, at)

        await self._loop.together(worker, 2)
        return values

    async def _race(self, op, at):
        values, finished = [[] for _ in op.inner], []

        async def runner(number):
            await self._series(op.inner[number], at, values[number])
            finished.append(number)

        await self._loop.race(runner, len(values))
        return self._shaped(op, at, {"winner": finished[0], "got": values})

    async def _timeout(self, op, at):
        values = []
        await self._loop.within(op.options["seconds"], partial(self._series, op.inner[0], at, values))
        return self._shaped(op, at, values)

    async def _insist(self, op, at):
        """Gives up after some ticks or seconds, and tries again. Only the last result counts."""
        got = []

        async def work():
            got.append(await self._do(op.inner[0], at._replace(insisting=True)))

        async def work_or_tick(ticks, number):
            if number:
                return await work()
            for _ in range(ticks):
                await self._loop.sleep(0)

        for patience in op.options["patience"]:
            if isinstance(patience, int):
                await self._loop.race(partial(work_or_tick, patience), 2)
            else:
                await self._loop.within(patience, work)
            if got:
                return got[0]
        await work()
        return got[0]

    # Calls

    async def _call(self, op, at):
        kind, edits, equal = op.options["tool"], op.options.get("edits", ()), op.options.get("equal")
        args = arguments("equal", "") if equal else arguments(op.name, at.after, edits)

        async def call(_):
            body.set(lambda what: self._work(kind, at.path + op.name, op.options))
            return await at.turn.call(self._tool_of(kind), args, key=self._key(op))

        value = await self._retry(op, at, call)
        if isinstance(value, str):
            self._view.result(at.path + op.name, value)
        return value

    async def _call_all(self, op, at):
        kinds = {f"{op.name}.{number}": kind for number, kind in enumerate(op.options["tools"])}
        calls = [
            kernel.Call(self._tool_of(kind), arguments(what, at.after), None) for what, kind in kinds.items()
        ]

        async def call_all():
            body.set(lambda what: self._work(kinds[what], at.path + what, op.options))
            return [[record.status, record.result] for record in await at.turn.call_all(calls)]

        return await self._observe(op, at, call_all)

    async def _work(self, kind, address, options):
        chance = self._witness.random.random()
        if kind == "failing" and chance < 0.6:
            raise ValueError("out of stock")
        value = self._view.effect(address, **OPTIONS.get(kind, {}))
        await self._loop.sleep(options.get("seconds", 0))
        if kind in ("unsure", "lossy") and chance < 0.6:
            raise (
                ConnectionResetError
                if kind == "lossy" and chance < 0.3
                else kernel.OutcomeUnknown("no reply")
            )
        return object() if kind == "unstorable" else value + PADDING * options.get("big", 0)

    async def _tool(self, op, at):
        async def call():
            body.set(lambda what: self._series(op, at))
            return await at.turn.call(make_tool("nesting"), arguments(op.name, at.after), key=self._key(op))

        return await self._observe(op, at, call)

    async def _agent(self, op, at):
        async def helper(turn):
            values = await self._series(op, at._replace(turn=turn))
            await turn.say("=" + at.following(values).after)

        async def delegate():
            return {"text": await at.turn.delegate(helper, op.name, name="helper", key=self._key(op))}

        return await self._observe(op, at, delegate)

    def _key(self, op):
        return op.name if op.options.get("keyed") else None

    # Steps

    async def _step(self, op, at):
        options, random = op.options, self._witness.random
        raises, wait = options.get("raises"), not options.get("hasty")

        async def work(number):
            # A try that raises late has done its work, and the next does it afresh.
            inside = at._replace(path=f"{at.path}{op.name}#{number}/") if raises == "late" else at
            if raises == "early" and random.random() < 0.5:
                self._witness.turned_back(at.path + op.name)
                raise random.choice(ERRORS)()
            if op.inner:
                self._witness.entered.add(at.path + op.name)
            values = await self._series(op, inside)
            await self._loop.sleep(options.get("seconds", 0))
            if raises == "late" and random.random() < 0.5:
                raise random.choice(ERRORS)()
            return [next(self._witness.numbers), values, PADDING * options.get("big", 0)]

        def step(number):
            return at.turn.step(
                "equal" if options.get("equal") else op.name, partial(work, number), wait=wait
            )

        return await self._retry(op, at, step, STEP_ERRORS)

    async def _wrapper(self, op, at):
        return await at.turn.step(op.name, partial(self._do, op.inner[0], at))

    # People and time

    async def _confirm(self, op, at):
        prompt = self._prompt(op, at)
        approved = await self._observe(op, at, partial(at.turn.confirm, prompt, **self._asking(op)))
        if approved is True:
            self._view.approved(prompt)
        return approved

    async def _ask(self, op, at):
        ask = partial(at.turn.ask, self._prompt(op, at), {"type": "integer"}, **self._asking(op))
        return await self._observe(op, at, ask)

    def _prompt(self, op, at):
        rewordings = len(op.options.get("edits", ()))
        return "?equal" if op.options.get("equal") else f"?{at.path}{op.name} {at.after}{'!' * rewordings}"

    def _asking(self, op):
        return {"key": self._key(op), "timeout": op.options.get("seconds", 86400)}

    async def _inbox(self, op, at):
        return await self._observe(op, at, at.turn.inbox)

    async def _metadata(self, op, at):
        async def read():
            return at.turn.session_metadata

        return await self._observe(op, at, read)

    async def _sleep(self, op, at):
        due = self._witness.due(at.path + op.name, op.options["seconds"])
        await self._observe(op, at, partial(at.turn.sleep, op.options["seconds"]))
        self._view.slept(op, due)

    async def _wait_for(self, op, at):
        name = "equal" if op.options.get("equal") else op.name
        self._witness.awaited[name] = None
        wait = partial(at.turn.wait_for, name, timeout=op.options.get("seconds"))
        value = await self._observe(op, at, wait, (kernel.WaitExpired,))
        if isinstance(value, int):
            self._view.signalled(at.path + op.name, value)
        return value

    async def _say(self, op, at):
        await at.turn.say(f"{op.name} ")
        return {"said": op.name}

    async def _pause(self, op, at):
        self._view.pauses += 1
        await self._loop.sleep(self._witness.random.choice((0, 0.001, 0.01)))
        self._view.pauses -= 1
