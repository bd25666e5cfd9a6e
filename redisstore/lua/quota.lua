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

local function charge_period(c, request, values, calls, fit, row)
  local amount, following = c.amount, c.following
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
  if following then fit = following:apply(request, values, calls, fit, left, amount) end

  if amount * fit > 0 then
    if start then open_period(c, request, row, start) end
    add_to_period(c, request, values, row, amount * fit, included)
  end
  return fit
end

-- The first charge to a row reads and writes it for all.
--
-- Nearly always a charge finds its period just as it would leave it, and is
-- included, so that only what is used changes. That is tried first, and saves the
-- server a tenth of a plain decision.
CHARGE[QUOTA] = function(c, request, values, calls, fit)
  local row, at, marks = values[c.slot], c.at, c.marks
  if c.reads then
    row = read_row(c, row)
    values[c.slot] = row
  end
  local used, amount, limit, start, finish, keep = row[at + USED], c.amount, c.max, c.start, c.finish, c.keep
  local after = used + amount * fit
  if after <= limit and after < MAX_COUNT and row[at] == start and row[at + END] == finish and row[at + KEEP] == keep
    and row[marks + MAX] == limit * MAX_SCALE and row[marks] + row[marks + OVERAGE_FROM] == 0 and not row[IS_WIDE]
    and c.anchor <= start and not c.grants and (finish > server_second or not request.real)
    and row[EXPIRES] >= finish + (keep > MAX_SKEW and keep or MAX_SKEW) + request.shift then
    local following, report = c.following, replied + 1
    reply[report], replied = used, report
    if following then fit = following:apply(request, values, calls, fit, limit - used + c.max_overage, amount) end
    if fit > 0 then row[at + USED] = used + amount * fit end
  else
    fit = charge_period(c, request, values, calls, fit, row)
  end
  if fit > 0 and c.writes then put_row(c.field, row) end
  return fit
end
