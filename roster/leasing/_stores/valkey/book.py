"""Spending on a Valkey server, under ``{NAMESPACE}:spending:``.

Each period is a hash. A day's fields are ``[tenant, executor, role, count]``; a day's and a month's also have
each tenant's totals, and the marks. ``periods`` lists those hashes, so that old ones can be deleted: a server
that evicts keys with a time to live would lose them early.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ...._base.valkey import connect
from ..book import COUNTS, KEPT_DAYS, Amount, Balance, Book, Heading, Posting, Sums, periods_of, today

VERSION = "1"

_PRELUDE = f"""
local prefix = KEYS[1]
local version = redis.call('GET', prefix .. 'format')
if version and version ~= '{VERSION}' then
  return redis.error_reply('it has format ' .. version .. ', and this roster reads {VERSION}; upgrade roster')
end
"""
_POST = f"""{_PRELUDE}
local origin, number, ttl, oldest = unpack(ARGV)
local posted = prefix .. 'posted:' .. origin
if ARGV[5] ~= '[]' and tonumber(redis.call('GET', posted) or 0) < tonumber(number) then
  redis.call('SET', posted, number, 'EX', 86400)
  redis.call('SET', prefix .. 'format', '{VERSION}')
  for _, add in ipairs(cjson.decode(ARGV[5])) do
    redis.call('HINCRBY', prefix .. add[1], add[2], add[3])
    if redis.call('SADD', prefix .. 'periods', add[1]) == 1 then
      for _, period in ipairs(redis.call('SMEMBERS', prefix .. 'periods')) do
        if period < oldest then
          redis.call('DEL', prefix .. period)
          redis.call('SREM', prefix .. 'periods', period)
        end
      end
    end
  end
end
local clock, balances = redis.call('TIME'), {{}}
local now = clock[1] + clock[2] / 1e6
for index, ask in ipairs(cjson.decode(ARGV[6])) do
  local tenant, period, in_flight = unpack(ask)
  local key, elsewhere = prefix .. 'in-flight:' .. tenant, {{}}
  redis.call('HDEL', key, origin)
  local others = redis.call('HGETALL', key)
  for i = 1, #others, 2 do
    local at, amount = string.match(others[i + 1], '(%S+) (.*)')
    -- Either way, since the clock may have stepped back. A live process posts again.
    if math.abs(now - at) > tonumber(ttl) then redis.call('HDEL', key, others[i])
    else table.insert(elsewhere, amount) end
  end
  if in_flight ~= '0 0' then
    redis.call('HSET', key, origin, now .. ' ' .. in_flight)
    redis.call('PEXPIRE', key, math.ceil(ttl * 1000))
  end
  local spent = redis.call('HMGET', prefix .. period, 'tokens ' .. tenant, 'nanodollars ' .. tenant)
  balances[index] = {{spent[1] or '0', spent[2] or '0', elsewhere}}
end
return balances
"""
_PERIODS = f"{_PRELUDE} return redis.call('SMEMBERS', prefix .. 'periods')"


class ValkeyBook(Book):
    def __init__(self, url: str, origin: str, ttl: float) -> None:
        self._url = url
        self._origin = origin
        self.ttl = ttl

    @cached_property
    def _server(self) -> tuple[Any, str]:
        client, namespace = connect(self._url, timeout=3.0)
        return client, f"{{{namespace}}}:spending:"

    def post(self, posting: Posting) -> dict[str, Balance]:
        client, prefix = self._server
        adds = [add for heading, sums in posting.charges.items() for add in _additions(heading, sums)]
        asks = [
            (json.dumps(tenant), period, f"{in_flight.tokens} {in_flight.nanodollars}")
            for tenant, (period, in_flight) in posting.tenants.items()
        ]
        about = self._origin, posting.number, self.ttl, today(days_ago=KEPT_DAYS)
        answers = client.eval(_POST, 1, prefix, *about, json.dumps(adds), json.dumps(asks))
        return {tenant: _balance(*answer) for tenant, answer in zip(posting.tenants, answers, strict=True)}

    def mark(self, period: str, name: str) -> bool:
        client, prefix = self._server
        field = f"mark {json.dumps(name)}"
        client.hsetnx(prefix + period, field, self._origin)
        return bool(client.hget(prefix + period, field) == self._origin)  # also if an answer was lost before

    def read(self, since: str) -> Iterable[tuple[Heading, Sums]]:
        client, prefix = self._server
        rows = []
        for day in client.eval(_PERIODS, 1, prefix):
            if day >= since and day.count("-") == 2:
                for field, value in dict(client.hscan_iter(prefix + day, count=1000)).items():
                    if field.startswith("["):
                        *names, count = json.loads(field)
                        rows.append(
                            (Heading(day, *names), Sums(*(int(value) * (c == count) for c in COUNTS)))
                        )
        return rows

    def close(self) -> None:
        if "_server" in vars(self):
            self._server[0].connection_pool.disconnect()


def _additions(heading: Heading, sums: Sums) -> Iterable[tuple[str, str, str]]:
    """The hash, the field and the number, which is text because Lua's numbers are floats."""
    day, *names = heading
    for count, value in zip(COUNTS, sums, strict=True):
        if value:
            yield day, json.dumps([*names, count]), str(value)
    for period in periods_of(day):
        yield period, f"tokens {json.dumps(heading.tenant)}", str(sums.amount.tokens)
        yield period, f"nanodollars {json.dumps(heading.tenant)}", str(sums.amount.nanodollars)


def _balance(tokens: str, nanodollars: str, others: list[str]) -> Balance:
    elsewhere = Amount()
    for other in others:
        elsewhere = elsewhere.plus(Amount(*map(int, other.split())))
    return Balance(Amount(int(tokens), int(nanodollars)), elsewhere)
