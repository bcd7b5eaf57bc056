"""What only pydantic-ai has."""

import pydantic_ai as ai
import pytest
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import MCPServerTool

import kernel
from kernel.adapters import from_pydantic_ai
from tests.adapters.frameworks import across_a_restart, ask, chatting, pydantic_model
from tests.adapters.model import Says, calls, serving
from tests.adapters.shop import Shop

REFUND = ("refund", {"order": "A", "amount": 24})


async def test_retries_and_approvals_that_a_tool_raises_replay(tmp_path):
    seen = []

    async def pay(ctx: ai.RunContext[str], amount: int) -> str:
        seen.append((ctx.deps, amount, ctx.tool_call_approved))
        if amount < 0:
            raise ai.ModelRetry("Not below zero.")
        if not ctx.tool_call_approved:
            raise ai.ApprovalRequired
        return "paid"

    async with serving({"hi": [calls(("pay", {"amount": -1})), calls(("pay", {"amount": "5"}))]}) as model:
        agent = ai.Agent(pydantic_model(model), tools=[pay])
        turn, _ = await across_a_restart(from_pydantic_ai(agent, deps=lambda turn: turn.input), tmp_path)
    assert seen == [("hi", -1, False), ("hi", 5, False), ("hi", 5, True)]
    assert (turn.status, len(model.bodies)) == ("completed", 3) and "Not below zero." in model.results()[0]


async def test_a_person_gives_the_result_of_a_deferred_call(tmp_path):
    async def weigh() -> int:
        raise ai.CallDeferred

    async with serving({"hi": [calls(("weigh", {}))]}) as model:
        agent = from_pydantic_ai(ai.Agent(pydantic_model(model), tools=[weigh]))
        await across_a_restart(agent, tmp_path, [{"answer": 7}])
        async with chatting(agent, tmp_path / "s.db") as session:
            await ask(session, "again")
    assert model.results(1) == model.results(2) == ["7"]


async def test_a_tool_s_image_reaches_the_model_after_a_restart_and_in_later_turns(tmp_path):
    async def photo() -> ai.ToolReturn:
        return ai.ToolReturn("taken", content=[ai.BinaryContent(b"\xff\xfe", media_type="image/png")])

    async with serving({"hi": [calls(("photo", {}), REFUND)]}) as model:
        tools = [photo, ai.Tool(Shop().refund, requires_approval=True)]
        agent = from_pydantic_ai(ai.Agent(pydantic_model(model), tools=tools))
        await across_a_restart(agent, tmp_path)
        async with chatting(agent, tmp_path / "s.db") as session:
            await ask(session, "again")
    assert "base64,//4=" in model.sent(1) and "base64,//4=" in model.sent(2)


async def test_an_output_function_is_a_call_and_an_event_handler_gets_its_events():
    events = []

    def file_ticket(title: str) -> dict:
        return {"ticket": title}

    async def handler(ctx, stream):
        events.extend([type(event) async for event in stream])

    async with serving({"hi": [calls(("final_result", {"title": "x"}), text="Filing.")]}) as model:
        agent = ai.Agent(pydantic_model(model), output_type=file_ticket)
        async with chatting(from_pydantic_ai(agent, event_stream_handler=handler)) as session:
            turn = await ask(session)
    assert (turn.output, [call.name for call in turn.calls]) == ({"ticket": "x"}, ["file_ticket"])
    assert turn.text == "Filing." and ai.PartStartEvent in events


async def test_a_fallback_takes_back_what_the_first_model_said():
    from pydantic_ai.capabilities import ModelFallback

    async with serving({"hi": [Says("Half", fault="reset")]}) as broken, serving({}) as spare:
        agent = ai.Agent(pydantic_model(broken), capabilities=[ModelFallback(pydantic_model(spare))])
        async with chatting(from_pydantic_ai(agent)) as session:
            assert (await ask(session)).text == "Done."


async def test_a_model_that_cannot_stream():
    agent = ai.Agent(FunctionModel(lambda messages, info: ai.ModelResponse([ai.TextPart("Whole.")])))
    async with chatting(from_pydantic_ai(agent)) as session:
        assert (await ask(session)).text == "Whole."


async def test_what_cannot_be_recorded_is_refused_by_name():
    async with serving({}) as model:
        hosted = NativeTool(MCPServerTool(id="billing", url=model.url))
        async with chatting(from_pydantic_ai(ai.Agent("test", capabilities=[hosted]))) as session:
            assert "MCPServerTool 'billing' would run without being recorded" in (await ask(session)).error
    with pytest.raises(kernel.InvalidInput, match="leave out message_history"):
        from_pydantic_ai(ai.Agent("test"), message_history=[1])


async def test_a_reply_that_a_validator_rejects_is_taken_back():
    async with serving({"hi": [Says("Bad.")]}) as model:
        agent = ai.Agent(pydantic_model(model))

        @agent.output_validator
        def judge(output: str) -> str:
            if output == "Bad.":
                raise ai.ModelRetry("Do better.")
            return output

        async with chatting(from_pydantic_ai(agent)) as session:
            assert (await ask(session)).text == "Done."
            await ask(session, "again")
    assert "Bad." not in model.sent() and "Done." in model.sent()


@pytest.mark.parametrize(("value", "status"), [(["F1"], "completed"), (object(), "failed")])
async def test_what_a_tool_wrote_to_deps_is_put_back_or_else_ends_the_turn(tmp_path, value, status):
    booked = []

    async def pick(ctx: ai.RunContext[dict]) -> None:
        ctx.deps["flight"] = value

    async def book(ctx: ai.RunContext[dict]) -> None:
        booked.append(ctx.deps.get("flight"))

    async with serving({"hi": [calls(("pick", {})), calls(("book", {}))]}) as model:
        tools = [pick, ai.Tool(book, requires_approval=True)]
        agent = from_pydantic_ai(ai.Agent(pydantic_model(model), tools=tools), deps=lambda turn: {})
        turn, _ = await across_a_restart(agent, tmp_path)
    assert (turn.status, booked) == (status, [value] * (status == "completed"))
    assert status == "completed" or "pick changed 'flight'" in turn.error
