"""Schemas from signatures, and the arguments that they let through."""

import dataclasses
import datetime
import enum
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import attrs
import pytest

import kernel
from kernel.core import schema, values


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclasses.dataclass
class Item:
    name: str
    tags: list[str] = dataclasses.field(default_factory=list)


class Options(TypedDict):
    deep: bool
    note: NotRequired[str]


@attrs.define
class Tree:
    children: "list[Tree]"


def taking(kind):
    def function(value):
        return value

    function.__annotations__ = {"value": kind}
    return kernel.tool(function)


def test_name_description_and_schema_come_from_the_function():
    @kernel.tool(confirm=True)
    async def ship(order: Annotated[str, "Its number"], speed: Literal["slow", "fast"] = "slow"):
        """Ship an order."""

    assert (ship.name, ship.description, ship.confirm) == ("ship", "Ship an order.", True)
    assert ship.schema == {
        "type": "object",
        "properties": {
            "order": {"type": "string", "description": "Its number"},
            "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
        },
        "required": ["order"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("kind", "good", "built", "bad"),
    [
        (int, 3, 3, True),
        (int, 3.0, 3, 3.5),
        (int, 2**53 + 1, 2**53 + 1, 1e23),
        (float, 3, 3.0, "3"),
        (float, 2**53, 2.0**53, 2**53 + 1),
        (Decimal, 0.1, Decimal("0.1"), "NaN"),
        (bool, False, False, "no"),
        (str | None, None, None, 5),
        (int | str, "5", "5", 5.5),
        (str | list[str], ["a"], ["a"], [1]),
        (Speed, "fast", Speed.FAST, "warp"),
        (list[Item], [{"name": "a"}], [Item("a")], [{"name": 1}]),
        (Item | None, {"name": "a"}, Item("a"), {}),
        (Options, {"deep": True}, {"deep": True}, {"note": "x"}),
        (dict[str, int], {"a": 1}, {"a": 1}, {"a": "1"}),
        (dict, {"a": [1]}, {"a": [1]}, []),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (set[int], [1, 1], {1}, ["a"]),
        (Annotated[int, "A count"], 1, 1, "1"),
        (Path, "a/b", Path("a/b"), 1),
        (datetime.date, "2030-01-02", datetime.date(2030, 1, 2), "soon"),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1), "1"),
    ],
    ids=str,
)
def test_arguments_are_built_and_never_coerced(kind, good, built, bad):
    tool = taking(kind)
    value = tool.bind({"value": good})()
    assert (value, type(value)) == (built, type(built))
    with pytest.raises(kernel.InvalidInput, match="value"):
        tool.bind({"value": bad})


@pytest.mark.parametrize("kind", [bytes, Tree, dict[int, str], "Missing", Annotated[int, range(5)]], ids=str)
def test_a_type_with_no_schema_is_refused_when_the_tool_is_made(kind):
    with pytest.raises(kernel.InvalidInput, match="tool function"):
        taking(kind)


def test_a_schema_never_fetches_a_reference(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with pytest.raises(kernel.InvalidInput, match="not a usable JSON Schema"):
        kernel.Tool(print, schema={"$ref": (tmp_path / "schema.json").as_uri()})


def test_a_bad_answer_switches_no_validator_off_for_anyone_else():
    seen = []

    @attrs.define
    class Order:
        count: int = attrs.field(validator=attrs.validators.le(5))
        size: int = attrs.field(validator=attrs.validators.ge(1))
        note: str = attrs.field(converter=lambda note: seen.append(attrs.validators.get_disabled()) or note)

    with pytest.raises(kernel.InvalidAnswer) as refused:
        schema.parse({"count": 6, "size": 0, "note": ""}, Order)
    assert list(refused.value.errors) == ["count", "size"]
    assert set(seen) == {False}


def test_calls_are_compared_under_todays_signature():
    @kernel.tool
    def pay(amount: float, item: Item | None = None, speed: Speed = Speed.SLOW, note: str | None = None): ...

    def identity(**args):
        return values.digest(pay.canonical(args))

    short = identity(amount=5, item={"name": "a"})
    assert short == identity(amount=5.0, item={"name": "a", "tags": []}, speed="slow", note=None)
    assert short != identity(amount=5, item={"name": "a"}, speed="fast")
    assert pay.canonical({"amount": [], "gone": 1})["gone"] == 1


def test_a_rule_for_confirming_gets_the_arguments_that_it_names():
    @kernel.tool(confirm=lambda amount: amount > 100)
    def pay(to: str, amount: int = 500): ...

    assert pay.confirm(**pay.bind({"to": "ann"}).keywords)
    assert not pay.confirm(**pay.bind({"to": "ann", "amount": 1}).keywords)


def test_naming_an_approver_asks_for_approval():
    assert kernel.tool(lambda: None, name="t", approver="finance").confirm is True
    assert kernel.tool(lambda: None, name="t", approver="finance", confirm=False).confirm is False


async def always(**args):
    return True


@pytest.mark.parametrize(
    "options",
    [
        {"confirm": always},
        {"confirm": lambda amonut: True},
        {"confirm": "finance"},
        {"approver": ""},
        {"aliases": [5]},
        {"parallel": "no"},
        {"confirm_timeout": -1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_refused_when_the_tool_is_made(options):
    with pytest.raises(kernel.InvalidInput, match=next(iter(options))[:5]):
        kernel.tool(lambda amount: None, name="t", **options)
