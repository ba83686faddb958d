"""Known shapes of secrets: finding them, and masking them before text leaves the machine.

A mask never spans a line, and covers only characters that a key is made of, so code cannot hide under one.
"""

from __future__ import annotations

import hashlib
import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from ._report import Severity

MASK_START = "[masked "


class Secret(NamedTuple):
    """A span of text. With no ``severity`` it is masked, but is no finding of its own."""

    start: int
    end: int
    kind: str
    severity: Severity | None


class _Shape(NamedTuple):
    kind: str
    #: The pattern runs only on the lines that have one of these, which is many times faster.
    signs: tuple[str, ...]
    pattern: str
    severity: Severity = "critical"


_PASSWORD = "password in a URL"
_SHAPES = (
    _Shape("AWS access key", ("AKIA", "ASIA"), r"(A[KS]IA[A-Z0-9]{16})(?![A-Za-z0-9])"),
    _Shape(
        "AWS secret key",
        ("ecret", "ECRET"),
        r"""(?i:(?:aws_?secret_?(?:access_?)?|secret_?access_?)key)"""
        r"""["' ]{0,3}[=:]["' ]{0,3}([\w/+]{40})(?![\w(])""",
    ),
    _Shape("GitHub token", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"(gh[pousr]_[A-Za-z0-9]{30,})"),
    _Shape("GitHub token", ("github_pat_",), r"(github_pat_\w{40,})"),
    _Shape("GitLab token", ("glpat-",), r"(glpat-[\w-]{20,})"),
    _Shape("Anthropic API key", ("sk-ant-",), r"(sk-ant-[\w-]{20,})"),
    _Shape("OpenAI API key", ("sk-",), r"(sk-(?:(?:proj|svcacct|admin|or-v1)-[\w-]{20,}|[A-Za-z0-9]{32,}))"),
    _Shape("Stripe key", ("k_live_",), r"([sr]k_live_[A-Za-z0-9]{16,})"),
    _Shape("Slack token", ("xox", "xapp-"), r"((?:xox[abeprs]|xapp)-\d[A-Za-z0-9-]{10,})"),
    _Shape("Slack webhook", ("hooks.slack.com",), r"hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})"),
    _Shape("Google API key", ("AIza",), r"(AIza[\w-]{35})"),
    _Shape("Google OAuth secret", ("GOCSPX-",), r"(GOCSPX-[\w-]{28})"),
    _Shape("Azure storage key", ("AccountKey=",), r"AccountKey=([A-Za-z0-9+/]{86}==)"),
    _Shape("npm token", ("npm_",), r"(npm_[A-Za-z0-9]{36,})"),
    _Shape("PyPI token", ("pypi-AgE",), r"(pypi-AgE[\w-]{50,})"),
    _Shape("Hugging Face token", ("hf_",), r"(hf_[A-Za-z0-9]{34,})"),
    _Shape("SendGrid key", ("SG.",), r"(SG\.[\w-]{22}\.[\w-]{43})"),
    # Tests and documentation are full of harmless ones of these two.
    _Shape("JSON web token", ("eyJ",), r"(?<![_-])(eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,})", "info"),
    _Shape(_PASSWORD, ("://",), r"[a-z0-9]{2,20}://[\w.%+-]{0,80}:([\w.%+!*~^&=$-]{3,200})@[\w\[]", "info"),
)
_SIGN_LETTERS = frozenset("".join(sign for shape in _SHAPES for sign in shape.signs))
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_PLACEHOLDER = re.compile(r"(?i)\$\w+|%s|%\w+%|[*x.]+|(?:my|your)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token)")

_KEY_BEGIN = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_KEY_TAIL = re.compile(
    r"""(?:\\n|[\s"'])([A-Za-z0-9+/]{2,76}={0,2})(?:\\[nr]|[\s"',+]){1,40}-----END [A-Z0-9 ]{0,20}PRIVATE"""
)
_KEY_MATERIAL = re.compile(r"(?<!\\)[A-Za-z0-9+/]{20,}={0,2}")
_LONGEST_KEY = 16_000
# A hunk may start in the middle of a key, out of sight of its first line.
_KEY_LINE = re.compile(r"""\n[ \t"'#]*+([A-Za-z0-9+/]{64,76}+)(?=(?:\\[nr]|[ "',+\\\r])*+(?:\n|\Z))""")
_BASE64 = (string.ascii_letters + string.digits + "+/").encode()
_BASE64_AS_ONES = bytes(byte in _BASE64 for byte in range(256))

_CREDENTIALS = re.compile(
    r"""
      (?:^|/) (?:\.ssh|\.aws|\.gnupg|\.kube|\.envs?|\.secrets?) /
    | (?: (?:^|/) (?: \.env(?:[._-][^/]*)? | \.envrc | \.flaskenv | \.dev\.vars | kubeconfig
                    | id_(?:rsa|dsa|ecdsa|ed25519)[^/]* | ssh_host_\w+_key | \.vault[_-]pass[^/]*
                    | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.my\.cnf | \.s3cfg | \.boto | \.htpasswd
                    | \.git-credentials | \.dockercfg | \.docker/config\.json | \.?(?:credentials|secrets?)
                    | service[_-]?account[\w.-]{0,80}\.json | secrets/[^/.]+ )
        # Data that is named as secret, or lies in such a folder. Code that handles secrets is not withheld.
        | (?:^|[/._-]) (?:credentials|secrets?) (?:[/._-][^/]{0,100})?
          \.(?:json|ya?ml|toml|ini|cfg|conf|properties|xml|csv|txt|enc)
        | \.(?:env|pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|tfvars|tfstate)
      ) (?:\.(?:bak|backup|old|orig|json|txt) | ~)? $
    """,
    re.VERBOSE | re.IGNORECASE,
)


def holds_credentials(path: str) -> bool:
    """Whether a file is named as one for secrets. Those in it may have no known shape, and so get no mask."""
    return bool(_CREDENTIALS.search(path))


def find_secrets(text: str) -> list[Secret]:
    """The secrets in order, none overlapping."""
    found = sorted((*_tokens(text), *_private_keys(text), *_key_lines(text)), key=lambda secret: secret.start)
    secrets: list[Secret] = []
    for secret in found:
        if secrets and secret.start < secrets[-1].end:
            secrets[-1] = secrets[-1]._replace(end=max(secret.end, secrets[-1].end))
        else:
            secrets.append(secret)
    return secrets


def mask(text: str) -> str:
    """The text with each secret replaced by its kind, and a tag that tells one value from another."""
    pieces, position = [], 0
    for start, end, kind, _ in find_secrets(text):
        # Even four digits of its hash would help to guess a password.
        tag = "" if kind == _PASSWORD else " " + hashlib.sha256(text[start:end].encode()).hexdigest()[:4]
        pieces += [text[position:start], f"{MASK_START}{kind}{tag}]"]
        position = end
    return "".join((*pieces, text[position:])) if pieces else text


def _tokens(text: str) -> Iterator[Secret]:
    # A search for one character is the fastest by far, and most files lack some letter of most signs.
    letters = {letter for letter in _SIGN_LETTERS if letter in text}
    for shape in _SHAPES:
        for sign in filter(letters.issuperset, shape.signs):
            for start, end in _lines_with(sign, text):
                for found in re.compile(_WORD_START + shape.pattern, re.ASCII).finditer(text, start, end):
                    if shape.kind != _PASSWORD or not _PLACEHOLDER.fullmatch(found[1]):
                        yield Secret(*found.span(1), shape.kind, _severity(shape, found[1]))


def _severity(shape: _Shape, value: str) -> Severity | None:
    if len(set(value[-16:])) == 1:  # as in "ghp_xxxx…"
        return None
    is_from_aws_manual = shape.kind.startswith("AWS") and value.endswith(("EXAMPLE", "EXAMPLEKEY"))
    return "info" if is_from_aws_manual else shape.severity


def _lines_with(sign: str, text: str) -> Iterator[tuple[int, int]]:
    position = text.find(sign)
    while position >= 0:
        end = len(text) if (end := text.find("\n", position)) < 0 else end
        yield text.rfind("\n", 0, position) + 1, end
        position = text.find(sign, end)


def _private_keys(text: str) -> Iterator[Secret]:
    if "PRIVATE KEY" not in text:
        return
    end = 0
    for begin in _KEY_BEGIN.finditer(text):
        start, limit = max(begin.end(), end), begin.end() + _LONGEST_KEY
        closing = text.find("-----END ", start, limit)
        end = limit if closing < 0 else closing
        runs = (run for run in _KEY_MATERIAL.finditer(text, start, end) if closing >= 0 or _is_random(run[0]))
        for index, run in enumerate(runs):
            is_key = index == 0 and run.start() - begin.end() < 200 and _is_random(run[0])
            yield Secret(*run.span(), "private key", "critical" if is_key else None)
    for tail in _KEY_TAIL.finditer(text):
        yield Secret(*tail.span(1), "private key", None)


def _key_lines(text: str) -> Iterator[Secret]:
    if b"\1" * 64 not in text.encode(errors="replace").translate(_BASE64_AS_ONES):
        return  # this is several times faster than the pattern
    for found in _KEY_LINE.finditer("\n" + text):
        if _is_random(found[1]):
            yield Secret(found.start(1) - 1, found.end(1) - 1, "base64 line", None)


def _is_random(run: str) -> bool:
    return len(run) >= 32 and run != run.lower() and run != run.upper() and not run.isalpha()
