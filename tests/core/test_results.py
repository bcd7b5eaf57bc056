"""What a tool returns: stored whatever its odd parts, and given back as its annotation says."""

import collections
import datetime
import enum
import math
import socket
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, Field

import kernel
from kernel.core import results, values

T = TypeVar("T")
DAY = datetime.date(2030, 5, 1)
PICTURE = kernel.Image("image/png", b"\x89PNG")


class Speed(enum.Enum):
    SLOW = 0
    FAST = 1


class Span(NamedTuple):
    start: datetime.date
    days: int


class Row(TypedDict):
    day: datetime.date


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Paid:
    kind: Literal["paid"]


@dataclass
class Late:
    kind: Literal["late"]


@dataclass
class Live:
    connection: socket.socket


class Parcel(BaseModel, extra="forbid"):
    code: str = Field(serialization_alias="parcelCode")
    due: datetime.date
    by_year: dict[int, float] = {}
    label: bytes = b""

    @pydantic.computed_field
    @property
    def year(self) -> int:
        return self.due.year


class Express(Parcel):
    hour: int


class Price(BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
    until: Annotated[datetime.date, pydantic.PlainSerializer(lambda day: f"{day}T00:00:00")]
    took: datetime.timedelta = datetime.timedelta(days=1)


class Shot(BaseModel, arbitrary_types_allowed=True):
    picture: kernel.Image


class Login(BaseModel):
    password: pydantic.SecretStr


def returning(kind):
    def give(): ...

    give.__annotations__ = {"return": kind}
    return kernel.tool(give)


def stored(value):
    return values.copy(returning(Any).dump(value), "its result", 10**6)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (datetime.date, DAY),
        (datetime.datetime | datetime.date, DAY),
        (datetime.timedelta, datetime.timedelta(days=2, microseconds=5)),
        (Decimal, Decimal("0.10")),
        (Speed, Speed.SLOW),
        (Path | None, Path("a")),
        (Literal["none"] | Path, "none"),
        (uuid.UUID, uuid.UUID(int=1)),
        (int, math.factorial(30)),
        (int, "12"),
        (float, math.inf),
        (bytes, b"text"),
        (bytes, b"\xff\x00"),
        (tuple[int, Speed], (1, Speed.FAST)),
        (frozenset[int], frozenset({1, 2})),
        (Span, Span(DAY, 2)),
        (Row, {"day": DAY}),
        (dict[int, str], {2030: "a"}),
        (dict[str, int], {"2030": 1}),
        (dict[datetime.date, int], {DAY: 1}),
        (dict[Speed, int], {Speed.FAST: 1}),
        (dict[tuple[int, int], bool], {(1, 2): True}),
        (collections.Counter[int], collections.Counter([1, 1])),
        (Page[Span], Page([Span(DAY, 1)])),
        (Paid | Late, Late("late")),
        (kernel.Image, PICTURE),
        (list[str | kernel.Image], ["Before:", PICTURE]),
        (Shot, Shot(picture=PICTURE)),
        (Parcel, Parcel(code="P", due=DAY, by_year={2030: 1.5})),
        (Parcel, Parcel(code="P", due=DAY, by_year={2030: math.inf}, label=b"\xff")),
        (list[Parcel], [Express(code="P", due=DAY, hour=9)]),
        (Price | Parcel, Parcel(code="P", due=DAY)),
        (Price, Price(cents=5, until=DAY)),
        (pydantic.RootModel[list[datetime.date]], pydantic.RootModel[list[datetime.date]]([DAY])),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://a.example/")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_result_comes_back_as_its_annotated_type(kind, value):
    restored = returning(kind).restore(stored(value))
    assert (restored, type(restored)) == (value, type(value))


def test_a_record_may_name_a_type_that_is_only_imported_for_checking():
    @dataclass
    class Note:
        text: "Unknown"  # noqa: F821

    assert returning(Note).restore(stored(Note("a"))) == Note("a")


def test_a_model_that_a_deploy_changed_still_takes_its_old_result():
    cls = pydantic.create_model("M", count=(int, Field(le=1)), day=(datetime.date, ...), new=(str, "x"))
    restored = returning(cls).restore({"count": 5, "day": "2030-05-01", "gone": 1})
    assert dict(restored) == {"count": 5, "day": DAY, "new": "x"}


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({2030: 57, None: 1}, {"2030": 57, "null": 1}),
        ({1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
        (math.nan, "nan"),
        (2**70, "1180591620717411303424"),
        ("caf\udce9", "caf\\udce9"),
        ({"a": 1}.keys(), ["a"]),
        (range(2), [0, 1]),
        (object(), "[object left out]"),
        (OSError("postgres://secret"), "[OSError left out]"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_odd_part_does_not_lose_the_rest(odd, expected):
    assert stored({"id": 7, "odd": odd}) == {"id": 7, "odd": expected}


@pytest.mark.parametrize("kind", [socket.socket, Iterator[int], list[Callable], Live, Login], ids=str)
def test_a_return_type_that_cannot_be_stored_is_refused_when_the_tool_is_made(kind):
    with pytest.raises(kernel.InvalidInput, match="tool give: its result"):
        returning(kind)


def test_a_model_gets_images_apart_from_the_text():
    assert results.for_model(stored({"shot": PICTURE})) == ('{"shot":"[image 1]"}', [PICTURE])
    assert results.for_model(stored(PICTURE)) == ("[image 1]", [PICTURE])
    assert results.for_model("text") == ("text", [])


@pytest.mark.parametrize(
    "text", ["25000000000000000001", "9007199254740993.0", "0.1234567890123456789", "1e-400"]
)
def test_a_number_that_would_be_rounded_is_refused(text):
    with pytest.raises(kernel.InvalidInput, match="too many digits"):
        values.loads(f'{{"units": [{text}]}}')


@pytest.mark.parametrize("text", ["9007199254740993", "0.30000000000000004", "0.10000000000000001", "1e300"])
def test_a_number_that_can_be_kept_is(text):
    assert values.loads(f'["{"9" * 30}", {text}]')[1] == (int(text) if text.isdigit() else float(text))
