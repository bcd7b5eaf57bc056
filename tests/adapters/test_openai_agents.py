"""What only the OpenAI Agents SDK has."""

import asyncio
from dataclasses import dataclass
from datetime import date

import agents as sdk
import pytest

import kernel
from kernel.adapters import from_openai_agents
from tests.adapters.frameworks import across_a_restart, ask, chatting, client_for, openai_model
from tests.adapters.model import Says, calls, serving
from tests.adapters.shop import Shop

PAID, REFUND = ("charge", {"order": "paid"}), ("refund", {"order": "A", "amount": 24})


def clerk_of(shop, model, **options):
    tools = [sdk.function_tool(shop.charge), sdk.function_tool(shop.refund, needs_approval=True)]
    return sdk.Agent("clerk", model=openai_model(model), tools=tools, **options)


async def test_handoffs_are_calls_and_may_go_round(tmp_path):
    shop, handed = Shop(), []
    script = {
        "hi": [calls(("transfer_to_clerk", {})), calls(PAID), calls(REFUND), calls(("transfer_to_desk", {}))]
    }
    async with serving(script) as model:
        desk = sdk.Agent("desk", model=openai_model(model))
        clerk = clerk_of(shop, model, handoffs=[desk])
        desk.handoffs = [sdk.handoff(clerk, on_handoff=lambda context: handed.append(context.context))]
        agent = from_openai_agents(desk, context=lambda turn: turn.input)
        turn, _ = await across_a_restart(agent, tmp_path)
        async with chatting(agent, tmp_path / "s.db") as session:
            await ask(session, "again")
    assert [call.name for call in turn.calls] == ["transfer_to_clerk", "charge", "refund", "transfer_to_desk"]
    assert (handed, shop.done, len(model.bodies)) == (["hi"], ["charge paid", "refund A 24"], 6)
    assert model.results(4) == model.results(5)


async def test_an_agent_as_a_tool_goes_on_where_it_was(tmp_path):
    shop = Shop()
    script = {"hi": [calls(("clerk", {"input": "pay"}))], "pay": [calls(PAID), calls(REFUND), Says("Paid.")]}
    async with serving(script) as model:
        desk = sdk.Agent(
            "desk", model=openai_model(model), tools=[clerk_of(shop, model).as_tool("clerk", "")]
        )
        turn, _ = await across_a_restart(from_openai_agents(desk), tmp_path)
    assert (turn.text, turn.usage.output_tokens, model.results()) == ("Done.", 25, ["Paid."])
    assert (shop.done, len(model.bodies)) == (["charge paid", "refund A 24"], 5)


async def test_equal_runs_inside_a_tool_each_happen():
    @sdk.function_tool
    async def thrice() -> str:
        await asyncio.gather(sdk.Runner.run(clerk, "pay"), sdk.Runner.run(clerk, "pay"))
        return (await sdk.Runner.run(clerk, "pay")).final_output

    async with serving({"hi": [calls(("thrice", {}))], "pay": [calls(PAID)]}) as model:
        clerk = clerk_of(shop := Shop(), model)
        async with chatting(from_openai_agents(clerk.clone(tools=[thrice]))) as session:
            assert [call.status for call in (await ask(session)).calls] == ["completed"] * 4
    assert shop.done == ["charge paid"] * 3


async def test_a_guardrail_s_agent_is_recorded_and_what_it_blocks_is_forgotten(tmp_path):
    @sdk.input_guardrail
    async def polite(context, agent, input):
        verdict = await sdk.Runner.run(judge, f"judge {input[-1]['content']}")
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=verdict.final_output == "Rude.")

    async with serving({"hi": [calls(REFUND)]}) as model, serving({"judge oaf": [Says("Rude.")]}) as other:
        judge = sdk.Agent("judge", model=openai_model(other))
        agent = from_openai_agents(clerk_of(Shop(), model, input_guardrails=[polite]))
        turn, _ = await across_a_restart(agent, tmp_path)
        assert (turn.text, len(other.bodies)) == ("Done.", 1)
        async with chatting(agent, tmp_path / "s.db") as session:
            assert (await ask(session, "oaf")).status == "failed"
            await ask(session, "sorry")
        assert "oaf" not in str(model.bodies)
        assert (await sdk.Runner.run(sdk.Agent("plain", model=Whole()), "outside")).final_output == "Whole."


class Whole(sdk.Model):
    async def get_response(self, *args, **options):
        text = {"type": "output_text", "text": "Whole.", "annotations": []}
        item = {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": [text]}
        return sdk.ModelResponse([item], sdk.Usage(), None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


async def test_a_model_that_cannot_stream():
    async with chatting(from_openai_agents(sdk.Agent("a", model=Whole()))) as session:
        assert (await ask(session)).text == "Whole."


async def test_what_a_guardrail_withheld_stays_withheld_in_later_turns():
    @sdk.tool_output_guardrail
    def withhold(data):
        return sdk.ToolGuardrailFunctionOutput.reject_content("Withheld.")

    async with serving({"hi": [calls(PAID)]}) as model:
        tool = sdk.function_tool(Shop().charge, tool_output_guardrails=[withhold])
        provider = sdk.OpenAIProvider(openai_client=client_for(model), use_responses=False)
        config = sdk.RunConfig(model_provider=provider, tracing_disabled=True)
        async with chatting(
            from_openai_agents(sdk.Agent("a", model="m", tools=[tool]), run_config=config)
        ) as session:
            assert (await ask(session)).usage.output_tokens == 10
            await ask(session, "again")
    assert model.results() == ["Withheld."]


async def test_a_tool_s_timeout_leaves_its_outcome_unknown():
    @sdk.function_tool(timeout=0.01)
    async def slow() -> str:
        await asyncio.Event().wait()

    async with serving({"hi": [calls(("slow", {}))]}) as model:
        agent = from_openai_agents(sdk.Agent("a", model=openai_model(model), tools=[slow]))
        async with chatting(agent) as session:
            assert (await ask(session)).calls[0].status == "interrupted"
    assert "outcome is unknown" in model.results()[0]


async def test_an_mcp_server_s_tools_are_calls(tmp_path):
    from agents.mcp import MCPServer
    from mcp.types import CallToolResult, TextContent, Tool

    made = []

    class Server(MCPServer):
        name = "billing"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return [Tool(name="void", inputSchema={"type": "object", "properties": {}})]

        async def call_tool(self, name, arguments, meta=None):
            made.append(name)
            return CallToolResult(content=[TextContent(type="text", text="voided")])

    async with serving({"hi": [calls(("void", {}))] * 2}) as model:
        agent = sdk.Agent("a", model=openai_model(model), mcp_servers=[Server(require_approval="always")])
        turn, _ = await across_a_restart(from_openai_agents(agent), tmp_path, [True, True])
    assert (made, model.results(), turn.status) == (["void"] * 2, ["voided"] * 2, "completed")


def test_what_cannot_be_recorded_is_refused_by_name():
    with pytest.raises(kernel.InvalidInput, match="LocalShellTool 'local_shell' would run without"):
        from_openai_agents(sdk.Agent("a", tools=[sdk.LocalShellTool(lambda request: "")]))
    with pytest.raises(kernel.InvalidInput, match="leave out conversation_id"):
        from_openai_agents(sdk.Agent("a"), conversation_id="c")


async def test_only_what_passes_an_output_guardrail_is_said_and_remembered():
    @sdk.output_guardrail
    def discreet(context, agent, output):
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered="secret" in output)

    async with serving({"tell": [Says("The secret.")], "hi": [Says("Hello.")]}) as model:
        agent = from_openai_agents(clerk_of(Shop(), model, output_guardrails=[discreet]))
        async with chatting(agent) as session:
            assert [(await ask(session, text)).text for text in ("tell", "hi", "x")] == [
                "",
                "Hello.",
                "Done.",
            ]
    assert "secret" not in model.sent() and model.sent().count("Hello.") == 1


async def test_what_a_tool_wrote_to_the_context_is_put_back(tmp_path):
    @dataclass
    class Trip:
        client: object
        day: date | None = None

    @sdk.function_tool
    async def pick(context: sdk.RunContextWrapper[Trip]) -> None:
        context.context.day = date(2030, 1, 2)

    @sdk.function_tool(needs_approval=True)
    async def book(context: sdk.RunContextWrapper[Trip]) -> int:
        return context.context.day.year

    async with serving({"hi": [calls(("pick", {})), calls(("book", {}))]}) as model:
        agent = sdk.Agent("a", model=openai_model(model), tools=[pick, book])
        await across_a_restart(from_openai_agents(agent, context=Trip), tmp_path)
    assert model.results()[1] == "2030"
