-- The counting rule of internal/count, for a batch of accounts. wire.go writes
-- the arguments and reads the reply; docs/stores.md describes the stored format.
--
-- Numbers travel as packed doubles, since turning one into text loses digits.
-- Redis does not roll a failed script back, so each account is checked first
-- and written last.

local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub

local VERSION = '1'
local MAX_COUNT, MAX_SKEW, EXACT_BELOW = 2 ^ 53, 300, 100

-- Every value but the version and the chunks starts with the second at which it may be pruned.
local QUOTA, QUOTA_SIZE = '<dddddddd', 64 -- then start, end, keep, used, overage, peak, overage_from
local LOG, LOG_SIZE = '<ddI4I4H', 26      -- then total, first chunk, next chunk, front; then entries
local ENTRY, ENTRY_SIZE = '<dd', 16       -- expiry in microseconds, amount
local CHUNK = 16                          -- entries
local MAX_CHUNKS = 4096                   -- far more than a log can need
local MAX_ARGS = 4000                     -- of one command; unpack fails at 8,000

local time = call('TIME')
local server_second = tonumber(time[1])
local server_micro = server_second * 1e6 + time[2]

if ARGV[1] == 'prune' then
  -- One page of one account, from the cursor ARGV[2]. Returns the next cursor.
  local function stale(key, field, value)
    if #value < 8 then return false end
    local log, chunk = string.match(field, '^(r.*)#(%d+)$')
    if not log then return read('<d', value) <= server_second end
    local head = call('HGET', key, log)
    if not head then return true end
    local expires, _, first, after = read(LOG, head)
    return expires <= server_second or tonumber(chunk) < first or tonumber(chunk) >= after
  end
  local function prune(key)
    if call('HGET', key, 'v') ~= VERSION then return '0' end
    local page = call('HSCAN', key, ARGV[2], 'COUNT', 128)
    for i = 1, #page[2], 2 do
      if stale(key, page[2][i], page[2][i + 1]) then call('HDEL', key, page[2][i]) end
    end
    if call('HLEN', key) > 1 then return page[1] end
    call('DEL', key)
    return 'emptied'
  end
  local ok, cursor = pcall(prune, KEYS[1]) -- what cannot be read is left alone
  return ok and cursor or '0'
end

-- The account in hand, and what is to be written to it and deleted from it.
local key, writes, written, spent = nil, {}, 0, nil

local function unwritten(field)
  for i = 1, written, 2 do
    if writes[i] == field then return i + 1 end
  end
end

local function get(field)
  local i = unwritten(field)
  return i and writes[i] or call('HGET', key, field)
end

local function put(field, value)
  for i = 1, written, 2 do
    if writes[i] == field then
      writes[i + 1] = value
      return
    end
  end
  writes[written + 1], writes[written + 2], written = field, value, written + 2
end

local function call_for_all(command, args, n)
  for from = 1, n, MAX_ARGS do
    call(command, key, unpack(args, from, n - from < MAX_ARGS and n or from + MAX_ARGS - 1))
  end
end

-- A rolling limit is a log of entries. So that a decision never handles more
-- than three chunks of it, the middle of a long log is in fields of its own: the
-- order is the first c.front entries of c.body, the chunks, the rest of c.body.

local function chunk(c, i)
  return get(c.field .. '#' .. i) or error('a part of ' .. c.name .. ' is missing', 0)
end

local function whole_log(c)
  local parts = { sub(c.body, 1, c.front * ENTRY_SIZE) }
  for i = c.first, c.after - 1 do parts[#parts + 1] = chunk(c, i) end
  parts[#parts + 1] = sub(c.body, c.front * ENTRY_SIZE + 1)
  return table.concat(parts)
end

local function save_log(c, request)
  local body, front, after = c.body, c.front, c.after
  for i = c.stored_first, c.first - 1 do
    spent = spent or {}
    spent[#spent + 1] = c.field .. '#' .. i
  end
  c.stored_first = c.first
  while #body > (front + 2 * CHUNK) * ENTRY_SIZE do
    if c.first == after then front = CHUNK end
    local from, to = front * ENTRY_SIZE, (front + CHUNK) * ENTRY_SIZE
    put(c.field .. '#' .. after, sub(body, from + 1, to))
    body, after = sub(body, 1, from) .. sub(body, to + 1), after + 1
  end
  c.body, c.front, c.after = body, front, after
  put(c.field, pack(LOG, c.newest / 1e6 + 1 + request.shift, c.used, c.first, after, front) .. body)
end

-- Rebuilds the log from what change makes of each entry, and saves it.
local function rewrite_log(c, request, change)
  local whole, entries, last = whole_log(c), {}, 0
  c.used, c.oldest, c.newest = 0, nil, 0
  for at = 1, #whole, ENTRY_SIZE do
    local expiry, amount = change(read(ENTRY, whole, at))
    if amount > 0 then
      c.used, c.oldest = c.used + amount, c.oldest or expiry
      local merges = #entries > 0 and expiry == c.newest
      c.newest, last = expiry, merges and last + amount or amount
      entries[merges and #entries or #entries + 1] = pack(ENTRY, expiry, last)
    end
  end
  c.body, c.front, c.first = table.concat(entries), 0, c.after
  save_log(c, request)
end

local function open_log(c, request, value)
  local now, used, first, after, front, body, oldest, newest, _ = request.clock, 0, 0, 0, 0, '', nil, 0, nil
  if value then
    if #value < LOG_SIZE or (#value - LOG_SIZE) % ENTRY_SIZE ~= 0 then error('malformed ' .. c.name, 0) end
    _, used, first, after, front = read(LOG, value)
    if after - first > MAX_CHUNKS then error('malformed ' .. c.name, 0) end
    if used > 0 then newest = read('<d', value, #value - ENTRY_SIZE + 1) end
  end
  c.stored_first = first
  if used == 0 or newest <= now then
    used, first, front = 0, after, 0
  else
    local at = LOG_SIZE + 1
    while true do
      if front == 0 and first < after then
        value, at, first, front = chunk(c, first) .. sub(value, at), 1, first + 1, CHUNK
      end
      local amount
      oldest, amount = read(ENTRY, value, at)
      if oldest > now then break end
      used, at, front = used - amount, at + ENTRY_SIZE, front - 1
    end
    body = sub(value, at)
    if first == after then front = 0 end
  end
  c.used, c.first, c.after, c.front, c.body, c.oldest, c.newest = used, first, after, front, body, oldest, newest

  local latest = now + c.window
  if used > 0 and newest > latest then -- the clock has stepped back
    rewrite_log(c, request, function(expiry, amount) return math.min(expiry, latest), amount end)
  end
end

local function add_to_log(c, request, amount)
  local used, body, newest, expiry = c.used, c.body, c.newest, request.clock + c.window
  if amount > MAX_COUNT - used then amount = MAX_COUNT - used end
  if amount == 0 then return end
  c.used, c.newest = used + amount, expiry
  if used > 0 and (newest == expiry or used >= EXACT_BELOW and expiry - newest <= expiry % c.grain) then
    amount = amount + read('<d', body, #body - 7)
    body = sub(body, 1, -ENTRY_SIZE - 1)
  end
  if body == '' then c.oldest = expiry end
  c.body = body .. pack(ENTRY, expiry, amount)
  save_log(c, request)
end

-- Returns when at least amount will have expired, or else when all will.
local function frees_at(c, amount)
  local entries, at, unread = c.body, 1, c.first < c.after
  while at < #entries do
    if unread and at > c.front * ENTRY_SIZE then entries, unread = whole_log(c), false end
    local expiry, freed = read(ENTRY, entries, at)
    amount, at = amount - freed, at + ENTRY_SIZE
    if amount <= 0 then return expiry end
  end
  return c.newest
end

-- The reply for a log: what is used, the time until the oldest entry expires,
-- the wait of a call that does not fit or else -1, and the expiry of an addition.
local function report_log(c, request, refused)
  local now, excess, wait = request.clock, c.amount - (c.max - c.used), -1
  if refused and c.amount > 0 and excess > 0 then
    wait = c.used > 0 and frees_at(c, excess) - now or 0
  end
  return pack('<dddd', c.used, c.used > 0 and c.oldest - now or 0, wait, now + c.window)
end

-- The reply for a quota is its record before the request, c.record, from which
-- the caller works out each call's figures.

local function read_quota(c, record)
  if #record ~= QUOTA_SIZE then error('malformed ' .. c.name, 0) end
  local _
  c.record, _, c.from, c.to, c.kept, c.used, c.overage, c.peak, c.overage_from = record, read(QUOTA, record)
end

-- Reads the period that takes c. One that has ended is left in c.closing.
local function open_quota(c, request, record)
  local start = c.start
  c.closing = nil
  if record then
    read_quota(c, record)
    if request.now < c.to or c.finish <= c.to then return false end
    if c.kept > 0 then c.closing, c.closing_end = record, c.to end
    if c.to > start then start = c.to end
  end
  read_quota(c, pack(QUOTA, 0, start, c.finish, 0, 0, 0, 0, 0))
  return true
end

local function closed_field(c, finish) return string.format('%s@%.0f', c.field, finish) end

local function add_to_quota(c, request, amount)
  local used, overage, peak, overage_from, keep = c.used, c.overage, c.peak, c.overage_from, c.kept
  local level = used - overage
  if amount < 0 then
    amount, peak = math.max(amount, -used), math.max(peak, level)
    overage = math.max(overage + amount, math.min(overage, c.floor, used + amount))
  else
    if amount > MAX_COUNT - used then amount = MAX_COUNT - used end
    local excess = c.max > level and amount - (c.max - level) or amount
    if excess > 0 and c.max_overage > 0 then
      overage, overage_from = overage + excess, math.max(overage_from, c.max + 1)
    end
  end
  if c.keep > keep then keep = c.keep end
  if c.closing then put(closed_field(c, c.closing_end), c.closing) end
  local expires = c.to + (keep > MAX_SKEW and keep or MAX_SKEW) + request.shift
  put(c.field, pack(QUOTA, expires, c.from, c.to, keep, used + amount, overage, peak, overage_from))
end

-- The reply for the account in hand: 'A', then for each request the number of
-- calls admitted and a part for each charge.
local reply, replied = { 'A' }, 1
local ONE, SKEWED = pack('<h', 1), pack('<h', -1)

-- Decides a number of identical calls at once. values holds the stored counters.
local function charge(request, values, calls)
  local fit = calls
  for i = 1, #request do
    local c, value, room = request[i], values[i], nil
    local pending = written > 0 and unwritten(c.field)
    if pending then value = writes[pending] end
    if c.window > 0 then
      open_log(c, request, value)
      room = c.max - c.used
    else
      local fresh = open_quota(c, request, value)
      if c.amount > 0 and request.real
        and (fresh and c.from > server_second + MAX_SKEW or c.to + MAX_SKEW <= server_second) then
        replied = replied + 1
        reply[replied] = SKEWED
        return
      end
      local included, extra = c.max - (c.used - c.overage), c.max_overage - c.overage
      room = (included > 0 and included or 0) + (extra > 0 and extra or 0)
    end
    if c.amount > 0 and c.amount * fit > room then fit = room > 0 and math.floor(room / c.amount) or 0 end
  end

  reply[replied + 1] = fit == 1 and ONE or pack('<h', fit)
  for i = 1, #request do
    local c = request[i]
    local amount = c.amount * fit
    if c.window > 0 then
      if amount > 0 then add_to_log(c, request, amount) end
      reply[replied + 1 + i] = report_log(c, request, fit < calls)
    else
      if amount > 0 then add_to_quota(c, request, amount) end
      reply[replied + 1 + i] = c.record
    end
  end
  replied = replied + 1 + #request
end

local function adjust_log(c, request)
  open_log(c, request, get(c.field))
  local owed, from = -c.amount, c.expiry
  if owed < 0 then
    add_to_log(c, request, c.amount)
  elseif owed > 0 and c.used > 0 and (from == 0 or from > request.clock) then
    rewrite_log(c, request, function(expiry, amount)
      local taken = expiry >= from and math.min(owed, amount) or 0
      owed = owed - taken
      return expiry, amount - taken
    end)
  end
  return report_log(c, request, false)
end

local function adjust_quota(c, request)
  local open = get(c.field)
  c.closing = nil
  if open then read_quota(c, open) end
  if not open or c.to ~= c.finish then
    local field = closed_field(c, c.finish)
    local closed = get(field)
    if closed then
      c.field = field
      read_quota(c, closed)
    elseif c.amount > 0 and (not open or c.finish > c.from) then
      open_quota(c, request, open)
    elseif c.amount > 0 and c.keep > 0 then
      c.field = field
      open_quota(c, request, nil)
    else
      return pack(QUOTA, 0, 0, 0, 0, 0, 0, 0, 0)
    end
  end
  add_to_quota(c, request, c.amount)
  return c.record
end

local function adjust(request)
  replied = replied + 1
  for _, c in ipairs(request) do
    if c.window == 0 and c.amount > 0 and request.real and c.start > server_second + MAX_SKEW then
      reply[replied] = SKEWED
      return
    end
  end
  reply[replied] = ONE
  for _, c in ipairs(request) do
    replied = replied + 1
    reply[replied] = (c.window > 0 and adjust_log or adjust_quota)(c, request)
  end
end

-- ARGV: a mode for each account, this writer's receipt field, whether to check
-- the eviction policy, the jobs, and from there on the distinct requests.
local modes, receipt_field, jobs = ARGV[1], ARGV[2], ARGV[4]
local SKIP, APPLY, RESOLVE = string.byte('sar', 1, 3) -- any other mode applies a job that was sent before

local evicting = false
if ARGV[3] == '1' then
  local info = redis.pcall('INFO', 'memory')
  evicting = type(info) == 'string' and not string.find(info, '\nmaxmemory:0\r', 1, true)
    and string.match(info, '\nmaxmemory_policy:(allkeys[%w-]*)')
end

local requests = {}
for i = 5, #ARGV do
  local bytes = ARGV[i]
  local adjusts, now, grace, clock, n, at = read('<BdddH', bytes)
  -- shift turns a second on a replaced clock into one on the server's.
  local request = { adjusts = adjusts == 1, now = now, real = grace == 0, clock = server_micro, shift = 0, fields = {} }
  if grace > 0 then request.clock, request.shift = clock, server_second - now + grace end
  for j = 1, n do
    local name, per_key, amount, max, max_overage, window, expiry, start, finish, keep, floor
    name, per_key, amount, max, max_overage, window, expiry, start, finish, keep, floor, at = read('<Bc0Bddddddddd', bytes, at)
    if window > 0 then
      request[j] = { name = name, per_key = per_key == 1, amount = amount, max = max, window = window,
        grain = math.floor(window / 1000), expiry = expiry, field = name, used = 0, body = '',
        first = 0, stored_first = 0, after = 0, front = 0, oldest = 0, newest = 0 }
    else
      request[j] = { name = name, per_key = per_key == 1, amount = amount, max = max, window = 0,
        max_overage = max_overage, start = start, finish = finish, keep = keep, floor = floor, field = name,
        record = '', from = 0, to = 0, kept = 0, used = 0, overage = 0, peak = 0, overage_from = 0 }
      request.spends_quota = request.spends_quota or amount > 0 and not request.adjusts
    end
  end
  requests[i - 4] = request
end

-- Runs one account's job, whose requests are listed in jobs from at up to stop.
-- The receipt holds this writer's last job and its reply, so a job that comes
-- twice is applied once, and one that has been given up is never applied.
local function run(mode, seq, memory, at, stop)
  local versioned = nil
  written, replied, spent = 0, 1, nil
  while at < stop do
    local index, calls, suffix
    index, calls, suffix, at = read('<HHBc0', jobs, at)
    local request = requests[index]
    local fields, n = request.fields, #request
    for i = 1, n do
      local c = request[i]
      local field = c.per_key and c.name .. suffix or c.name
      c.field, fields[i] = field, field
    end
    fields[n + 1], fields[n + 2] = 'v', receipt_field
    local values = call('HMGET', key, unpack(fields))

    if versioned == nil then
      local receipt = values[n + 2]
      versioned = values[n + 1]
      if versioned and versioned ~= VERSION then
        error('the account is stored in format ' .. sub(versioned, 1, 16) .. ', and this release reads format ' .. VERSION, 0)
      end
      local last = receipt and read('<d', receipt, 9) or 0
      if last == seq then return sub(receipt, 17) end
      if last > seq then return 'V' end
      if mode == RESOLVE then break end
    end
    if evicting and request.spends_quota then
      error('maxmemory-policy is ' .. evicting .. ', so the server may evict quotas: '
        .. 'set it to noeviction or a volatile policy, or accept the risk with AllowEviction', 0)
    end
    if request.adjusts then adjust(request) else charge(request, values, calls) end
  end

  local answer = mode == RESOLVE and 'V' or table.concat(reply, '', 1, replied)
  if written > 0 or mode ~= APPLY then
    if not versioned then put('v', VERSION) end
    writes[written + 1], writes[written + 2] = receipt_field, pack('<ddc0', server_second + memory, seq, answer)
    call_for_all('HSET', writes, written + 2)
    if spent then call_for_all('HDEL', spent, #spent) end
  end
  return answer
end

-- The reply starts with the evicting policy, if any. An account's is 'A...' if
-- its job is applied, 'V' if it never will be, and 'E' and a message on an error.
local answers, at = { evicting or '' }, 1
for i = 1, #KEYS do
  local mode, seq, memory, size = string.byte(modes, i)
  seq, memory, size, at = read('<dI4I4', jobs, at)
  local ok, answer = true, 'V'
  if mode ~= SKIP then
    key = KEYS[i]
    ok, answer = pcall(run, mode, seq, memory, at, at + size)
  end
  answers[i + 1], at = ok and answer or 'E' .. (type(answer) == 'table' and answer.err or tostring(answer)), at + size
end
return answers
