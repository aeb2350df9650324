"""The store for several machines: Valkey or Redis."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from planogram.errors import InputError
from planogram.serving.store import Limits, StoreError, Tally

TIMEOUT_SECONDS = 0.25
REST_SECONDS = 1.0  # after a failure, so that not every page waits for the timeout
_PREFIX = b"planogram:"
_TICKS = _PREFIX + b"ticks"
_INDEX = [_PREFIX + b"ages", _PREFIX + b"sizes", _TICKS]

# The limit is enforced here, not by `maxmemory`, since the server may hold others' data too.
_COMMIT = """
local ages, sizes, ticks = unpack(KEYS)
local life, limit, guards = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local tick, tally_key, chunk, first = ARGV[4], ARGV[5], ARGV[6], 7
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local total = tonumber(redis.call('HGET', sizes, 'total') or 0)

local function account(key, size)
  total = total - (redis.call('HGET', sizes, key) or 0)
  if size == 0 then
    redis.call('DEL', key)
    redis.call('HDEL', sizes, key)
    redis.call('ZREM', ages, key)
    redis.call('ZREM', ticks, key)
  else
    size = size + 320 -- what a key costs in the server and in these indexes
    total = total + size
    redis.call('HSET', sizes, key, size)
    redis.call('ZADD', ages, now, key)
    redis.call('PEXPIRE', key, life)
  end
end

for at = first, first + 2 * guards - 1, 2 do
  if (redis.call('GET', ARGV[at]) or '') ~= ARGV[at + 1] then return -1 end
end
for at = first + 2 * guards, #ARGV, 2 do
  redis.call('SET', ARGV[at], ARGV[at + 1])
  account(ARGV[at], #ARGV[at + 1])
end
if #chunk > 0 then
  account(tally_key, redis.call('APPEND', tally_key, chunk))
  redis.call('ZADD', ticks, tick, tally_key)
end
for _ = 1, 256 do
  local oldest = redis.call('ZRANGE', ages, 0, 0, 'WITHSCORES')
  if #oldest == 0 or (total <= limit and oldest[2] + life > now) then break end
  account(oldest[1], 0)
end
redis.call('HSET', sizes, 'total', string.format('%d', total))
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, life) end
return total
"""


class RedisStore:
    def __init__(self, url: str, limits: Limits) -> None:
        self._limits = limits
        self._rests_until = 0.0
        try:
            self._client = redis.Redis.from_url(
                url.replace("valkey", "redis", 1) if url.startswith("valkey") else url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise InputError(
                "The store is neither a folder nor an address such as redis://HOST:6379/0."
            ) from error
        self._script = self._client.register_script(_COMMIT)

    def get(self, keys: Sequence[bytes]) -> list[bytes]:
        found = self._call(self._client.mget, [_PREFIX + key for key in keys]) if keys else []
        return [value or b"" for value in found]

    def commit(
        self, expected: Mapping[bytes, bytes], changes: Mapping[bytes, bytes], tally: Tally | None
    ) -> bool:
        return self._commit(expected, changes, tally or Tally(0, b"")) >= 0

    def keep(self, key: bytes, value: bytes) -> None:
        self._call(self._client.set, _PREFIX + key, value)

    def tallies(self, start: int, stop: int) -> Iterator[Tally]:
        for key in self._call(self._client.zrangebyscore, _TICKS, start, stop - 1):
            yield Tally(int(key.rpartition(b"#")[2]), self._call(self._client.get, key) or b"")

    def tidy(self) -> int:
        return self._commit({}, {}, Tally(0, b""))

    def _commit(
        self, expected: Mapping[bytes, bytes], changes: Mapping[bytes, bytes], tally: Tally
    ) -> int:
        limits = [max(round(self._limits.seconds * 1000), 1), self._limits.size]
        arguments = [*limits, len(expected), tally.tick, _PREFIX + b"#%d" % tally.tick, tally.chunk]
        for key, value in itertools.chain(expected.items(), changes.items()):
            arguments += (_PREFIX + key, value)
        return int(self._call(self._script, _INDEX, arguments))

    def _call(self, command: Callable[..., Any], *arguments: Any) -> Any:
        if time.monotonic() < self._rests_until:
            raise StoreError("it failed a moment ago")
        try:
            return command(*arguments)
        except redis.RedisError as error:
            self._rests_until = time.monotonic() + REST_SECONDS
            raise StoreError(str(error)) from error
