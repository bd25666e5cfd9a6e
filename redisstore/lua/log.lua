-- A window is a log of entries. An entry is a word with its expiry in microseconds
-- and, if its amount is above 1, a negative word with the rest.
--
-- So that a decision never handles more than three chunks of it, the middle of a
-- long log is in fields of its own: the order is as many of its words as front
-- says, the chunks from first up to after, and the rest of its words. Those
-- include the whole of the newest entry.

local EXACT_BELOW = 100
local MAX_CHUNKS = 4096 -- far more than a log can need

local function chunk(c, i)
  return get(c.field .. '#' .. i) or error('a part of ' .. c.name .. ' is missing', 0)
end

local function delete_chunks(c, first, after)
  deleted = deleted or {}
  for i = first, after - 1 do deleted[c.field .. '#' .. i] = true end
end

local function pack_entry(expiry, amount) return pack(amount > 1 and '<dd' or '<d', expiry, 1 - amount) end

-- Passes the entries of a log to visit until that returns true, and returns the
-- expiry of the last one passed.
local function each_entry(c, log, visit)
  local _, _, first, after, front = read(LOG, log)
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

-- Moves the middle of words into chunks, and returns what is left of them, and
-- the new after and front.
local function cut_chunks(c, words, first, after, front)
  if first == after then front = CHUNK end
  local at = front * WORD
  while #words - at > 2 * CHUNK * WORD do
    local field = c.field .. '#' .. after
    put(field, sub(words, at + 1, at + CHUNK * WORD))
    if deleted then deleted[field] = nil end
    at, after = at + CHUNK * WORD, after + 1
  end
  return sub(words, 1, front * WORD) .. sub(words, at + 1), after, first < after and front or 0
end

-- Saves and returns a log of words and then, unless its amount is zero, an entry.
local function save_log(c, values, expires, used, first, after, front, words, expiry, amount)
  if #words > (front + 2 * CHUNK) * WORD then words, after, front = cut_chunks(c, words, first, after, front) end
  local log = pack(amount == 1 and '<ddI4I4Hc0d' or amount > 1 and '<ddI4I4Hc0dd' or '<ddI4I4Hc0',
    expires, used, first, after, front, words, expiry, 1 - amount)
  put(c.field, log)
  values[c.slot] = log
  return log
end

-- Makes nothing last beyond a window from now, after the clock has stepped back.
local function pull_back(c, request, values, log)
  local latest, entries, pulled = request.clock + c.window, {}, 0
  each_entry(c, log, function(expiry, amount)
    if expiry < latest then entries[#entries + 1] = pack_entry(expiry, amount) else pulled = pulled + amount end
  end)
  local _, used, first, after = read(LOG, log)
  delete_chunks(c, first, after)
  save_log(c, values, latest / 1e6 + 1 + request.shift, used, after, after, 0, concat(entries), latest, pulled)
end

-- Returns c's log, its total, first, after and front, and the expiry and amount of
-- its newest entry.
local function read_log(c, request, values)
  local log = values[c.slot]
  if not log then return log, 0, 0, 0, 0, 0, 1 end
  if #log < LOG_SIZE or (#log - LOG_SIZE) % WORD ~= 0 then malformed(c) end
  local _, used, first, after, front = read(LOG, log)
  if after - first > MAX_CHUNKS then malformed(c) end
  local newest, word = read('<dd', log, #log - 2 * WORD + 1)
  if word >= 0 then newest, word = word, 0 end
  if used > 0 and newest > request.clock + c.window then
    pull_back(c, request, values, log)
    return read_log(c, request, values)
  end
  return log, used, first, after, front, newest, 1 - word
end

-- Returns the time until amount will have expired, or else until all will.
local function wait_for(c, log, amount, now)
  return each_entry(c, log, function(expiry, freed)
    if expiry > now then amount = amount - freed end
    return amount <= 0
  end) - now
end

-- The report on a log is what was used. Then come, as they are after the calls,
-- the time until the oldest entry expires, the wait of a call that does not fit,
-- and the expiry of an addition.
local function charge_log(c, request, values, calls, fit)
  local log, used, stored_first, after, front, newest, last = read_log(c, request, values)
  local now, amount, following = request.clock, c.amount, c.following
  local expiry = now + c.window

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

  local report, left = replied, c.max - used
  if amount > 0 and amount * fit > left then fit = left > 0 and floor(left / amount) or 0 end
  reply[report + 1], replied = used, report + 4
  if following then fit = following:apply(request, values, calls, fit, left, amount) end

  local added = amount * fit < MAX_COUNT - used and amount * fit or MAX_COUNT - used
  if added > 0 then
    local merges = used > 0 and (newest == expiry or used >= EXACT_BELOW and expiry - newest <= expiry % c.grain)
    words = sub(words, at, merges and (last > 1 and -2 * WORD or -WORD) - 1 or -1)
    if words == '' then oldest = expiry end
    if stored_first < first then delete_chunks(c, stored_first, first) end
    used, left = used + added, left - added
    log = save_log(c, values, expiry / 1e6 + 1 + request.shift, used, first, after, first < after and front or 0,
      words, expiry, merges and last + added or added)
  end

  local wait = 0
  if fit < calls and used > 0 then
    local want = following and following.attached and amount + following.amount or amount
    if want > 0 and want > left then wait = want - left == 1 and oldest - now or wait_for(c, log, want - left, now) end
  end
  reply[report + 2], reply[report + 3], reply[report + 4] = used > 0 and oldest - now or 0, wait, expiry
  return fit
end
CHARGE[WINDOW] = charge_log
