import json
import re

import attrs
import jsonschema
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from roster.models import Usage
from roster.review import Call, Finding, Place, Report, ReviewedFile
from roster.review._formats import FORMATS, render
from tests.support import needs

DEFECT = Finding(
    path="src/a b,c.py",
    line=12,
    quote="    return totl",
    severity="critical",
    title="Undefined name `totl`",
    detail="It fails 100% of the time.",
    lenses=("correctness",),
    executors=("qwen",),
    blocking=True,
    verification="confirmed",
    verifier="claude",
    fingerprint="0123abcd",
)
REPORT = Report(
    files=(
        ReviewedFile(path="src/a b,c.py", reviewed=True),
        ReviewedFile(path="huge.sql", reason="a line is too long"),
        ReviewedFile(path="logo.png", reason="binary", skipped=True),
    ),
    calls=(
        Call(
            role="reviewer",
            lens="correctness",
            executor="qwen",
            independent=True,
            usage=Usage(input_tokens=1200),
        ),
        Call(role="verifier", executor="claude", independent=False, because="it wrote the change"),
        Call(role="reviewer", lens="security", executor="broken", outcome="failed"),
    ),
    findings=(
        attrs.evolve(DEFECT, title="Imagined", verification="refuted", blocking=False),
        Finding(path="../far", line=0, quote="", severity="warning", title="Elsewhere", in_diff=False),
        DEFECT,
    ),
    gaps=("The security lens failed",),
    notes=("Add a model to see more",),
    authors=("claude",),
)
FOR_PEOPLE = [format for format in FORMATS if format not in ("json", "codequality")]


def test_the_text_report_leads_with_what_blocks_and_ends_with_the_verdict():
    assert render(REPORT).splitlines() == [
        "critical  Undefined name `totl`",
        "          src/a b,c.py:12",
        "          | return totl",
        "          It fails 100% of the time.",
        "          correctness · qwen · confirmed by claude · 0123abcd",
        "",
        "warning   Elsewhere",
        "          ../far",
        "          quotes no real code · does not block",
        "",
        "Not reviewed",
        "  The security lens failed",
        "  huge.sql: a line is too long",
        "",
        "Skipped",
        "  logo.png: binary",
        "",
        "Reviewed by",
        "  claude (verifier), NOT independent: it wrote the change",
        "  qwen (reviewer: correctness), independent of claude",
        "",
        "Spent",
        "  3 calls, 1,200 tokens in and 0 out",
        "",
        "Notes",
        "  Add a model to see more",
        "",
        "FAIL  2 findings (1 critical, 1 warning), 1 blocking; 1 refuted. 1 of 3 files reviewed, 1 skipped;",
        "      the review is incomplete.",
    ]


def test_a_command_to_copy_is_not_wrapped():
    assert "`roster init`" in render(Report(notes=("x" * 28 + " `roster init`",)), width=40)


def test_colour_adds_nothing_but_colour():
    coloured = render(REPORT, color=True, width=60)
    assert "\x1b[1;31mFAIL" in coloured
    assert re.sub(r"\x1b\[[0-9;]+m", "", coloured) == render(REPORT, width=60)


@pytest.mark.parametrize("format", FOR_PEOPLE)
def test_each_format_says_who_reviewed_and_what_was_left_out(format):
    output = render(REPORT, format)
    for said in (
        "independent of claude",
        "NOT independent",
        "security lens failed",
        "huge.sql",
        "Add a model",
    ):
        assert said in output
    assert "broken" not in output
    assert "Imagined" not in output


@pytest.mark.parametrize("format", ["text", "markdown", "github"])
def test_a_review_that_did_not_happen_never_says_no_findings(format):
    output = render(Report(files=(ReviewedFile(path="a", reason="the key is wrong"),)), format)
    assert "Nothing was reviewed" in output
    assert "no findings" not in output.lower()


def test_independence_is_not_claimed_when_no_author_was_named():
    assert "qwen (reviewer: correctness), independence unknown" in render(attrs.evolve(REPORT, authors=()))


def test_annotations_point_at_the_line_and_only_what_blocks_is_an_error():
    assert render(REPORT, "github").splitlines()[2:] == [
        "::error file=src/a b%2Cc.py,line=12,title=critical%3A Undefined name `totl`::Undefined name `totl`"
        "%0AIt fails 100%25 of the time.%0Acorrectness · qwen · confirmed by claude",
        "::warning title=warning%3A Elsewhere::Elsewhere%0Aquotes no real code · does not block",
    ]


def test_sarif_has_the_place_the_fingerprint_and_the_incompleteness():
    [run] = json.loads(render(REPORT, "sarif"))["runs"]
    result = run["results"][0]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "src/a%20b%2Cc.py"},
        "region": {"startLine": 12, "startColumn": 1, "endLine": 12, "endColumn": 16},
    }
    assert result["level"] == "error"
    assert result["partialFingerprints"] == {"roster/v1": "0123abcd", "primaryLocationLineHash": "0123abcd:1"}
    [invocation] = run["invocations"]
    assert invocation["executionSuccessful"] is False
    assert [notice["level"] for notice in invocation["toolExecutionNotifications"]].count("error") == 2


def test_sarif_has_what_code_scanning_reads_and_no_known_finding():
    hole = attrs.evolve(DEFECT, lenses=("security",), quote="run(\n    '😀')", column=5, fingerprint="a" * 24)
    reworded = attrs.evolve(hole, quote="run()", fingerprint="a" * 12 + "b" * 12)
    known = attrs.evolve(DEFECT, known="dismissed", blocking=False)
    [run] = json.loads(render(Report(findings=(hole, reworded, known)), "sarif"))["runs"]
    [rule] = run["tool"]["driver"]["rules"]
    assert rule["fullDescription"]["text"] and rule["help"]["text"]
    assert rule["properties"] == {"tags": ["security"], "security-severity": "9.1"}
    regions = [each["locations"][0]["physicalLocation"]["region"] for each in run["results"]]
    assert [tuple(each.values()) for each in regions] == [(12, 5, 13, 10), (12, 5, 12, 10)]
    hashes = [each["partialFingerprints"]["primaryLocationLineHash"] for each in run["results"]]
    assert hashes == ["aaaaaaaaaaa:1", "aaaaaaaaaaa:2"]


def test_annotations_say_how_many_more_there_are_than_github_shows():
    advice = attrs.evolve(DEFECT, severity="info", blocking=False, detail="x" * 9000)
    assert "more finding" not in render(Report(findings=(DEFECT,) * 10 + (advice,) * 9), "github")
    first, *rest = render(Report(findings=(DEFECT,) * 12 + (advice,) * 10), "github").splitlines()
    assert ("3 more findings" in first, len(rest), max(map(len, rest)) < 4096) == (True, 22, True)


def test_code_quality_has_each_finding_and_what_was_not_reviewed():
    issues = json.loads(render(REPORT, "codequality"))
    assert [(each["check_name"], each["severity"], each["location"]["path"]) for each in issues] == [
        ("roster/not-reviewed", "major", "."),
        ("roster/not-reviewed", "major", "."),
        ("roster/correctness", "critical", "src/a b,c.py"),
        ("roster/review", "minor", "."),
    ]
    assert issues[2]["description"] == "Undefined name `totl` — It fails 100% of the time."
    assert len({each["fingerprint"] for each in issues}) == 4


def test_a_comment_fits_githubs_limit_and_says_what_it_left_out():
    comment = render(attrs.evolve(REPORT, findings=(DEFECT,) * 2000, gaps=("A gap " * 500,) * 99), "markdown")
    assert len(comment) < 65_536
    assert re.search(r"and 1,\d+ more", comment)
    assert "Reviewed by" in comment


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="use text, json"):
        render(REPORT, "xml")


PIECES = [
    *(
        "\n",
        "\r",
        " ",
        "    ",
        "\x1b[2J",
        "\x9b",
        "\u202e",
        "\u2028",
        "\0",
        "\udc80",
        "\xa0",
        "x" * 90,
        "\\",
        "%0A",
    ),
    *(
        "::error::x",
        "##[error]x",
        "@everyone",
        "#12",
        "<img src=x>",
        "<!--",
        "[a](http://x)",
        "![a](b)",
        "&#64;x",
    ),
    *(
        "`",
        "``",
        "```",
        "~~~",
        "~~a~~",
        "**a**",
        "_a_",
        "# a",
        "- a",
        "1. a",
        "12) a",
        "> a",
        "---",
        "===",
        "{0}",
    ),
]
hostile = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def saying(text):
    fields = dict.fromkeys(("path", "quote", "title", "detail", "verification_reason"), text)
    return Report(
        files=(ReviewedFile(path=text, reason=text), ReviewedFile(path=text, reason=text, skipped=True)),
        calls=(Call(role="reviewer", lens=text, executor=text, independent=False, because=text),),
        findings=(attrs.evolve(DEFECT, **fields, lenses=(text,), verification="unverified"),),
        gaps=(text,),
        notes=(text,),
    )


@given(hostile)
def test_hostile_text_reaches_no_terminal_and_no_ci_runner(text):
    for format in FORMATS:
        output = render(saying(text), format)
        assert not re.search("[\0-\t\x0b-\x1f\x7f-\x9f\u2028\u202e\ud800-\udfff]|##\\[", output)
        commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
        assert len(commands) == (3 if format == "github" else 0)
    assert json.loads(render(saying(text), "json"))["notes"] == [text]


@settings(max_examples=150)
@given(hostile)
@example("` ` `<img src=x>`")
def test_hostile_text_is_only_text_in_markdown(text):
    blocks = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render(saying(text), "markdown"))
    )
    opened = [block.tag for block in blocks if block.nesting >= 0 and block.tag not in ("", "p")]
    quote = ["code"] if text.strip() else []
    section = ["h3", "ul", "li"]
    assert opened == ["h2", *section, "li", "h3", *quote, *section * 3]
    for span in (span for block in blocks for span in block.children or ()):
        assert span.type in ("text", "code_inline")
        assert span.type == "code_inline" or not re.search(r"@\w|#\d", span.content)


def test_sarif_is_valid_by_the_schema():
    schema = json.loads(needs.shared("sarif-schema-2.1.0.json").read_text())
    validator = jsonschema.validators.validator_for(schema)(schema)
    for report in (Report(), REPORT, saying("".join(PIECES))):
        validator.validate(json.loads(render(report, "sarif")))


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_people_get_all_that_blocks_with_its_fix_and_five_pieces_of_advice(format):
    also_at = (Place(path="other.py", line=7, quote="totl"),)
    blocking = [
        attrs.evolve(DEFECT, title=f"Bug {n}", suggestion="return total", also_at=also_at) for n in range(7)
    ]
    advice = [Finding(path="a.py", line=n, quote="", severity="info", title=f"Advice {n}") for n in range(8)]
    known = attrs.evolve(DEFECT, title="Known", blocking=False, known="baseline")
    report = Report(findings=(known, *advice, *blocking))
    page = render(report, format)
    assert re.findall(r"Bug|Advice|Known", page) == ["Bug"] * 7 + ["Advice"] * 5
    assert all(
        text in page for text in ("+ return total", "Also at other.py:7", "4 more (1 critical, 3 info)")
    )
    assert len(json.loads(render(report, "json"))["findings"]) == 16
