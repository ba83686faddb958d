import json
from datetime import date
from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel

from roster.models._typed import Unreadable, read_value


class Note(BaseModel):
    line: int
    text: str = ""


class Notes(BaseModel):
    notes: list[Note] = []


ONE = '{"notes": [{"line": 3, "text": "a"}]}'


@pytest.mark.parametrize(
    "text",
    [
        ONE,
        f"\ufeff{ONE}\r\n",
        f"```json\n{ONE}\n```",
        f"```JSON\r\n{ONE}\r\n```",
        f"```\n{ONE}",
        f"Here it is: {ONE} Hope that helps [1].",
        f'Use `{{}}` or {{"a": 1}} or x[0], then:\n{ONE}',
        f'An empty one is {{"notes": []}}.\n```json\n{ONE}\n```',
        f"```python\nd = {{'k': 1}}\n```\n```json\n{ONE}\n```",
        f'<think>perhaps {{"notes": []}} or {{"broken</think>{ONE}',
        f'perhaps {{"notes": []}}</think>\n{ONE}',
        f'`x = {{"a": [1` is never closed.\n```json\n{ONE}\n```',
        f"{ONE}\nOnce more: {ONE}",
        f'{{"result": {ONE}}}',
        '{"notes": [{"line": 3, "line": 3, "text": "a"}], "error": "one file was unreadable"}',
        f'```json\n{{"Notes": {ONE}}}\n```',
        '[{"line": 3, "text": "a"}]',
        '{"notes": [{"line": "3", "text": "a"}]}',
        '{"notes": [{"line": 3.0, "text": "a"}]}',
        json.dumps({"notes": '[{"line": 3, "text": "a"}]'}),
    ],
)
def test_the_answer_is_recovered(text):
    assert read_value(text, Notes) == Notes(notes=[Note(line=3, text="a")])


@pytest.mark.parametrize(
    "text",
    [
        "Looks good to me.",
        "The function returns {}",
        "The function returns []",
        "It should be:\n```python\n[]\n```",
        '{"error": "I could not read the diff"}',
        '{"result": {"other": 1}}',
        ONE[:-2],
        '{"notes": [{"line": 1}, {"notes": []}',
        "{'notes': [{'line': 3}]}",
        f"<think>{ONE}",
        f'Either {{"notes": []}} or {ONE}',
        'Empty is {"notes": []}. Mine: {"notes": [{"line": "x"}]}',
        f'```json\n{{"notes": []}}\n```\nThat was the format. Mine: {ONE}',
        f'```json\n{{"notes": []}}\n```\n```js\n{ONE}\n```',
        '```json\n{"notes": []}\n```\nMine: [{"line": 3}]',
        '```json\n{"notes": []}\n```\nMine: {"notes": [{"line": 3',
        '{"notes": [{"line": 3}], "notes": []}',
        'So: {"notes": [{"line": 3, "line": 4}]}',
        '{"notes": [], "error": "the diff is too long"}',
        '{"result": {"Errors": ["no access"], "notes": []}}',
        '{"error": {"notes": []}}',
        "[" * 100_000,
        '{"notes":' * 5_000 + "1" + "}" * 5_000,
        '{"notes":' * 300 + "1" + "}" * 300,
        "null",
    ],
    ids=lambda text: text[:40],
)
def test_no_answer_is_made_up_even_for_a_schema_with_only_defaults(text):
    with pytest.raises(Unreadable):
        read_value(text, Notes)


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "[]",
        "None:\n```json\n[]\n```",
        "<think>x</think>\n{}",
        '{"notes": [], "error": null}',
        'x[0] and {"a": 1} are fine.\n```json\n{"notes": []}\n```',
    ],
)
def test_an_empty_answer_counts_when_it_stands_alone(text):
    assert read_value(text, Notes) == Notes()


@pytest.mark.parametrize("line", ['""', '"3 or 4"', "3.5", "true", "null", "NaN", "[3]"])
def test_a_coercion_that_would_lose_something_is_refused(line):
    with pytest.raises(Unreadable):
        read_value(f'{{"notes": [{{"line": {line}}}]}}', Notes)


def test_a_whole_number_may_become_a_string_but_a_fraction_may_not():
    assert read_value('{"line": 1, "text": 42}', Note).text == "42"
    with pytest.raises(Unreadable, match="text: "):
        read_value('{"line": 1, "text": 3.10}', Note)


AWKWARD = st.lists(
    st.sampled_from(["```", "```json\n", "<think>", "</think>", "{", "}", '"', "\\", "é", ONE])
)


@given(
    AWKWARD.map("".join), st.sampled_from(["{}", "```json\n{}\n```", "So: {} Done.", "<think>x</think>{}"])
)
def test_fences_and_tags_inside_strings_are_left_alone(text, wrapping):
    note = Note(line=1, text=text)
    assert read_value(wrapping.format(note.model_dump_json()), Note) == note


def test_aliases_root_models_and_strict_json_types_work():
    class Colour(Enum):
        RED = "red"

    class Paint(BaseModel):
        model_config = ConfigDict(strict=True)
        colour: Colour = Field(alias="Colour")
        day: date

    assert read_value('So: {"Colour": "red", "day": "2020-01-02"}', Paint).day == date(2020, 1, 2)
    assert read_value("They are [1, 2].", RootModel[list[int]]).root == [1, 2]
    assert read_value('{"items": [1]}', RootModel[list[int]]).root == [1]


def test_the_problem_names_each_place_and_stays_short():
    with pytest.raises(Unreadable, match=r"^notes\.0\.line: Field required; .*and 40 more$"):
        read_value(json.dumps({"notes": [{}] * 50}), Notes)
