-- The operations of store.py. ARGV is the operation, its arguments as JSON, and each batch's events.
--
-- Under {NAMESPACE}:feed:
--   state           hash: version, id, newest, size, keep, max_bytes
--   log             stream: an entry's id is POSITION-LENGTH, and its batch "ORIGIN SERIES FIRST LENGTH EVENTS"
--   alive           sorted set: each open recorder's origin, by when it will be taken for dead
--   written:ORIGIN  the number of its last event
--   name:NAME       hash: the cursor, and the acknowledged bits of each pending entry
--   members:NAME    hash: for each, "JOINED SEEN DUE"
--   gaps:NAME       stream: the gaps of this name alone, until they are acknowledged
--   lapsed:NAME     hash: for each member, its count of lapsed events, if it has any

local call, given, state = redis.call, cjson.decode(ARGV[2]), KEYS[1]
local prefix = state:sub(1, -#'state' - 1)
local log, alive = prefix .. 'log', prefix .. 'alive'
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local function whole(number) return string.format('%.0f', number) end
local function setting(name) return tonumber(call('HGET', state, name)) end

local function place(id)
  local position, length = id:match('(%d+)-(%d+)')
  return tonumber(position), tonumber(length)
end

local function unacked(bits, length)
  for _ = 1, length do length, bits = length - bits % 2, math.floor(bits / 2) end
  return length
end

local function oldest() return call('XRANGE', log, '-', '+', 'COUNT', 1)[1] end

local function add(batch, length)
  local position = call('HINCRBY', state, 'newest', length)
  call('XADD', log, whole(position) .. '-' .. length, 'batch', batch, 'time', whole(now * 1000))
  call('HINCRBY', state, 'size', #batch + given.overhead)
end

local gaps_made = 0
local function gap(reason, origin, missed)
  gaps_made = gaps_made + 1
  return string.format('%s gap.%s.%d 1 1 [{"type":"lagged","seq":0,"time":%.3f,"missed":%.0f,"reason":"%s"}]',
    origin, given.token, gaps_made, now, missed, reason)
end

local function trim()
  local max_bytes, since = setting('max_bytes'), (now - setting('keep')) * 1000
  local memory = redis.pcall('INFO', 'memory') -- an ACL may forbid it
  local most = type(memory) == 'string' and tonumber(memory:match('\nmaxmemory:(%d+)')) or 0
  if most > 0 then max_bytes = math.min(max_bytes, most / given.share) end
  while true do
    local entry = oldest()
    if not entry then
      if setting('size') ~= 0 then call('HSET', state, 'size', 0) end
      return
    end
    if setting('size') <= max_bytes and tonumber(entry[2][4]) >= since then return end
    call('XTRIM', log, 'MINID', whole(place(entry[1]) + 1))
    call('HINCRBY', state, 'size', -#entry[2][2] - given.overhead)
  end
end

local operations = {}

function operations.prepare()
  call('XLEN', log) -- fails if it is no stream
  if given.new_keep then call('HSET', state, 'keep', given.new_keep) end
  if given.new_max_bytes then call('HSET', state, 'max_bytes', whole(given.new_max_bytes)) end
end

function operations.append()
  local origin, written = given.origin, given.written
  local has = tonumber(call('GET', prefix .. 'written:' .. origin)) or 0
  if has < written then add(gap('emptied', origin, 0), 1) end
  for index, length in ipairs(given.lengths) do
    if written >= has then
      add(table.concat({origin, origin, whole(written + 1), length, ARGV[2 + index]}, ' '), length)
    end
    written = written + length
  end
  call('SET', prefix .. 'written:' .. origin, whole(math.max(written, has)), 'EX', whole(given.remember_for))
  if given.alive_for then call('ZADD', alive, now + given.alive_for, origin) else call('ZREM', alive, origin) end
  trim()
end

function operations.tidy()
  if given.trim then trim() end
  for _, origin in ipairs(given.bury and call('ZRANGEBYSCORE', alive, '-inf', now) or {}) do
    call('ZREM', alive, origin)
    add(gap('died', origin, 0), 1)
  end
end

function operations.newest() return {call('HGET', state, 'id'), setting('newest')} end

function operations.read()
  local batches = {}
  for index, entry in ipairs(call('XRANGE', log, whole(given.after + 1), '+', 'COUNT', given.limit)) do
    batches[index] = whole(place(entry[1])) .. ' ' .. entry[2][2]
  end
  return batches
end

local function progress(group)
  local name, members, since = prefix .. 'name:' .. group, 0, nil
  for _, member in ipairs(call('HVALS', prefix .. 'members:' .. group)) do
    if tonumber(member:match('%S+$')) > now then members = members + 1 end
  end
  local cursor = tonumber(call('HGET', name, 'cursor')) or 0
  local behind = setting('newest') - cursor + call('XLEN', prefix .. 'gaps:' .. group)
    + call('HLEN', prefix .. 'lapsed:' .. group)
  for _, pending in ipairs(call('XPENDING', log, group, '-', '+', call('XPENDING', log, group)[1])) do
    local id = pending[1]
    behind = behind + unacked(tonumber(call('HGET', name, id)) or 0, select(2, place(id)))
    since = since or call('XRANGE', log, id, id)[1]
  end
  since = since or call('XRANGE', log, whole(cursor + 1), '+', 'COUNT', 1)[1]
  return {group, members, behind, since and tonumber(since[2][4]) or 0}
end

function operations.progress()
  local names = {}
  for index, about in ipairs(call('EXISTS', log) == 1 and call('XINFO', 'GROUPS', log) or {}) do
    names[index] = progress(about[2])
  end
  return names
end

-- One member's exchange. A consumer is MEMBER.GENERATION. A claim's key is its entry's id, after "gap:" for a gap.

local group = given.name or ''
local name, members, gaps = prefix .. 'name:' .. group, prefix .. 'members:' .. group, prefix .. 'gaps:' .. group
local lapsed = prefix .. 'lapsed:' .. group
local me = group ~= '' and given.id .. '.' .. given.generation
local claims = {}

local function member_of(consumer) return consumer:match('^[^.]*') end
local function acked_bits(key) return tonumber(call('HGET', name, key)) or 0 end

local function hand_out(stream, entry)
  local key, position = entry[1], place(entry[1])
  if stream == gaps then key, position = 'gap:' .. key, 0 end
  claims[#claims + 1] = table.concat({key, whole(position), whole(acked_bits(key)), entry[2][2]}, ' ')
end

local function unread(stream, count)
  local answer = call('XREADGROUP', 'GROUP', group, me, 'COUNT', count, 'STREAMS', stream, '>')
  return answer and answer[1][2] or {}
end

local function claim_gap(missed)
  call('XADD', gaps, '*', 'batch', gap('retention', '', missed))
  hand_out(gaps, unread(gaps, 1)[1])
end

-- A gap that is claimed by nobody alive, and so goes to the next member that wants work.
local function leave_gap(reason, missed)
  call('XADD', gaps, '*', 'batch', gap(reason, '', missed))
  call('XREADGROUP', 'GROUP', group, 'nobody', 'STREAMS', gaps, '>')
end

local function settle(stream, id)
  call('XACK', stream, group, id)
  if stream == gaps then call('XDEL', gaps, id) else call('HDEL', name, id) end
end

local function join()
  local cursor = tonumber(call('HGET', name, 'cursor'))
  local has_group = not redis.pcall('XPENDING', log, group).err
  if not cursor then
    local first, position, length = oldest(), setting('newest'), 0
    if first then position, length = place(first[1]) end
    call('HSET', name, 'cursor', whole(position - length))
  end
  if not has_group then call('XGROUP', 'CREATE', log, group, 0, 'MKSTREAM') end
  if call('EXISTS', gaps) == 0 then call('XGROUP', 'CREATE', gaps, group, 0, 'MKSTREAM') end
  if given.resuming and not cursor then leave_gap('emptied', 0) end
end

local function acknowledge()
  for key, bits in pairs(given.acks) do
    local stream, id = key:find('^gap:') and gaps or log, key:match('[^:]*$')
    local pending = call('XPENDING', stream, group, id, id, 1)[1]
    if pending and member_of(pending[2]) == given.id then
      if stream == gaps or bits == 2 ^ select(2, place(id)) - 1 then
        settle(stream, id)
      else
        call('HSET', name, key, whole(bits))
      end
    end
  end
end

-- Returns when each living member was last seen, and when this one joined.
local function beat()
  local seen, joined, all = {}, now, call('HGETALL', members)
  for index = 1, #all, 2 do
    local member_joined, member_seen, due = all[index + 1]:match('(%S+) (%S+) (%S+)')
    if all[index] == given.id then
      joined = tonumber(member_joined)
    elseif tonumber(due) <= now then
      call('HDEL', members, all[index])
    else
      seen[all[index]] = tonumber(member_seen)
    end
  end
  if given.alive_for then
    call('HSET', members, given.id, string.format('%.6f %.6f %.6f', joined, now, now + given.alive_for))
  else
    call('HDEL', members, given.id)
  end
  return seen, joined
end

local function count_lapsed(seen)
  if given.lapsed > 0 then call('HSET', lapsed, given.id, whole(given.lapsed)) else call('HDEL', lapsed, given.id) end
  for _, member in ipairs(call('HKEYS', lapsed)) do
    if member ~= given.id and not seen[member] then
      leave_gap('retention', tonumber(call('HGET', lapsed, member)))
      call('HDEL', lapsed, member)
    end
  end
end

-- The oldest pending entries of those who are gone, or nothing while a holder is yet to be heard from.
local function orphans(stream, seen, joined)
  local found = {}
  for _, about in ipairs(call('XINFO', 'CONSUMERS', stream, group)) do
    local consumer, pending = about[2], about[4]
    local heard = seen[member_of(consumer)]
    if heard then
      if pending > 0 and heard < joined then return nil end
    elseif consumer ~= me and pending == 0 then
      call('XGROUP', 'DELCONSUMER', stream, group, consumer)
    elseif consumer ~= me then
      for _, entry in ipairs(call('XPENDING', stream, group, '-', '+', given.want, consumer)) do
        found[#found + 1] = entry[1]
      end
    end
  end
  table.sort(found, function(a, b) return place(a) < place(b) end)
  return {unpack(found, 1, math.min(#found, given.want))}
end

local function adopt(stream, ids)
  for _, id in ipairs(ids) do
    local entry = call('XRANGE', stream, id, id)[1]
    if entry then
      call('XCLAIM', stream, group, me, 0, id, 'JUSTID')
      hand_out(stream, entry)
    else
      local missed = unacked(acked_bits(id), select(2, place(id)))
      settle(stream, id)
      claim_gap(missed)
    end
  end
end

local function advance()
  local cursor, entries = tonumber(call('HGET', name, 'cursor')), unread(log, given.want)
  for _, entry in ipairs(entries) do
    local position, length = place(entry[1])
    if position - length > cursor then claim_gap(position - length - cursor) end
    hand_out(log, entry)
    cursor = position
  end
  if #entries == 0 and setting('newest') > cursor then
    claim_gap(setting('newest') - cursor)
    cursor = setting('newest')
  end
  if #claims > 0 then call('HSET', name, 'cursor', whole(cursor)) end
end

function operations.exchange()
  call('HDEL', name, '') -- a full server lets a script go on once it has written, and followers must go on
  join()
  acknowledge()
  local seen, joined = beat()
  count_lapsed(seen)
  local held_back = 0
  if given.want > 0 then
    local lost_gaps, lost_batches = orphans(gaps, seen, joined), orphans(log, seen, joined)
    if lost_gaps and lost_batches then
      adopt(gaps, lost_gaps)
      adopt(log, lost_batches)
      if #claims == 0 then advance() end
    else
      held_back = 1
    end
  end
  return {held_back, unpack(claims)}
end

local version = call('HGET', state, 'version')
if not version then
  if call('EXISTS', state, log) > 0 then return redis.error_reply('WRONGTYPE the keys are in use') end
  call('HSET', state, 'version', given.version, 'id', given.token, 'newest', 0, 'size', 0,
    'keep', given.keep, 'max_bytes', whole(given.max_bytes))
elseif tonumber(version) ~= given.version then
  return redis.error_reply('VERSION ' .. version)
end
local id, last_seen = call('HGET', state, 'id'), given.last_seen
if last_seen and (id ~= last_seen[1] or setting('newest') < last_seen[2]) then add(gap('emptied', '', 0), 1) end
local result = operations[ARGV[1]]() or 0
return {id, setting('newest'), result}
