"""The public surface is exactly what ``public_surface.txt`` lists.

After a change that is meant, run ``python tests/test_public_surface.py`` and read the diff.
"""

import ast
import importlib
import inspect
import textwrap
from pathlib import Path
from typing import get_type_hints

import attrs
import pydantic

import roster

PINNED = Path(__file__).with_name("public_surface.txt")
PACKAGES = ("", ".actors", ".clients", ".events", ".models", ".review", ".runs", ".testing", ".web", ".work")

#: The library hands these out, so how they are constructed is not public.
HANDED_OUT = {
    *("ActorRef", "Change", "Config", "Hold", "Lease", "Roster", "RunState", "Runs", "Scope", "Seat"),
    *("Stream", "Subscription", "Supervisor", "Tool", "Keyed", "Pool", "Timer", "Delivery", "Feed"),
}
#: Optional arguments that are the whole subject of their call, and so may be given by position.
SUBJECTS = {
    ("Change.from_git", "revision"),
    ("load_config", "path"),
    ("ModelInfo", "name"),
    ("open_runs", "store"),
    ("render", "format"),
    ("Reply", "text"),
    ("Retry", "attempts"),
    ("Runs.resume", "message"),
    ("RunState.resume", "message"),
    ("Terminated", "error"),  # as it is matched: Terminated(ref, error)
    ("tool", "function"),
    ("work", "tasks"),
}


def exported():
    for package in PACKAGES:
        module = importlib.import_module(f"roster{package}")
        for name in sorted(module.__all__):
            yield module.__name__, name, getattr(module, name)


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "roster"


def is_public(name):
    return not name.startswith(("_", "model_config")) or name in (
        *("__call__", "__aiter__", "__aenter__", "__enter__", "__add__", "__or__"),
    )


def attributes(cls):
    """The names that a class declares, or that its methods set on ``self``."""
    methods = [each for each in vars(cls).values() if inspect.isfunction(each)]
    written = [each for each in methods if each.__code__.co_filename.endswith(".py")]  # and not generated
    nodes = [
        node for each in written for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(each))))
    ]
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store]
    on_self = [node.attr for node in stores if getattr(node.value, "id", None) == "self"]
    return [*inspect.get_annotations(cls), *on_self]


def members(cls):
    """Each public member, inherited ones too: its function or property, or ``None`` for an attribute."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        found |= dict.fromkeys(attributes(base))
        for name, member in vars(base).items():
            if is_ours(type(member)) and hasattr(member, "__get__"):  # a method that an Actor may override
                member = getattr(base, name)
            member = getattr(member, "__func__", member)
            found[name] = member if inspect.isfunction(member) or isinstance(member, property) else None
    return {name: found[name] for name in sorted(found) if is_public(name)}


def parameters(thing):
    if inspect.isclass(thing):
        if thing.__name__ in HANDED_OUT or getattr(thing, "_is_protocol", False):
            return None
        if issubclass(thing, pydantic.BaseModel):
            return list(inspect.signature(thing).parameters.values())
        if not (is_ours(thing.__init__) or attrs.has(thing)):
            return None
        thing = thing.__init__
    elif not inspect.isfunction(thing):
        return None
    return [each for each in inspect.signature(thing).parameters.values() if each.name not in ("self", "cls")]


class Elided:
    def __repr__(self):
        return "..."


def signature(thing):
    def bare(parameter):
        default = parameter.default
        plain = default in (parameter.empty, None, ()) or type(default) in (bool, int, float, str)
        return parameter.replace(annotation=parameter.empty, default=default if plain else Elided())

    found = parameters(thing)
    return "" if found is None else str(inspect.Signature(list(map(bare, found))))


def line(name, thing):
    return f"{'async ' * inspect.iscoroutinefunction(thing)}{name}{signature(thing)}"


def surface():
    public = {id(thing) for _, _, thing in exported()}
    lines = []
    for module, name, thing in exported():
        if f"[{module}]" not in lines:
            lines += ["", f"[{module}]"]
        if not inspect.isclass(thing):
            lines.append(line(name, thing))
            continue
        bases = [
            base.__name__
            for base in thing.__mro__[1:]
            if id(base) in public or (base.__module__ == "builtins" and base not in (object, BaseException))
        ]
        lines.append(f"class {line(name, thing)}{' is ' * bool(bases)}{', '.join(bases)}")
        methods = {key: member for key, member in members(thing).items() if inspect.isfunction(member)}
        values = " ".join(f".{key}" for key in members(thing) if key not in methods)
        lines += [
            f"    {text}" for text in (*textwrap.wrap(values, 100), *map(line, methods, methods.values()))
        ]
    return "\n".join(lines[1:]) + "\n"


def callables():
    """Every public class, function, method and property, by name."""
    for _, name, thing in exported():
        if inspect.isclass(thing) or inspect.isfunction(thing):
            yield name, thing
        if inspect.isclass(thing):
            yield from ((f"{name}.{key}", member) for key, member in members(thing).items() if member)


def test_the_surface_is_the_pinned_one():
    assert surface().splitlines() == PINNED.read_text(encoding="utf-8").splitlines(), __doc__


def test_public_names_show_their_public_path():
    shown = {name: thing.__module__ for name, thing in callables() if "." not in name}
    assert {name: module for name, module in shown.items() if "._" in module} == {}
    assert repr(roster.RosterExhausted) == "<class 'roster.RosterExhausted'>"


def test_the_type_hints_of_public_classes_resolve():
    records = {name: thing for _, name, thing in exported() if attrs.has(thing) and name not in HANDED_OUT}
    hints = {
        name: get_type_hints(thing, localns={"BaseModel": pydantic.BaseModel})
        for name, thing in records.items()
    }
    assert hints["ExecutorState"]["exclusion"] == roster.Exclusion | None


def test_everything_public_has_a_docstring():
    assert [name for name, thing in callables() if not thing.__doc__ and not name.endswith("__")] == []


def test_optional_arguments_are_keyword_only():
    positional = {
        (name, each.name)
        for name, thing in callables()
        for each in parameters(thing) or ()
        if each.default is not each.empty
        and each.kind is not each.KEYWORD_ONLY
        and not (each.name == "message" and inspect.isclass(thing) and issubclass(thing, Exception))
    }
    assert positional == SUBJECTS


if __name__ == "__main__":
    PINNED.write_text(surface(), encoding="utf-8")
