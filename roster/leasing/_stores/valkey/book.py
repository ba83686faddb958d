"""Spending on a Valkey server, under ``{NAMESPACE}:spending:``.

Each period is a hash. A day's fields are ``[tenant, executor, role, count]``; a day's and a month's also have
each tenant's totals, and the marks. ``periods`` lists those hashes, so that old ones can be deleted: a server
that evicts keys with a time to live would lose them early.

A process remembers the last value that it saw in each field, and the book's ``life``: an id, and a count of
its postings. A book with another id, or a lower count, has lost writes. The process then raises each field to
what it remembers plus what has been added in the new life, which ``fresh`` has for the first hour. So the
processes may come back in any order, and whoever saw a field last has the last word.
"""

from __future__ import annotations

import json
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

from ...._base.valkey import connect
from ..book import COUNTS, KEPT_DAYS, Amount, Balance, Book, Heading, Posting, Sums, periods_of, today

VERSION = "1"
#: Past this many fields, a process forgets its oldest days. It keeps the present periods.
_REMEMBERED = 100_000

_PRELUDE = f"""
local prefix = KEYS[1]
local version = redis.call('GET', prefix .. 'format')
if version and version ~= '{VERSION}' then
  return redis.error_reply('it has format ' .. version .. ', and this roster reads {VERSION}; upgrade roster')
end
"""
_POST = f"""{_PRELUDE}
local origin, number, ttl, oldest = unpack(ARGV)
local known_id, known_count, new_id, remembered = unpack(ARGV, 7)
local posted, life, fresh = prefix .. 'posted:' .. origin, prefix .. 'life', prefix .. 'fresh'
local id, count = unpack(redis.call('HMGET', life, 'id', 'count'))
if not id or (id == known_id and tonumber(count) < tonumber(known_count)) then
  id, count = new_id, 0
  redis.call('DEL', fresh)
  redis.call('HSET', life, 'id', id, 'count', count)
  redis.call('HSET', fresh, '', 0)
  redis.call('PEXPIRE', fresh, 3600000)
end
if known_id ~= '' and known_id ~= id then
  if remembered == '' then return false end
  for _, was in ipairs(cjson.decode(remembered)) do
    local period, field, value = unpack(was)
    local since = redis.call('HGET', fresh, period .. field) or 0
    if value + since > tonumber(redis.call('HGET', prefix .. period, field) or 0) then
      redis.call('HSET', prefix .. period, field, value)
      redis.call('HINCRBY', prefix .. period, field, since)
      redis.call('SADD', prefix .. 'periods', period)
      redis.call('SET', prefix .. 'format', '{VERSION}')
      count = redis.call('HINCRBY', life, 'count', 1)
    end
  end
end
local adds, is_fresh, values = cjson.decode(ARGV[5]), redis.call('EXISTS', fresh) == 1, {{}}
if adds[1] and tonumber(redis.call('GET', posted) or 0) < tonumber(number) then
  redis.call('SET', posted, number, 'EX', 86400)
  redis.call('SET', prefix .. 'format', '{VERSION}')
  count = redis.call('HINCRBY', life, 'count', 1)
  for _, add in ipairs(adds) do
    redis.call('HINCRBY', prefix .. add[1], add[2], add[3])
    if is_fresh then redis.call('HINCRBY', fresh, add[1] .. add[2], add[3]) end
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
for index, add in ipairs(adds) do values[index] = redis.call('HGET', prefix .. add[1], add[2]) or '0' end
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
return {{id, count, values, balances}}
"""
_PERIODS = f"{_PRELUDE} return redis.call('SMEMBERS', prefix .. 'periods')"


class ValkeyBook(Book):
    def __init__(self, url: str, origin: str, ttl: float) -> None:
        self._url = url
        self._origin = origin
        self.ttl = ttl
        self._life = "", 0
        self._seen: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._posting = threading.Lock()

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
        with self._posting:
            news = json.dumps(adds), json.dumps(asks), *self._life, secrets.token_hex(8)
            send = partial(client.eval, _POST, 1, prefix, *about, *news)
            id, count, values, answers = send("") or send(json.dumps(self._remembered()))
            self._life = id, count
            for (period, field, _), value in zip(adds, values, strict=True):
                self._seen[period][field] = value
            for (tenant, period, _), (tokens, nanodollars, _) in zip(asks, answers, strict=True):
                self._seen[period] |= {f"tokens {tenant}": tokens, f"nanodollars {tenant}": nanodollars}
            self._forget_old_days()
        return {tenant: _balance(*answer) for tenant, answer in zip(posting.tenants, answers, strict=True)}

    def restore(self) -> None:
        """Put back what the server has lost, if anything. Each posting does this first."""
        if self._seen:
            self.post(Posting(0, {}, {}))

    def _remembered(self) -> list[tuple[str, str, str]]:
        return [(period, *seen) for period, fields in self._seen.items() for seen in fields.items()]

    def _forget_old_days(self) -> None:
        excess, kept_from = sum(map(len, self._seen.values())) - _REMEMBERED, today(days_ago=KEPT_DAYS)
        for period in sorted(self._seen.keys() - periods_of(today())):
            if excess <= 0 and period >= kept_from:
                return
            excess -= len(self._seen.pop(period))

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
