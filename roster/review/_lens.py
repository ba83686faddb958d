"""Lenses: the built-in ones, and the Markdown files that define them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from .._base.errors import ConfigError
from .._base.spelling import hint

BUILT_IN = ("correctness", "security", "test", "performance", "structure", "readability", "adversarial")

_NAME = re.compile(r"\w[\w.-]*")
_KEYS = ("files", "name", "description")
_SETTING = re.compile(r"([\w-]+)\s*:(.*)")
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|((?:[^,{]|\{[^}]*\}?)+))""")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def as_globs(globs: str | Iterable[str]) -> tuple[str, ...]:
    return (globs,) if isinstance(globs, str) else tuple(globs)


@attrs.frozen
class Lens:
    """One way of looking: a name, and a prompt that says what to look for.

    With ``files``, globs as in ``.gitignore``, a review shows it only the files that match.
    """

    name: str
    prompt: str = attrs.field(repr=False)
    files: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=as_globs)

    def __attrs_post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ConfigError(f"{self.name!r} cannot name a lens: use letters, digits, '-', '_' and '.'")
        if not self.prompt.strip():
            raise ConfigError(f"the lens {self.name} has no prompt: say what it should look for")
        matcher(self.files)


def built_in_lenses() -> dict[str, Lens]:
    folder = Path(__file__).with_name("lenses")
    return {
        name: read_lens(name, (folder / f"{name}.md").read_text("utf-8"), where=name) for name in BUILT_IN
    }


def choose_lenses(wanted: Iterable[str | Lens], known: dict[str, Lens]) -> tuple[Lens, ...]:
    """Look up the names among ``wanted``. Choosing none is an error, since nothing would be reviewed."""
    chosen: dict[str, Lens] = {}
    for item in [wanted] if isinstance(wanted, str | Lens) else wanted:
        lens = item if isinstance(item, Lens) else known.get(item.strip().lower())
        if lens is None:
            raise ConfigError(f'"{item}" is not a lens {hint(item, known)}')
        if chosen.setdefault(lens.name, lens) != lens:
            raise ConfigError(f"two different lenses are named {lens.name}")
    if not chosen:
        raise ConfigError("name at least one lens")
    return tuple(chosen.values())


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Whether a path matches ``.gitignore`` patterns, which may also have ``{a,b}`` choices."""
    patterns = [pattern for glob in globs for pattern in _expanded(glob.removeprefix("./"))]
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise ConfigError(f"a glob among {', '.join(patterns)} is not valid: {error}") from None


def _expanded(glob: str) -> list[str]:
    if not (found := _CHOICES.search(glob)):
        return [glob]
    before, after = glob[: found.start()], glob[found.end() :]
    return [each for choice in found[1].split(",") for each in _expanded(before + choice.strip() + after)]


def read_lens(name: str, text: str, *, where: str) -> Lens:
    """A Markdown file, with optional front matter, as a lens."""
    try:
        settings, body = _front_matter([line.rstrip() for line in text.lstrip().splitlines()])
        if settings.get("files") == []:
            raise ConfigError("files has no glob: give one, or remove the line")
        return Lens(name, "\n".join(body).strip(), files=settings.get("files", ()))
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _front_matter(lines: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    # Not YAML proper, in which the natural `files: *.sql` is an error.
    if lines and lines[0].lower().startswith("files:"):
        raise ConfigError("put the files: line between two --- lines")
    if not lines or lines[0] != "---":
        return {}, lines
    if "---" not in lines[1:]:
        raise ConfigError("the front matter has no closing --- line")
    end = lines.index("---", 1)
    settings: dict[str, list[str]] = {}
    values: list[str] | None = None
    for number, line in enumerate(lines[1:end], 2):
        text = re.sub(r"(^|\s)#.*", "", line).strip()
        if not text:
            continue
        if values is not None and (line[0].isspace() or text.startswith("- ") or text == "]"):
            values += _items(text.removeprefix("- "))
        elif not (setting := _SETTING.fullmatch(text)):
            raise ConfigError(f"line {number} should be like `files: *.sql, db/**`")
        elif (key := setting[1].lower()) not in _KEYS:
            raise ConfigError(f"{setting[1]} is not a setting of a lens {hint(key, _KEYS)}")
        else:
            values = settings.setdefault(key, [])
            values += _items(setting[2].strip())
    return settings, lines[end + 1 :]


def _items(text: str) -> list[str]:
    # A bracket with no partner belongs to a list over several lines, and `*.[ch]` keeps its own.
    if text.startswith("[") and (text.endswith("]") or "]" not in text):
        text = text[1:]
    if text.count("]") > text.count("["):
        text = text.removesuffix("]")
    return [item for found in _ITEM.findall(text) if (item := "".join(found).strip())]
