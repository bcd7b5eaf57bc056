"""Runs a generated agent through answers, steering, signals, crashes, deploys and wakes."""

from contextlib import suppress
from functools import partial
from random import Random

import kernel
from kernel import aio
from kernel.testing import Simulation
from tests.sim.loops import LOOPS
from tests.sim.replay.agent import Attempt
from tests.sim.replay.programs import HARMLESS, Writer
from tests.sim.replay.witness import Differs, View, Witness
from tests.sim.story import brief

MOST_STEPS = 600
QUIET_SECONDS = 120  # After this long with nothing to tell, no replay is under way.
LAST = "?Done"
LIMITS = {"stalled_attempts": 50, "dormant_seconds": 20}


class Play:
    def __init__(self, seed, loop, program=None, without=()):
        self._random = random = Random(seed)
        self._writer = Writer(Random(seed), without)
        self.first = self._program = self._writer.program()
        if program is not None:
            self.first = self._program = program
        self.seed, self._loop, self.steps = seed, LOOPS[loop], 0
        self._faults, self._edits = random.choice((0, 1, 2, 4, 6)), random.choice((0, 0, 0, 1, 2))
        self._steering, self._replayed = 3, False
        self.sim = Simulation(seed, on_event=lambda *stored: self.witness.stored(*stored), loop=loop)
        self.witness = Witness(Random(seed + 1), self.sim.now)

    def run(self):
        with self.sim:
            self._boot()
            self.sim.run(self._request, "send", "go")
            while self.witness.ending is None and not (self.witness.problems or self.witness.refused):
                self.steps += 1
                self.witness.expect(self.steps < MOST_STEPS, "progress", "the turn never ends")
                self._step()
            problems = list(self.witness.problems)
        if problems:
            raise Differs(problems[0])

    def report(self):
        return "\n".join(
            [*self.first.lines(), "", *(s if isinstance(s, str) else brief(s) for s in self.witness.story)]
        )

    def _boot(self):
        program = self._program

        async def agent(turn):
            if turn.input == "go":
                view = View(self.witness, node, turn.attempt)
                try:
                    await Attempt(self._loop, self.witness, view, program).run(turn)
                    await turn.confirm(LAST, timeout=10**8)
                finally:
                    view.running = False

        self._node = node = self.sim.boot(agent, limits=kernel.Limits(**LIMITS))

    @aio.on_trio
    async def _request(self, method, *args, **options):
        with suppress(kernel.KernelClosed, kernel.StoreError, kernel.StaleAsk, kernel.NoRunningTurn):
            session = await (await self._node.ready()).session("s")
            await getattr(session, method)(*args, **options)

    def _start(self, *args, **options):
        self.witness.tell(f"client: {args}")
        self.sim.start(partial(self._request, *args, **options))

    def _step(self):
        random, witness = self._random, self.witness
        asks = [witness.turn.asks[id].opened for id in sorted(witness.turn.open_asks)]
        names = [*witness.awaited, *(wait.name for wait in witness.turn.open_waits.values() if wait.name)]
        chance = random.random()
        if self._node.state == "down":
            self._reboot()
        elif chance < 0.15 and self._faults:
            self._faults -= 1
            self._fault()
        elif chance < 0.55 and asks:
            self._answer(random.choice(asks))
        elif 0.55 < chance < 0.62 and self._steering:
            self._steering -= 1
            self._start("send", f"m{self._steering}", if_busy="steer")
        elif 0.62 < chance < 0.72 and names:
            name = random.choice(names)
            witness.awaited.pop(name, None)
            self._start("signal", name, next(witness.numbers))
        elif chance > 0.95:
            self._start("update", metadata=next(witness.numbers))
        elif chance > 0.72 or not asks:
            long = 0.1 if self.steps < 100 else 0.5
            self._pass(
                random.choice((40, 86400, 86400) if random.random() < long else (0, 0.1, 0.2, 0.5, 1, 5))
            )
        self.sim.tick(random.choice((0, 1, 2, 3, 5, 8, 13, 21, 100)))

    def _pass(self, seconds):
        """The clock moves only at rest. A pause in mid-replay could make any timeout fall otherwise."""

        def at_rest():
            if self._node.state == "up":
                self.witness.at_rest()
            return self._node.state == "down" or self.witness.ending or self.witness.problems

        if not self.sim.settle():
            return self.witness.expect(False, "progress", "the kernel spins")
        told = len(self.witness.story)
        self.sim.advance(min(seconds, QUIET_SECONDS), until=at_rest)
        if seconds > QUIET_SECONDS and len(self.witness.story) == told and self._node.state == "up":
            self.sim.jump(seconds)

    def _answer(self, ask):
        if ask.prompt == LAST and not self._replayed:
            self._replayed = True
            self._pass(0)
            return self._random.choice((self._node.crash, self._deploy))()
        willing = self._random.random() < 0.75
        number = next(self.witness.numbers) if willing else None
        options = {} if willing else {"reason": "not today"}
        if ask.purpose and willing and self._random.random() < 0.2:
            options["args"] = self.witness.turn.calls[ask.call_id].opened.args | {"amount": 1000 + number}
        self._start("answer", ask.ask_id, willing if ask.kind == "confirmation" else number, **options)

    def _fault(self):
        random = self._random
        match random.randrange(4):
            case 0:
                self._node.crash()
            case 1:
                self._deploy()
            case _:
                self._node.disk.plan("crash", random.choice(("before", "after")), skip=random.randint(0, 5))

    def _deploy(self):
        self.witness.tell("shut down")
        self._node.shut_down()
        self.sim.advance(10, until=lambda: self._node.state == "down")

    def _reboot(self):
        self.sim.settle()
        if self._edits:
            self._edits -= 1
            edit, self._program = self._writer.deploy(self._program)
            if edit:
                self.witness.tell(f"new code: {edit}")
                self.witness.changed |= not edit.startswith(HARMLESS)
        self.witness.tell("boot")
        self._boot()


def fault(seed, loop, program=None, without=()):
    """The kind of fault that this seed finds, or None; and the play."""
    play = Play(seed, loop, program, without)
    try:
        play.run()
    except Differs as error:
        return str(error).partition(":")[0], play
    return None, play


def shrink(seed, loop, tries=12):
    """A smaller program with the same kind of fault, as a play that has been run."""
    kind, play = fault(seed, loop)
    while True:
        for program in _smaller(play.first):
            plays = (fault(other, loop, program) for other in range(seed, seed + tries))
            if smaller := next((other for found, other in plays if found == kind), None):
                play = smaller
                break
        else:
            return play


def _smaller(program):
    for parent in program.walk():
        lists = parent.kind in ("parallel", "pool", "race")
        for op in parent.inner:
            if len(parent.inner) > 1 or parent.kind in ("step", "tool", "agent"):
                yield program.edit(op.name, lambda op: [])
            if op.inner and not lists and parent.kind not in ("timeout", "insist"):
                yield program.edit(op.name, lambda op: op.inner)
            for option in op.options.keys() & {"big", "keyed", "hasty", "raises", "tries"}:
                less = {key: value for key, value in op.options.items() if key != option}
                yield program.edit(op.name, lambda op, less=less: [op._replace(options=less)])
