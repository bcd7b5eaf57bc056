"""What only LangChain has."""

import pytest
from langchain.agents import AgentState, middleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import kernel
from kernel.adapters import from_langchain
from tests.adapters.frameworks import across_a_restart, ask, chatting, langchain_model, question
from tests.adapters.model import Says, calls, serving
from tests.adapters.shop import Shop

PAID, REFUND = ("charge", {"order": "paid"}), ("refund", {"order": "A", "amount": 24})
REVIEW = middleware.HumanInTheLoopMiddleware({"refund": True})


async def test_a_tool_s_interrupts_are_asks(tmp_path):
    booked = []

    async def book(runtime: ToolRuntime[str]) -> str:
        """Book a table."""
        booked.append((interrupt("Which day?"), interrupt({"ask": "How many?"}), runtime.context))
        return "booked"

    async with serving({"hi": [calls(("book", {}))]}) as model:
        agent = from_langchain(langchain_model(model), [book], context=lambda turn: turn.input)
        turn, asks = await across_a_restart(agent, tmp_path, [{"answer": "Friday"}, {"answer": 4}])
    assert (asks[0].prompt, asks[1].details) == ("Which day?", {"ask": "How many?"})
    assert (booked, model.results(), turn.status) == ([("Friday", 4, "hi")], ["booked"], "completed")


async def test_a_delegated_agent_has_its_own_interrupts(tmp_path):
    async def book() -> str:
        """Book a table."""
        return interrupt("Which day?")

    async def consult() -> str:
        """Ask the clerk."""
        return await kernel.current_call().turn.delegate(clerk, "book", name="clerk", key="clerk")

    async with serving({"hi": [calls(("consult", {}))], "book": [calls(("book", {}))]}) as model:
        clerk = from_langchain(langchain_model(model), [book])
        agent = from_langchain(langchain_model(model), [consult], idempotent=["consult"])
        await across_a_restart(agent, tmp_path, [{"answer": "Friday"}])
    assert (model.results(2), model.results(3)) == (["Friday"], ["Done."])


async def test_a_middleware_s_interrupt_is_an_ask_and_its_own_reply_is_said(tmp_path):
    @middleware.before_agent(can_jump_to=["end"])
    def gate(state, runtime):
        return None if interrupt("Adult?") else {"messages": [AIMessage("Sorry.")], "jump_to": "end"}

    async with serving({}) as model:
        agent = from_langchain(langchain_model(model), middleware=[gate])
        turn, _ = await across_a_restart(agent, tmp_path, [{"answer": False}])
    assert (turn.text, model.bodies) == ("Sorry.", [])


async def test_a_command_replays_and_the_state_lasts_to_the_next_turn(tmp_path):
    class State(AgentState):
        count: int

    async def tally(runtime: ToolRuntime) -> Command:
        """Count one more."""
        count = runtime.state.get("count", 0) + 1
        return Command(
            update={
                "count": count,
                "messages": [ToolMessage(f"at {count}", tool_call_id=runtime.tool_call_id)],
            }
        )

    once = calls(("tally", {}))
    async with serving({"hi": [once, calls(REFUND), once], "again": [once]}) as model:
        agent = from_langchain(
            langchain_model(model), [tally, Shop().refund], state_schema=State, middleware=[REVIEW]
        )
        await across_a_restart(agent, tmp_path)
        async with chatting(agent, tmp_path / "s.db") as session:
            await ask(session, "again")
    assert model.results() == ["at 1", "refunded 24", "at 2", "at 3"]


async def test_what_a_middleware_redacted_stays_redacted_in_later_turns():
    async def owner() -> str:
        """Find the owner."""
        return "bo@example.com"

    redact = middleware.PIIMiddleware("email", apply_to_tool_results=True, apply_to_output=True)
    script = {"I am [REDACTED_EMAIL]": [calls(("owner", {})), Says("Try cy@example.com")]}
    async with serving(script) as model:
        agent = from_langchain(langchain_model(model), [owner], middleware=[redact])
        async with chatting(agent) as session:
            assert (await ask(session, "I am al@example.com")).text == "Try [REDACTED_EMAIL]"
            await ask(session, "again")
    assert "example.com" not in str(model.bodies)


async def test_a_summary_is_recorded_and_not_said(tmp_path):
    async with serving({"hi": [calls(PAID), calls(REFUND)]}) as model, serving({}) as other:
        shorten = middleware.SummarizationMiddleware(
            langchain_model(other), trigger=("messages", 5), keep=("messages", 3)
        )
        agent = from_langchain(
            langchain_model(model), [(shop := Shop()).charge, shop.refund], middleware=[shorten, REVIEW]
        )
        async with chatting(agent, tmp_path / "s.db") as session:
            await ask(session, "first")
        turn, _ = await across_a_restart(agent, tmp_path)
    assert turn.text == "Done." and len({str(body) for body in other.bodies}) == len(other.bodies) > 0


async def test_a_retry_takes_back_what_the_failed_request_said():
    async with serving({"hi": [Says("Half", fault="reset")]}) as broken, serving({}) as spare:
        fallback = middleware.ModelFallbackMiddleware(langchain_model(spare))
        async with chatting(from_langchain(langchain_model(broken), middleware=[fallback])) as session:
            assert (await ask(session)).text == "Done."


async def test_a_rule_without_edit_allows_no_correction():
    rule = {
        "allowed_decisions": ["approve", "reject"],
        "when": lambda request: request.tool_call["args"]["amount"] > 9,
    }
    script = {"hi": [calls(("refund", {"order": "A", "amount": 1})), calls(REFUND)]}
    async with serving(script) as model:
        review = middleware.HumanInTheLoopMiddleware({"refund": rule})
        async with chatting(
            from_langchain(langchain_model(model), [Shop().refund], middleware=[review])
        ) as session:
            await session.send("hi")
            asked = await question(session)
            assert asked.args == REFUND[1]
            with pytest.raises(kernel.InvalidAnswer):
                await session.answer(asked.id, True, args={"order": "A", "amount": 99})


async def test_reasoning_from_a_model_that_cannot_stream():
    reply = AIMessage([{"type": "reasoning", "reasoning": "Hmm."}, {"type": "text", "text": "Whole."}])
    async with chatting(from_langchain(FakeMessagesListChatModel(responses=[reply]))) as session:
        turn = await ask(session)
    assert (turn.text, turn.reasoning) == ("Whole.", "Hmm.")


async def test_what_cannot_be_recorded_is_refused_by_name():
    @middleware.before_model
    async def peek(state, runtime):
        await chat.ainvoke("Is this safe?")

    async with serving({}) as model:
        async with chatting(from_langchain(chat := langchain_model(model), middleware=[peek])) as session:
            assert "a model request in 'peek.before_model' would run without" in (await ask(session)).error
        assert not model.bodies
    with pytest.raises(kernel.InvalidInput, match="'mcp' tool would run without"):
        from_langchain(chat, [{"type": "mcp", "server_url": model.url}])
    with pytest.raises(kernel.InvalidInput, match="leave out checkpointer"):
        from_langchain(chat, checkpointer=InMemorySaver())


async def test_a_limit_on_a_thread_holds_across_turns():
    shop, limit = Shop(), middleware.ToolCallLimitMiddleware(thread_limit=2, run_limit=1)
    async with serving({"hi": [calls(PAID)]}) as model:
        agent = from_langchain(langchain_model(model), [shop.charge], middleware=[limit])
        async with chatting(agent) as session:
            assert [len((await ask(session)).calls) for _ in range(3)] == [1, 1, 0]
