"""What it means for the working tree to keep something of the release. Each function lists the breaks."""

import ast
import re
from typing import NamedTuple


def losses(old, new, where=""):
    """Where the JSON value ``new`` differs from ``old``, other than by further keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{where}/{key} is gone" for key in old if key not in new]
        return gone + [x for key in old if key in new for x in losses(old[key], new[key], f"{where}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [x for index in range(len(old)) for x in losses(old[index], new[index], f"{where}/{index}")]
    return [] if old == new else [f"{where} was {old!r}, and is {new!r}"]


class Entry(NamedTuple):
    """One name of a ``public_surface.txt``."""

    is_async: bool = False
    parameters: ast.arguments | None = None
    bases: frozenset = frozenset()


_LINE = re.compile(r" *(async )?(?:class )?(\w+)(\(.*\))?(?: is (.*))?")


def entries(surface):
    """The text of a ``public_surface.txt``, by dotted name."""
    found = {}
    for line in filter(None, surface.splitlines()):
        if line.startswith("["):
            module = line.strip("[]")
            continue
        if not line.startswith(" "):
            owner = module
        if line.startswith("    ."):
            found |= {owner + attribute: Entry() for attribute in line.split()}
            continue
        is_async, name, signature, bases = _LINE.fullmatch(line).groups()
        parameters = signature and ast.parse(f"def f{signature}: ...").body[0].args
        found[f"{owner}.{name}"] = Entry(
            bool(is_async), parameters, frozenset(re.findall(r"\w+", bases or ""))
        )
        if owner == module:
            owner = f"{module}.{name}"
    return found


def surface_breaks(old, new):
    """What a program written against the surface ``old`` could trip over in ``new``."""
    now = entries(new)
    return [f"{name}: {why}" for name, was in entries(old).items() for why in _breaks(was, now.get(name))]


def _breaks(old, new):
    if new is None:
        yield "it is gone"
        return
    if old.is_async != new.is_async:
        yield "it is now async" if new.is_async else "it is no longer async"
    for base in sorted(old.bases - new.bases):
        yield f"it is no longer a {base}"
    if old.parameters and not new.parameters:
        yield "it has lost its signature"
    elif old.parameters:
        yield from _call_breaks(old.parameters, new.parameters)


def _call_breaks(old, new):
    was, now = _defaults(old), _defaults(new)
    places = [each.arg for each in (*new.posonlyargs, *new.args)]
    for place, each in enumerate((*old.posonlyargs, *old.args)):
        if places[place : place + 1] != [each.arg]:
            yield f"{each.arg} is no longer argument {place + 1}"
    keywords = {each.arg for each in (*new.args, *new.kwonlyargs)}
    for each in (*old.args, *old.kwonlyargs):
        if each.arg not in keywords and not new.kwarg:
            yield f"{each.arg} is no longer a keyword"
    for name, default in now.items():
        if default is None and was.get(name, "new") is not None:
            yield f"{name} is now required"
        elif was.get(name) not in (None, default):
            yield f"the default of {name} was {was[name]}, and is {default}"
    if (old.vararg and not new.vararg) or (old.kwarg and not new.kwarg):
        yield "it no longer takes any number of arguments"


def _defaults(arguments):
    """Each parameter's default as source, or ``None`` for a required one."""
    positional = [*arguments.posonlyargs, *arguments.args]
    values = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    pairs = zip([*positional, *arguments.kwonlyargs], [*values, *arguments.kw_defaults], strict=True)
    return {each.arg: value and ast.unparse(value) for each, value in pairs}
