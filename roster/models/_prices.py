"""What tokens cost, from the list that ships inside ``genai-prices``. Nothing is fetched."""

from __future__ import annotations

import re
import threading
from typing import Any

import anyio
import attrs

from ._types import Usage

_HOSTED_NAME = re.compile(r"claude|(chat)?gpt-\d|o\d|codex")
_LOADING = threading.Lock()  # a burst of first calls asks for the list at once


@attrs.define
class Pricing:
    """The price of one provider model. ``given`` is dollars for a million input and output tokens."""

    provider: str
    name: str
    url: str | None
    given: tuple[float, float] | None
    _listing: dict[str, str] | None = attrs.field(default=None, init=False)
    #: Whether the list need not be loaded, or has been. Loading it takes about a quarter of a second.
    ready: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self_hosted = self.url is not None and self.url.startswith("http:") and not self._hosted_name
        self.ready = self.given is not None or self_hosted

    @property
    def _hosted_name(self) -> bool:
        return _HOSTED_NAME.match(self.name) is not None

    def load(self) -> None:
        with _LOADING:
            if not self.ready:
                self._listing = self._find_listing()
                self.ready = True

    def _find_listing(self) -> dict[str, str] | None:
        places = [] if self.url is None else [{"provider_api_url": self.url}]
        if self.url is None or self._hosted_name:  # a gateway passes the maker's price on
            places.append({"provider_id": "anthropic" if self.name.startswith("claude") else self.provider})
        return next((at for at in places if self._listed_cost(at, Usage(), 0) is not None), None)

    async def load_in_thread(self, after: float = 0.0) -> None:
        await anyio.sleep(after)
        if not self.ready:
            await anyio.to_thread.run_sync(self.load, abandon_on_cancel=True)

    def priced(self, usage: Usage, cache_writes: int = 0) -> Usage:
        if usage.cost is not None or not (usage.input_tokens or usage.output_tokens):
            return usage
        if self.given is not None:
            cost = (usage.input_tokens * self.given[0] + usage.output_tokens * self.given[1]) / 1e6
            return attrs.evolve(usage, cost=cost)
        if self._listing is None:
            return usage
        return attrs.evolve(usage, cost=self._listed_cost(self._listing, usage, cache_writes))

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
