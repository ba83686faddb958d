"""How often the use that a change breaks is in the prompt: ``python -m benchmarks.broken_uses CLONE...``.

No model is asked, and nothing is written in a clone. Each case is one commit, made from a clone's ``HEAD``:

- A definition is altered: a function or constant is renamed, a function or constructor gets a parameter, or a
  type gets a field. It is used in one to eight other files. Its name is defined once and has four letters or
  more, or else several classes or modules define it, and the uses say whose they mean.
- Its uses are brought up to date in every file but one, which is drawn at random.
- The latest real edits of up to three other files come with it, to compete for the prompt.

A case is found if the prompt shows such a use under the forgotten file's heading. Definitions and uses are
told by the patterns below, which share nothing with the gatherer. Nothing is compiled, so now and then a
"use" is of another thing by the same name.
"""

import argparse
import random
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

import anyio

from roster import Executor, open_roster
from roster.review import Change, review
from roster.testing import ScriptedModel

TARGET = 0.9
MOST_USERS = 8
OTHER_EDITS = 3
LONGEST_OTHER_EDIT = 60

_TYPED_FUNCTION = r"^\s*(?:public|protected|internal) [\w<>\[\]?,. ]+ (\w+)\("
_C_FUNCTION = r"^\w[\w:<>*& ]*[ *&:](\w+)\([^;]*\{$"
_STRUCT = r"^(?:typedef )?struct (\w+) \{$"
_SCRIPT = {
    "function": r"^(?:export )?(?:async )?function (\w+)\(|^export const (\w+) = (?:async )?\("
    r"|^(?:\t|  )(?:public |static |async )*(\w+)\(.*\{$",
    "constant": r"^export const ([A-Z][A-Z\d_]+)\b",
    "class": r"^(?:export )?(?:default )?class (\w+)",
    "constructor": r"^\s+constructor\(",
}
#: For each language its suffixes, and patterns whose group is the name that a line defines.
LANGUAGES = {
    "Python": (
        "py",
        {
            "function": r"^\s*(?:async )?def (\w+)\(",
            "constant": r"^([A-Z][A-Z\d_]+)(?::.*)? = ",
            "class": r"^class (\w+)",
            "constructor": r"^    def __init__\(",
            "record": r"^class (\w+)\((?:\w+\.)?(?:BaseModel|NamedTuple|TypedDict)\):$",
        },
    ),
    "JavaScript": ("js mjs", _SCRIPT),
    "TypeScript": ("ts tsx", _SCRIPT),
    "Go": (
        "go",
        {
            "function": r"^func (?:\(.*?\) )?(\w+)\(",
            "constant": r"^const (\w+)\b",
            "record": r"^type (\w+) struct \{$",
        },
    ),
    "Java": (
        "java",
        {
            "function": _TYPED_FUNCTION,
            "constant": r"\bstatic final \S+ ([A-Z][A-Z\d_]+) =",
            "class": r"^public (?:final )?class (\w+)",
            "constructor": r"^\s+public ([A-Z]\w+)\(",
        },
    ),
    "Rust": (
        "rs",
        {
            "function": r"^\s*(?:pub\S* )?(?:async |const |unsafe )*fn (\w+)\(",
            "constant": r"^\s*pub\S* (?:const|static) ([A-Z][A-Z\d_]+):",
            "class": r"^impl(?:<.*?>)? (\w+)\S* \{$",
            "record": r"^pub\S* struct (\w+)(?:<.*>)? \{$",
        },
    ),
    "C": ("c h", {"function": _C_FUNCTION, "constant": r"^#define ([A-Z][A-Z\d_]+) ", "record": _STRUCT}),
    "C++": (
        "cc cpp h hpp",
        {
            "function": _C_FUNCTION,
            "constant": r"^(?:static |inline )*const(?:expr)? \S+ (\w+) =",
            "record": _STRUCT,
        },
    ),
    "C#": (
        "cs",
        {
            "function": _TYPED_FUNCTION,
            "constant": r"\bconst \S+ (\w+) =",
            "class": r"^\s*(?:public |internal |sealed )*class (\w+)",
            "constructor": r"^\s+public ([A-Z]\w+)\(",
        },
    ),
    "Ruby": (
        "rb",
        {
            "function": r"^\s*def (?:self\.)?(\w+)\(",
            "constant": r"^\s*([A-Z][A-Z\d_]+) += ",
            "class": r"^\s*class (\w+)",
            "constructor": r"^\s+def initialize\(",
        },
    ),
    "PHP": (
        "php",
        {
            "function": r"^\s*(?:public |protected |static )*function (\w+)\(",
            "constant": r"\bconst ([A-Z][A-Z\d_]+) =",
            "class": r"^(?:final )?class (\w+)",
            "constructor": r"^\s+public function __construct\(",
        },
    ),
}
FIELDS = {"Python": "    extra: int", "Go": "\tExtra int", "Rust": "    pub extra: i32,"}
PARAMETERS = {"Go": "extra int", "Rust": "extra: i32", "PHP": "$extra"} | dict.fromkeys(
    ("Java", "C", "C++", "C#"), "int extra"
)
#: What each alteration applies to, and what a use that it breaks looks like.
ALTERATIONS = {
    "renamed function": ("function", r"\b{}\("),
    "new parameter": ("function", r"\b{}\("),
    "new parameter of a shared name": ("member", r"\b{}\("),
    "renamed constant": ("constant", r"\b{}\b"),
    "new constructor parameter": ("constructor", r"\b{}(?:\.new|<[^()]*>)?\("),
    "new field": ("record", r"(?<!struct )(?<!-> )(?<!impl )(?<!for )(?<!\) )(?<!\*)\b{}(?:\(| ?\{{)"),
}
_NOT_CODE = re.compile(
    r"""^\s*(?:\*|/\*|>>>).*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|//.*|#(?:\s|$).*"""
)
_BLOCKS = re.compile(r'""".*?"""|^\s*/\*.*?\*/', re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Case:
    """``files`` are the altered texts. The ``lines`` of ``forgotten`` no longer fit the definition."""

    alteration: str
    name: str
    files: dict[str, str]
    forgotten: str
    lines: list[int]


class Project:
    """The files of a clone's main language, in a copy that shares its objects."""

    def __init__(self, clone: Path, folder: Path) -> None:
        subprocess.run(["git", "clone", "--quiet", "--bare", "--shared", clone, folder], check=True)
        self.folder = folder
        self.head = self.git("rev-parse", "HEAD").decode().strip()
        listed = (entry.split("\t") for entry in self.git("ls-tree", "-r", "HEAD").decode().splitlines())
        paths = [path for about, path in listed if about.startswith("100") and not path.startswith('"')]
        by_language = {
            language: [path for path in paths if path.rpartition(".")[2] in suffixes.split()]
            for language, (suffixes, _) in LANGUAGES.items()
        }
        self.language = max(by_language, key=lambda language: len(by_language[language]))
        self.texts = dict(self._read(by_language[self.language]))
        self._code = {path: _code_of(text) for path, text in self.texts.items()}
        self._having = defaultdict(set)
        for path, lines in self._code.items():
            for word in set(re.findall(r"\w+", "\n".join(lines))):
                self._having[word].add(path)

    def git(self, *arguments: str, input: bytes = b"") -> bytes:
        return subprocess.check_output(["git", "-C", self.folder, *arguments], input=input)

    def cases(self, chance: random.Random) -> Iterator[Case]:
        """The alterations in turn, each on definitions in a random order."""
        defined = self._definitions()
        of_each = [self._cases(alteration, defined, chance) for alteration in ALTERATIONS]
        return (case for cases in zip_longest(*of_each) for case in cases if case)

    def change(self, case: Case, chance: random.Random) -> Change:
        others = sorted(self.texts.keys() - {*case.files, case.forgotten})
        drawn = chance.sample(others, min(len(others), chance.randint(0, OTHER_EDITS)))
        before = {path: text for path in drawn if (text := self._before_last_edit(path))}
        after = {path: self.texts[path] for path in before} | case.files
        history = _commit(before, f"from {self.head}\n") + _commit(after)
        self.git("fast-import", "--quiet", "--force", input=history)
        return Change.from_git("refs/heads/broken-use", cwd=self.folder)

    def _read(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        output = self.git("cat-file", "--batch", input="".join(f"HEAD:{path}\n" for path in paths).encode())
        start = 0
        for path in paths:
            header = output[start : output.index(b"\n", start) + 1]
            start += len(header)
            if not header.endswith(b" missing\n"):
                size = int(header.split()[2])
                yield path, output[start : start + size].decode(errors="surrogateescape")
                start += size + 1

    def _definitions(self) -> dict[str, dict[str, list[tuple[str, int]]]]:
        """For each kind and name, the files and lines that define it. A constructor has its class's name."""
        patterns = {kind: re.compile(pattern) for kind, pattern in LANGUAGES[self.language][1].items()}
        defined, holders = defaultdict(lambda: defaultdict(list)), defaultdict(list)
        for path, lines in self._code.items():
            name_of_class = ""
            for index, line in enumerate(lines):
                for kind, pattern in patterns.items():
                    if found := len(line) < 300 and pattern.search(line):
                        name = found[found.lastindex] if found.lastindex else name_of_class
                        name_of_class = name if kind == "class" else name_of_class
                        defined[kind][name].append((path, index))
                        if kind == "function":
                            holder = Path(path).parent.name if self.language == "Go" else Path(path).stem
                            holders[name].append((name_of_class or holder, path, index))
        for name, places in holders.items():
            for holder, path, index in places if len({place[0] for place in places}) > 1 else ():
                defined["member"][f"{holder}.{name}"].append((path, index))
        return defined

    def _cases(self, alteration: str, defined: dict, chance: random.Random) -> Iterator[Case]:
        kind, form = ALTERATIONS[alteration]
        names = sorted(name for name, places in defined[kind].items() if len(places) == 1 and len(name) >= 4)
        for whole in chance.sample(names, len(names)):
            [(home, index)], name = defined[kind][whole], whole.rpartition(".")[2]
            use = re.compile(form.format(r"(?:\.|::)".join(map(re.escape, whole.split(".")))))
            having = [self._having[word] for word in re.findall(r"\w+", whole)]
            uses = {
                path: lines
                for path in set.intersection(*having)
                if (
                    lines := [
                        at for at, line in enumerate(self._code[path]) if name in line and use.search(line)
                    ]
                )
            }
            if 1 <= len(users := sorted(uses.keys() - {home})) <= MOST_USERS:
                lines = uses.pop(forgotten := chance.choice(users))
                files = {path: self.texts[path].split("\n") for path in {*uses, home}}
                for path, places in uses.items():
                    for at in (at for at in places if (path, at) != (home, index)):
                        files[path][at] = use.sub(partial(_updated, alteration), files[path][at])
                files[home][index] = self._altered(files[home][index], name, alteration)
                texts = {path: "\n".join(lines) for path, lines in files.items()}
                yield Case(alteration, name, texts, forgotten, [at + 1 for at in lines])

    def _altered(self, line: str, name: str, alteration: str) -> str:
        if alteration.startswith("renamed"):
            return re.sub(rf"\b{name}\b", f"{name}2", line, count=1)
        if alteration == "new field":
            return f"{line}\n{FIELDS.get(self.language, '  int extra;')}"
        opening = line.index("(", max(0, line.find(name)))
        receiver = re.match(r"(?:&?(?:mut )?self|cls)\b(?:, )?", line[opening + 1 :])
        start = opening + 1 + (receiver.end() if receiver else 0)
        before = ", " if receiver and not receiver[0].endswith(" ") else ""
        after = "" if before or line[start:].startswith(")") else ", "
        return line[:start] + before + PARAMETERS.get(self.language, "extra") + after + line[start:]

    def _before_last_edit(self, path: str) -> str | None:
        shown = self.git(
            "log", "-1", "--no-merges", "--format=%H", "--numstat", self.head, "--", path
        ).split()
        if len(shown) < 3 or not shown[1].isdigit() or int(shown[1]) + int(shown[2]) > LONGEST_OTHER_EDIT:
            return None
        blob = self.git("cat-file", "--batch", input=shown[0] + f"^:{path}\n".encode())
        return blob.partition(b"\n")[2][:-1].decode(errors="surrogateescape")


def _code_of(text: str) -> list[str]:
    text = _BLOCKS.sub(lambda block: "\n" * block[0].count("\n"), text)
    return [_NOT_CODE.sub("", line).rstrip() for line in text.split("\n")]


def _updated(alteration: str, use: re.Match[str]) -> str:
    if alteration.startswith("renamed"):
        return re.sub(r"\w+", r"\g<0>2", use[0], count=1)
    return f"{use[0]}extra, "


def _commit(files: dict[str, str], parent: str = "") -> bytes:
    """A commit as ``git fast-import`` reads it."""
    head = f"commit refs/heads/broken-use\ncommitter roster <roster@localhost> 0 +0000\ndata 0\n{parent}"
    pieces = [head.encode()]
    for path, text in files.items():
        data = text.encode(errors="surrogateescape")
        pieces += [f"M 100644 inline {path}\ndata {len(data)}\n".encode(), data, b"\n"]
    return b"".join(pieces)


async def prompts_for(change: Change, **options: object) -> str:
    """All that one lens is sent. The scripted model only listens."""
    model = ScriptedModel({"findings": []})
    async with open_roster([Executor("listener", model, roles={"reviewer"})]) as roster:
        await review(change, roster, lenses=["correctness"], **options)
    return "\n".join(message.text for request in model.requests for message in request.messages)


def shows(prompts: str, case: Case) -> bool:
    pages = re.findall(rf"^=== {re.escape(case.forgotten)} .*\n((?:(?!=== ).*\n)*)", prompts, re.MULTILINE)
    rows = re.findall(rf"^(\d+) .*\b{case.name}\b", "".join(pages), re.MULTILINE)
    return not set(case.lines).isdisjoint(map(int, rows))


def measure(clone: Path, count: int, seed: int) -> Counter[str]:
    """Print the clone's misses and its score."""
    tally, chance = Counter[str](), random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(clone, Path(folder))
        for case in list(islice(project.cases(chance), count)):
            change = project.change(case, chance)
            gathered = anyio.run(prompts_for, change)
            alone = anyio.run(partial(prompts_for, change, context="diff"))
            tally.update(cases=1, found=shows(gathered, case), size=len(gathered))
            tally.update(found_alone=shows(alone, case), size_alone=len(alone))
            if not shows(gathered, case):
                print(f"  missed: {case.alteration}, {case.name}, in {case.forgotten}:{case.lines[0]}")
    print(
        f"{clone} at {project.head[:7]}, {project.language}: {tally['found']} of {tally['cases']}", flush=True
    )
    return tally


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clones", metavar="CLONE", type=Path, nargs="+")
    parser.add_argument("--cases", type=int, default=20, help="for each clone (default: 20)")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args(arguments)
    total = sum((measure(clone, asked.cases, asked.seed) for clone in asked.clones), Counter[str]())
    if not total["cases"]:
        parser.error("no definition in these clones is used in another file")
    print(
        f"In the prompt: {total['found']} of {total['cases']} ({total['found'] / total['cases']:.0%}; "
        f"the target is {TARGET:.0%}). With the diff alone: {total['found_alone']}. "
        f"Prompts are {total['size'] / total['size_alone']:.2f} times as long."
    )
    return int(total["found"] < TARGET * total["cases"])


if __name__ == "__main__":
    raise SystemExit(main())
