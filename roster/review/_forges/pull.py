"""A pull request on GitHub: what an earlier review left on it, and bringing it up to date with a report.

Posting compares the report with what is there, and adds the difference. So a run that was cut off anywhere is
completed by the next. The summary goes first, since it holds the memory of the findings that follow it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import attrs

from .._formats import words
from .._formats.markdown import prose
from .._git.change import Change
from .._previous import is_of, read_previous
from .._prose import clip, count, listed
from .._report import Finding, Report
from .address import address_of, take_token
from .api import Api, Forbidden, ForgeError
from .comments import CLOSED, Thread, comment_on, threads_among, threads_of
from .summary import MARKER, Kept, is_marked, joined, kept_in, summary_of

#: GitHub times out on a review with many more.
_MOST_INLINE = 50

# `GET /user` is refused to the token of an app, which is what a job has.
_VIEWER = "query { viewer { login } }"
_THREADS = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes { id isResolved comments(first: 1) { nodes { id } } }
      }
    }
  }
}"""
_RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { isResolved } } }"


class _Withheld(Exception):
    """The report is not of the pull request as it is now."""


class Posted(NamedTuple):
    """``problems`` are sentences. Unless the report ``is_shown``, nobody on the pull request can see it."""

    is_shown: bool
    problems: list[str]


class PullRequest:
    """Call ``recall`` before the review, and ``post`` after it. Both block, and neither raises for GitHub.

    ``gaps`` and ``notes`` are for the report. Making one raises ``ConfigError`` for a wrong URL or no token.
    """

    def __init__(self, url: str | None) -> None:
        self._address = address = address_of(url)
        self._api = Api(address, take_token(address))
        self._pull, self._issue = f"pulls/{address.number}", f"issues/{address.number}"
        self._is_recalled = False
        self._start: str | None = None
        self._kept: Report | None = None
        self.gaps: list[str] = []
        self.notes: list[str] = []

    def close(self) -> None:
        self._api.close()

    def revision(self) -> str:
        """The range of commits that GitHub shows. Raises ``ForgeError``."""
        try:
            with _answers_understood():
                return f"{self._state['base']['sha']}...{self._state['head']['sha']}"
        except ForgeError as error:
            raise ForgeError(
                f"{self._address.url} cannot be read, so its commits are not known: {error}"
            ) from None

    def recall(self, change: Change) -> Change:
        """Read the earlier report for ``previous``, and give the change as this pull request's."""
        try:
            with _answers_understood():
                change = _without_trial_merge(change, self._state["head"]["sha"])
                self._start = _start_within(change, self._state["base"]["sha"])
                self._kept = self._earlier_report()
        except ForgeError as error:
            # Without its open findings, a review that should fail could pass.
            self.gaps.append(f"The earlier review of {self._address.url} could not be read: {error}")
            return change
        self._is_recalled = True
        return change if self._start else attrs.evolve(change, pull=self._address.url)

    def previous(
        self, change: Change, given: Report | bytes | str | os.PathLike[str] | None
    ) -> Report | None:
        """The report to go on from. One that the user gives cannot hide what is open on the pull request."""
        report = read_previous(given)
        if self._kept and report and is_of(report, change):
            return joined(self._kept, report)
        return self._kept or report

    def post(self, report: Report) -> Posted:
        if not self._is_recalled:
            return Posted(False, ["Nothing was posted, because the pull request could not be read."])
        try:
            with _answers_understood():
                return Posted(True, list(self._update(report)))
        except _Withheld as why:
            return Posted(False, [f"The review was not posted, because {why}."])
        except Forbidden as error:
            advice = "It needs `pull-requests: write`, which a fork's run never has"
            return Posted(False, [f"The token may not post the review ({error}). {advice}."])
        except ForgeError as error:
            return Posted(False, [f"The review could not be posted to {self._address.url}: {error}."])

    def _update(self, report: Report) -> Iterator[str]:
        """Yields what went wrong once the summary was up."""
        head = report.head or ""
        self._check_head(head)
        patches, threads, summary = self._patches(report), self._threads(), self._summary()
        if self._start:
            raise _Withheld(f"it is of only a part of the pull request, after {self._start[:7]}")
        about = threads_of(report, threads)
        shown = [each for each in words.for_people(report)[0] if not each.known][:_MOST_INLINE]
        discussed = {each for each in shown if self._is_discussed(each, about[each], head)}
        placed = ((each, comment_on(each, patches, head)) for each in shown if each not in discussed)
        comments = {finding.fingerprint: comment for finding, comment in placed if comment}
        inline = {finding.fingerprint for finding in discussed}
        earlier = summary and kept_in(summary["body"])
        to_close = _to_close(about, threads, earlier.to_close if earlier else frozenset())

        self._check_head(head)
        kept = Kept(report, frozenset(thread.stem for thread in to_close))
        self._keep(summary, first := summary_of(kept, inline | comments.keys()), head)
        try:
            self._review(list(comments.values()), threads, head)
            inline |= comments.keys()
        except ForgeError as error:
            yield f"The inline comments were not posted, so their findings are in the summary: {error}."
        try:
            for thread, why in to_close.items():
                self._close(thread, why, head)
            kept = Kept(report)
        except ForgeError as error:
            yield f"The threads of fixed findings are left for the next run to close: {error}."
        if (last := summary_of(kept, inline)) != first:
            self._check_head(head)
            self._keep(self._summary(), last, head)

    @cached_property
    def _state(self) -> Any:
        return self._api.get(self._pull)

    @cached_property
    def _login(self) -> str:
        return str(self._api.query(_VIEWER)["viewer"]["login"])

    def _check_head(self, head: str) -> bool:
        """Raises if the head has moved. As an ``is_done``, it says that the write is still to be made."""
        if (now := self._api.get(self._pull)["head"]["sha"]) != head:
            raise _Withheld(f"it is of {head[:7]}, and the head of the pull request is {now[:7]}")
        return False

    def _own(self, path: str) -> list[dict[str, Any]]:
        """Anyone can copy a marker, so only the token's own comments are believed."""
        comments, login = self._api.pages(path), self._login
        return [
            each for each in comments if each["user"] and each["user"]["login"] == login and each.get("body")
        ]

    def _summary(self) -> dict[str, Any] | None:
        return _summary_among(self._own(f"{self._issue}/comments"))

    def _earlier_report(self) -> Report | None:
        """A damaged summary is left as it is. If it were replaced, a rerun would forget its findings."""
        comments = self._own(f"{self._issue}/comments")
        if (summary := _summary_among(comments)) and (kept := kept_in(summary["body"])):
            return kept.report
        if any(is_marked(each["body"]) for each in comments):
            raise ForgeError(
                "its summary comment is damaged, or from a later roster. Undo the edit, upgrade roster, or "
                "delete the comment to start afresh"
            )
        if self._threads():
            self.notes.append(
                "The summary comment is gone, so this review starts afresh, with no open finding."
            )
        return None

    def _threads(self) -> list[Thread]:
        return threads_among(self._own(f"{self._pull}/comments"))

    def _patches(self, report: Report) -> dict[str, str]:
        """The hunks of each file, as GitHub shows them. A review of some files must not speak for all."""
        files = list(self._api.pages(f"{self._pull}/files"))
        reviewed = {path for file in report.files for path in (file.path, file.old_path)}
        if lacking := [each["filename"] for each in files if each["filename"] not in reviewed]:
            self._check_head(report.head or "")
            raise _Withheld(f"it is of only a part of the pull request, without {clip(listed(lacking), 300)}")
        return {each["filename"]: each["patch"] for each in files if each.get("patch")}

    def _is_discussed(self, finding: Finding, threads: list[Thread], head: str) -> bool:
        """A defect that was fixed and has come back needs another thread."""

        def is_of_the_past(thread: Thread) -> bool:
            has_come_back = finding.status == "new" and thread.head != head
            return thread.is_answered or (has_come_back and self._resolution(thread)[1])

        return not all(map(is_of_the_past, threads))

    def _keep(self, summary: dict[str, Any] | None, body: str, head: str) -> None:
        def exists() -> bool:
            return self._check_head(head) or self._summary() is not None

        if summary is None:
            self._api.write("POST", f"{self._issue}/comments", {"body": body}, is_done=exists)
        elif summary["body"] != body:
            path = f"issues/comments/{summary['id']}"
            self._api.write("PATCH", path, {"body": body}, is_done=lambda: self._check_head(head))

    def _review(self, comments: list[dict[str, Any]], before: list[Thread], head: str) -> None:
        def exists() -> bool:
            known = {thread.id for thread in before}
            return self._check_head(head) or any(thread.id not in known for thread in self._threads())

        if comments:
            body = f"roster has {count(len(comments), 'comment')} on {head}. Its summary has the verdict."
            review = {"commit_id": head, "event": "COMMENT", "body": body, "comments": comments}
            self._check_head(head)
            self._api.write("POST", f"{self._pull}/reviews", review, is_done=exists)

    def _close(self, thread: Thread, why: str, head: str) -> None:
        def is_answered() -> bool:
            return self._check_head(head) or any(t.id == thread.id and t.is_answered for t in self._threads())

        id, is_resolved = self._resolution(thread)
        if is_resolved:
            return
        self._check_head(head)
        if id:
            with suppress(Forbidden):  # it takes `contents: write`
                self._api.query(_RESOLVE, id=id)
                return
        body = f"{CLOSED}\nClosed in {head}: {prose(clip(why, 1000))}"
        self._api.write(
            "POST", f"{self._pull}/comments/{thread.id}/replies", {"body": body}, is_done=is_answered
        )

    def _resolution(self, thread: Thread) -> tuple[str | None, bool]:
        """The id by which GraphQL knows the thread, and whether it is resolved."""
        return self._resolutions.get(thread.node, (None, False))

    @cached_property
    def _resolutions(self) -> dict[str, tuple[str, bool]]:
        owner, name = self._address.repository.split("/")
        found, after = {}, None
        with suppress(Forbidden):
            while True:
                data = self._api.query(
                    _THREADS, owner=owner, name=name, number=self._address.number, after=after
                )
                page = data["repository"]["pullRequest"]["reviewThreads"]
                for thread in filter(None, page["nodes"]):
                    for first in filter(None, thread["comments"]["nodes"]):
                        found[first["id"]] = thread["id"], thread["isResolved"]
                if not page["pageInfo"]["hasNextPage"] or after == (after := page["pageInfo"]["endCursor"]):
                    break
        return found


def _to_close(
    about: dict[Finding, list[Thread]], threads: list[Thread], left_over: frozenset[str]
) -> dict[Thread, str]:
    """The threads of findings that have closed, each with the reason."""
    reasons = {thread: "it was fixed" for thread in threads if thread.stem in left_over}
    standing: set[Thread] = set()
    for finding, own in about.items():
        if finding.status == "fixed" or finding.verification == "refuted":
            reasons |= dict.fromkeys(own, finding.verification_reason or "it was fixed")
        else:
            standing.update(own)
    return {thread: why for thread, why in reasons.items() if not (thread.is_answered or thread in standing)}


def _start_within(change: Change, base: str) -> str | None:
    """The commit at which the change starts, if that is one of the pull request's own."""
    if not (change._before and change.base and change.head):
        return None
    git = change._before.git
    start = git.answer("merge-base", change.base, change.head)
    shared = start and git.answer("merge-base", "--end-of-options", base, start)
    return start if shared and shared != start else None


def _without_trial_merge(change: Change, head: str) -> Change:
    """A job's checkout is GitHub's merge of the head into the base, whose lines are not the head's."""
    if change.head == head or change._before is None:
        return change
    parents = (change._before.git.answer("rev-parse", f"{change.head}^@") or "").split()
    return Change.from_git(f"{parents[0]}...{head}", cwd=change.root) if parents[1:] == [head] else change


@contextmanager
def _answers_understood() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise ForgeError(f"the server's answer is not one that GitHub gives ({error!r})") from None


def _summary_among(comments: list[dict[str, Any]]) -> dict[str, Any] | None:
    return next((each for each in comments if each["body"].startswith(MARKER)), None)
