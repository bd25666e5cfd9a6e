-- Which period a charge to a quota goes to.

-- Returns the start of the period that c opens at now, unless the stored one takes it.
local function next_start(c, row, now)
  local from, to = row[c.at], row[c.at + END]
  if now < to and from < to then
    local anchor = c.anchor
    if anchor <= from or anchor == 0 or anchor > now or now >= c.finish then return nil end
    return max(c.start, now)
  end
  if from == to then return c.start end
  return c.finish > to and max(c.start, to) or nil
end

local function closed_row(c, finish)
  local field = string.format('%s@%.0f', c.field, finish)
  return read_row(c, get(field)), field
end

-- Starts c's period at from, and closes the stored one no later than that.
local function open_period(c, request, row, from)
  local at, marks = c.at, c.marks
  local to, keep = min(row[at + END], from), row[at + KEEP]
  if keep > 0 then
    local closed, field = closed_row(c, to)
    -- A replaced clock that runs ahead must not cut short what real time wrote.
    closed[EXPIRES] = max(closed[EXPIRES], min(row[EXPIRES], to + max(keep, MAX_SKEW) + max(request.shift, 0)))
    closed[at], closed[at + END], closed[at + KEEP], closed[at + USED] = row[at], to, keep, row[at + USED]
    closed[marks], closed[marks + MAX], closed[marks + OVERAGE_FROM] = unpack(row, marks, marks + OVERAGE_FROM)
    set_wide(c, closed, wide_of(c, row))
    put_row(field, closed)
  end
  row[at], row[at + END], row[at + KEEP], row[at + USED] = from, c.finish, 0, 0
  row[marks], row[marks + MAX], row[marks + OVERAGE_FROM] = 0, 0, 0
  set_wide(c, row, 0, 0)
end
