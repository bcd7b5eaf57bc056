import datetime
import enum
import re
import subprocess
import sys
import uuid
from typing import Literal

import pytest
import trio
from attrs import define, field, validators

import kernel
from kernel.testing import fuzz
from tests.servers import ROOT, environment
from tests.testing.agents import CORRECT, FAULTY, shop

ORDERS = ["A-17", "B-4"]


def report(setup, *, match=None, error=AssertionError, **options):
    with pytest.raises(error, match=match) as caught:
        fuzz(setup, **{"inputs": ORDERS, "seed": 1} | options)
    return "\n".join(getattr(caught.value, "__notes__", ()))


def python(program, cwd):
    line = [sys.executable, "-c", program]
    return subprocess.run(line, cwd=cwd, env=environment(), capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_agent_passes(name):
    fuzz(CORRECT[name], inputs=ORDERS, examples=30, seed=1)


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_agent_is_caught(name):
    assert "restart the kernel" in report(FAULTY[name], match="charged twice", inputs=["A-17"], examples=80)


def test_the_report_gives_the_fewest_steps_and_the_seed():
    assert report(FAULTY["charges_outside_a_tool"], seed=7).splitlines() == [
        "The check failed after these steps:",
        "  1. send 'A-17'",
        "  2. crash and restart the kernel",
        "  3. approve 'Email the receipt?'",
        "Replay this with seed=7.",
    ]


def test_the_report_says_where_a_crash_fell():
    notes = report(FAULTY["wrongly_idempotent_late_in_a_long_turn"], inputs=["A-17"], examples=50)
    assert "in mid-write (last stored: the start of the call to charge)" in notes


def traced(seed):
    """All that a faulty agent sees while it is fuzzed, and the report."""
    seen = []

    async def agent(turn, charge, charges):
        seen.append((turn.id, turn.attempt))
        seen.append(await turn.ask("How many?", {"type": "object", "properties": {"n": {"type": "integer"}}}))
        charges.append(turn.input)
        await turn.confirm("Email the receipt?")

    return report(shop(agent), seed=seed), seen


def test_a_reported_seed_replays_the_whole_search_even_in_another_program(tmp_path):
    first = traced(None)
    seed = int(re.search(r"seed=(\d+)", first[0])[1])
    program = f"from tests.testing.test_fuzz import traced; print(ascii(traced({seed})))"
    assert python(program, tmp_path).strip() == ascii(first)
    assert traced(seed + 1)[1] != first[1]


@pytest.mark.parametrize("error", [KeyError("mine"), pytest.fail.Exception("mine")])
def test_the_users_own_error_is_raised(error):
    def check():
        raise error

    with pytest.raises(type(error)) as caught:
        fuzz(lambda: (CORRECT["delegates"]()[0], check), inputs=ORDERS)
    assert caught.value is error and len(error.__notes__) == 1


def test_a_check_may_return_false():
    report(lambda: (CORRECT["delegates"]()[0], lambda: False), match="returned False")


def test_every_sort_of_step_is_taken():
    seen = set()

    async def agent(turn, charge, charges):
        seen.add("restarted" if turn.attempt > 1 else turn.input)
        seen.update(record.status for record in await turn.history())
        seen.add(await turn.confirm("Sure?"))
        try:
            await turn.ask("Why?", {"type": "string"})
            seen.add("answered")
            await turn.call(charge, {"order": turn.input})
        except kernel.KernelError as error:
            seen.add(error.code)

    fuzz(shop(agent), inputs=ORDERS, seed=1)
    asks = {True, False, "answered", "ask_declined", "ask_expired"}
    assert seen >= {*ORDERS, "restarted", "cancelled", "completed", "outcome_unknown", *asks}


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@define
class Line:
    size: Size
    count: int


@define
class Order:
    id: uuid.UUID
    day: datetime.date
    speed: Literal["slow", "fast"]
    lines: list[Line]
    place: tuple[float, float]
    stock: dict[str, int]
    note: str | None = None


@define
class Address:
    zip: str = field(validator=validators.matches_re(r"\d{5}"))


def asking(form, got):
    async def agent(turn, charge, charges):
        try:
            got.append(await turn.ask("Fill this in", form))
        except kernel.AskDeclined:
            await turn.say("Never mind.")

    return shop(agent)


@pytest.mark.parametrize(
    "form",
    [
        Order,
        {"type": "string", "pattern": r"^\d{5}-[A-Z]+$"},
        {"type": "string", "pattern": r"^\p{L}+$"},
        {"type": "integer", "multipleOf": 25, "minimum": 130, "maximum": 500},
        {"allOf": [{"properties": {"a": {"type": "integer"}}}, {"required": ["a", "b"]}]},
        {"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}},
    ],
)
def test_asks_are_answered_from_their_schemas(form):
    got = []
    fuzz(asking(form, got), inputs=ORDERS, examples=40, seed=1)
    assert len(set(map(repr, got))) > 1


def test_an_ask_that_accepts_no_drawn_answer_is_named_and_then_given_one():
    got = []
    report(asking(Address, got), match=r"'Fill this in' \(zip: .*answers=", examples=30)
    assert not got
    fuzz(asking(Address, got), inputs=ORDERS, examples=30, seed=1, answers=[7, {"zip": "94110"}])
    assert Address("94110") in got


def test_an_agent_that_never_gets_anywhere_does_not_pass():
    async def agent(turn, charge, charges):
        raise ValueError("no API key")

    report(shop(agent), match="completed no turn.*ValueError: no API key", examples=5)


def test_state_that_is_shared_between_examples_is_pointed_out():
    calls = iter(range(10**6))
    assert "afresh" in report(lambda: (CORRECT["delegates"]()[0], lambda: next(calls) != 20))


def test_an_agent_that_cannot_be_cancelled_is_reported_and_leaves_trio_usable(tmp_path):
    program = """
import trio, kernel.testing
async def agent(turn):
    while True:
        try:
            return await turn.confirm("Sure?")
        except (trio.Cancelled, kernel.TurnClosed):
            pass
try:
    kernel.testing.fuzz(lambda: (agent, lambda: None), inputs=["a"], seed=1)
except AssertionError as error:
    print(error, trio.run(trio.sleep, 0))
"""
    assert "The agent spins" in python(program, tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": "A-17"}, "not one string"),
        ({"inputs": []}, "at least one input"),
        ({"inputs": [7]}, "an input"),
        ({"examples": 0}, "one example"),
        ({"seed": "7"}, "the seed"),
        ({"answers": {"zip": "94110"}}, "not one answer"),
        ({"signals": ["paid"]}, "signals must be a dict"),
        ({"loop": "uvloop"}, "loop must be"),
        ({"upgrade_to": trio.sleep}, "a function like setup"),
        ({"upgrade_to": lambda: None}, r"upgrade_to\(\) must return"),
        ({"setup": lambda: None}, "two functions"),
        ({"setup": lambda: (trio.sleep, trio.lowlevel.checkpoint)}, "not an async one"),
    ],
)
def test_bad_arguments_are_named(options, words):
    report(**{"setup": CORRECT["delegates"]} | options, error=kernel.InvalidInput, match=words)


async def test_it_refuses_to_run_inside_trio():
    report(CORRECT["delegates"], error=kernel.InvalidInput, match="plain code")
    await trio.sleep(0)


def test_without_hypothesis_only_fuzz_is_missing(tmp_path):
    program = """
import sys; sys.modules["hypothesis"] = None
import kernel.testing
kernel.testing.Simulation().close()
try:
    kernel.testing.fuzz(None, inputs=["a"])
except kernel.MissingExtra as error:
    print(error)
"""
    assert "pip install '.[testing]'" in python(program, tmp_path)


@pytest.mark.slow
def test_the_example(tmp_path):
    said = python((ROOT / "examples/fuzz_double_charge.py").read_text(), tmp_path)
    assert re.search(r"charged twice.*2\. crash and restart.*no double charge", said, re.S)
