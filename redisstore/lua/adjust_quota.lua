-- Adjustments to a quota.

local MAX_CUTS = 8

-- Returns the row and field of the period that an adjustment is for, opening it if
-- need be. Without a field there is no period, and no reason to keep one.
local function named_period(c, request, open)
  local at = c.at
  local from, to = open[at], open[at + END]
  local exists = from < to
  if exists and to == c.finish and from <= c.start then return open, c.field end
  local closed, field = closed_row(c, c.finish)
  if closed[at] < closed[at + END] then return closed, field end

  -- A period that was cut short has kept its start, and ends where the next begins.
  local row, cut_field = open, nil
  for _ = 1, MAX_CUTS do
    if row[at] == row[at + END] or row[at] <= c.start then break end
    row, cut_field = closed_row(c, row[at])
    if row[at] < row[at + END] and row[at] == c.start then return row, cut_field end
  end

  if exists and to == c.finish then return open, c.field end
  if c.amount <= 0 then return closed end
  if not exists or c.finish > from then
    local start = next_start(c, open, request.copies and c.start or request.now)
    if start then open_period(c, request, open, start) end
    return open, c.field
  end
  if c.keep == 0 then return closed end
  open_period(c, request, closed, c.start)
  return closed, field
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

ADJUST[QUOTA] = function(c, request, values)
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
