-- Holds. While a request is decided, a list of them is its stored string and the
-- place in it where the live entries start.

local EXACT_HOLDS = 32
local NO_HOLDS = pack(PAIR, 0, 0)

-- Returns c's list, its time for pruning, what it holds at now, and where that starts.
local function read_holds(c, list, now)
  if not list or list == NO_HOLDS then return NO_HOLDS, 0, 0, PAIR_SIZE + 1 end
  if #list % PAIR_SIZE ~= 0 or #list < 2 * PAIR_SIZE then malformed(c) end
  local at, expires, held, expiry, amount = PAIR_SIZE + 1, read('<dddd', list)
  while expiry <= now do
    held, at = held - amount, at + PAIR_SIZE
    if at > #list then break end
    expiry, amount = read(PAIR, list, at)
  end
  return list, expires, held, at
end

-- Returns where the entry with an expiry is or would be, and its amount or zero.
local function find_hold(list, first, expiry)
  local after = #list + 1
  local at = after - PAIR_SIZE -- mostly it is the newest
  while first < after do
    local found, amount = read(PAIR, list, at)
    if found == expiry then return at, amount end
    if found < expiry then first = at + PAIR_SIZE else after = at end
    at = first + (after - first) / 2
    at = at - (at - first) % PAIR_SIZE
  end
  return first, 0
end

-- Saves the list from first on, with an entry in place of what lies from at up to
-- after. An entry whose amount is zero is left out.
local function save_holds(c, values, expires, held, list, first, at, after, expiry, amount)
  if held > 0 then
    local earlier, later = first < at and sub(list, first, at - 1) or '', after < #list and sub(list, after) or ''
    list = amount > 0 and pack('<ddc0ddc0', expires, held, earlier, expiry, amount, later) or pack('<ddc0c0', expires, held, earlier, later)
  else
    list = NO_HOLDS
  end
  put(c.field, list)
  values[c.slot], needs_format_2 = list, true
end

-- Holds amount until the next whole step after c's window, and returns that time.
local function add_hold(c, request, values, list, expires, held, first, amount)
  local step, expiry = 1e6, request.clock + c.window
  if #list - first + 1 >= EXACT_HOLDS * PAIR_SIZE then
    while 2 * step * EXACT_HOLDS <= c.window do step = 2 * step end
  end
  expiry = expiry + -expiry % step
  if amount > MAX_COUNT - held then amount = MAX_COUNT - held end
  local at, present = find_hold(list, first, expiry)
  local needed = expiry / 1e6 + 1 + request.shift
  save_holds(c, values, needed > expires and needed or expires, held + amount, list, first, at,
    present > 0 and at + PAIR_SIZE or at, expiry, present + amount)
  return expiry
end

-- The report on holds is what was held, and the expiry of an addition.
CHARGE[HOLD] = function(c, request, values, calls, fit, left, used_by_limit)
  local list, expires, held, first = read_holds(c, values[c.slot], request.clock)
  local amount, following, report = c.amount, c.following, replied
  local want = amount
  if c.attached then want, left = amount + used_by_limit, left - held else left = c.max - held end
  if want > 0 and want * fit > left then fit = left > 0 and floor(left / want) or 0 end
  replied = report + 2
  if following then fit = following:apply(request, values, calls, fit) end
  reply[report + 1] = held
  reply[report + 2] = amount * fit > 0 and add_hold(c, request, values, list, expires, held, first, amount * fit) or 0
  return fit
end

-- Releases c's amount, from the entry with its expiry or else from the oldest, and
-- returns what is still held.
local function release(c, values, list, expires, held, first)
  local owed, at, expiry, amount = -c.amount, first, c.expiry, 0
  if expiry ~= 0 then
    at, amount = find_hold(list, first, expiry)
    if amount == 0 then return held end
  else
    expiry, amount = read(PAIR, list, at)
    while owed > amount and at + PAIR_SIZE < #list do
      owed, held, at = owed - amount, held - amount, at + PAIR_SIZE
      expiry, amount = read(PAIR, list, at)
    end
    first = at
  end
  if owed > amount then owed = amount end
  save_holds(c, values, expires, held - owed, list, first, at, at + PAIR_SIZE, expiry, amount - owed)
  return held - owed
end

ADJUST[HOLD] = function(c, request, values)
  local list, expires, held, first = read_holds(c, values[c.slot], request.clock)
  local amount, report = c.amount, replied
  reply[report + 1] = amount < 0 and held > 0 and release(c, values, list, expires, held, first) or held
  reply[report + 2] = amount > 0 and add_hold(c, request, values, list, expires, held, first, amount) or 0
  replied = report + 2
end
