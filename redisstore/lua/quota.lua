-- What a charge to a quota does to its period.

-- Pays for what a quota does not include: from its grants, and then as overage.
local function add_excess(c, values, row, excess)
  local marks, granted, waived = c.marks, wide_of(c, row)
  local drawn = c.grants and draw(c.grants, values, excess) or 0
  if c.max_overage > 0 then
    local overage = min(excess - drawn, max(0, c.max_overage - row[marks]))
    row[marks], waived = row[marks] + overage, waived + (excess - drawn - overage)
    if overage > 0 then row[marks + OVERAGE_FROM] = max(row[marks + OVERAGE_FROM], c.max + 1) end
  end
  set_wide(c, row, granted + drawn, waived)
end

-- Adds amount to a period of which included is included.
local function add_to_period(c, request, values, row, amount, included)
  local at, keep = c.at, c.keep
  local used, left = row[at + USED], c.max - included
  if amount > MAX_COUNT - used then amount = MAX_COUNT - used end
  if amount > 0 then
    if amount > left then add_excess(c, values, row, left > 0 and amount - left or amount) end
    row[at + USED] = used + amount
  end
  if amount > 0 or not request.copies then row[c.marks + MAX] = c.max * MAX_SCALE end

  if row[at + KEEP] > keep then keep = row[at + KEEP] else row[at + KEEP] = keep end
  local expires = row[at + END] + (keep > MAX_SKEW and keep or MAX_SKEW) + request.shift
  if expires > row[EXPIRES] then row[EXPIRES] = expires end
end

-- Takes back c's amount, of which returned goes to grants. The rest comes off what
-- the cap has waived, then off overage, then off what is included.
local function take_from_period(c, row, returned)
  local marks, granted, waived = c.marks, wide_of(c, row)
  local used, before = row[c.at + USED], row[marks]
  local rest = min(max(-c.amount - returned, 0), used - granted)
  returned = min(returned, granted)
  used, granted = used - returned - rest, granted - returned
  if before >= c.max_overage then
    local forgiven = min(rest, waived)
    waived, rest = waived - forgiven, rest - forgiven
  end
  local overage = min(max(before - rest, min(before, c.floor)), used - granted)
  if overage < before then row[marks + OVERAGE_FROM] = 0 end
  row[c.at + USED], row[marks] = used, overage
  set_wide(c, row, granted, min(waived, used - granted - overage))
end

-- Brings a period up to the figures of a copy.
local function raise_period(c, request, values, row)
  add_to_period(c, request, values, row, c.amount - row[c.at + USED], -NEVER) -- none of which is excess
  local used, overage, granted, waived = row[c.at + USED], row[c.marks], wide_of(c, row)
  granted = max(granted, min(c.granted, used - overage))
  overage = max(overage, min(c.overage, used - granted))
  row[c.marks] = overage
  set_wide(c, row, granted, min(waived, used - granted - overage))
end

-- The first charge to a row reads and writes it for all.
local function charge_quota(c, request, values, calls, fit)
  local row, amount, following = values[c.slot], c.amount, c.following
  if c.reads then
    row = read_row(c, row)
    values[c.slot] = row
  end
  local included, overage = report_period(c, row)
  local start, finish = next_start(c, row, request.now), row[c.at + END]
  if start then included, overage, finish = 0, 0, c.finish end
  if (start and start > server_second + MAX_SKEW or finish + MAX_SKEW <= server_second) and amount > 0 and request.real then
    return SKEWED
  end

  local left, extra = c.max - included, c.max_overage - overage
  left = (left > 0 and left or 0) + (extra > 0 and extra or 0)
  if c.grants then
    for _, grant in ipairs(c.grants) do left = left + max(0, grant.max - report_grant(grant, values)) end
  end
  if amount * fit > left then fit = floor(left / amount) end
  if following then fit = following:charge(request, values, calls, fit, left, amount) end

  if amount * fit > 0 then
    if start then open_period(c, request, row, start) end
    add_to_period(c, request, values, row, amount * fit, included)
  end
  if fit > 0 and c.writes then put_row(c.field, row) end
  return fit
end

local function adjust_quota(c, request, values)
  if c.reads then values[c.slot] = read_row(c, values[c.slot]) end
  local row, field = named_period(c, request, values[c.slot])
  local included, returned = report_period(c, row), 0
  if c.grants then
    for _, grant in ipairs(c.grants) do
      adjust_grant(grant, request, values)
      returned = returned - grant.amount
    end
  end
  if not field or c.amount == 0 then return end
  if c.amount < 0 then
    take_from_period(c, row, returned)
  elseif request.copies then
    raise_period(c, request, values, row)
  else
    add_to_period(c, request, values, row, c.amount, included)
  end
  put_row(field, row)
end
