-- Adjustments to a window.

-- Returns the words of a log from some entry that expires before from, or else all
-- of them, and the chunk with which they start.
local function words_since(c, log, first, after, front, from)
  local parts = { sub(log, LOG_SIZE + front * WORD + 1) }
  for i = after, first + 1, -1 do
    local expiry = read('<d', parts[1])
    if expiry < 0 then expiry = read('<d', parts[1], WORD + 1) end
    if expiry < from then return concat(parts), i end
    table.insert(parts, 1, chunk(c, i - 1))
  end
  return sub(log, LOG_SIZE + 1, LOG_SIZE + front * WORD) .. concat(parts), first
end

-- Takes c's amount from the entries that expire at or after from. Those are mostly
-- new, so it leaves older chunks alone.
local function take_from_log(c, request, values, from)
  local log, used, first, after, front = read_log(c, request, values)
  if used == 0 then return end
  local words, kept = words_since(c, log, first, after, front, from)
  local at, owed, rest = 1, -c.amount, ''
  while at < #words and read('<d', words, at) < from do at = at + WORD end
  local to = at
  while owed > 0 and to < #words do
    local expiry, word = read('<d', words, to), to + WORD < #words and read('<d', words, to + WORD) or 0
    local amount = word < 0 and 1 - word or 1
    if owed < amount then amount, rest = owed, pack_entry(expiry, amount - owed) end
    owed, used, to = owed - amount, used - amount, to + (word < 0 and 2 * WORD or WORD)
  end
  if kept < after then delete_chunks(c, kept, after) end
  if kept == first then front = 0 end
  save_log(c, values, read('<d', log), used, first, kept, front,
    sub(log, LOG_SIZE + 1, LOG_SIZE + front * WORD) .. sub(words, 1, at - 1) .. rest .. sub(words, to), 0, 0)
end

ADJUST[WINDOW] = function(c, request, values)
  if c.amount < 0 and (c.expiry == 0 or c.expiry > request.clock) then
    take_from_log(c, request, values, max(c.expiry, request.clock + 1))
  end
  charge_log(c, request, values, 1, 1)
end
