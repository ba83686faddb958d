"""The commit messages in the output of ``git format-patch``, ``git show`` and ``git log -p``."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice

from .text import decode_lines

MAX_MESSAGES = 50

_LONGEST = 64 * 1024
# No line of a hunk can start like this, because each has a marker.
_START = re.compile(rb"\n(?:(commit) [0-9a-f]{7}|From [0-9a-f]{40})")
_MAIL_HEADER = re.compile(rb"[A-Za-z][\w-]*: ")
_END = re.compile(rb"\n(?:---\n|--- |-- ?\n|diff --|commit [0-9a-f]{7}|From [0-9a-f]{40})")
_SUBJECT_TAG = re.compile(r"\A\[[^\]]*\b(?:PATCH|RFC)\b[^\]]*\]\s*")
_CO_AUTHOR = re.compile(r"^co-authored-by:[ \t]*(\S.*)", re.IGNORECASE | re.MULTILINE)


def co_authors_in(messages: str) -> tuple[str, ...]:
    """Anywhere in a message, because squashing commits leaves their trailers in the middle of one."""
    return tuple(dict.fromkeys(name.strip() for name in _CO_AUTHOR.findall(messages)))


def messages_in(diff: bytes) -> str:
    """The messages in order, or nothing for a diff that starts with its first file."""
    if diff.startswith((b"diff ", b"--- ")):
        return ""
    data = b"\n" + diff
    starts = [(found.start() + 1, bool(found[1])) for found in islice(_START.finditer(data), MAX_MESSAGES)]
    if not starts and _MAIL_HEADER.match(diff):
        starts = [(1, False)]
    messages = []
    for start, is_log in starts:
        text = _END.split(data[start : start + _LONGEST].replace(b"\r\n", b"\n"), maxsplit=1)[0]
        messages.append(_logged(text) if is_log else _mailed(text))
    return "\n\n".join(filter(None, messages))


def _logged(text: bytes) -> str:
    lines = decode_lines(text).split("\n")
    return "\n".join(line[4:] for line in lines if line.startswith("    ") or not line).strip()


def _mailed(text: bytes) -> str:
    from email.errors import MessageError
    from email.header import decode_header, make_header
    from email.parser import HeaderParser

    headers, _, body = decode_lines(text).partition("\n\n")
    mail = HeaderParser().parsestr(headers)
    subject = " ".join(str(mail.get("Subject", "")).split())
    with suppress(MessageError, LookupError, ValueError):
        subject = str(make_header(decode_header(subject)))
    # With attachments, what follows the headers is not the message.
    body = "" if mail.get_content_maintype() == "multipart" else body
    return f"{_SUBJECT_TAG.sub('', subject)}\n\n{body}".strip() if subject else ""
