import json

import attrs
import pytest
import trio
import trio.testing

import kernel
from kernel.models import Scripted, ToolCall
from kernel.protocols.smooth.kinds import CHOICES, IDENTITY_INTAKE
from kernel.smooth import INTERACTION_TOOLS
from tests.support import first

from .peer import conforms, connected, inner, raw, serving, talking

BOTH = ["choice_chips", "identity_form"]
PLAN = {
    "question": " Which? ",
    "header": "Plan ",
    "options": ["Free", {"label": " Pro", "description": "All"}],
}
EXTRAS = {"question": "And?", "header": "Extras", "options": ["A", "B"], "multiSelect": True}


def call(name, **arguments):
    return ToolCall(name, json.dumps(arguments))


ASK_PLAN = call("request_choices", questions=[PLAN])
ASK_EMAIL = call(
    "request_identity_intake", fields=["email", {"key": "phone", "required": False}], reason="why"
)


def assistant(*script):
    return kernel.Assistant(Scripted(script), tools=INTERACTION_TOOLS)


async def card(peer):
    shown = inner(await peer.expect("interaction_required"))
    await peer.expect("stream_chunk")
    return shown


async def result(peer):
    """What the turn's last call gave the model."""
    last = [frame for frame in await peer.until("eventual_response") if frame["type"] == "stream_chunk"][-1]
    told = raw(last)["toolResult"]
    return told["result"] if told["isError"] else json.loads(told["result"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"email": " Ann@EXAMPLE.com ", "name": " Ann "}, {"name": "Ann", "email": "Ann@example.com"}),
        ({"email": "a@b.c", "phone": "(555) 123-4567"}, {"email": "a@b.c", "phone": "+15551234567"}),
        ({"email": "a@b.c", "phone": "1.555.123.4567"}, {"email": "a@b.c", "phone": "+15551234567"}),
        (
            {"email": "a@b.c", "phone": "+44 20 7946 0000", "x": 1},
            {"email": "a@b.c", "phone": "+442079460000"},
        ),
        ({"email": " ", "name": 3}, ["values"]),
        ({"phone": "+0123456789"}, ["email", "phone"]),
        ({"email": "a@b.c", "phone": "12345"}, ["phone"]),
        *(({"email": bad}, ["email"]) for bad in ("a@b", "@b.c", "a@b..c", "a@b@c.d", "a b@c.d", "a@.c")),
    ],
)
def test_identity_rules(values, expected):
    tidy, problems = IDENTITY_INTAKE.review(IDENTITY_INTAKE.spec({"fields": ["email"]}), values)
    assert ([field for field, _ in problems] or tidy) == expected


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (
            [{"header": "Plan", "other": "Mine"}, {"header": "Extras", "options": ["A", "B"], "other": "C"}],
            [],
        ),
        ("none", [("Plan", "this question must be answered"), ("Extras", "this question must be answered")]),
        (
            [{"header": "Plan", "options": ["Max"], "other": "x"}, {"header": "Extras", "options": [" ", 1]}],
            [
                ("Plan", "'Max' is not one of the offered options"),
                ("Plan", "this question takes a single answer"),
                ("Extras", "select an option or provide an 'other' answer"),
            ],
        ),
    ],
)
def test_choice_rules(answers, expected):
    assert CHOICES.review(CHOICES.spec({"questions": [PLAN, EXTRAS]}), {"answers": answers})[1] == expected


async def test_a_card_stays_open_until_a_valid_answer():
    async with talking(assistant(ASK_PLAN, "ok"), supports=BOTH) as (_, _, peer):
        assert await peer.refused("submit_interaction", interactionId="x") == "NO_PENDING_INTERACTION"
        await peer.begin()
        shown = await card(peer)
        options = [{"label": "Free", "description": ""}, {"label": "Pro", "description": "All"}]
        assert shown["spec"] == {"questions": [{"question": "Which?", "header": "Plan", "options": options}]}
        id = {"interactionId": shown["interactionId"]}
        assert (
            await peer.refused("submit_interaction", interactionId="x", declined=True)
            == "INTERACTION_MISMATCH"
        )
        assert (
            await peer.refused("submit_interaction", **id, kind="form", values={}) == "INTERACTION_MISMATCH"
        )
        assert await peer.refused("submit_interaction", **id) == "VALIDATION_ERROR"
        assert await peer.refused("confirm_tool_action", approved=True) == "NO_PENDING_CONFIRMATION"
        await peer.send("submit_interaction", **id, values={})
        assert inner(await peer.expect("interaction_invalid"))["errors"][0]["field"] == "Plan"
        given = {
            "answers": [{"header": "?", "other": "x"}, {"header": " Plan", "options": ["Pro "], "other": " "}]
        }
        tidy = {"answers": [{"header": "Plan", "options": ["Pro"]}]}
        assert (await peer.ask("submit_interaction", **id, values=given))["values"] == tidy
        payload = await result(peer)
        assert payload == {"status": "submitted", "values": tidy}
        conforms(payload, "interactions/choices", "Payload")
        assert await peer.refused("submit_interaction", **id, values=given) == "NO_PENDING_INTERACTION"


async def test_two_cards_come_in_turn_and_can_be_declined():
    async with talking(assistant([ASK_PLAN, ASK_EMAIL], "ok"), supports=BOTH) as (_, _, peer):
        await peer.begin()
        kinds = set()
        for _ in range(2):
            shown = inner((await peer.until("interaction_required"))[-1])
            kinds.add(shown["kind"])
            await peer.send(
                "submit_interaction", interactionId=shown["interactionId"], declined=True, values=1
            )
        assert kinds == {"choices", "identity_intake"}
        assert (await result(peer))["status"] == "declined"


async def test_an_unanswered_card_expires(autojump_clock):
    async with kernel.open_kernel(assistant(ASK_PLAN, "ok"), store=":memory:") as k:
        session = await k.session()
        turn = await session.wait(await session.send("hi", metadata={"supports": BOTH}))
    assert turn.calls[0].result["status"] == "no_response"


async def test_the_rules_hold_for_an_answer_through_the_library():
    async with kernel.open_kernel(assistant(ASK_EMAIL, "ok"), store=":memory:") as k:
        session = await k.session()
        turn_id = await session.send("hi", metadata={"supports": BOTH})
        ask = await first(session, kernel.AskOpened)
        with pytest.raises(kernel.InvalidAnswer, match="valid email"):
            await session.answer(ask.ask_id, {"email": "no"})
        await session.answer(ask.ask_id, {"email": "a@B.C"})
        assert (await session.wait(turn_id)).calls[0].result["values"] == {"email": "a@b.c"}


@pytest.mark.parametrize(
    "questions", [[], [PLAN, PLAN], [PLAN | {"header": "x" * 13}], [PLAN | {"options": ["a", " "]}]]
)
async def test_a_bad_request_goes_back_to_the_model(questions):
    async with talking(assistant(call("request_choices", questions=questions), "ok"), supports=BOTH) as (
        _,
        _,
        peer,
    ):
        await peer.begin()
        assert "toolCall" in raw(await peer.expect("stream_chunk"))
        assert (await result(peer)).startswith("Error: ")


async def test_without_the_capability_the_model_asks_in_words_under_the_same_rules():
    def submit(**arguments):
        return call("submit_interaction", kind="identity_intake", **arguments)

    steps = [ASK_EMAIL, submit(values={"name": "Ann"}), submit(values={"email": "a@B.c"})]
    steps += [submit(values={"name": "Ann"}), submit(declined=True)]
    script = [answer for step in steps for answer in (step, "ok")] + [ASK_EMAIL, steps[1], "ok"]
    async with talking(assistant(*script), supports=["choice_chips"]) as (_, _, peer):
        results = []
        for _ in range(6):
            await peer.begin()
            results.append(await result(peer))
    assert (results[0]["mode"], results[0]["reason"]) == ("conversational", "why")
    assert "email: this field is required" in results[1]
    assert results[2] == {"status": "submitted", "values": {"email": "a@b.c"}}
    assert results[3] == {"status": "submitted", "values": {"name": "Ann"}}
    assert results[4]["status"] == "declined"
    assert "email: this field is required" in results[5]


async def test_a_resume_inherits_the_capabilities_unless_it_declares_its_own():
    async def agent(turn):
        await turn.say(" ".join(turn.metadata["supports"]))

    async with serving(agent) as (_, url):
        async with connected(url) as peer:
            name = await peer.create(supports=["a"])
        for declared, expected in ((None, "a"), ([], ""), (None, ""), (["b"], "b"), (None, "b")):
            async with connected(url) as peer:
                await peer.create(conversationId=name, supports=declared)
                assert await peer.chat() == expected


async def test_the_last_declaration_holds_with_no_message_after_it_or_one_from_elsewhere():
    async def agent(turn):
        await turn.say(" ".join(turn.metadata["supports"]) if turn.metadata else "")

    async with talking(agent, supports=["a"]) as (k, url, first):
        name = first.session
        async with connected(url) as peer:
            await peer.create(conversationId=name, supports=["b"])
        await first.create(conversationId=name)
        assert await first.chat() == "b"
        session = await k.session(name)
        await session.wait(await session.send("not in this protocol"))
        async with connected(url) as peer:
            await peer.create(conversationId=name)
            assert await peer.chat() == "b"


async def test_an_answer_counts_while_the_restarted_turn_has_yet_to_ask_again(tmp_path):
    replayed = trio.Event()

    async def agent(turn):
        if turn.attempt > 1:
            await replayed.wait()
        await turn.say(str(await turn.ask("How many?", {"type": "integer"})))

    async with serving(agent, tmp_path / "s.db") as (_, url), connected(url) as peer:
        name = await peer.create()
        await peer.begin()
        id = inner(await peer.expect("interaction_required"))["interactionId"]
    async with serving(agent, tmp_path / "s.db") as (_, url), connected(url) as peer:
        await peer.create(conversationId=name)
        assert inner(await peer.expect("interaction_required"))["interactionId"] == id
        await peer.ask("submit_interaction", interactionId=id, values={"value": 3})
        replayed.set()
        assert await peer.finish() == ("3", "3")


@pytest.mark.parametrize("restart", [False, True])
async def test_a_turn_that_wakes_shows_nothing_twice(tmp_path, restart):
    @kernel.tool(confirm=True)
    async def pay() -> str:
        return "Paid."

    async def agent(turn):
        await turn.think("Hm.")
        await turn.say("One moment. ")
        await turn.say(f"{await turn.call(pay)} Attempt {turn.attempt}.")

    async def approve(peer):
        await trio.testing.wait_all_tasks_blocked(0.05)
        await peer.ask("confirm_tool_action", approved=True)
        frames = await peer.until("eventual_response")
        assert [frame["type"] for frame in frames] == ["stream_chunk", "stream_token", "eventual_response"]
        assert frames[1]["token"].startswith("Paid. Attempt")

    limits = kernel.Limits(dormant_seconds=0)
    async with serving(agent, tmp_path / "s.db", limits) as (_, url), connected(url) as peer:
        name = await peer.create()
        await peer.begin()
        await peer.expect("stream_reasoning", "stream_token", "write_confirmation_required", "stream_chunk")
        if not restart:
            return await approve(peer)
    async with serving(agent, tmp_path / "s.db") as (_, url), connected(url) as peer:
        await peer.create(conversationId=name)
        await peer.expect("stream_token", "write_confirmation_required", "stream_chunk")
        await approve(peer)


async def test_a_card_lasts_the_protocols_five_minutes():
    async with talking(assistant(ASK_EMAIL, "ok"), supports=["identity_form"]) as (k, _, peer):
        await peer.begin()
        await peer.expect("interaction_required")
        (ask,) = await k.asks()
        assert ask.expires_at - ask.opened_at == pytest.approx(300, abs=1)


async def test_values_past_the_limit_are_refused_before_they_are_reviewed():
    async with talking(assistant(ASK_EMAIL, "ok"), supports=["identity_form"]) as (_, _, peer):
        await peer.begin()
        id = inner(await peer.expect("interaction_required"))["interactionId"]
        await peer.expect("stream_chunk")
        values = {"email": "a@" + "b." * 2**20}
        assert await peer.refused("submit_interaction", interactionId=id, values=values) == "VALIDATION_ERROR"
        await peer.ask("submit_interaction", interactionId=id, declined=True)


async def test_a_plain_ask_is_a_form():
    @attrs.frozen
    class Order:
        count: int

    async def agent(turn):
        order = await turn.ask("How many?", Order)
        size = await turn.ask("What size?", {"type": "integer"})
        day = await turn.ask("When?", {"type": "object"}, details={"kind": "date", "spec": {"from": 1}})
        await turn.say(f"{order.count} {size} {day}")

    async with talking(agent) as (_, _, peer):
        await peer.begin()
        for field, bad in (("count", {"count": "x"}), ("value", {"value": "x"})):
            shown = inner(await peer.expect("interaction_required"))
            assert shown["kind"] == "form" and list(shown["spec"]["schema"]["properties"]) == [field]
            for values in (bad, {}):
                await peer.send("submit_interaction", interactionId=shown["interactionId"], values=values)
                assert inner(await peer.expect("interaction_invalid"))["errors"][0]["field"] == field
            await peer.ask("submit_interaction", interactionId=shown["interactionId"], values={field: 2})
        shown = inner(await peer.expect("interaction_required"))
        assert (shown["kind"], shown["spec"], shown["reason"]) == ("date", {"from": 1}, "When?")
        await peer.ask("submit_interaction", interactionId=shown["interactionId"], values={"day": 3})
        assert (await peer.finish())[1] == "2 2 {'day': 3}"
