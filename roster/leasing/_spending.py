"""What each tenant has spent, and whether it may spend more.

A call is charged here as it ends, and one task posts the charges to the store's book behind it. Only a call
whose tenant has an allowance waits for the book: it posts an estimate of itself as in flight, learns in the
same step what is spent and what other processes have in flight, and starts if that leaves anything. So
however many calls start together, an allowance is overrun only by the last one and by the estimates' error.

A call that is crowded out waits without its slot, so that one tenant's burst does not hold up the others.
"""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, ClassVar, Literal, TypeVar

import anyio
import attrs

from .._base.backoff import backoff
from .._base.errors import ConfigError, RosterError
from .._base.scope import CURRENT
from .._base.spelling import hint
from .._base.threads import in_thread
from ..events import Event, EventBus, printable
from ..models import BudgetExceeded, CallFinished, Model, Request, effective_settings
from ..models._internal import METERS, estimate, info_of, input_tokens_of
from ._checks import check_name
from ._stores import Store
from ._stores.book import Amount, Balance, Heading, Posting, Sums, periods_of, today

T = TypeVar("T")

GROUPS = ("tenant", "executor", "role", "day")
_MARKS = (80, 100)
_NANO = 10**9
#: No call uses this much. A model that says so must not overflow a store's counters.
_MOST = 10**15
#: How long a call waits for the book, and for calls in flight that may turn out to have left room for it.
_BOOK_PATIENCE = _IN_FLIGHT_PATIENCE = 2.0
#: Charges that nobody waits for gather for this long.
_GATHER = 0.05
#: The guess at a call until one like it has ended: this many tokens out, at $10 for a million of any kind.
_FIRST_OUTPUT, _FIRST_PRICE = 1024, 10_000

_log = logging.getLogger("roster.leasing")
#: The tab that the enclosing call is in flight on, whose estimate covers the calls inside it.
_ADMITTED: ContextVar[_Tab | None] = ContextVar("roster.admitted", default=None)


@attrs.frozen(kw_only=True)
class Allowance:
    """What a tenant may spend in each ``period`` (UTC): ``cost`` in US dollars, ``tokens``, or both."""

    cost: float | None = None
    tokens: int | None = None
    period: Literal["day", "month"] = "month"

    def __attrs_post_init__(self) -> None:
        if self.cost is None and self.tokens is None:
            raise ConfigError("an allowance needs cost or tokens")
        if self.cost is not None and not (type(self.cost) in (int, float) and 0 <= self.cost < math.inf):
            raise ConfigError(f"an allowance's cost must be a number of dollars from 0, not {self.cost!r}")
        if self.tokens is not None and not (type(self.tokens) is int and self.tokens >= 0):
            raise ConfigError(f"an allowance's tokens must be a whole number from 0, not {self.tokens!r}")
        if self.period not in ("day", "month"):
            raise ConfigError(f'an allowance\'s period must be "day" or "month", not {self.period!r}')


@attrs.frozen(kw_only=True)
class Spending:
    """What some calls used. Each attempt is a call, and ``input_tokens`` includes the cached ones.

    ``cost`` is in US dollars. It leaves out the ``unpriced`` calls, and is ``None`` if they are all there is.
    The ``estimated`` calls were cut off, or their model did not say what they had used.
    """

    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    unpriced: int
    estimated: int

    @property
    def tokens(self) -> int:
        """Input and output together, as an allowance counts them."""
        return self.input_tokens + self.output_tokens


@attrs.frozen(kw_only=True)
class AllowanceReached(Event):
    """A tenant has spent 80 or 100 ``percent`` of its allowance for a ``period``, such as ``2026-03``."""

    type: ClassVar[str] = "allowance.reached"

    tenant: str
    percent: int
    period: str

    def __str__(self) -> str:
        return printable(f"{self.tenant} has spent {self.percent}% of its allowance for {self.period}")


class CrowdedOut(BudgetExceeded):
    """Calls in flight may take what is left. It goes no further than ``Meter.patiently``."""


@attrs.define(eq=False)
class _Tab:
    """Where a tenant with an allowance stands, as far as this process knows."""

    tenant: str
    allowance: Allowance
    period: str = ""
    #: Whether the book has given a figure for this period.
    is_known: bool = False
    #: The book's last figure, and this process's charges since.
    spent: Amount = attrs.Factory(Amount)
    #: The part of that which has been charged since the last posting was made up.
    unposted: Amount = attrs.Factory(Amount)
    in_flight: Amount = attrs.Factory(Amount)
    #: The estimates of calls that wait for the book's answer.
    asking: Amount = attrs.Factory(Amount)
    elsewhere: Amount = attrs.Factory(Amount)
    marked: set[str] = attrs.Factory(set)
    #: The tenant's last whole call on each executor, which is the guess at its next.
    last: dict[str, Sums] = attrs.Factory(dict)

    def turn_period(self) -> None:
        day, month = periods_of(today())
        period = day if self.allowance.period == "day" else month
        if period != self.period:
            self.period, self.is_known, self.marked = period, False, set()
            self.spent = self.unposted = Amount()

    def reached(self, amount: Amount, percent: int = 100) -> str | None:
        """The limit of which ``amount`` is at least that share, in words."""
        tokens, cost, period = self.allowance.tokens, self.allowance.cost, self.allowance.period
        if tokens is not None and amount.tokens * 100 >= tokens * percent:
            return f"{tokens:,} tokens a {period}"
        if cost is not None and amount.nanodollars * 100 >= round(min(cost, _MOST) * _NANO) * percent:
            return f"${cost:g} a {period}"
        return None


class Meter:
    """A roster's spending. ``run`` posts to the book, and the rest is called around each call."""

    def __init__(self, store: Store, bus: EventBus, allowances: Mapping[str, Allowance] | None) -> None:
        self._book = store.book
        self._bus = bus
        self._tabs: dict[str, _Tab] = {}
        self._charges: defaultdict[Heading, Sums] = defaultdict(Sums)
        #: The charges of the posting that the book has not confirmed.
        self._posted: Mapping[Heading, Sums] = {}
        self._number = 0
        #: The tabs that the next posting reports on.
        self._changed: set[_Tab] = set()
        #: Those that had calls in flight at the last posting, which the book forgets unless told again.
        self._flying: set[_Tab] = set()
        self._fault: str | None = None
        self._unpriced: set[str] = set()
        self._has_news, self._is_awaited, self._next_answer = anyio.Event(), anyio.Event(), anyio.Event()
        self._is_running = False
        self.allow({} if allowances is None else allowances)

    @property
    def allowances(self) -> dict[str, Allowance]:
        return {tenant: tab.allowance for tenant, tab in self._tabs.items()}

    def allow(self, allowances: Mapping[str, Allowance]) -> None:
        """Replace the allowances. What has been spent stays spent."""
        check_allowances(allowances)
        self._tabs = {
            tenant: self._tabs.get(tenant) or _Tab(tenant, new) for tenant, new in allowances.items()
        }
        for tenant, tab in self._tabs.items():
            tab.allowance = allowances[tenant]

    # Around a call

    def check(self, tenant: str | None) -> None:
        """Refuse a tenant that is known to have spent its allowance."""
        if tenant and (tab := self._tabs.get(tenant)):
            tab.turn_period()
            if limit := tab.reached(tab.spent):
                raise BudgetExceeded(f"{tenant!r} has spent its allowance of {limit} for {tab.period} (UTC)")

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make an attempt, and again whenever it is crowded out and the calls in flight soon leave room."""
        while True:
            try:
                return await attempt()
            except CrowdedOut as crowded:
                if not await self._finds_room():
                    raise BudgetExceeded(str(crowded)) from None

    async def _finds_room(self) -> bool:
        tries, give_up_at = 0, anyio.current_time() + _IN_FLIGHT_PATIENCE
        while anyio.current_time() < give_up_at:
            await anyio.sleep(backoff(tries := tries + 1, first=0.02, longest=0.25, jitter=True))
            tab = self._tabs.get(CURRENT.get().tenant or "")
            if tab is None or not await self._crowded_limit(tab, Amount()):
                return True
        return False

    @asynccontextmanager
    async def call(self, executor: str, model: Model, request: Request) -> AsyncIterator[None]:
        """Let one attempt start if its tenant's allowance has room, and charge the calls that it makes."""
        tab = self._tabs.get(CURRENT.get().tenant or "")
        is_new = tab is not _ADMITTED.get()
        guess = await self._admit(tab, executor, model, request) if tab and is_new else None
        outer = METERS.get()
        tokens = METERS.set(outer if self in outer else (*outer, self)), _ADMITTED.set(tab)
        try:
            yield
        finally:
            METERS.reset(tokens[0])
            _ADMITTED.reset(tokens[1])
            if tab and guess:
                tab.in_flight = tab.in_flight.plus(guess, -1)
                self._report_on(tab)

    def charge(self, event: CallFinished, at_most: float | None = None) -> None:
        """``at_most`` is what a limit counts in dollars, where the event has no cost."""
        sums, executor = _sums_of(event, at_most), event.executor or ""
        heading = Heading(today(), event.tenant or "", executor, event.role or "")
        self._charges[heading] = self._charges[heading].plus(sums)
        self._has_news.set()
        if tab := self._tabs.get(heading.tenant):
            tab.turn_period()
            tab.spent, tab.unposted = tab.spent.plus(sums.amount), tab.unposted.plus(sums.amount)
            if event.outcome == "ok":
                tab.last[executor] = sums
            is_unlimited = sums.unpriced and not sums.presumed and tab.allowance.tokens is None
            if is_unlimited and executor not in self._unpriced:
                self._unpriced.add(executor)
                _log.warning("%s has no known price, so an allowance in dollars does not limit it", executor)
            self._report_on(tab)

    async def _admit(self, tab: _Tab, executor: str, model: Model, request: Request) -> Amount:
        self.check(tab.tenant)
        guess = await _guess(tab, tab.last.get(executor), model, request)
        if limit := await self._crowded_limit(tab, guess):
            raise CrowdedOut(f"calls in flight take what {tab.tenant!r} has left of its {limit}")
        tab.in_flight = tab.in_flight.plus(guess)
        return guess

    async def _crowded_limit(self, tab: _Tab, guess: Amount) -> str | None:
        """Ask the book for room for ``guess``, and give the limit that calls in flight reach, if any."""
        tab.asking = tab.asking.plus(guess)
        try:
            self._report_on(tab)
            with anyio.move_on_after(0 if self._fault else _BOOK_PATIENCE):
                await self._answer()
            if not tab.is_known:
                await self._look_up(tab)
        finally:
            tab.asking = tab.asking.plus(guess, -1)
        if limit := tab.reached(tab.spent.plus(tab.in_flight).plus(tab.elsewhere)):
            self._report_on(tab)
            self.check(tab.tenant)
        return limit

    async def _look_up(self, tab: _Tab) -> None:
        """Read a book that takes no posting. Else each new process would have a new allowance."""
        period = tab.period
        try:
            with anyio.fail_after(_BOOK_PATIENCE):
                rows = await self._ask(partial(self._book.read, period))
        except Exception as error:
            cause = str(error) or "it has not answered"
            raise RosterError(f"cannot read what {tab.tenant!r} has spent from the store: {cause}") from error
        if not tab.is_known and tab.period == period:
            tab.is_known = True
            for heading, sums in rows:
                if heading.tenant == tab.tenant and heading.day.startswith(period):
                    tab.spent = tab.spent.plus(sums.amount)

    # The book

    async def report(self, by: str | Sequence[str], since: date | None) -> dict[Any, Spending]:
        groups = check_groups(by)
        if isinstance(since, datetime):
            since = since.astimezone(UTC).date()
        if since is not None and not isinstance(since, date):
            raise ConfigError(f"since must be a date, not {since!r}")
        if self._is_running:
            await self._post_all()
        try:
            rows = await self._ask(partial(self._book.read, since.isoformat() if since else ""))
        except Exception as error:
            raise RosterError(f"cannot read the spending from the store: {error}") from error
        totals: defaultdict[tuple[str, ...], Sums] = defaultdict(Sums)
        for heading, sums in (*rows, *self._charges.items(), *(self._posted.items() if self._fault else ())):
            if since is None or heading.day >= since.isoformat():
                key = tuple(getattr(heading, group) for group in groups)
                totals[key] = totals[key].plus(sums)
        return {
            (key[0] or None) if isinstance(by, str) else tuple(name or None for name in key): _spending(sums)
            for key, sums in sorted(totals.items())
        }

    async def run(self) -> None:
        """Post to the book until cancelled."""
        self._is_running = True
        try:
            while True:
                await self._wait_for_news()
                self._has_news, self._is_awaited = anyio.Event(), anyio.Event()
                answered, self._next_answer = self._next_answer, anyio.Event()
                try:
                    await self._post()
                finally:
                    answered.set()
        finally:
            self._is_running = False
            self._next_answer.set()

    async def close(self, deadline: float) -> None:
        """Post the last charges, even if ``run`` and the caller have been cancelled."""
        try:
            with anyio.CancelScope(deadline=deadline, shield=True):
                await self._post_all()
        finally:
            if lost := sum(sums.calls for sums in (*self._posted.values(), *self._charges.values())):
                _log.warning("spending was not stored (%s); calls lost: %d", self._fault or "no answer", lost)

    async def _post_all(self) -> None:
        # Twice, since a posting that failed is sent again as it was, without the later charges.
        for _ in range(2):
            if self._charges or self._posted or self._changed or self._flying:
                await (self._answer() if self._is_running else self._post())

    async def _answer(self) -> None:
        """Wait for the outcome of a posting that is made up from now on."""
        self._has_news.set()
        self._is_awaited.set()
        await self._next_answer.wait()

    def _report_on(self, tab: _Tab) -> None:
        self._changed.add(tab)
        self._has_news.set()
        if not self._fault:
            self._is_awaited.set()

    async def _wait_for_news(self) -> None:
        with anyio.move_on_after(self._book.ttl / 3 if self._flying else None):
            if not self._fault:
                await self._has_news.wait()
        with anyio.move_on_after(1.0 if self._fault else _GATHER):
            await self._is_awaited.wait()

    async def _post(self) -> None:
        tabs, self._changed = self._changed | self._flying, set()
        self._flying = {tab for tab in tabs if any(tab.in_flight) or any(tab.asking)}
        if not self._posted:
            self._number, self._posted, self._charges = self._number + 1, self._charges, defaultdict(Sums)
            for tab in tabs:
                tab.unposted = Amount()
        for tab in tabs:
            tab.turn_period()
        tenants = {tab.tenant: (tab.period, tab.in_flight.plus(tab.asking)) for tab in tabs}
        try:
            balances = await self._ask(partial(self._book.post, Posting(self._number, self._posted, tenants)))
            self._posted = {}
            for tab in tabs:
                if tab.period == tenants[tab.tenant][0]:
                    await self._take_in(tab, balances[tab.tenant])
        except Exception as error:
            if self._fault is None:
                _log.warning("spending is counted in this process until the store takes it: %s", error)
            self._fault = str(error) or type(error).__name__
            self._changed |= tabs
            for tab in tabs:
                tab.elsewhere = Amount()
        else:
            self._fault = None
            if self._charges:
                self._has_news.set()
                self._changed |= {tab for tab in tabs if any(tab.unposted)}

    async def _take_in(self, tab: _Tab, balance: Balance) -> None:
        tab.spent, tab.elsewhere, period = balance.spent.plus(tab.unposted), balance.elsewhere, tab.period
        tab.is_known = True
        for percent in _MARKS:
            # An allowance that is raised is reached anew.
            mark = f"{percent}% of {tab.allowance.tokens} or {float(tab.allowance.cost or 0)} by {tab.tenant}"
            if mark not in tab.marked and tab.reached(balance.spent, percent):
                if await self._ask(partial(self._book.mark, period, mark)):
                    self._bus.publish(AllowanceReached(tenant=tab.tenant, percent=percent, period=period))
                tab.marked.add(mark)

    async def _ask(self, question: Callable[[], T]) -> T:
        return await in_thread(question) if self._book.blocks else question()


def check_allowances(allowances: object) -> None:
    if not isinstance(allowances, Mapping):
        raise ConfigError(f"allowances must map each tenant to an Allowance, not {allowances!r}")
    for tenant, allowance in allowances.items():
        if not isinstance(allowance, Allowance):
            raise ConfigError(f"the allowance of {tenant!r} must be an Allowance, not {allowance!r}")
        check_name(tenant, "a tenant")


def check_groups(by: str | Sequence[str]) -> Sequence[str]:
    groups: Sequence[Any] = by if isinstance(by, list | tuple) and by else [by]
    for group in groups:
        if group not in GROUPS:
            raise ConfigError(f"spending cannot be grouped by {group!r} {hint(str(group), GROUPS)}")
    return groups


async def _guess(tab: _Tab, last: Sums | None, model: Model, request: Request) -> Amount:
    """What a call will use. It is never nothing, or any number of such calls could start together."""
    asked = input_tokens_of(request)
    if last is not None and (used := last.amount.tokens):
        tokens = max(asked + last.output_tokens, used)
        return Amount(tokens, last.amount.nanodollars * tokens // used)
    limit = effective_settings(request, own=info_of(model).settings).max_tokens
    answered = min(limit or _FIRST_OUTPUT, _FIRST_OUTPUT)
    if last is not None or tab.allowance.cost is None:
        return Amount(asked + answered, last.nanodollars if last else 0)
    cost = await in_thread(partial(estimate, model, asked, answered, at_most=True))  # may load the prices
    return Amount(
        asked + answered, (asked + answered) * _FIRST_PRICE if cost is None else round(cost * _NANO)
    )


def _sums_of(event: CallFinished, at_most: float | None) -> Sums:
    tokens = _whole(event.input_tokens), _whole(event.output_tokens), _whole(event.cached_tokens)
    cost = event.cost if event.cost is not None and 0 <= event.cost < math.inf else None
    is_unpriced = cost is None and (event.outcome == "ok" or any(tokens))
    presumed = _whole((at_most or 0) * _NANO) if is_unpriced else 0
    return Sums(1, *tokens, _whole((cost or 0) * _NANO), int(is_unpriced), int(event.estimated), presumed)


def _whole(number: float) -> int:
    return round(min(number, _MOST)) if number > 0 else 0


def _spending(sums: Sums) -> Spending:
    counts = sums._asdict()
    del counts["presumed"]
    cost = counts.pop("nanodollars") / _NANO
    return Spending(**counts, cost=None if sums.unpriced and not cost else cost)
