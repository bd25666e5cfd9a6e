-- Requests, as wire.go writes them. Those of a batch mostly have the same shape, so
-- each shape is read once, and later requests bring only their changes.

-- Returns a request, which has its charges in order. Each leads to the next, as
-- following or in an adjustment as later, passing over the grants of a quota.
--
-- A charge's slot is where its stored field comes in values. Its place is 1 for a
-- day and 2 for a month that share a row, of which the first is the row's reader.
local function read_request(bytes)
  local adjusts, copies, labelled, now, grace, clock, n, at = read('<BBBdddH', bytes)
  local fields, keyed, readers, apply = { VERSION_FIELD, false, false, false }, {}, {}, adjusts == 1 and ADJUST or CHARGE
  -- shift turns a second on a replaced clock into one on the server's.
  local request = { false, false, false, adjusts = adjusts == 1, copies = copies == 1, labelled = labelled == 1, now = now,
    real = grace == 0, clock = server_micro, shift = 0, fields = fields, slots = 1, keyed = keyed, size = n, spends_quota = false }
  if grace > 0 then request.clock, request.shift = clock, server_second - now + grace end

  local previous, quota
  for i = 1, n do
    local name, slot, kind, place, per_key, attached, required, amount, limit, max_overage, window, expiry,
      start, finish, keep, overage_floor, anchor, overage, granted, after = read('<Hc0HBBBBBdddddddddddd', bytes, at)
    local c
    if kind == QUOTA then
      local stem, second = place > 0 and 'q' or name, place == 2
      c = { apply = apply[kind], name = name, stem = stem, field = stem, slot = slot, following = false, amount = amount, max = limit,
        max_overage = max_overage, start = start, finish = finish, keep = keep, floor = overage_floor, anchor = anchor,
        overage = overage, granted = granted, grants = false, reads = not readers[slot], writes = false,
        at = second and SECOND_PERIOD or FIRST_PERIOD, marks = second and SECOND_MARKS or FIRST_MARKS,
        wide = second and SECOND_WIDE or FIRST_WIDE }
      quota, readers[slot] = c, readers[slot] or c
      if amount > 0 and adjusts == 0 then readers[slot].writes, request.spends_quota = true, true end
    else
      c = { apply = apply[kind], name = name, stem = name, field = name, slot = slot, following = false, amount = amount, max = limit,
        window = window, grain = floor(window / 1000), expiry = expiry, attached = attached == 1, required = required == 1 }
    end
    request[i], fields[slot], at = c, c.stem, after
    if slot > request.slots then request.slots = slot end
    if per_key == 1 then keyed[#keyed + 1] = c end
    if kind == GRANT and c.attached then
      quota.grants = quota.grants or {}
      quota.grants[#quota.grants + 1] = c
    else
      if previous then previous[adjusts == 1 and 'later' or 'following'] = c end
      previous = c
    end
  end
  return request
end

local NUMBERS = { 'amount', 'max', 'max_overage', 'window', 'expiry', 'start', 'finish', 'keep', 'floor', 'anchor', 'overage', 'granted' }

-- Makes n changes to a request, and returns where they end. A change is a charge
-- and one of its numbers, or else a new name for a new label.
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
