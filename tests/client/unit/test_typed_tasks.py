"""Models travel as plain JSON, and are rebuilt from a task's annotations."""

import enum
import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NewType, TypedDict

import msgspec
import pydantic
import pytest

from celery_wire import App, ArgumentError, ConfigurationError, EncodeError
from celery_wire.protocol import encoding
from celery_wire.testing import in_process

if TYPE_CHECKING:
    from decimal import Context

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Size(enum.Enum):
    SMALL = "small"


@dataclass
class Line:
    size: Size
    at: datetime


class Order(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")
    lines: list[Line]


class Parcel(msgspec.Struct, rename="camel"):
    the_order: Order


class Article(pydantic.BaseModel):
    name: str = pydantic.Field(alias="title")
    title: str = pydantic.Field(alias="heading")


@pydantic.dataclasses.dataclass
class Author:
    name: str = pydantic.Field(validation_alias=pydantic.AliasChoices("login", "author"))
    login: str = pydantic.Field(validation_alias=pydantic.AliasPath("account", 0))


LINE, PLAIN_LINE = Line(Size.SMALL, NOON), {"size": "small", "at": "2027-01-01T12:00:00Z"}
ORDER, PLAIN_ORDER = Order(orderId=7, lines=[LINE]), {"order_id": 7, "lines": [PLAIN_LINE]}
LineId = NewType("LineId", Line)


class Basket(TypedDict):
    line: Line


class Shipment(NamedTuple):
    order: Order
    count: int


class Cart(TypedDict):
    order: Order


@dataclass
class Scan:
    image: bytes


class Invoice(pydantic.BaseModel, extra="forbid"):
    cents: int = pydantic.Field(0, serialization_alias="amount")
    key: pydantic.SecretStr | None = None

    @pydantic.computed_field
    @property
    def euros(self) -> float:
        return self.cents / 100


@pytest.mark.parametrize("serializer", ["json", "msgpack"])
@pytest.mark.parametrize(
    ("kind", "value", "plain"),
    [
        (Size, Size.SMALL, "small"),
        (Line, LINE, PLAIN_LINE),
        (Order, ORDER, PLAIN_ORDER),
        (list[Article], [Article(title="a", heading="b")], [{"name": "a", "title": "b"}]),
        (Author, Author(author="a", account=["b"]), {"name": "a", "login": "b"}),
        (Parcel, Parcel(ORDER), {"theOrder": PLAIN_ORDER}),
        (dict[str, list[Line]] | None, {"a": [LINE]}, {"a": [PLAIN_LINE]}),
        (LineId, LINE, PLAIN_LINE),
        (Basket, {"line": LINE}, {"line": PLAIN_LINE}),
        (Shipment, Shipment(ORDER, 2), [PLAIN_ORDER, 2]),
        (Invoice, Invoice(cents=5), {"cents": 5, "key": None}),
        (Line | dict, PLAIN_LINE, PLAIN_LINE),
        ("list[Order]", [ORDER], [PLAIN_ORDER]),
        (Iterable[Line], [LINE], [PLAIN_LINE]),
        (Cart, {"order": ORDER}, {"order": PLAIN_ORDER}),
        (Scan | Order, Scan(b"\xfb\xff"), {"image": "+/8="}),
        (tuple[Parcel, Order], (Parcel(ORDER), ORDER), [{"theOrder": PLAIN_ORDER}, PLAIN_ORDER]),
    ],
)
def test_a_model_is_plain_on_the_wire_and_itself_at_both_ends(kind, value, plain, serializer):
    app, received = App(task_serializer=serializer, result_serializer=serializer), []

    @app.task
    def same(first: kind, *rest: kind, unknown: "Context | None" = None, **named: kind) -> kind:
        received.extend([first, *rest, *named.values()])
        return first

    with in_process(app) as broker:
        assert same.delay(value, value, more=value).get() == value
        assert (same.s(value) | same.s()).delay().get() == value
    assert received == [value] * 5
    assert broker.sent[0].args == [plain, plain]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["made-up", PLAIN_LINE], "the argument count is invalid"),
        ([1, PLAIN_LINE | {"size": "made-up"}], r"Invalid enum value - at `\$.size`"),
        ([1, {"size": "small"}], "missing required field `at`"),
        ([1, PLAIN_LINE, {"orderId": "made-up", "lines": []}], "order is invalid: orderId"),
        ([], "missing a required argument: 'count'"),
    ],
)
def test_a_bad_argument_fails_by_name_and_is_not_retried(args, cause):
    app = App()

    @app.task(name="checked", validate=True, autoretry_for=(Exception,))
    def checked(count: int, line: Line, order: Order = None):
        return count * 2

    with in_process(app) as broker:
        assert app.send_task("checked", ["21", PLAIN_LINE, None]).get() == 42
        with pytest.raises(ArgumentError, match=cause) as raised:
            app.send_task("checked", args).get()
    assert "made-up" not in str(raised.value)
    assert len(broker.sent) == 2


@pytest.mark.parametrize(
    "kind",
    [
        pydantic.PositiveInt,
        Annotated[int, pydantic.Field(gt=0)] | None,
        Annotated[int, msgspec.Meta(gt=0)],
    ],
)
def test_validation_keeps_the_constraints_of_either_library(kind):
    app = App()

    @app.task(validate=True)
    def checked(count: kind):
        return count

    with in_process(app):
        assert checked.delay("1").get() == 1
        with pytest.raises(ArgumentError, match=r"count is invalid: \w"):
            checked.delay(0).get()


def test_only_validation_needs_every_annotation():
    app = App()

    @app.task(validate=True)
    def checked(context: "Context"): ...

    @app.task
    def unchecked(count: int):
        return count

    with in_process(app):
        assert unchecked.delay("21").get() == "21"
        with pytest.raises(ConfigurationError, match="context cannot be validated"):
            checked.delay(1).get()


class Unknown(NamedTuple):
    context: "Context"


@pytest.mark.parametrize("kind", [Unknown, Unknown | Order])
def test_only_validation_needs_the_annotation_of_every_field(kind):
    app = App()

    def same(value: kind) -> kind:
        return value

    unchecked = app.task(name="unchecked")(same)
    checked = app.task(name="checked", validate=True)(same)
    with in_process(app):
        assert unchecked.delay(Unknown(1)).get() == [1]
        with pytest.raises(ConfigurationError, match=r"value cannot be validated.*Context"):
            checked.delay(Unknown(1)).get()


@pytest.mark.parametrize("key", [1, -1.5, True, False, None, float("nan"), float("-inf")])
def test_keys_that_become_equal_are_refused(key):
    (text,) = json.loads(encoding.dumps({key: "a"}))
    with pytest.raises(EncodeError, match="two keys of one dict"):
        encoding.dumps([{"inner": {text: "b", key: "a"}}])


def test_a_secret_is_not_sent_as_its_mask():
    with pytest.raises(EncodeError, match="Invoice has a secret"):
        encoding.dumps([Invoice(key="made-up")])


class Salary(pydantic.Secret[int]):
    def _display(self):
        return "$?"


@dataclass
class Contract:
    salary: Salary


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (deque[pydantic.SecretStr], ["made-up"]),
        (dict[pydantic.SecretStr, int], {"made-up": 1}),
        (pydantic.SecretBytes, b"made-up"),
        (Any, [pydantic.SecretStr("made-up")]),
        (Iterable[pydantic.SecretStr], ["made-up"]),
        (pydantic.Json[list[pydantic.SecretStr]], '["made-up"]'),
        (Salary, 5),
        (list[Contract], [{"salary": 5}]),
    ],
)
def test_a_secret_is_found_in_any_container_and_under_any_mask(kind, value):
    with pytest.raises(EncodeError, match="has a secret"):
        encoding.dumps(pydantic.RootModel[kind](value))


@pytest.mark.parametrize(
    ("kind", "value", "plain"),
    [
        (Iterable[str], ["a"], ["a"]),
        (pydantic.ImportString, pydantic.SecretStr, "pydantic.types.SecretStr"),
    ],
)
def test_what_only_resembles_a_secret_is_sent(kind, value, plain):
    assert json.loads(encoding.dumps(pydantic.RootModel[kind](value))) == plain


def test_a_secret_that_is_revealed_empty_or_left_out_is_no_error():
    class Login(pydantic.BaseModel):
        revealed: pydantic.SecretStr
        empty: pydantic.SecretStr
        left_out: Any = pydantic.Field(exclude=True)

        @pydantic.field_serializer("revealed", when_used="json")
        def reveal(self, secret):
            return secret.get_secret_value()

    login = Login(revealed="made-up", empty="", left_out=[Salary(5)])
    login.left_out.append(login)
    assert json.loads(encoding.dumps(login)) == {"revealed": "made-up", "empty": ""}


@pytest.mark.parametrize(("key", "text"), [(1, "1"), (True, "true"), (None, "None")])
def test_a_pydantic_model_loses_no_key_either(key, text):
    model = pydantic.RootModel[dict]
    assert json.loads(encoding.dumps(model({key: "a"}))) == {text: "a"}
    with pytest.raises(EncodeError, match="two keys"):
        encoding.dumps(model({key: "a", text: "b"}))
