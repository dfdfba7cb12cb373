"""Results come back as they were, by the tool's return annotation."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic
import pytest

import episodic_analysis as ea

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
NOW = datetime(2026, 5, 4, tzinfo=UTC)


class Status(enum.Enum):
    PAID = "paid"


class Order(pydantic.BaseModel):
    number: int = pydantic.Field(alias="orderNumber")
    placed: datetime
    scan: bytes = b"none"


class RushOrder(Order):
    fee: Decimal


@dataclass(frozen=True)
class Receipt:
    order: Order
    status: Status
    pages: tuple[bytes, ...]


class Point(NamedTuple):
    x: int
    at: datetime


ORDER = Order(orderNumber=7, placed=NOW)
CASES = [
    (Order, ORDER),
    ("Order | None", ORDER),
    (Order, Order(orderNumber=7, placed=NOW, scan=PNG)),
    (Order, RushOrder(orderNumber=7, placed=NOW, fee=Decimal("1.50"))),
    (Receipt, Receipt(ORDER, Status.PAID, (PNG, b"text"))),
    (list[Order], [ORDER, ORDER]),
    (dict[int, Decimal], {1: Decimal("2.5")}),
    (tuple[str, dict], ("content", {"artifact": 1})),
    (Point, Point(1, NOW)),
    (set[str], {"a", "b"}),
    (Path, Path("a/b")),
    (bytes, PNG),
    (bytes, "é".encode()),
    (bytes, b""),
]


def tool_giving(hint, value):
    def give():
        calls.append(value)
        return value

    calls = []
    give.__annotations__["return"] = hint
    return ea.tool(give), calls


def saved_replay(folder, agent):
    with ea.Recorder(folder / "logs").run("r"):
        agent()
    return ea.Replay.load(ea.load(folder / "logs").run("r").replay().save(folder / "saved.jsonl"))


def test_each_kind_of_result_comes_back_equal(tmp_path):
    tools = [tool_giving(hint, value) for hint, value in CASES]
    replay = saved_replay(tmp_path, lambda: [tool() for tool, _ in tools])
    assert replay.gaps == ()
    with replay.player():
        found = [tool() for tool, _ in tools]
    assert [(type(value), value) for value in found] == [(type(value), value) for _, value in CASES]
    assert all(len(calls) == 1 for _, calls in tools)


def test_a_generator_gives_typed_items(tmp_path):
    @ea.tool
    def orders() -> Iterator[Order]:
        yield ORDER

    with saved_replay(tmp_path, lambda: list(orders())).player():
        assert list(orders()) == [ORDER]


@pytest.mark.parametrize("hint", [dict[str, Any], Order])
def test_a_result_that_would_come_back_changed_is_refused(tmp_path, hint):
    tool, _ = tool_giving(hint, {"at": NOW})
    replay = saved_replay(tmp_path, tool)
    with pytest.raises(ea.ReplayMismatch, match="pass restore="), replay.player():
        tool()
    with replay.player():
        assert ea.tool(pytest.fail, "give", restore=lambda value: value["at"])() == str(NOW)


class Price(pydantic.BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]


class Count(pydantic.BaseModel, serialize_by_alias=True):
    items: int = pydantic.Field(0, serialization_alias="n")


@pytest.mark.parametrize("value", [Price(cents=2), Count(items=3)])
def test_a_model_whose_validation_changes_its_values_is_refused(tmp_path, value):
    tool, _ = tool_giving(type(value), value)
    replay = saved_replay(tmp_path, tool)
    with pytest.raises(ea.ReplayMismatch, match="pass restore="), replay.player():
        tool()


def test_a_set_may_have_been_written_in_another_order(tmp_path):
    class Tagged(pydantic.BaseModel):
        tags: set[int]

    value = Tagged(tags={1, 2})
    tool, _ = tool_giving(Tagged, value)
    saved_replay(tmp_path, tool)
    saved = tmp_path / "saved.jsonl"
    before, after = saved.read_text().split("[1,2]")
    saved.write_text(f"{before}[2,1]{after}")
    with ea.Replay.load(saved).player():
        assert tool() == value


def test_bytes_are_masked_before_they_are_encoded(tmp_path):
    tool, _ = tool_giving(bytes, PNG + b"\npassword=hunter2\n")
    with saved_replay(tmp_path, tool).player():
        assert tool() == PNG + b"\npassword=[masked]\n"
