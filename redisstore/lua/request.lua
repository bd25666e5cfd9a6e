-- Requests, as wire.go writes them. Those of a batch mostly have the same shape, so
-- each shape is read once, and later requests bring only their changes.

local QUOTA, WINDOW, HOLD = 0, 1, 2
local NUMBERS = { 'amount', 'max', 'max_overage', 'window', 'expiry', 'start', 'finish', 'keep', 'floor', 'anchor', 'overage', 'granted' }

-- Returns a charge, and where the next one starts. slot is where its stored field
-- comes in values, and place is 1 for a day and 2 for a month that share a row.
local function read_charge(bytes, at)
  local name, slot, kind, place, per_key, attached, required, amount, limit, max_overage, window, expiry,
    start, finish, keep, overage_floor, anchor, overage, granted, after = read('<Hc0HBBBBBdddddddddddd', bytes, at)
  local c
  if kind == QUOTA then
    local stem, second = place > 0 and 'q' or name, place == 2
    c = { charge = charge_quota, adjust = adjust_quota, name = name, stem = stem, field = stem, slot = slot, following = false,
      amount = amount, max = limit, max_overage = max_overage, start = start, finish = finish, keep = keep,
      floor = overage_floor, anchor = anchor, overage = overage, granted = granted, grants = false, reads = false, writes = false,
      at = second and SECOND_PERIOD or FIRST_PERIOD, marks = second and SECOND_MARKS or FIRST_MARKS,
      wide = second and SECOND_WIDE or FIRST_WIDE }
  else
    c = { charge = kind == WINDOW and charge_log or kind == HOLD and charge_hold or charge_grant,
      adjust = kind == WINDOW and adjust_log or kind == HOLD and adjust_hold or adjust_grant,
      name = name, stem = name, field = name, slot = slot, following = false, amount = amount, max = limit,
      window = window, grain = floor(window / 1000), expiry = expiry, attached = attached == 1 and kind == HOLD }
  end
  return c, after, kind, per_key == 1, attached == 1, required == 1
end

-- A request has its charges in order; and apart from attached grants, in steps.
local function read_request(bytes)
  local adjusts, copies, labelled, now, grace, clock, n, at = read('<BBBdddH', bytes)
  local fields, steps, keyed, quotas, required, readers = { VERSION_FIELD }, {}, {}, {}, {}, {}
  -- shift turns a second on a replaced clock into one on the server's.
  local request = { adjusts = adjusts == 1, copies = copies == 1, labelled = labelled == 1, now = now, real = grace == 0,
    clock = server_micro, shift = 0, fields = fields, steps = steps, keyed = keyed, quotas = quotas, required = required,
    spends_quota = false }
  if grace > 0 then request.clock, request.shift = clock, server_second - now + grace end

  for i = 1, n do
    local c, after, kind, per_key, attached, is_required = read_charge(bytes, at)
    request[i], fields[c.slot], at = c, c.stem, after
    if per_key then keyed[#keyed + 1] = c end
    if is_required then required[#required + 1] = i end
    if kind == QUOTA then
      local reader = readers[c.slot] or c
      quotas[#quotas + 1], readers[c.slot], reader.reads = c, reader, true
      if c.amount > 0 and adjusts == 0 then reader.writes, request.spends_quota = true, true end
    end
    if attached and kind > HOLD then
      local quota = quotas[#quotas]
      quota.grants = quota.grants or {}
      quota.grants[#quota.grants + 1] = c
    else
      if steps[1] and adjusts == 0 then steps[#steps].following = c end
      steps[#steps + 1] = c
    end
  end
  return request
end

-- Makes n changes to a request, and returns where they end. A change is a charge
-- and one of its NUMBERS, or else a new name for a new label.
local function change_request(request, n, bytes, at)
  for _ = 1, n do
    local i, which, number, after = read('<HBd', bytes, at)
    local c = request[i]
    if which > 0 then
      c[NUMBERS[which]], at = number, after
    else
      local name = sub(bytes, after, after + number - 1)
      c.name, c.stem, c.field, request.fields[c.slot], at = name, name, name, name, after + number
    end
  end
  return at
end

-- Applies an adjustment, and returns 1 or why not.
local function adjust(request, values)
  local quotas, required, steps = request.quotas, request.required, request.steps
  for i = 1, request.real and #quotas or 0 do
    if quotas[i].amount > 0 and quotas[i].start > server_second + MAX_SKEW then return SKEWED end
  end
  for i = 1, #required do
    local c = request[required[i]]
    local _, _, held = read_holds(c, values[c.slot], request.clock)
    if held < -c.amount then
      reply[replied + 1], replied = required[i], replied + 1
      return NOT_HELD
    end
  end
  for i = 1, #steps do steps[i]:adjust(request, values) end
  return 1
end
