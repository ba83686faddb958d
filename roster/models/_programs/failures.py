"""What a program's exit status and last words mean."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from ..._base.text import printable
from .._errors import (
    KINDS,
    AuthenticationFailed,
    BadOutput,
    ModelError,
    Outage,
    RateLimited,
    UsageLimited,
    mask,
)
from .._server_errors import named_wait
from .process import Finished
from .resets import until_reset

#: Words that the output of a project's own tests is unlikely to hold.
_SURE_SIGNS: dict[str, list[str | int]] = {
    "usage_limit": [
        r"\b(usage|session|(dai|week|month)ly|\d{1,2}-hour) limit|\bhit your (?!rate)(\w+ )?limit",
        r"insufficient.quota|credit balance|out of (credits|extra usage)",
    ],
    "rate_limit": [r"\brate limit (reached|exceeded)|\brate_limit_error\b"],
}
_USUAL_SIGNS: dict[str, list[str | int]] = {
    "usage_limit": [r"quota exceeded"],
    "rate_limit": [r"rate.?limit|too many requests"],
    "authentication": [
        r"invalid.{0,3}api.?key|not logged in|\bunauthorized\b|authentication.(failed|error|required)"
    ],
    "bad_request": [r"prompt is too long|context.(length|window).exceeded"],
    "outage": [r"\boverloaded"],
}
#: A notice that some agents give as their answer, and with success.
_LIMIT_NOTICE = re.compile(
    r"(?:you['\u2019]ve (?:hit|reached) your [\w -]{0,20}limit|[\w -]{0,25}limit reached)"
    r"(?:\W{1,5}(?:your limit will )?resets?\b.{0,120}|\|\d{10})",
    re.I,
)
_CANNOT_RUN = (126, 127)  # what a shell or a wrapper script answers for a missing program
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LABEL = re.compile(r"\A(?:\[[^]]*\] ?)?(?:(?:user(?: instructions)?|prompt): ?|> )?(?=\S)", re.I)
SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE", re.I)
_SHOWN = 500
_READ = 2**16

Signs = Mapping[str, str | int | Iterable[str | int]]
_Rule = tuple[type[ModelError], re.Pattern[str] | int]


class Failures:
    """Turns one program's failures into errors. A sign is an exit status, or a regular expression."""

    def __init__(self, program: str, signs: Signs, env: Mapping[str, str]) -> None:
        self._program = program
        self._env = env
        self._sure = [*_compile(signs), *_compile(_SURE_SIGNS)]
        cannot_run = _compile({"authentication": _CANNOT_RUN})
        self._all = [*_compile(signs), *cannot_run, *_compile(_SURE_SIGNS), *_compile(_USUAL_SIGNS)]

    def of_exit(
        self,
        finished: Finished,
        prompt: str,
        *,
        edited: bool = False,
        otherwise: type[ModelError] = Outage,
    ) -> ModelError:
        """The error of a program that ended with the wrong status, or at the wrong time."""
        status = finished.status
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return self.judge(how, _last_words(finished, prompt), status, edited=edited, otherwise=otherwise)

    def of_silence(self, finished: Finished, prompt: str, *, edited: bool) -> ModelError:
        """The error of a program that claimed success and gave no answer."""
        words = _last_words(finished, prompt)
        return self.judge("printed nothing", words, finished.status, edited=edited, otherwise=BadOutput)

    def of_wrong_program(self, finished: Finished, what: str) -> ModelError:
        """The error of a program that ended before it said a word of its protocol."""
        error = self.of_exit(finished, "", otherwise=ModelError)
        if type(error) is not ModelError:
            return error
        return self.error(AuthenticationFailed, what, " ".join(_last_words(finished, "")))

    def of_answer(self, text: str, prompt: str) -> ModelError | None:
        """The error of a program whose whole answer is that it has reached a limit."""
        if _LIMIT_NOTICE.fullmatch(notice := text.strip()) and notice not in prompt:
            return self.error(UsageLimited, "has reached a limit", notice)
        return None

    def judge(
        self,
        what: str,
        texts: Sequence[str],
        status: int | None = None,
        *,
        edited: bool = False,
        otherwise: type[ModelError] = Outage,
    ) -> ModelError:
        """The error that the first sign in ``texts`` stands for.

        A program that has ``edited`` files is in working order, and another attempt would start from its
        edits. So short of a limit, its failure is a plain ``ModelError``: not retried, and no exclusion.
        """
        said = [text[-_READ:] for text in texts if text] or [""]
        for kind, sign in self._sure if edited else self._all:
            for text in said:
                if sign == status if isinstance(sign, int) else sign.search(text):
                    return self.error(kind, what, text)
        if edited:
            return self.error(ModelError, f"{what} after it had edited files", said[0])
        return self.error(otherwise, what, said[0])

    def error(self, kind: type[ModelError], what: str, words: str) -> ModelError:
        """An error that quotes the end of ``words``, and has the wait that they name."""
        shown = printable(" ".join(self.masked(words).split()))
        quote = f": {'…' * (len(shown) > _SHOWN)}{shown[-_SHOWN:]}" if shown else ""
        message = f"{self._program} {what}{quote}"
        if issubclass(kind, RateLimited | UsageLimited):
            return kind(message, retry_after=named_wait(words) or until_reset(words))
        return kind(message)

    def masked(self, text: str) -> str:
        return mask(text, _secrets(self._env))


def _last_words(finished: Finished, prompt: str) -> tuple[str, str]:
    """Its stderr, and the last line of its stdout, where some programs report errors.

    Some echo their prompt, in which a diff may say anything, so its lines are left out.
    """
    echoes = {line.strip() for line in prompt.splitlines()}
    lines = _plain(finished.stderr).splitlines()
    last_line = _plain(finished.stdout[-_READ:]).rpartition("\n")[2]

    def is_echo(line: str) -> bool:
        return line.strip() in echoes or _LABEL.sub("", line).strip() in echoes

    return "\n".join(line for line in lines if not is_echo(line)), "" if is_echo(last_line) else last_line


def _compile(signs: Signs) -> Iterable[_Rule]:
    for kind, given in signs.items():
        if kind not in KINDS:
            raise ValueError(f'"{kind}" is not a kind of error (use {", ".join(KINDS)})')
        for sign in [given] if isinstance(given, str | int) else given:
            try:
                yield KINDS[kind], sign if isinstance(sign, int) else re.compile(sign, re.I | re.M)
            except re.error as error:
                raise ValueError(f'"{sign}" is not a regular expression: {error}') from None


def _plain(output: bytes) -> str:
    return _COLOUR.sub("", output.decode(errors="replace")).strip()


def _secrets(env: Mapping[str, str]) -> list[str]:
    """What must not show in an error: the executor's own variables, and inherited ones named like keys."""
    inherited = [value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= 8]
    values = [*env.values(), *inherited]
    # A program may print only the token of "Bearer TOKEN", or one line of a key file.
    return [*values, *(word for value in values for word in value.split() if len(word) >= 8)]
