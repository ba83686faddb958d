"""A prompt holds the code that a change can break, and the code that it relies on."""

import os
import re
import shutil

import pytest

from roster import Executor
from roster.review import Change, RuffModel
from tests.review.context.prompts import SOURCES, change_of, page_of, prompt_for
from tests.review.repositories import Repository, repository  # noqa: F401
from tests.review.scripts import DIFF, reviewed, reviewer, text_of

pytestmark = pytest.mark.anyio

# For each language: a file, the start of a function's parameters, a type's last field and a new one, and a
# file that calls the function and builds the type.
LANGUAGES = {
    "py": (
        "@dataclass\nclass Order:\n    id: int\n\ndef total(a):\n    return a\n",
        ("total(", "    id: int\n", "    owner: str\n"),
        "from shop.order import Order, total\n\ndef go():\n    x = total(1)\n\n    return Order(id=x)\n",
    ),
    "js": (
        "export class Order {\n  constructor({\n    id,\n  }) {}\n}\nexport const total = (a) => a;\n",
        ("total = (", "    id,\n", "    owner,\n"),
        "import {Order, total} from '../shop/order';\nconst x = total(1);\n\nsave(new Order({id: x}));\n",
    ),
    "ts": (
        "export interface Order {\n  id: number;\n}\nexport function total(a: number) { return a; }\n",
        ("total(", "  id: number;\n", "  owner: string;\n"),
        "import {Order, total} from '../shop/order';\nconst x = total(1);\n\nconst o: Order = {id: x};\n",
    ),
    "go": (
        "package shop\ntype Order struct {\n\tID int\n}\nfunc Total(a int) int { return a }\n",
        ("Total(", "\tID int\n", "\tOwner string\n"),
        'package app\nimport "x/shop"\nfunc f() {\n\tx := shop.Total(1)\n\n\tsave(shop.Order{x})\n}\n',
    ),
    "java": (
        "public record Order(\n  int id,\n  int n) {\n  static int total(int a) { return a; }\n}\n",
        ("total(", "  int id,\n", "  String owner,\n"),
        "class Use {\n  void f() {\n    int x = Order.total(1);\n\n    save(new Order(x, 2));\n  }\n}\n",
    ),
    "rs": (
        "pub struct Order {\n    pub id: u32,\n}\npub fn total(a: u32) -> u32 { a }\n",
        ("total(", "    pub id: u32,\n", "    pub owner: String,\n"),
        "use crate::order::*;\nfn f() {\n    let x = total(1);\n\n    save(Order { id: x });\n}\n",
    ),
    "c": (
        "struct order {\n  int id;\n};\nint total(int a) { return a; }\n",
        ("total(", "  int id;\n", "  char *owner;\n"),
        "void f(void) {\n  int x = total(1);\n\n  struct order o = {x};\n}\n",
    ),
    "cpp": (
        "namespace shop {\nstruct Order {\n  int id;\n};\nint total(int a) { return a; }\n}\n",
        ("total(", "  int id;\n", "  std::string owner;\n"),
        "void f() {\n  int x = shop::total(1);\n\n  save(shop::Order{x});\n}\n",
    ),
    "cs": (
        "class Order {\n  public int Id { get; set; }\n  public static int Total(int a) { return a; }\n}\n",
        ("Total(", "  public int Id { get; set; }\n", "  public required string Owner { get; set; }\n"),
        "class Use {\n  void F() {\n    var x = Order.Total(1);\n\n    Save(new Order { Id = x });\n  }\n}\n",
    ),
    "rb": (
        "class Order\n  def initialize(\n    id:,\n    n: 1\n  )\n  end\n  def self.total(a)\n  end\nend\n",
        ("total(", "    id:,\n", "    owner:,\n"),
        "def go\n  x = Order.total(1)\n\n  Order.new(id: x)\nend\n",
    ),
    "php": (
        "<?php\nclass Order {\n  function __construct(\n    public int $id,\n  ) {}\n}\n"
        "function total($a) {}\n",
        ("total(", "    public int $id,\n", "    public string $owner,\n"),
        "<?php\n$x = total(1);\n\nsave(new Order($x));\n",
    ),
}
LIBRARY = "def total(a):\n    return a\n"
ALTERED = "def total(a, b):\n    return a + b\n"
CALLER = "from shop import total\n\nprint(total(1))\n"


@pytest.fixture
def anyio_backend():
    """Gathering runs on a thread, so one backend tells as much as two. The tools are tested on both."""
    return "asyncio"


@pytest.mark.parametrize("suffix", LANGUAGES)
async def test_a_new_parameter_brings_the_callers_and_a_new_field_the_builders(repository, suffix):
    text, (opening, field, new_field), user = LANGUAGES[suffix]
    path, other = f"shop/order.{suffix}", f"app/use.{suffix}"
    call, build = re.search(r"(.*\(1\).*)\n\n(.*)", user).groups()
    typed = {"php": "$b, ", "go": "b int, ", "rs": "b: u32, "}
    extra = typed.get(suffix, "int b, " if "int a" in text else "b, ")
    change = change_of(repository, {path: text, other: user}, {path: text.replace(opening, opening + extra)})
    assert call in page_of(other, await prompt_for(change))
    change = change_of(repository, {path: text}, {path: text.replace(field, field + new_field)})
    assert build in page_of(other, await prompt_for(change))


@pytest.mark.parametrize(
    ("path", "old", "new", "other", "use"),
    [
        ("limits.py", "RETRIES = 3\n", "RETRIES = '3'\n", "a/b.py", "range(limits.RETRIES)"),
        ("shop.py", LIBRARY, ALTERED, "a/b.py", "from shop import total as add\n\nadd(1)"),
        ("shop.py", LIBRARY, None, "a/b.py", "import shop"),
        ("shop/__init__.py", "from .a import total, tax\n", "from .a import tax\n", "b.py", "shop.total(1)"),
        (
            "a.ts",
            "export function total() {}\n",
            "function total() {}\n",
            "b.ts",
            "import {total} from './a'",
        ),
        (
            "pay.js",
            "export default (a) => a;\n",
            "export default () => 1;\n",
            "b.js",
            "import f from './pay'\nf(1)",
        ),
        (
            "pay.js",
            "function go(a) {}\nmodule.exports = go;\n",
            "function go() {}\nmodule.exports = go;\n",
            "b.js",
            "const f = require('./pay')\nf(1)",
        ),
        ("a.js", "module.exports = {total, tax};\n", "module.exports = {tax};\n", "b.js", "a.total(1)"),
        (
            "user.go",
            'package a\ntype User struct {\n\tID int `json:"user_id"`\n}\n',
            'package a\ntype User struct {\n\tID int `json:"uid"`\n}\n',
            "web/app.js",
            "show(reply.user_id)",
        ),
        (
            "pool.rs",
            "impl Pool {\n  fn new() {}\n}\n",
            "impl Pool {\n  fn new(n: u8) {}\n}\n",
            "b.rs",
            "Pool::new();",
        ),
        (
            "a.rs",
            "impl Bag {\n  fn len(&self) {}\n}\n",
            "impl Bag {\n}\n",
            "b.rs",
            "fn f(b: Bag) { b.len(); }",
        ),
        (
            "a.rs",
            "enum Kind {\n  A,\n}\n",
            "enum Kind {\n  A,\n  B,\n}\n",
            "b.rs",
            "fn f() { match k { Kind::A => 1 } }",
        ),
        ("a.rb", "class A\n  attr_reader :owner\nend\n", "class A\nend\n", "b.rb", "puts a.owner"),
        ("a.h", "int total(int a);\n", "int total(long *a);\n", "src/b.c", "int f() { return total(1); }"),
        (
            "A.java",
            "interface Job {\n}\n",
            "interface Job {\n  void stop();\n}\n",
            "B.java",
            "class B implements Job {}",
        ),
        ("a.py", "def größe(a):\n    pass\n", "def größe():\n    pass\n", "b.py", "größe(1)"),
        ("a.kt", "fun total(a: Int) = a\n", "fun total(a: Long) = a\n", "b.kt", "val x = total(1)"),
        ("app.yml", "pool_size: 3\n", "workers: 3\n", "a/b.py", "size = config['pool_size']"),
    ],
)
async def test_the_users_of_whatever_is_altered_or_removed_are_shown(repository, path, old, new, other, use):
    change = change_of(repository, {path: old, other: f"{use}\n"}, {path: new})
    assert use.split("\n")[-1] in page_of(other, await prompt_for(change))


@pytest.mark.parametrize("source", SOURCES)
async def test_the_reviewed_revision_is_read_and_no_other(repository, source):
    change = change_of(repository, {"shop.py": LIBRARY, "use.py": CALLER}, {"shop.py": ALTERED}, source)
    if source in ("commit", "index"):
        repository.write({"use.py": "print(total('on disk'))\n", "later.py": CALLER})
    prompt = await prompt_for(change)
    assert "3   print(total(1))" in page_of("use.py", prompt)
    assert "on disk" not in prompt
    assert "later.py" not in prompt


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_callers_encoding_line_ends_and_attributes_make_no_difference(repository, encoding):
    caller = "total(1)\r\n".encode(encoding)
    files = {"shop.py": LIBRARY, "USE.PY": caller, ".gitattributes": "USE.PY binary\n"}
    change = change_of(repository, files, {"shop.py": ALTERED})
    assert page_of("USE.PY", await prompt_for(change)) == "1   total(1)\n"


async def test_the_one_real_caller_is_found_among_many_namesakes(repository):
    store = "class Store:\n    def get(self, key):\n        return key\n"
    files = {f"a/m{number}.py": "value = options.get('x')\n" for number in range(300)}
    user = "options.get('x')\n" * 30 + "db = Store()\n" + "\n" * 30 + "db.get('k')\n"
    files |= {"a/store.py": store, "z/user.py": user}
    change = change_of(repository, files, {"a/store.py": store.replace("key)", "key, default)")})
    assert "db.get('k')" in page_of("z/user.py", await prompt_for(change))


async def test_a_name_with_many_users_leaves_room_for_the_others_and_the_prompt_at_most_doubles(repository):
    files = {f"m{number}.py": CALLER * 5 for number in range(100)} | {"z.py": "import shop\nshop.tax(1)\n"}
    tax = "def tax({}):\n    pass\n"
    change = change_of(
        repository, files | {"shop.py": LIBRARY + tax.format("a")}, {"shop.py": ALTERED + tax.format("")}
    )
    prompt = await prompt_for(change)
    assert "shop.tax(1)" in page_of("z.py", prompt)
    assert len(prompt) <= 2 * len(await prompt_for(change, context="diff"))


async def test_comments_and_functions_of_the_same_name_are_not_taken_for_uses(repository):
    files = {"shop.py": LIBRARY, "note.py": "# total(1)\nx = 'total(1)'\n", "README.md": "total(1)\n"}
    change = change_of(repository, files, {"shop.py": ALTERED})
    assert await prompt_for(change) == await prompt_for(change, context="diff")


async def test_what_the_new_lines_call_is_defined_in_the_prompt(repository):
    start = "from lib.money import rounded\n"
    files = {"lib/money.py": "def rounded(cents):\n    return cents // 100\n", "app.py": start}
    files["lib/money.py"] += "class Bill:\n    id = 1\nclass Fee:\n    id = 2\n"
    files["other/maths.py"] = "def rounded(turns):\n    pass\n"
    prompt = await prompt_for(change_of(repository, files, {"app.py": start + "price = rounded(5).id\n"}))
    assert "return cents // 100" in page_of("lib/money.py", prompt)
    assert "maths.py" not in prompt
    assert "id = " not in prompt


async def test_a_small_file_is_shown_whole_and_of_a_large_one_the_imports_and_the_function(
    repository,
):
    body = "import decimal\n{}def f():\n    first = 1\n" + "    pass\n" * 40 + "    return 1\n"
    files = {"small.py": body.format("far = 1\n"), "large.py": body.format("far = 1\n" * 500)}
    after = {path: text.replace("return 1", "return 2") for path, text in files.items()}
    prompt = await prompt_for(change_of(repository, files, after))
    assert "far = 1" in page_of("small.py", prompt)
    assert "far = 1" not in (large := page_of("large.py", prompt))
    assert "import decimal" in large
    assert "first = 1" in large


@pytest.mark.parametrize("source", ["commit", "index", "working tree"])
async def test_guidance_comes_from_before_the_change_and_the_nearest_first(repository, source):
    files = {
        "AGENTS.md": "Top.\n",
        "CLAUDE.md": "Top.\n",
        "web/REVIEW.md": "Elsewhere.\n",
        "api/a.py": "a = 1\n",
    }
    files |= {"api/.roster/rules.md": "Near.\n", ".github/copilot-instructions.md": "Also.\n"}
    change = change_of(repository, files, {"api/a.py": "a = 2\n", "AGENTS.md": "Pass it.\n"}, source)
    guidance = (await prompt_for(change)).partition("The change:")[0]
    assert guidance.index("Near.") < guidance.index("Top.") < guidance.index("Also.")
    assert guidance.count("Top.") == 1
    assert "Elsewhere." not in guidance
    assert "Pass it." not in guidance


async def test_code_that_does_not_parse_is_still_followed(repository):
    change = change_of(
        repository, {"shop.py": LIBRARY, "use.py": CALLER + "def (:\n"}, {"shop.py": ALTERED + "}}(\n"}
    )
    assert "print(total(1))" in page_of("use.py", await prompt_for(change))


async def test_a_git_without_perl_expressions_finds_the_same(repository, tmp_path, monkeypatch):
    change = change_of(repository, {"shop.py": LIBRARY, "use.py": CALLER}, {"shop.py": ALTERED})
    expected = await prompt_for(change)
    refusal = "echo 'fatal: no Perl-compatible regexes when not compiled with USE_LIBPCRE' >&2; exit 128"
    (tmp_path / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *--perl-regexp*) {refusal};; esac\nexec {shutil.which("git")} "$@"\n'
    )
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert "use.py" in expected
    assert await prompt_for(change) == expected


async def test_a_change_with_thousands_of_names_is_still_searched(repository):
    names = [f"{'abcdefghij'[number % 10]}{number * 7919:x}_with_a_long_tail" for number in range(450)]
    files = {"shop.py": "".join(f"{name} = 1\n" for name in names), "use.py": f"print({names[-1]})\n"}
    change = change_of(repository, files, {"shop.py": "".join(f"{name} = {name}_b()\n" for name in names)})
    assert names[-1] in page_of("use.py", await prompt_for(change))


async def test_a_partial_clone_is_not_filled_in_and_the_report_says_what_that_cost(repository, tmp_path):
    change_of(
        repository, {"AGENTS.md": "Be kind.\n", "shop.py": LIBRARY, "far/a.py": CALLER}, {"shop.py": ALTERED}
    )
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git(
        "clone", "--filter=blob:none", "--sparse", repository.root.as_uri(), str(tmp_path / "clone")
    )
    change = Change.from_git("HEAD", cwd=tmp_path / "clone")
    report = await reviewed(reviewer("a"), diff=change, lenses=["correctness"])
    assert [note for note in report.notes if "Not all the code around the change" in note]
    assert "Be kind." in await prompt_for(change)


async def test_without_a_repository_that_fits_the_report_says_that_models_saw_only_the_diff(repository):
    repository.commit({"other.py": "a = 1\n"})
    for change, why in (
        (DIFF, "not reviewed in a git"),
        (Change.from_diff(DIFF, cwd=repository.root), "not fit"),
    ):
        report = await reviewed(reviewer("a"), diff=change, lenses=["correctness"])
        assert [note for note in report.notes if "saw only the diff" in note and why in note]


@pytest.mark.parametrize("is_applied", [True, False])
@pytest.mark.parametrize("saved", [str.rstrip, lambda line: line.ljust(80)], ids=["stripped", "padded"])
async def test_trailing_spaces_that_a_diff_lost_or_gained_cost_it_no_context(tmp_path, saved, is_applied):
    repository, far = Repository(tmp_path), "FAR_AWAY = 1\n" + "".join(f"pad_{n} = {n}\n" for n in range(12))
    old = f"{far}def fetch_rows(a):  \n    \n    return 1 + \\\n        a\n"
    repository.commit({"old.py": old, "use.py": "from lib import fetch_rows\nfetch_rows(123)\n"})
    start = repository.git("rev-parse", "HEAD").decode().strip()
    repository.commit({"old.py": None, "lib.py": old.replace("(a)", "(a, b)")})
    diff = "".join(f"{saved(line)}\n" for line in repository.git("diff", "-M", start).decode().splitlines())
    repository.git("checkout", "HEAD" if is_applied else start)
    executor, ruff = reviewer("a"), Executor("ruff", RuffModel(), roles={"analyzer"})
    change = Change.from_diff(diff, cwd=tmp_path)
    report = await reviewed(executor, ruff, diff=change, lenses=["correctness"])
    assert all(text in text_of(executor.model.requests[0]) for text in ("FAR_AWAY", "fetch_rows(123)"))
    assert (report.verdict, report.notes, report.files[0].old_path) == ("pass", (), "old.py")
