from __future__ import annotations

import dataclasses
import datetime
import enum
import json
import math
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roster import ExecutorJoined, Relayed
from roster.events import Event, EventBus, Lagged, UnknownEvent, from_json, printable, to_json

if TYPE_CHECKING:
    from decimal import Context


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Point:
    x: int
    tags: tuple[str, ...] = ()


@dataclasses.dataclass
class Box:
    corner: Point


class Price(pydantic.BaseModel):
    cents: int


@attrs.frozen(kw_only=True)
class Everything(Event):
    unresolved: Context | None = None
    text: str = ""
    number: float | None = None
    pair: tuple[int, str] = (0, "")
    points: tuple[Point, ...] = ()
    shape: Box | Point | None = None
    by_number: Mapping[int, frozenset[str]] = attrs.field(factory=dict)
    colour: Colour = Colour.RED
    mode: Literal["a", "b"] = "a"
    raw: bytes = b""
    when: datetime.datetime | None = None
    path: Path | None = None
    price: Price | None = None
    inner: Event | None = None
    _private: int = 0


@attrs.frozen(kw_only=True)
class HTTPCallMade(Event):
    point: Point = Point(0)
    token: str = attrs.field(default="", repr=False)


def through_text(event):
    return from_json(json.loads(json.dumps(to_json(event), allow_nan=False)))


points = st.builds(Point, st.integers(), st.tuples(st.text()))


@given(
    st.builds(
        Everything,
        text=st.text(),
        number=st.none() | st.floats(allow_nan=False),
        pair=st.tuples(st.integers(), st.text()),
        points=st.tuples(points, points),
        shape=st.none() | points | st.builds(Box, points),
        by_number=st.dictionaries(st.integers(), st.frozensets(st.text(), max_size=2), max_size=2),
        raw=st.binary(),
        when=st.none() | st.datetimes(),
        path=st.just(Path("a/b")),
        price=st.builds(Price),
        inner=st.none() | st.builds(HTTPCallMade, point=points, seq=st.integers(0)),
        private=st.integers(),
    )
)
def test_an_event_reads_back_equal(event):
    assert through_text(event) == event


def test_a_class_shown_under_a_public_path_still_reads_by_its_annotations():
    event = Relayed(origin="a", event=ExecutorJoined(executor="b", roles=("coder",)))
    assert Lagged.__module__ == "roster.events"
    assert through_text(event) == event
    assert isinstance(from_json({"type": "lagged", "missed": "many"}), UnknownEvent)


def test_a_number_that_json_lacks_reads_back():
    assert math.isnan(through_text(Everything(number=math.nan)).number)


def test_a_class_without_a_type_gets_one_from_its_name_and_a_one_line_text():
    event = HTTPCallMade(token="sk-secret")
    assert list(to_json(event).items())[:3] == [("type", "http.call.made"), ("seq", 0), ("time", 0.0)]
    assert str(event) == "http.call.made point=Point(x=0, tags=())"


def test_a_type_may_be_given_with_or_without_classvar():
    @attrs.frozen(kw_only=True)
    class One(Event):
        type: ClassVar[str] = "test.one"

    @attrs.frozen(kw_only=True)
    class Two(Event):
        type: str = "test.two"

    assert [through_text(kind()) for kind in (One, Two)] == [One(), Two()]


def test_classes_that_share_a_type_are_told_apart_by_their_fields():
    @attrs.frozen(kw_only=True)
    class Twin(Event):
        type: ClassVar[str] = "http.call.made"
        other: int = 0

    assert [through_text(kind()) for kind in (HTTPCallMade, Twin)] == [HTTPCallMade(), Twin()]


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "from.the.future", "fields": [1, {"a": None}]},
        {"type": "everything", "text": 5},
        {"type": "everything", "pair": [1]},
        {"type": "everything", "points": [{"x": "1"}]},
        {"type": "everything", "points": [{"x": 1, "tags": "ab"}]},
        {"type": "lagged"},
    ],
)
def test_what_no_class_fits_is_kept_whole(fields):
    data = {**fields, "seq": 3, "time": 1.5}
    event = from_json(data)
    assert isinstance(event, UnknownEvent)
    assert (event.type, event.seq, to_json(event)) == (data["type"], 3, data)


def test_unknown_fields_of_a_known_class_survive_even_another_bus():
    data = {**to_json(HTTPCallMade(seq=9, time=1.0)), "new": [1], "point": {"x": 1, "tags": [], "z": 2}}
    event = from_json(data)
    assert event == HTTPCallMade(seq=9, time=1.0, point=Point(1))
    assert to_json(EventBus().publish(event)) == {**data, "seq": 1}


@pytest.mark.parametrize(
    "data", [[], {}, {"type": 1}, {"type": "a", "seq": "1"}, {"type": "a", "time": math.nan}], ids=str
)
def test_what_is_no_event_is_refused(data):
    with pytest.raises(ValueError, match="an event"):
        from_json(data)


def test_printable_escapes_what_could_steer_a_terminal_and_keeps_ordinary_text():
    assert printable("a\r\n\x1b[2J\x9b\u202e\ud800") == r"a\r\n\x1b[2J\x9b\u202e\ud800"
    ordinary = "naïve · 日本語\u00a0👩\u200d💻 C:\\new"
    assert printable(ordinary) == ordinary


@given(st.text(st.characters(categories=["Cc", "Cf", "Cs", "Zl", "Zp", "Ll"])))
def test_printable_gives_one_encodable_line_and_is_idempotent(text):
    line = printable(text)
    assert printable(line) == line
    assert len(line.encode().decode().splitlines()) <= 1
    assert all(unicodedata.category(character) != "Cc" for character in line)
