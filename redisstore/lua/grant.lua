-- Grants. The report on one is what had been spent. Those that are attached to a
-- quota are in its list of grants, and are reported straight after it.

local function spent_of(c, values)
  local value = values[c.slot]
  if not value then return 0 end
  if #value ~= PAIR_SIZE then malformed(c) end
  return (read('<d', value, WORD + 1))
end

local function save_grant(c, values, spent)
  local value = pack(PAIR, spent > 0 and NEVER or 0, spent)
  put(c.field, value)
  values[c.slot], needs_format_2 = value, true
end

local function report_grant(c, values)
  local spent = spent_of(c, values)
  reply[replied + 1], replied = spent, replied + 1
  return spent
end

-- Takes up to amount from grants, in order, and returns how much that is.
local function draw(grants, values, amount)
  local drawn = 0
  for _, c in ipairs(grants) do
    if drawn == amount then break end
    local spent = spent_of(c, values)
    local taken = min(amount - drawn, c.max - spent)
    if taken > 0 then
      save_grant(c, values, spent + taken)
      drawn = drawn + taken
    end
  end
  return drawn
end

-- On its own, a grant is only read.
CHARGE[GRANT] = function(c, request, values, calls, fit)
  report_grant(c, values)
  return c.following and c.following:apply(request, values, calls, fit) or fit
end

local function adjust_grant(c, request, values)
  local before = report_grant(c, values)
  local spent = request.copies and max(before, c.amount) or min(max(before + c.amount, 0), MAX_COUNT)
  if spent ~= before then save_grant(c, values, spent) end
end
ADJUST[GRANT] = adjust_grant
