"""What tokens cost, from the list that ships inside ``genai-prices``. Nothing is fetched."""

from __future__ import annotations

import re
import threading
from datetime import UTC, datetime
from typing import Any

import anyio
import attrs

from .._base.threads import in_thread
from ._types import Usage

# Models that only their maker serves, under its id in the list.
_HOSTED_NAME = re.compile(
    r"(?:.*/|(?:[a-z]{2,6}\.)?anthropic\.)?"
    r"(?:(?P<anthropic>claude)|(?P<openai>(?:chat)?gpt-\d|o\d|codex)|(?P<google>gemini))"
)
_LOADING = threading.Lock()  # a burst of first calls asks for the list at once


@attrs.define
class Pricing:
    """The price of one provider model. ``given`` is dollars for a million input and output tokens."""

    provider: str
    name: str
    url: str | None
    given: tuple[float, float] | None
    _listing: dict[str, str] | None = attrs.field(default=None, init=False)
    _dearest: tuple[float, float] | None = attrs.field(default=None, init=False)
    #: Whether the list need not be loaded, or has been. Loading it takes about a quarter of a second.
    ready: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self_hosted = self.url is not None and self.url.startswith("http:") and not self._maker
        self.ready = self.given is not None or self_hosted

    @property
    def _maker(self) -> str | None:
        found = _HOSTED_NAME.match(self.name)
        return found.lastgroup if found else self.provider if self.url is None else None

    def load(self) -> None:
        with _LOADING:
            if not self.ready:
                self._listing = self._find_listing()
                if self._listing is None and self._maker:
                    self._dearest = _dearest_of(self._maker)
                self.ready = True

    def _find_listing(self) -> dict[str, str] | None:
        places = [] if self.url is None else [{"provider_api_url": self.url}]
        if self._maker:  # a gateway passes the maker's price on
            places.append({"provider_id": self._maker})
        return next((at for at in places if self._listed_cost(at, Usage(), 0) is not None), None)

    async def load_in_thread(self, after: float = 0.0) -> None:
        await anyio.sleep(after)
        if not self.ready:
            await in_thread(self.load)

    def priced(self, usage: Usage, cache_writes: int = 0) -> Usage:
        if usage.cost is not None or not (usage.input_tokens or usage.output_tokens):
            return usage
        if self.given is not None:
            return attrs.evolve(usage, cost=_cost(usage, self.given))
        if self._listing is None:
            return usage
        return attrs.evolve(usage, cost=self._listed_cost(self._listing, usage, cache_writes))

    def at_most(self, usage: Usage) -> float | None:
        """The cost, or else what it would be on the maker's dearest model. The list lags the newest ones."""
        return _cost(usage, self._dearest) if usage.cost is None and self._dearest else usage.cost

    def _listed_cost(self, place: Any, usage: Usage, cache_writes: int) -> float | None:
        import genai_prices

        try:
            tokens = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=cache_writes,
            )
            return float(genai_prices.calc_price(tokens, self.name, **place).total_price)
        except (LookupError, ValueError):  # not listed, or a server's counts do not add up
            return None


def _cost(usage: Usage, price: tuple[float, float]) -> float:
    return (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6


def _dearest_of(maker: str) -> tuple[float, float] | None:
    from genai_prices.data import providers
    from genai_prices.types import TieredPrices

    def most(price: Any) -> float:
        is_tiered = isinstance(price, TieredPrices)
        return float(max(price.base, *(tier.price for tier in price.tiers)) if is_tiered else price or 0)

    now = datetime.now(UTC)
    listed = [model.get_prices(now) for each in providers if each.id == maker for model in each.models]
    return max(((most(p.input_mtok), most(p.output_mtok)) for p in listed), key=sum, default=None)
