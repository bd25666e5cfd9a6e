-- The counting rule of internal/count, for a batch of accounts. wire.go writes
-- the arguments and answer.go reads the reply; docs/stores.md describes the
-- stored format.
--
-- Numbers travel as packed doubles, since turning one into text loses digits.
-- Redis does not roll a failed script back, so each account is checked first
-- and written last.

local call, pack, read = redis.call, struct.pack, struct.unpack
local byte, sub, concat, unpack, pcall = string.byte, string.sub, table.concat, unpack, pcall

local VERSION = '1'
local MAX_COUNT, MAX_SKEW, EXACT_BELOW = 2 ^ 53, 300, 100

-- Every value but the version and the chunks starts with the second at which it may be pruned.
local QUOTA, QUOTA_SIZE = '<dddddddd', 64 -- then start, end, keep, used, overage, peak, overage_from
local PERIOD = '<ddddddd'                 -- the same without the expiry
local LOG, LOG_SIZE = '<ddI4I4H', 26      -- then total, first chunk, next chunk, front; then entries
local ENTRY, ENTRY_SIZE = '<dd', 16       -- expiry in microseconds, amount
local LOG_AND_BODY, LOG_AND_ENTRY = '<ddI4I4Hc0', '<ddI4I4Hc0dd'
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
-- Only if revisits is set can a field be written twice.
local key, writes, written, spent, revisits = nil, {}, 0, nil, false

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
  for i = 1, revisits and written or 0, 2 do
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
  return concat(parts)
end

-- Saves the log, with a last entry of amount after c.body if amount is given.
local function save_log(c, request, amount)
  local body, first, front, after = c.body, c.first, c.front, c.after
  for i = c.stored_first, first - 1 do
    spent = spent or {}
    spent[#spent + 1] = c.field .. '#' .. i
  end
  while #body > (front + 2 * CHUNK) * ENTRY_SIZE do
    if first == after then front = CHUNK end
    local from, to = front * ENTRY_SIZE, (front + CHUNK) * ENTRY_SIZE
    put(c.field .. '#' .. after, sub(body, from + 1, to))
    body, after = sub(body, 1, from) .. sub(body, to + 1), after + 1
    c.body, c.front, c.after = body, front, after
  end
  c.stored_first = first
  local newest = c.newest
  put(c.field, pack(amount and LOG_AND_ENTRY or LOG_AND_BODY,
    newest / 1e6 + 1 + request.shift, c.used, first, after, front, body, newest, amount))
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
  c.body, c.front, c.first, revisits = concat(entries), 0, c.after, true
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
  c.body = body
  save_log(c, request, amount)
end

-- Returns when at least amount will have expired, or else when all will. c.body
-- may lack the newest entry, which changes nothing.
local function frees_at(c, amount)
  local entries, at, unread = c.body, 1, c.first < c.after
  while at < #entries or unread do
    if unread and at > c.front * ENTRY_SIZE then entries, unread = whole_log(c), false end
    local expiry, freed = read(ENTRY, entries, at)
    amount, at = amount - freed, at + ENTRY_SIZE
    if amount <= 0 then return expiry end
  end
  return c.newest
end

-- An account's answer is a list of numbers, and doubles as its receipt: the
-- receipt's expiry, the job's number, and for each request the number of calls
-- admitted and a report on each charge. A job that will never be applied has no
-- requests, and one that failed has the number -1 and then a message.
local reply, replied = {}, 0
local VOID, FAILED, SKEWED = pack('<dd', 0, 0), pack('<dd', 0, -1), -1

local formats = {} -- by the count of numbers
local function pack_reply(from)
  local to = replied < from + MAX_ARGS and replied or from + MAX_ARGS - 1
  local format = formats[to - from] or '<' .. string.rep('d', to - from + 1)
  formats[to - from] = format
  local packed = pack(format, unpack(reply, from, to))
  return to < replied and packed .. pack_reply(to + 1) or packed
end

-- The report on a log, after reply[at]: what is used, the time until the oldest
-- entry expires, the wait of a call that does not fit or else -1, and the expiry
-- of an addition.
local function report_log(c, request, at, refused)
  local now, used, wait = request.clock, c.used, -1
  if refused and c.amount > 0 and c.amount > c.max - used then
    wait = used > 0 and frees_at(c, c.amount - (c.max - used)) - now or 0
  end
  reply[at + 1], reply[at + 2], reply[at + 3], reply[at + 4] = used, used > 0 and c.oldest - now or 0, wait, now + c.window
end

-- A period is passed around as its seven numbers, which Lua handles faster than
-- a table: from, to, keep, used, overage, peak, overage_from.

local function read_period(c, record)
  if #record ~= QUOTA_SIZE then error('malformed ' .. c.name, 0) end
  return read(PERIOD, record, 9)
end

-- The report on a quota is its period before the request, from which the caller
-- works out each call's figures. Mostly what is used says it all.
local function report_period(c, from, to, used, overage, peak, overage_from)
  local at = replied
  if from == c.start and to == c.finish and overage + peak + overage_from == 0 then
    reply[at + 1], replied = used, at + 1
  else
    reply[at + 1], reply[at + 2], reply[at + 3], reply[at + 4] = -1, from, to, used
    reply[at + 5], reply[at + 6], reply[at + 7], replied = overage, peak, overage_from, at + 7
  end
end

local function closed_field(c, finish) return string.format('%s@%.0f', c.field, finish) end

-- Returns false and the stored period if that takes c. Otherwise it returns the
-- field for the stored one to be closed into, or true, and the period that c opens.
local function open_period(c, request, record)
  if not record then return true, c.start, c.finish, 0, 0, 0, 0, 0 end
  local from, to, keep, used, overage, peak, overage_from = read_period(c, record)
  if request.now < to or c.finish <= to then return false, from, to, keep, used, overage, peak, overage_from end
  return keep == 0 or closed_field(c, to), math.max(c.start, to), c.finish, 0, 0, 0, 0, 0
end

local function add_to_period(c, request, field, amount, from, to, keep, used, overage, peak, overage_from)
  local level = used - overage
  if amount < 0 then
    amount, peak = math.max(amount, -used), math.max(peak, level)
    overage = math.max(overage + amount, math.min(overage, c.floor, used + amount))
  else
    if amount > MAX_COUNT - used then amount = MAX_COUNT - used end
    local included = c.max - level
    if amount > included and amount > 0 and c.max_overage > 0 then
      overage, overage_from = overage + amount - math.max(0, included), math.max(overage_from, c.max + 1)
    end
  end
  if c.keep > keep then keep = c.keep end
  local expires = to + (keep > MAX_SKEW and keep or MAX_SKEW) + request.shift
  put(field, pack(QUOTA, expires, from, to, keep, used + amount, overage, peak, overage_from))
end

-- Decides a number of identical calls at once, of which fit have passed the
-- charges before the i-th. It checks on the way down and writes on the way back,
-- and returns how many are admitted. values holds the stored counters.
local function charge(request, values, i, calls, fit)
  local c, value = request[i], values[i]
  if not c then return fit end
  local amount, pending = c.amount, written > 0 and unwritten(c.field)
  if pending then value = writes[pending] end

  if c.window > 0 then
    open_log(c, request, value)
    local at, room = replied, c.max - c.used
    if amount > 0 and amount * fit > room then fit = room > 0 and math.floor(room / amount) or 0 end
    replied = at + 4
    fit = charge(request, values, i + 1, calls, fit)
    if amount * fit > 0 then add_to_log(c, request, amount * fit) end
    report_log(c, request, at, fit < calls)
    return fit
  end

  local opens, from, to, keep, used, overage, peak, overage_from = open_period(c, request, value)
  if (opens and from > server_second + MAX_SKEW or to + MAX_SKEW <= server_second) and amount > 0 and request.real then
    return SKEWED
  end
  local included, extra = c.max - (used - overage), c.max_overage - overage
  local room = (included > 0 and included or 0) + (extra > 0 and extra or 0)
  if amount * fit > room then fit = math.floor(room / amount) end
  report_period(c, from, to, used, overage, peak, overage_from)
  fit = charge(request, values, i + 1, calls, fit)
  if amount * fit > 0 then
    if opens and opens ~= true then put(opens, value) end
    add_to_period(c, request, c.field, amount * fit, from, to, keep, used, overage, peak, overage_from)
  end
  return fit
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
  report_log(c, request, replied, false)
  replied = replied + 4
end

local function adjust_quota(c, request)
  local function apply(field, record, opens, from, to, keep, ...)
    if opens and opens ~= true then put(opens, record) end
    report_period(c, from, to, ...)
    add_to_period(c, request, field, c.amount, from, to, keep, ...)
  end
  local open, open_from, open_to = get(c.field), nil, nil
  if open then open_from, open_to = read_period(c, open) end
  if open_to == c.finish then return apply(c.field, open, false, read_period(c, open)) end

  local field = closed_field(c, c.finish)
  local closed = get(field)
  if closed then
    apply(field, closed, false, read_period(c, closed))
  elseif c.amount > 0 and (not open or c.finish > open_from) then
    apply(c.field, open, open_period(c, request, open))
  elseif c.amount > 0 and c.keep > 0 then
    apply(field, nil, open_period(c, request, nil))
  else
    report_period(c, 0, 0, 0, 0, 0, 0)
  end
end

local function adjust(request)
  for _, c in ipairs(request) do
    if c.window == 0 and c.amount > 0 and request.real and c.start > server_second + MAX_SKEW then return SKEWED end
  end
  for _, c in ipairs(request) do
    if c.window > 0 then adjust_log(c, request) else adjust_quota(c, request) end
  end
  return 1
end

-- ARGV: a mode for each account, this writer's receipt field, whether to check
-- the eviction policy, the jobs, and from there on the distinct requests.
local modes, receipt_field, jobs = ARGV[1], ARGV[2], ARGV[4]
local SKIP, APPLY, RESOLVE = byte('sar', 1, 3) -- any other mode applies a job that was sent before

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
        max_overage = max_overage, start = start, finish = finish, keep = keep, floor = floor, field = name }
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
  written, replied, spent = 0, 2, nil
  reply[1], reply[2] = server_second + memory, seq
  while at < stop do
    local index, calls, suffix
    index, calls, suffix, at = read('<HHBc0', jobs, at)
    local request = requests[index]
    revisits = written > 0 or request.adjusts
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
      if last == seq then return receipt end
      if last > seq then return VOID end
      if mode == RESOLVE then break end
    end
    if evicting and request.spends_quota then
      error('maxmemory-policy is ' .. evicting .. ', so the server may evict quotas: '
        .. 'set it to noeviction or a volatile policy, or accept the risk with AllowEviction', 0)
    end
    local head = replied + 1
    replied = head
    local admitted = request.adjusts and adjust(request) or charge(request, values, 1, calls, calls)
    reply[head] = admitted
    if admitted == SKEWED then replied = head end
  end

  local answer = pack_reply(1)
  if written > 0 or mode ~= APPLY then
    if not versioned then put('v', VERSION) end
    writes[written + 1], writes[written + 2] = receipt_field, answer
    call_for_all('HSET', writes, written + 2)
    if spent then call_for_all('HDEL', spent, #spent) end
  end
  return answer
end

-- The reply is the evicting policy, if any, and then each account's answer.
local answers, at = { evicting or '' }, 1
for i = 1, #KEYS do
  local mode, seq, memory, size = byte(modes, i)
  seq, memory, size, at = read('<dI4I4', jobs, at)
  local ok, answer = true, VOID
  if mode ~= SKIP then
    key = KEYS[i]
    ok, answer = pcall(run, mode, seq, memory, at, at + size)
  end
  answers[i + 1], at = ok and answer or FAILED .. (type(answer) == 'table' and answer.err or tostring(answer)), at + size
end
return answers
