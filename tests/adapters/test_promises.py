"""What holds for an agent of every framework."""

import asyncio
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

import kernel
from tests.adapters.frameworks import INSTRUCTIONS, ask, build, chatting, last_turn, question
from tests.adapters.model import Says, calls, serving
from tests.adapters.shop import Shop
from tests.support import first, whole_log

LOOKUP, PAID = ("lookup", {"order": "A"}), ("charge", {"order": "paid"})
STUCK, REFUND = ("charge", {"order": "stuck"}), ("refund", {"order": "A", "amount": 24})
LONG = "Your order is on its way, and should be with you by Thursday. Größe: 大."


def statuses(turn):
    return [call.status for call in turn.calls]


async def test_a_turn_streams_and_the_next_sees_just_what_the_model_saw(framework):
    shop, script = Shop(), {"hi": [calls(LOOKUP, text="Looking."), calls(PAID), Says(LONG)]}
    async with serving(script) as model, chatting(shop.agent(framework, model)) as session:
        turn = await ask(session)
        assert (turn.status, turn.text, turn.output) == ("completed", f"Looking.\n\n{LONG}", None)
        assert [(call.name, call.args) for call in turn.calls] == [LOOKUP, PAID]
        assert turn.usage == kernel.Usage(30, 15, True, 9)
        assert (await ask(session, "again")).text == "Done."
        steps = [event for event in await whole_log(session) if isinstance(event, kernel.StepRecorded)]
    before, after = (body["messages"] for body in model.bodies[2:])
    assert after[:-2] == before and LONG in model.sent() and model.sent().count(INSTRUCTIONS) == 1
    assert len(steps) == 4 and not any("Thursday" in str(step.value) for step in steps)


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])
async def test_reasoning_streams(framework):
    async with (
        serving({"hi": [Says("Yes.", thinking=LONG)]}) as model,
        chatting(build(framework, model)) as session,
    ):
        turn = await ask(session)
        assert (turn.text, turn.reasoning) == ("Yes.", LONG)
        assert (await ask(session, "again")).status == "completed"


async def test_stop_during_a_stream(framework):
    script = {"hi": [calls(PAID), Says("Half", fault="hang")]}
    async with serving(script) as model, chatting(Shop().agent(framework, model)) as session:
        id = await session.send("hi")
        await first(session, kernel.TextAdded)
        await session.cancel(id)
        turn = await session.wait(id)
        assert (turn.status, turn.text, turn.usage.complete) == ("cancelled", "Half", False)
        await model.dropped.wait()
        assert (await ask(session, "again")).status == "completed"
    assert model.results() == ["charged paid"] and "Half\\n\\n[This reply was cut off" in model.sent()


async def test_stop_during_a_tool_gates_its_repeat(framework):
    shop, script = Shop(), {"hi": [calls(STUCK)], "again": [calls(STUCK)]}
    async with serving(script) as model, chatting(shop.agent(framework, model)) as session:
        id = await session.send("hi")
        await shop.stuck.wait()
        await session.send("again")  # Before its sender could know.
        await session.cancel(id)
        assert statuses(await session.wait(id)) == ["interrupted"]
        gate = await question(session)
        assert gate.purpose == "repeat" and "outcome is unknown" in model.results()[0]
        await session.answer(gate.id, False)
        assert (await last_turn(session)).status == "completed"
    assert shop.done == ["charge stuck"]


async def test_an_idempotent_tool_runs_again_under_its_id(framework, tmp_path):
    shop = Shop()
    async with serving({"hi": [calls(LOOKUP, text=LONG), calls(STUCK)]}) as model:
        agent = shop.agent(framework, model, idempotent=["charge"])
        async with chatting(agent, tmp_path / "s.db") as session:
            await session.send("hi")
            await shop.stuck.wait()
        shop.go_on.set()
        async with chatting(agent, tmp_path / "s.db") as session:
            turn = await last_turn(session)
    assert (turn.text, turn.attempts, len(model.bodies)) == (f"{LONG}\n\nDone.", 2, 3)
    assert shop.done == ["lookup A", "charge stuck", "charge stuck"] and shop.ids[1] == shop.ids[2]
    assert model.bodies[2]["messages"][:-2] == model.bodies[1]["messages"]


async def test_a_denial_gives_the_model_its_reason(framework):
    shop = Shop()
    async with serving({"hi": [calls(REFUND)]}) as model:
        agent = shop.agent(framework, model, approver={"refund": "manager"})
        async with chatting(agent) as session:
            await session.send("hi")
            asked = await question(session)
            assert (asked.tool, asked.args, asked.approver) == (*REFUND, "manager")
            await session.answer(asked.id, False, reason="it was a gift")
            assert statuses(await last_turn(session)) == ["denied"]
    assert not shop.done and "it was a gift" in model.results()[0]


async def test_an_approval_may_correct_the_arguments_and_hold_always(framework):
    shop = Shop()
    async with serving({"hi": [calls(REFUND)]}) as model, chatting(shop.agent(framework, model)) as session:
        await session.send("hi")
        asked = await question(session)
        with pytest.raises(kernel.InvalidAnswer):
            await session.answer(asked.id, True, args={"order": "A", "amount": "lots"})
        await session.answer(asked.id, True, args={"order": "A", "amount": 5}, always=True)
        await last_turn(session)
        [told] = model.results()
        assert "corrected" in told and told.endswith("refunded 5")
        assert statuses(await ask(session)) == ["completed"] and model.results()[0] == told
    assert shop.done == ["refund A 5", "refund A 24"]


async def test_a_reply_s_tools_run_side_by_side_and_replay(framework, tmp_path):
    both, done = asyncio.Barrier(2), []

    async def meet(name: str) -> str:
        """Wait for the other."""
        await both.wait()
        done.append(name)
        return f"met {name}"

    script = {"hi": [calls(("meet", {"name": "a"}), ("meet", {"name": "b"})), calls(REFUND, REFUND)]}
    async with serving(script) as model:
        agent = build(framework, model, [meet], [(shop := Shop()).refund])
        async with chatting(agent, tmp_path / "s.db") as session:
            await session.send("hi")
            one = await question(session)
            two = await question(session, skip=[one.id])
        async with chatting(agent, tmp_path / "s.db") as session:
            await session.answer(two.id, True)
            await session.answer(one.id, False)
            assert sorted(statuses(await last_turn(session))) == [*["completed"] * 3, "denied"]
    assert (sorted(done), len(shop.done), len(model.bodies)) == (["a", "b"], 1, 3)
    assert model.results()[:2] == ["met a", "met b"]


async def test_an_error_s_text_reaches_neither_the_store_nor_the_model(framework):
    script = {"hi": [calls(("charge", {"order": "broken"}))]}
    async with serving(script) as model, chatting(Shop().agent(framework, model)) as session:
        turn = await ask(session)
        assert statuses(turn) == ["failed"]
        assert turn.status == ("completed" if framework == "openai_agents" else "failed")  # As without us.
        assert (await ask(session, "again")).status == "completed"
        assert "hunter2" not in f"{await whole_log(session)} {model.bodies}"
    assert "ConnectionError" in model.results()[0]


@pytest.mark.parametrize("arguments", ['{"wrong": 1}', '{"order": '])
async def test_the_model_may_mend_its_arguments(framework, arguments):
    shop, script = Shop(), {"hi": [Says("", [("charge", arguments)]), calls(PAID)]}
    async with serving(script) as model, chatting(shop.agent(framework, model)) as session:
        assert (await ask(session)).status == "completed"
        assert (await ask(session, "again")).status == "completed"
    assert shop.done == ["charge paid"] and "Received" not in model.sent()


async def test_a_structured_result_is_the_output(framework):
    class Order(BaseModel):
        total: int

    reply = {
        "pydantic_ai": calls(("final_result", {"total": 24})),
        "openai_agents": Says('{"total": 24}'),
        "langchain": calls(("Order", {"total": 24})),
    }[framework]
    async with serving({"hi": [reply]}) as model, chatting(build(framework, model, output=Order)) as session:
        assert [(await ask(session)).output for _ in range(2)] == [{"total": 24}] * 2


async def test_images_and_files_go_to_the_model_in_later_turns_too(framework):
    files = [kernel.File("a.csv", "text/csv", b"x,y"), kernel.File("b.pdf", "application/pdf", b"%PDF-1")]
    async with serving({}) as model, chatting(build(framework, model)) as session:
        await ask(session, images=[kernel.Image("image/png", b"png")], files=files)
        await ask(session, "again")
    for sent in map(model.sent, (0, 1)):
        assert "data:image/png;base64,cG5n" in sent and "x,y" in sent and "base64,JVBERi0x" in sent


async def test_steering_keeps_its_place(framework):
    shop, script = Shop(), {"hi": [calls(STUCK)], "hurry": [calls(LOOKUP)]}
    async with serving(script) as model, chatting(shop.agent(framework, model)) as session:
        id = await session.send("hi")
        await shop.stuck.wait()
        await session.send("hurry", if_busy="steer")
        shop.go_on.set()
        assert (await session.wait(id)).steering == ["hurry"]
        await ask(session, "again")
    roles = [message["role"] for message in model.bodies[-1]["messages"]]
    assert roles[1:] == ["user", "assistant", "tool"] * 2 + ["assistant", "user"]
    assert model.bodies[-1]["messages"][:-2] == model.bodies[-2]["messages"]


async def test_a_message_that_was_refused_gets_only_one_more_try(framework):
    async with (
        serving({"poison": [Says(fault="reset")]}) as model,
        chatting(build(framework, model)) as session,
    ):
        assert [(await ask(session, "poison")).status for _ in range(3)] == ["failed"] * 3
        assert (await ask(session)).status == "completed" and model.sent().count("poison") == 1


async def test_it_takes_over_a_session_from_another_agent(framework, tmp_path):
    other = "langchain" if framework == "pydantic_ai" else "pydantic_ai"
    async with serving({"hi": [calls(PAID), Says(LONG)]}) as model:
        for each, text in ((other, "hi"), (framework, "again")):
            async with chatting(Shop().agent(each, model), tmp_path / "s.db") as session:
                assert (await ask(session, text)).status == "completed"
    assert LONG in model.sent() and "Called charge" in model.sent()


async def test_a_delegated_agent_goes_on_where_it_was(framework, tmp_path):
    async def consult(request: str) -> str:
        """Ask the clerk."""
        return await kernel.current_call().turn.delegate(clerk, request, name="clerk", key="clerk")

    script = {
        "hi": [calls(("consult", {"request": "pay"}))],
        "pay": [calls(PAID), calls(REFUND), Says("Paid.")],
    }
    async with serving(script) as model:
        clerk = (shop := Shop()).agent(framework, model)
        agent = build(framework, model, [consult], idempotent=["consult"])
        async with chatting(agent, tmp_path / "s.db") as session:
            await session.send("hi")
            asked = await question(session)
        async with chatting(agent, tmp_path / "s.db") as session:
            await session.answer(asked.id, True)
            assert (await last_turn(session)).text == "Done."
    assert (shop.done, len(model.bodies), model.results()) == (["charge paid", "refund A 24"], 5, ["Paid."])


@pytest.mark.slow
async def test_sigkill_at_an_approval_and_inside_a_tool(framework, tmp_path):
    script = {
        "refund": [calls(LOOKUP, text=LONG), calls(REFUND)],
        "charge": [calls(PAID), calls(STUCK), calls(STUCK)],
    }
    async with serving(script) as model:
        command = [sys.executable, "-m", "tests.adapters.shop", framework, model.url, tmp_path]
        victim = await asyncio.create_subprocess_exec(*command, stdout=-1, cwd=Path(__file__).parents[2])
        try:
            assert await victim.stdout.readline() == b"ready\n"
        finally:
            victim.kill()
            await victim.wait()
        async with kernel.open_kernel(
            Shop(tmp_path / "journal").agent(framework, model), store=tmp_path / "s.db"
        ) as k:
            session, other = await k.session("s"), await k.session("other")
            gate = await question(session)
            assert gate.purpose == "repeat" and "outcome is unknown" in model.results()[1]
            await session.answer(gate.id, False)
            await other.answer((await question(other)).id, True)
            assert statuses(await last_turn(session)) == ["completed", "interrupted", "denied"]
            assert (await last_turn(other)).text == f"{LONG}\n\nDone."
    assert (tmp_path / "journal").read_text() == "lookup A\ncharge paid\ncharge stuck\nrefund A 24\n"
    assert len(model.bodies) == 7
