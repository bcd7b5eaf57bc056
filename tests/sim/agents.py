"""The simulated agents. A message is a script: a shape, then the acts to arrange in that shape.

Each act has a `place` in its script, which makes its prompts and arguments unlike any other's.
"""

from contextlib import suppress
from functools import partial
from itertools import count

import trio
from attrs import define

import kernel
from kernel import aio
from kernel.models import Scripted
from tests.sim import model
from tests.sim.loops import Asyncio, running
from tests.sim.runs import Boom, Run, current_run

LONG = " long" * 120
ACTS, SHAPES = {}, {}
_values = count()


def act(function):
    ACTS[function.__name__] = function
    return function


def shape(function):
    SHAPES[function.__name__] = function
    return function


def make_agents(world, node):
    """The same agent for each loop. `node` gives the node that they run in."""

    assistant = kernel.Assistant(Scripted(model.reply), tools=TOOLS)

    async def agent(turn):
        run = Run(world, node(), turn)
        with run.as_agent():
            saved = run.ghost or turn.cursor == world.ledger.cursors.get(turn.session_name)
            run.expect(saved, "P8", f"turn {turn.id} was not given the saved cursor")
            name, *names = turn.input.split()
            if name == "assistant":
                return await model.converse(run, turn, assistant)
            acts = [partial(_perform, run, ACTS[name], f"{name}-{n}") for n, name in enumerate(names)]
            await SHAPES[name](run, turn, acts)

    async def on_asyncio(turn):
        await agent(turn)

    return {"trio": agent, "asyncio": aio.on_asyncio(on_asyncio)}


async def _perform(run, function, place, turn):
    with run.guard():
        await function(run, turn, place)


# Shapes


@shape
async def series(run, turn, acts):
    for function in acts:
        await function(turn)


@shape
async def parallel(run, turn, acts):
    await running().together(lambda number: acts[number](turn), len(acts))


@shape
async def race(run, turn, acts):
    """The first to finish cancels the rest."""
    if running() is Asyncio:
        run.said = None  # Nothing shields a loser's text.
    await running().race(lambda number: acts[number](turn), len(acts))


async def _delegate(function, input, turn):
    with suppress(kernel.ToolFailed):
        await turn.delegate(function, input, name="helper")


@shape
async def delegated(run, turn, acts):
    await _delegate(lambda inner: series(run, inner, acts), "all", turn)


@shape
async def nested(run, turn, acts):
    """A sub-agent that gives each act to a sub-agent of its own, all at once."""
    inner = [partial(_delegate, function, str(n)) for n, function in enumerate(acts)]
    await _delegate(lambda middle: parallel(run, middle, inner), "all", turn)


@shape
async def swallowing(run, turn, acts):
    run.deaf = running() is Asyncio
    for function in acts:
        try:
            await function(turn)
        except BaseException as error:
            run.dropped |= not isinstance(error, Boom)


@shape
async def finalizing(run, turn, acts):
    try:
        await series(run, turn, acts)
    finally:
        await _write_late(run, turn, "finally")


async def _write_late(run, turn, place):
    """Try what a turn can do, shielded. Once it is sealed, all of that must be refused."""
    writes = (
        lambda: run.say(turn, "late "),
        lambda: run.call(turn, plain_tool, f"{place}-call"),
        lambda: turn.save_cursor(place),
        lambda: turn.step(place, lambda: 0),
        lambda: turn.report_usage(1, 1),
        lambda: run.confirm(turn, f"{place}-ask"),
    )
    with running().shield():
        for number, write in enumerate(writes):
            sealed = run.sealed
            with suppress(kernel.TurnClosed):
                await write()
                run.expect(
                    not sealed, "P3", f"write {number} of turn {turn.id} was let through after its end"
                )


# Tools


def _tool(name, work=None, *, times=1, padding="", **options):
    async def function(place: str) -> str:
        run = current_run.get()
        gated, idempotent = options.get("confirm", False), options.get("idempotent", False)
        with run.as_tool(place, gated=gated, idempotent=idempotent, times=times) as result:
            if work is not None:
                await work(run, place)
            return result + padding

    return kernel.Tool(function, name=name, **options)


async def _sleep(run, place):
    kernel.current_call().progress("begun")
    kernel.current_call().progress("busy")
    await running().sleep(1)


async def _raise(run, place):
    raise Boom


async def _use_the_turn(run, place):
    turn = kernel.current_call().turn
    await run.call(turn, slow_tool, f"{place}-inner")
    await run.confirm(turn, f"{place}-inner-ask")


@kernel.tool
def threaded(place: str) -> str:
    with current_run.get().as_tool(place, threaded=True) as result:
        kernel.current_call().progress("in a thread")
        return result


@kernel.tool
async def unstorable(place: str) -> object:
    with current_run.get().as_tool(place):
        return object()


plain_tool = _tool("plain")
slow_tool = _tool("slow", _sleep)
gated_tool = _tool("gated", confirm=True)
timed_tool = _tool("timed", _sleep, timeout=0.5)
idempotent_tool = _tool("idempotent", _sleep, idempotent=True)
twice_tool = _tool("twice", _sleep, times=2)
TOOLS = (
    plain_tool,
    slow_tool,
    gated_tool,
    timed_tool,
    threaded,
    unstorable,
    _tool("long", padding=LONG),
    idempotent_tool,
    _tool("gated_idempotent", _sleep, confirm=True, idempotent=True),
    _tool("managed", confirm=True, approver="manager", confirm_timeout=None),
    _tool("lingering", lambda run, place: run.linger()),
    _tool("raising", _raise),
    _tool("nesting", _use_the_turn, idempotent=True),
)


async def _call(tool, run, turn, place):
    result = await run.call(turn, tool, place)
    if isinstance(result, str):
        run.expect(result.endswith(LONG) == (tool.name == "long"), "P7", f"{place} gave only {result!r}")


ACTS.update({tool.name: partial(_call, tool) for tool in TOOLS})


@act
async def twice(run, turn, place):
    first, second = [await run.call(turn, twice_tool, place) for _ in range(2)]
    run.expect(first != second, "P7", f"two calls at {place} gave one result")


@act
async def keyed(run, turn, place):
    for _ in range(2):
        await run.call(turn, plain_tool, place, key=place)


@act
async def insisting(run, turn, place):
    if isinstance(await run.call(turn, slow_tool, place), kernel.OutcomeUnknown):
        await run.call(turn, slow_tool, place)


async def _again_after(seconds, function):
    got = []

    async def first():
        got.append(await function())

    await running().within(seconds, first)
    if not got:
        await function()


@act
async def persistent(run, turn, place):
    await _again_after(0.5, partial(run.call, turn, idempotent_tool, place))


@act
async def impatient(run, turn, place):
    await _again_after(0.5, partial(run.call, turn, gated_tool, place))


@act
async def misfit(run, turn, place):
    with suppress(kernel.ToolFailed):
        await turn.call(plain_tool, {"place": 7})
        run.expect(False, "P10", "a tool ran with invalid arguments")


@act
async def external(run, turn, place):
    await turn.report_call(place, "outside", status="running")
    await turn.report_call(f"{place}-forgotten", "outside", status="pending")
    await running().sleep(0.2)
    await turn.report_call(place, "outside", status="completed", result=LONG)


# Asks


@define
class Amount:
    amount: int


@act
async def confirm(run, turn, place):
    await run.confirm(turn, place)


@act
async def brief(run, turn, place):
    await run.confirm(turn, place, timeout=1.5)


@act
async def ask(run, turn, place):
    await run.ask(turn, place, Amount)


@act
async def picky(run, turn, place):
    answer = await run.ask(turn, place, Amount, check=lambda value: value["amount"] > 1 and {"amount": "no"})
    run.expect(answer is None or answer.amount <= 1, "P4", "an answer got past the agent's own rules")


@act
async def shielded(run, turn, place):
    with running().shield():
        await run.confirm(turn, place)
        await run.call(turn, gated_tool, f"{place}-call")


@act
async def vetted(run, turn, place):
    await run.confirm(turn, place, approver="manager")


# Waits. Those of one script differ in length, so that they can run side by side.


@act
async def nap(run, turn, place):
    await run.sleep(turn, place, 1 + int(place[-1]) / 4)


@act
async def hibernate(run, turn, place):
    await run.sleep(turn, place, 2 * 86400 + int(place[-1]))


@act
async def hook(run, turn, place):
    await run.wait_for(turn, place, timeout=(None, 2, 300)[int(place[-1])])


@act
async def managed_hook(run, turn, place):
    await run.wait_for(turn, place, role="manager")


# The rest of `Turn`


@act
async def talk(run, turn, place):
    await run.say(turn, "one ")
    await turn.think("hm ")
    await run.say(turn, "two ")
    await running().sleep(0.02)
    with running().shield():
        await run.say(turn, "three?")
        if turn.slice is None and run.said is not None:
            run.said = run.said[:-1]
        await turn.unsay(1)


@act
async def step(run, turn, place):
    async def work():
        run.expect(place not in run.story.memory or run.ghost, "P7", f"step {place} runs again")
        await run.call(turn, plain_tool, place)
        return [next(_values), LONG * (len(turn.input) % 2)]

    run.remember(place, await turn.step(place, work))


@act
async def hasty(run, turn, place):
    """Gives up on a step while it is being stored, and tries again."""

    if running() is Asyncio:
        return await step(run, turn, place)

    def work():
        scope.cancel()
        return next(_values)

    with trio.CancelScope() as scope:
        return run.remember(place, await turn.step(place, work))
    run.remember(place, await turn.step(place, work))


@act
async def inbox(run, turn, place):
    for number in range(2):
        await running().sleep(0.3)
        messages = await turn.inbox()
        run.heard += messages
        recorded = await turn.step(f"{place}-{number}", messages.copy)
        # Readers that run side by side may take the messages in either order.
        in_order = turn.input.startswith("series") and "forgetful" not in turn.input
        run.expect(recorded == messages or not in_order, "P9", f"read {recorded}, and on replay {messages}")


@act
async def forgetful(run, turn, place):
    """What only the first attempt read must not be lost."""
    if turn.attempt == 1:
        await running().sleep(0.3)
        run.heard.extend(await turn.inbox())
    await run.confirm(turn, place)


@act
async def cursor(run, turn, place):
    await turn.save_cursor([turn.id, turn.attempt, place])


@act
async def history(run, turn, place):
    records = await turn.history(limit=3)
    ran = [record.id for record in records if record.attempts]
    earlier = [id for id in run.ledger.started[turn.session_name] if id != turn.id]
    in_order = earlier[len(earlier) - len(ran) :] == ran
    run.expect(in_order or not run.live, "P6", f"history has {ran}, though {earlier} ran")
    for record in records:
        ending = run.ledger.stories[record.id].view.ending
        run.expect(record.status == ending, "P6", f"history has {record.id} as {record.status}, not {ending}")
        run.expect(not any(call.open for call in record.calls), "P5", f"{record.id} has an open call")


@act
async def retry(run, turn, place):
    request = await turn.report_usage()
    await turn.retry("busy", 1)
    await turn.report_usage(5, 7, request=request)


# Misbehaviour


@act
async def boom(run, turn, place):
    raise Boom


@act
async def stubborn(run, turn, place):
    await run.linger()
    await _write_late(run, turn, place)


@act
async def poison(run, turn, place):
    run.node.crash()
