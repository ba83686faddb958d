"""What a program's exit status and last words mean."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from .._errors import KINDS, BadOutput, ModelError, Outage, RateLimited, UsageLimited, mask
from .._server_errors import named_wait
from .process import Finished

_USUAL_SIGNS: dict[str, list[str | int]] = {
    "usage_limit": [r"usage limit|insufficient.quota|quota exceeded|credit balance|out of credits"],
    "rate_limit": [r"rate.?limit|too many requests"],
    "authentication": [r"invalid.{0,3}api.?key|not logged in|\bunauthorized\b|authentication.(failed|error)"],
    "bad_request": [r"prompt is too long|context.(length|window).exceeded"],
    "outage": [r"\boverloaded"],
}
_CANNOT_RUN = (126, 127)  # what a shell or a wrapper script answers for a missing program
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE", re.I)
_SHOWN = 500

Signs = Mapping[str, str | int | Iterable[str | int]]


class FailureRules:
    """Signs of each kind of error: a number is an exit status, and a string a regular expression."""

    def __init__(self, signs: Signs) -> None:
        self._rules = [*_compile(signs), *_compile({"authentication": _CANNOT_RUN}), *_compile(_USUAL_SIGNS)]

    def error(self, program: str, finished: Finished, *, hide: list[str]) -> ModelError:
        """The error of a program whose exit status was not accepted."""
        status = finished.status
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return self._judge(f"{program} {how}", finished, hide, otherwise=Outage)

    def silence(self, program: str, finished: Finished, *, hide: list[str]) -> ModelError:
        """The error of a program that claimed success and gave no answer."""
        return self._judge(f"{program} printed nothing", finished, hide, otherwise=BadOutput)

    def _judge(
        self, what: str, finished: Finished, hide: list[str], *, otherwise: type[ModelError]
    ) -> ModelError:
        stderr, stdout = _plain(finished.stderr), _plain(finished.stdout[-(2**16) :])
        # Some programs report errors on stdout. Only its last line counts: the rest is their answer.
        last_line = stdout.rpartition("\n")[2]
        kind, words = next(
            (
                (kind, text)
                for kind, sign in self._rules
                for text in (stderr, last_line)
                if (sign == finished.status and (text or not last_line)) or _says(sign, text)
            ),
            (otherwise, stderr or last_line),
        )
        shown = " ".join(mask(words, hide).split())
        message = f"{what}: {'…' * (len(shown) > _SHOWN)}{shown[-_SHOWN:]}" if shown else what
        if issubclass(kind, RateLimited | UsageLimited):
            return kind(message, retry_after=named_wait(words))
        return kind(message)


def _says(sign: re.Pattern[str] | int, text: str) -> bool:
    return not isinstance(sign, int) and sign.search(text) is not None


def _compile(signs: Signs) -> Iterable[tuple[type[ModelError], re.Pattern[str] | int]]:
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


def secrets(env: Mapping[str, str]) -> list[str]:
    """What must not show in an error: the executor's own variables, and inherited ones named like keys."""
    inherited = [value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= 8]
    values = [*env.values(), *inherited]
    # A program may print only the token of "Bearer TOKEN", or one line of a key file.
    return [*values, *(word for value in values for word in value.split() if len(word) >= 8)]
