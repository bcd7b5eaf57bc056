"""pydantic's models and fields, as parameters, forms and values. Every annotation here is postponed."""

from __future__ import annotations

import dataclasses
import datetime
import subprocess
import sys
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, Required, TypedDict

import annotated_types
import attrs
import pydantic
import pytest
from pydantic import BaseModel, Field

import kernel
from kernel.core import schema, values
from kernel.runtime.turns.tools import InvalidArguments
from tests.core.test_schema import taking


class Line(BaseModel):
    sku: str = Field(pattern="^[A-Z]+$", description="The article")
    count: int = Field(1, le=50)
    tags: list[str] = Field(default_factory=list)

    @pydantic.field_validator("sku")
    @classmethod
    def in_stock(cls, sku):
        if sku == "BUG":
            raise KeyError("postgres://secret")
        if sku == "GONE":
            raise ValueError("is sold out")
        return sku


class Cat(BaseModel):
    lives: int = 9


class Dog(BaseModel):
    tricks: int = 0


class Card(BaseModel):
    by: Literal["card"]
    pin: int


class Cash(BaseModel):
    by: Literal["cash"]


class Node(BaseModel):
    size: int = Field(le=5)
    children: list[Node] = []


class Strict(BaseModel, strict=True):
    due: datetime.date


@dataclasses.dataclass
class Plain:
    count: int = Field(3, le=50)


@pydantic.dataclasses.dataclass
class Checked:
    count: int = Field(le=50)


@attrs.define
class Basket:
    lines: list[Line]


class Filter(TypedDict):
    city: str
    stars: NotRequired[Annotated[int, Field(le=5)]]


class Loose(TypedDict, total=False):
    city: Annotated[Required[str], "Where"]
    stars: int


def problems(tool, **args):
    with pytest.raises(InvalidArguments) as caught:
        tool.bind(args)
    return caught.value.errors


@pytest.mark.parametrize(
    ("kind", "good", "built", "bad", "field"),
    [
        (Annotated[int, Field(le=50)], 50, 50, 9000, ""),
        (Annotated[int, annotated_types.Le(50)], 50, 50, 9000, ""),
        (Annotated[int, Field(le=50)], 5, 5, "5", ""),
        (Annotated[int, Field(le=50)] | None, None, None, 51, ""),
        (Annotated[float, Field(gt=0)], 2, 2.0, 2**53 + 1, ""),
        (Annotated[Decimal, Field(decimal_places=2)], 0.1, Decimal("0.1"), "0.123", ""),
        (Annotated[str, pydantic.AfterValidator(str.upper)], "a", "A", 1, ""),
        (pydantic.conint(le=50), 50, 50, 51, ""),
        (
            Annotated[Card | Cash, Field(discriminator="by")],
            {"by": "cash"},
            Cash(by="cash"),
            {"by": "card"},
            ".pin",
        ),
        (list[pydantic.PositiveInt], [1], [1], [1, 0], ".1"),
        (pydantic.HttpUrl, "https://a.example/", pydantic.HttpUrl("https://a.example/"), "nope", ""),
        (Line, {"sku": "A"}, Line(sku="A"), {"sku": "GONE"}, ".sku"),
        (Line | None, {"sku": "A"}, Line(sku="A"), {"sku": "A", "count": 51}, ".count"),
        (Cat | Dog, {"tricks": 2}, Dog(tricks=2), 1, ""),
        (Node, {"size": 1}, Node(size=1), {"size": 1, "children": [{"size": 6}]}, ".children.0.size"),
        (Strict, {"due": "2030-01-02"}, Strict(due=datetime.date(2030, 1, 2)), {"due": "soon"}, ".due"),
        (Plain, {}, Plain(3), {"count": 51}, ".count"),
        (Checked, {"count": 1}, Checked(1), {}, ".count"),
        (
            Basket,
            {"lines": [{"sku": "A"}]},
            Basket([Line(sku="A")]),
            {"lines": [{"sku": "GONE"}]},
            ".lines.0.sku",
        ),
        (Filter, {"city": "Ghent"}, {"city": "Ghent"}, {"city": "Ghent", "stars": 6}, ".stars"),
        (Loose, {"city": "Ghent"}, {"city": "Ghent"}, {"stars": 1}, ".city"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_constraint_holds(kind, good, built, bad, field):
    tool = taking(kind)
    value = tool.bind({"value": good})()
    assert (value, type(value)) == (built, type(built))
    assert list(problems(tool, value=bad)) == ["value" + field]


def test_a_field_gives_its_parameter_a_default_a_name_and_a_description():
    @kernel.tool(confirm=lambda amount, source: amount > 10 or source != "card")
    def refund(
        order: Annotated[str, "Its number", Field(min_length=2)],
        reason: str = Field(description="Why"),
        amount: int = Field(5, le=50),
        *,
        notes: Annotated[list[str], Field(default_factory=lambda: ["new"])],
        source: Annotated[Literal["card", "cash"], Field(alias="from")] = "card",
    ):
        return order, reason, amount, notes, source

    assert refund.schema["required"] == ["order", "reason"]
    assert refund.schema["properties"] == {
        "order": {"type": "string", "minLength": 2, "description": "Its number"},
        "reason": {"type": "string", "description": "Why"},
        "amount": {"type": "integer", "maximum": 50, "default": 5},
        "notes": {"type": "array", "items": {"type": "string"}},
        "from": {"type": "string", "enum": ["card", "cash"], "default": "card"},
    }
    bound = refund.bind({"order": "A1", "reason": "late", "from": "cash"})
    assert bound() == ("A1", "late", 5, ["new"], "cash")
    assert refund.confirm(**bound.keywords)


def test_the_old_pydantic_is_refused_rather_than_ignored():
    from pydantic import v1

    with pytest.raises(kernel.InvalidInput, match="only pydantic 2"):
        kernel.tool(lambda amount=v1.Field(le=50): None, name="refund")  # noqa: B008


def test_a_model_is_described_without_references():
    assert schema.schema_of(list[Line])["items"]["properties"]["sku"] == {
        "type": "string",
        "pattern": "^[A-Z]+$",
        "description": "The article",
    }


def test_types_that_are_local_to_a_function_are_found():
    class Local(BaseModel):
        count: int

    @dataclasses.dataclass
    class Outer:
        local: Local

    @kernel.tool
    def echo(outer: Outer) -> Outer:
        return outer

    assert echo.restore(echo.dump(echo.bind({"outer": {"local": {"count": 1}}})())) == Outer(Local(count=1))


def test_a_validators_message_is_shown_and_its_bug_is_not():
    with pytest.raises(kernel.InvalidAnswer) as refused:
        schema.parse({"sku": "GONE"}, Line)
    assert refused.value.errors == {"sku": "is sold out"}
    with pytest.raises(KeyError):
        taking(Line).bind({"value": {"sku": "BUG"}})


def test_calls_are_compared_with_a_models_defaults_applied():
    tool = taking(Line | None)
    whole = {"value": {"sku": "GONE", "count": 1.0, "tags": []}}
    assert values.digest(tool.canonical({"value": {"sku": "GONE"}})) == values.digest(tool.canonical(whole))


@pytest.mark.parametrize("option", ["alias", "serialization_alias", "validation_alias"])
def test_a_model_is_stored_so_that_it_can_be_read_again(option):
    cls = pydantic.create_model("Payment", amount=(int, Field(0, **{option: "sum"})))
    outer = pydantic.create_model("Batch", payments=(list[cls], ...))
    stored = values.copy({"value": outer(payments=[cls.model_construct(amount=5)])}, "it", 1000)
    assert taking(outer).bind(stored)().payments[0].amount == 5


@pytest.mark.parametrize(
    ("kind", "value", "reason"), [(pydantic.SecretStr, "pw", "secret"), (float, float("nan"), "nan")]
)
def test_a_model_that_would_be_stored_changed_is_refused(kind, value, reason):
    with pytest.raises(kernel.InvalidInput, match=reason):
        values.encode(pydantic.create_model("M", part=(list[kind], ...))(part=[value]), "it", 1000)


def test_pydantic_is_not_imported_until_it_is_used():
    program = """
import dataclasses, sys, kernel
@dataclasses.dataclass
class Item:
    name: str
@kernel.tool
def echo(item: Item) -> Item:
    return item
assert echo.restore(echo.dump(echo.bind({"item": {"name": "a"}})())) == Item("a")
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_pattern_means_what_it_does_to_pydantic():
    tool = taking(list[Annotated[str, Field(pattern=r"^\w+$")]])
    assert tool.schema["properties"]["value"]["items"]["pattern"] == r"^\w+$"
    assert tool.bind({"value": ["José"]})() == ["José"]
    with pytest.raises(InvalidArguments, match="pattern"):
        tool.bind({"value": ["a b"]})
