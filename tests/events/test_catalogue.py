"""The table of events in the manual is the code's."""

import importlib
from pathlib import Path

import attrs

from roster.events import Event, UnknownEvent

ROOT = Path(__file__).parents[2]


def own_events():
    for package in ("", ".actors", ".events", ".models", ".review", ".runs", ".work"):
        module = importlib.import_module(f"roster{package}")
        yield from (getattr(module, name) for name in module.__all__)


def event_classes():
    found = (each for each in own_events() if isinstance(each, type) and issubclass(each, Event))
    return sorted(set(found) - {Event, UnknownEvent}, key=lambda cls: cls.type)


def row(cls):
    fields = ", ".join(field.name for field in attrs.fields(cls) if field.name not in ("seq", "time"))
    return f"| `{cls.type}` | `{cls.__module__}.{cls.__name__}` | {fields or 'none'} |"


def test_the_manual_lists_every_event_with_its_fields():
    section = (ROOT / "docs" / "events.md").read_text().partition("## Every event")[2]
    listed = [line for line in section.splitlines() if line.startswith("| `")]
    assert "\n".join(listed) == "\n".join(map(row, event_classes()))
