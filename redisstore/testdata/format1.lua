-- The counting rule of internal/count, for a batch of accounts. wire.go writes
-- the arguments and answer.go reads the reply; docs/stores.md describes the
-- stored format.
--
-- Numbers travel as packed doubles, since turning one into text loses digits.
-- Redis does not roll a failed script back, so each request is checked first
-- and written last. Strings are the dearest thing here, by their number and
-- by their length.

local call, pack, read = redis.call, struct.pack, struct.unpack
local byte, sub, concat, unpack, pcall = string.byte, string.sub, table.concat, unpack, pcall

local VERSION = '1'
local MAX_COUNT, MAX_SKEW, EXACT_BELOW = 2 ^ 53, 300, 100

-- A row, a log and a receipt each start with the second at which they may be pruned.
-- A row has two periods, each its start, end, keep and used, or else zeros. Then,
-- once either needs them, it has the marks of each: overage, peak, overage_from.
local ROW, ROW_SIZE = '<dddI4dddI4d', 64
local MARKED_ROW, MARKED_ROW_SIZE = '<dddI4dddI4ddddddd', 112
local LOG, LOG_SIZE = '<ddI4I4H', 26 -- then total, first chunk, next chunk, front; then words
local WORD, CHUNK = 8, 16 -- bytes in a word, and words in a chunk
local MAX_CHUNKS = 4096 -- far more than a log can need
local MAX_ARGS = 4000 -- of one command; unpack fails at 8,000

local time = call('TIME')
local server_second = tonumber(time[1])
local server_micro = server_second * 1e6 + time[2]

if ARGV[1] == 'prune' then
  -- One page of one hash, from the cursor ARGV[2]. Returns the next cursor.
  local function stale(key, field, value)
    if #value < WORD then return false end
    local log, chunk = string.match(field, '^(r.*)#(%d+)$')
    if not log then return read('<d', value) <= server_second end
    local head = call('HGET', key, log)
    if not head then return true end
    local expires, _, first, after = read(LOG, head)
    return expires <= server_second or tonumber(chunk) < first or tonumber(chunk) >= after
  end
  local function prune(key)
    if (call('HGET', key, 'v') or VERSION) ~= VERSION then return '0' end
    local page = call('HSCAN', key, ARGV[2], 'COUNT', 128)
    for i = 1, #page[2], 2 do
      if stale(key, page[2][i], page[2][i + 1]) then call('HDEL', key, page[2][i]) end
    end
    return call('EXISTS', key) == 1 and page[1] or 'emptied'
  end
  local ok, cursor = pcall(prune, KEYS[1]) -- what cannot be read is left alone
  return ok and cursor or '0'
end

-- The account and key in hand, and what is to be written to the account and
-- deleted from it. Of two writes to a field, the later holds.
local key, suffix, writes, written, spent = nil, nil, {}, 0, nil

local function get(field)
  for i = written - 1, 1, -2 do
    if writes[i] == field then return writes[i + 1] end
  end
  return call('HGET', key, field)
end

local function put(field, value)
  local n = written + 2
  writes[n - 1], writes[n], written = field, value, n
end

local function call_for_all(command, args, n)
  for from = 1, n, MAX_ARGS do
    call(command, key, unpack(args, from, n - from < MAX_ARGS and n or from + MAX_ARGS - 1))
  end
end

-- The reply is a list of numbers: its expiry as a receipt, the command's number,
-- whether the eviction policy was found safe, how many numbers follow, and a
-- section for each run of calls. After the list come the messages of failures.
--
-- A section is its length, the number of calls admitted and a report on each
-- charge. That of a run which failed has FAILED and where its message starts
-- and ends, and that of one which was skipped has only its length.
local reply, replied = { 0, 0, 0, 0 }, 4
local SKEWED, FAILED = -1, -2

-- A rolling limit is a log of entries. An entry is a word with its expiry in
-- microseconds and, if its amount is above 1, a negative word with the rest.
--
-- So that a decision never handles more than three chunks of it, the middle of a
-- long log is in fields of its own: the order is as many of its words as front
-- says, the chunks from first up to after, and the rest of its words.

local function chunk(c, i)
  return get(c.field .. '#' .. i) or error('a part of ' .. c.name .. ' is missing', 0)
end

-- Returns a stored log's total, first, after and front.
local function read_head(c, log)
  if #log >= LOG_SIZE and (#log - LOG_SIZE) % WORD == 0 then
    local _, total, first, after, front = read(LOG, log)
    if after - first <= MAX_CHUNKS then return total, first, after, front end
  end
  error('malformed ' .. c.name, 0)
end

-- Passes the entries of a stored log to visit until that returns true, and
-- returns the expiry of the last one passed.
local function each_entry(c, log, visit)
  local _, first, after, front = read_head(c, log)
  local split, expiry, amount = LOG_SIZE + front * WORD, nil, nil
  for i = first - 1, after do
    local words = i < first and sub(log, LOG_SIZE + 1, split) or i < after and chunk(c, i) or sub(log, split + 1)
    for at = 1, #words, WORD do
      local word = read('<d', words, at)
      if word < 0 then
        amount = amount - word
      elseif expiry and visit(expiry, amount) then
        return expiry
      else
        expiry, amount = word, 1
      end
    end
  end
  if expiry then visit(expiry, amount) end
  return expiry
end

-- Saves and returns a log that ends with an entry of amount, after words.
local function save_log(c, request, used, stored_first, first, after, front, words, newest, amount)
  for i = stored_first, first - 1 do
    spent = spent or {}
    spent[#spent + 1] = c.field .. '#' .. i
  end
  while #words > (front + 2 * CHUNK) * WORD do
    if first == after then front = CHUNK end
    local from, to = front * WORD, (front + CHUNK) * WORD
    put(c.field .. '#' .. after, sub(words, from + 1, to))
    words, after = sub(words, 1, from) .. sub(words, to + 1), after + 1
  end
  local log = pack(amount == 1 and '<ddI4I4Hc0d' or amount > 1 and '<ddI4I4Hc0dd' or '<ddI4I4Hc0',
    newest / 1e6 + 1 + request.shift, used, first, after, front, words, newest, 1 - amount)
  put(c.field, log)
  return log
end

-- Saves and returns a log without what has expired, and with nothing that lasts
-- beyond a window from now. It takes owed from what expires at or after from.
local function rewrite_log(c, request, log, owed, from)
  local now, entries, used, newest, last = request.clock, {}, 0, 0, 0
  each_entry(c, log, function(expiry, amount)
    if expiry <= now then return end
    expiry = math.min(expiry, now + c.window)
    local taken = expiry >= from and math.min(owed, amount) or 0
    owed, amount = owed - taken, amount - taken
    if amount == 0 then return end
    if expiry > newest and last > 0 then entries[#entries + 1], last = pack(last > 1 and '<dd' or '<d', newest, 1 - last), 0 end
    used, newest, last = used + amount, expiry, last + amount
  end)
  local _, first, after = read_head(c, log)
  return save_log(c, request, used, first, after, after, 0, concat(entries), newest, last)
end

-- Returns the time until amount will have expired, or else until all will.
local function wait_for(c, log, amount, now)
  return each_entry(c, log, function(expiry, freed)
    if expiry > now then amount = amount - freed end
    return amount <= 0
  end) - now
end

-- This and charge_quota decide a number of identical calls at once, of which fit
-- have passed the charges before c. They check on the way down to the last charge,
-- write on the way back, and return how many are admitted. values holds the
-- stored fields.
--
-- The report on a log is what is used, the time until the oldest entry expires,
-- the wait of a call that does not fit or else -1, and the expiry of an addition.
local function charge_log(c, request, values, calls, fit)
  local log, now, amount, following = values[c.slot], request.clock, c.amount, c.following
  local expiry, used, stored_first, after, front, newest, last = now + c.window, 0, 0, 0, 0, 0, 1
  if log then
    used, stored_first, after, front = read_head(c, log)
    local before, word = read('<dd', log, #log - 2 * WORD + 1)
    if word < 0 then newest, last = before, 1 - word else newest = word end
    if used > 0 and newest > expiry then -- the clock has stepped back
      values[c.slot] = rewrite_log(c, request, log, 0, 0)
      return charge_log(c, request, values, calls, fit)
    end
  end

  -- What is live starts at words[at], with oldest.
  local words, at, first, oldest = log, LOG_SIZE + 1, stored_first, expiry
  if used == 0 or newest <= now then
    words, used, first = '', 0, after
  else
    while true do
      if front == 0 and first < after then
        words, at, first, front = chunk(c, first) .. sub(words, at), 1, first + 1, CHUNK
      end
      oldest = read('<d', words, at)
      if oldest > now then break end
      used, at, front = used + (oldest < 0 and oldest or -1), at + WORD, front - 1
    end
  end

  local report, room = replied, c.max - used
  if amount > 0 and amount * fit > room then fit = room > 0 and math.floor(room / amount) or 0 end
  replied = report + 4
  if following then fit = following:charge(request, values, calls, fit) end

  local added = amount * fit < MAX_COUNT - used and amount * fit or MAX_COUNT - used
  if added > 0 then
    local merges = used > 0 and (newest == expiry or used >= EXACT_BELOW and expiry - newest <= expiry % c.grain)
    words = sub(words, at, merges and (last > 1 and -2 * WORD or -WORD) - 1 or -1)
    if words == '' then oldest = expiry end
    used, room = used + added, room - added
    log = save_log(c, request, used, stored_first, first, after, first < after and front or 0,
      words, expiry, merges and last + added or added)
  end

  local wait = -1
  if fit < calls and amount > 0 and amount > room then
    wait = used == 0 and 0 or amount - room == 1 and oldest - now or wait_for(c, log, amount - room, now)
  end
  reply[report + 1], reply[report + 2], reply[report + 3], reply[report + 4] = used, used > 0 and oldest - now or 0, wait, expiry
  return fit
end

local function adjust_log(c, request)
  local log = get(c.field)
  if c.amount < 0 and log and (c.expiry == 0 or c.expiry > request.clock) then
    log = rewrite_log(c, request, log, -c.amount, c.expiry)
  end
  c.max = math.huge
  charge_log(c, request, { [c.slot] = log }, 1, 1)
end

-- A row is handled as the list of its numbers. A quota's period starts at
-- row[c.at] and its marks at row[c.marks]. read leaves one number too many, so it
-- takes the second of the marks to tell whether a row has them.
local FIRST_PERIOD, SECOND_PERIOD, FIRST_MARKS, SECOND_MARKS = 2, 6, 10, 13
local MARKED = FIRST_MARKS + 1

local function read_row(c, value)
  if not value then return { 0, 0, 0, 0, 0, 0, 0, 0, 0 } end
  return { read(#value == ROW_SIZE and ROW or #value == MARKED_ROW_SIZE and MARKED_ROW or error('malformed ' .. c.name, 0), value) }
end

local function put_row(field, row) put(field, pack(row[MARKED] and MARKED_ROW or ROW, unpack(row))) end

local function marks_of(c, row)
  if row[MARKED] then return unpack(row, c.marks, c.marks + 2) end
  return 0, 0, 0
end

local function set_marks(c, row, overage, peak, overage_from)
  if not row[MARKED] then
    if overage + peak + overage_from == 0 then return end
    for i = FIRST_MARKS, SECOND_MARKS + 2 do row[i] = 0 end
  end
  row[c.marks], row[c.marks + 1], row[c.marks + 2] = overage, peak, overage_from
end

local function closed_field(c, finish) return string.format('%s@%.0f', c.field, finish) end

-- Returns whether c opens a period, and the start, end, used and overage of the
-- one that takes it. With stays set, that is the stored one even if it has ended.
--
-- The report on a quota is that period before the request, from which the caller
-- works out each call's figures. Mostly what is used says it all.
local function find_period(c, request, row, stays)
  local at, report = c.at, replied
  local from, to, used, overage, peak, overage_from = row[at], row[at + 1], row[at + 3], 0, 0, 0
  local opens = not stays and (to == 0 or request.now >= to and c.finish > to)
  if opens then
    from, to, used = to > 0 and math.max(c.start, to) or c.start, c.finish, 0
  elseif row[MARKED] then
    overage, peak, overage_from = marks_of(c, row)
  end
  if from == c.start and to == c.finish and overage + peak + overage_from == 0 then
    reply[report + 1], replied = used, report + 1
  else
    reply[report + 1], reply[report + 2], reply[report + 3], reply[report + 4] = -1, from, to, used
    reply[report + 5], reply[report + 6], reply[report + 7], replied = overage, peak, overage_from, report + 7
  end
  return opens, from, to, used, overage
end

-- Starts c's period at from, and closes the stored one.
local function open_period(c, request, row, from)
  local at = c.at
  local to, keep = row[at + 1], row[at + 2]
  if keep > 0 then
    local field = closed_field(c, to)
    local closed = read_row(c, get(field))
    -- A replaced clock that runs ahead must not cut short what real time wrote.
    closed[1] = math.max(closed[1], math.min(row[1], to + math.max(keep, MAX_SKEW) + math.max(request.shift, 0)))
    closed[at], closed[at + 1], closed[at + 2], closed[at + 3] = unpack(row, at, at + 3)
    set_marks(c, closed, marks_of(c, row))
    put_row(field, closed)
  end
  row[at], row[at + 1], row[at + 2] = from, c.finish, 0
  set_marks(c, row, 0, 0, 0)
end

local function add_to_period(c, request, row, amount, opens, from, to, used, overage)
  if opens then open_period(c, request, row, from) end
  if amount > MAX_COUNT - used then amount = MAX_COUNT - used end
  local included = c.max - (used - overage)
  if amount < 0 then
    local _, peak, overage_from = marks_of(c, row)
    amount = math.max(amount, -used)
    set_marks(c, row, math.max(overage + amount, math.min(overage, c.floor, used + amount)), math.max(peak, used - overage), overage_from)
  elseif amount > included and amount > 0 and c.max_overage > 0 then
    local _, peak, overage_from = marks_of(c, row)
    set_marks(c, row, overage + (amount - math.max(0, included)), peak, math.max(overage_from, c.max + 1))
  end
  local at, keep = c.at, c.keep
  if row[at + 2] > keep then keep = row[at + 2] end
  local expires = to + (keep > MAX_SKEW and keep or MAX_SKEW) + request.shift
  if expires > row[1] then row[1] = expires end
  row[at + 2], row[at + 3] = keep, used + amount
end

local function charge_quota(c, request, values, calls, fit)
  local row, amount, following = values[c.slot], c.amount, c.following
  if c.reads then
    row = read_row(c, row)
    values[c.slot] = row
  end
  local opens, from, to, used, overage = find_period(c, request, row)
  if (opens and from > server_second + MAX_SKEW or to + MAX_SKEW <= server_second) and amount > 0 and request.real then
    return SKEWED
  end
  local included, extra = c.max - (used - overage), c.max_overage - overage
  local room = (included > 0 and included or 0) + (extra > 0 and extra or 0)
  if amount * fit > room then fit = math.floor(room / amount) end
  if following then fit = following:charge(request, values, calls, fit) end
  if amount * fit > 0 then add_to_period(c, request, row, amount * fit, opens, from, to, used, overage) end
  if fit > 0 and c.writes then put_row(c.field, row) end
  return fit
end

-- Returns the field and row that an adjustment is for, and whether its period is
-- there already. Without a field there is no period and no reason to keep one.
local function named_period(c)
  local open = read_row(c, get(c.field))
  if open[c.at + 1] == c.finish then return c.field, open, true end
  local field = closed_field(c, c.finish)
  local closed = read_row(c, get(field))
  if closed[c.at + 1] > 0 then return field, closed, true end
  if c.amount > 0 and c.finish > open[c.at] then return c.field, open, false end
  if c.amount > 0 and c.keep > 0 then return field, closed, false end
  return nil, closed, true
end

local function adjust_quota(c, request)
  local field, row, stays = named_period(c)
  local opens, from, to, used, overage = find_period(c, request, row, stays)
  if field then
    add_to_period(c, request, row, c.amount, opens, from, to, used, overage)
    put_row(field, row)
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

-- KEYS are the hash with the command's receipt, and then the accounts. ARGV is a
-- flag for each key, the receipt's field, its number and lifetime, whether to
-- check the eviction policy, the runs of calls, and the distinct requests. The
-- first flag says that a copy of the command may yet come, and any other that
-- the account is to be skipped.
local KEYS, flags, receipt_field, runs = KEYS, ARGV[1], ARGV[2], ARGV[5]
local seq, memory = read('<dd', ARGV[3])

-- The receipt is the last reply under that field, so a command that comes twice
-- is applied once, and one that has been overtaken is never applied.
local receipt = call('HGET', KEYS[1], receipt_field)
local kept_until, last_seq = 0, 0
if receipt and #receipt >= 2 * WORD then kept_until, last_seq = read('<dd', receipt) end
if last_seq == seq then return receipt end
if last_seq > seq then return pack('<dddd', 0, seq, 0, 0) end

local checks_policy, evicting = ARGV[4] == '1', false
if checks_policy then
  local info = redis.pcall('INFO', 'memory')
  evicting = type(info) == 'string' and not string.find(info, '\nmaxmemory:0\r', 1, true)
    and string.match(info, '\nmaxmemory_policy:(allkeys[%w-]*)')
end

local function read_request(bytes)
  local adjusts, now, grace, clock, n, at = read('<BdddH', bytes)
  -- shift turns a second on a replaced clock into one on the server's.
  local request = { adjusts = adjusts == 1, now = now, real = grace == 0, clock = server_micro, shift = 0,
    fields = { 'v' }, keyed = {}, spends_quota = false }
  if grace > 0 then request.clock, request.shift = clock, server_second - now + grace end
  local fields, keyed, leaders = request.fields, request.keyed, {}
  for i = 1, n do
    local name, place, per_key, amount, max, max_overage, window, expiry, start, finish, keep, floor, c
    name, place, per_key, amount, max, max_overage, window, expiry, start, finish, keep, floor, at = read('<Bc0BBddddddddd', bytes, at)
    -- place is 1 for a day and 2 for a month, of which the first reads and writes
    -- the row for both. slot is where the stored field comes in values.
    local leader = place > 0 and leaders[per_key]
    local stem, slot = place > 0 and 'q' or name, leader and leader.slot or #fields + 1
    if window > 0 then
      c = { charge = charge_log, name = name, stem = stem, field = stem, slot = slot, following = false, amount = amount,
        max = max, window = window, grain = math.floor(window / 1000), expiry = expiry }
    else
      c = { charge = charge_quota, name = name, stem = stem, field = stem, slot = slot, following = false, amount = amount,
        max = max, window = 0, max_overage = max_overage, start = start, finish = finish, keep = keep, floor = floor,
        at = place == 2 and SECOND_PERIOD or FIRST_PERIOD, marks = place == 2 and SECOND_MARKS or FIRST_MARKS,
        reads = not leader, writes = false }
      leader = leader or c
      if place > 0 then leaders[per_key] = leader end
      if amount > 0 then leader.writes, request.spends_quota = true, adjusts == 0 end
    end
    request[i], fields[slot] = c, stem
    if i > 1 and adjusts == 0 then request[i - 1].following = c end
    if per_key == 1 then keyed[#keyed + 1] = c end
  end
  return request
end

local requests, wrote = {}, false
for i = 6, #ARGV do requests[i - 5] = read_request(ARGV[i]) end

-- Makes calls of request to the account in hand, and returns how many are admitted.
local function run(request, calls)
  if request.clock < 0 then error('the clock is set before 1970', 0) end
  if evicting and request.spends_quota then
    error('maxmemory-policy is ' .. evicting .. ', so the server may evict quotas: '
      .. 'set it to noeviction or a volatile policy, or accept the risk with AllowEviction', 0)
  end
  local fields, keyed = request.fields, request.keyed
  for i = 1, #keyed do
    local c = keyed[i]
    local field = c.stem .. suffix
    c.field, fields[c.slot] = field, field
  end
  -- Adjustments may name a field twice, so they get each as they come to it.
  local values = call('HMGET', key, unpack(fields, 1, request.adjusts and 1 or #fields))
  if values[1] and values[1] ~= VERSION then
    error('the account is stored in format ' .. sub(values[1], 1, 16) .. ', and this release reads format ' .. VERSION, 0)
  end

  written, spent = 0, nil
  local admitted = request.adjusts and adjust(request) or request[1] and request[1]:charge(request, values, calls, calls) or calls
  if written > 0 then
    call_for_all('HSET', writes, written)
    wrote = true
    if spent then call_for_all('HDEL', spent, #spent) end
  end
  return admitted
end

local at, messages = 1, ''
while at < #runs do
  local head, account, index, calls = replied + 1, nil, nil, nil
  account, index, calls, suffix, at = read('<HHHBc0', runs, at)
  replied = head
  if byte(flags, account) == 0 then
    key, replied = KEYS[account], head + 1
    local ok, result = pcall(run, requests[index], calls)
    if not ok then
      local message = type(result) == 'table' and result.err or tostring(result)
      if not string.find(messages, message, 1, true) then messages = messages .. message end
      reply[head + 2], reply[head + 3] = string.find(messages, message, 1, true)
      result, replied = FAILED, head + 3
    elseif result == SKEWED then
      replied = head + 1
    end
    reply[head + 1] = result
  end
  reply[head] = replied - head
end

reply[1], reply[2] = math.max(kept_until, server_second + memory), seq
reply[3], reply[4] = checks_policy and not evicting and 1 or 0, replied - 4
local parts = {}
for from = 1, replied, MAX_ARGS do
  local to = math.min(from + MAX_ARGS - 1, replied)
  parts[#parts + 1] = pack('<' .. string.rep('d', to - from + 1), unpack(reply, from, to))
end
receipt = concat(parts) .. messages

-- A command that wrote nothing needs a receipt only if a copy of it may yet come.
if wrote or byte(flags, 1) == 1 then call('HSET', KEYS[1], receipt_field, receipt) end
return receipt
