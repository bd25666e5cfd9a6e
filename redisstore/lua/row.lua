-- A row is handled as the list of its numbers. A quota's period starts at
-- row[c.at], its marks at row[c.marks] and, in a wide row, the rest at row[c.wide].

local EXPIRES = 1
local END, KEEP, USED = 1, 2, 3 -- after at, which has the start
local MAX, OVERAGE_FROM = 1, 2 -- after marks, which has the overage
local WAIVED = 1 -- after wide, which has what is granted

local FIRST_PERIOD, SECOND_PERIOD, FIRST_MARKS, SECOND_MARKS, FIRST_WIDE, SECOND_WIDE = 2, 6, 10, 13, 16, 18
local IS_WIDE = 17 -- a number that only a wide row has; not its first, since read gives one number too many

local function read_row(c, value)
  if not value then return { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 } end
  if #value == SHORT_ROW_SIZE then value = value .. string.rep('\0', ROW_SIZE - SHORT_ROW_SIZE) end
  return { read(#value == ROW_SIZE and ROW or #value == WIDE_ROW_SIZE and WIDE_ROW or malformed(c), value) }
end

local function put_row(field, row) put(field, pack(row[IS_WIDE] and WIDE_ROW or ROW, unpack(row))) end

-- Returns the granted and waived of c's period.
local function wide_of(c, row)
  if row[IS_WIDE] then return row[c.wide], row[c.wide + WAIVED] end
  return 0, 0
end

local function set_wide(c, row, granted, waived)
  if not row[IS_WIDE] then
    if granted + waived == 0 then return end
    for i = FIRST_WIDE, SECOND_WIDE + WAIVED do row[i] = 0 end
    needs_format_2 = true
  end
  row[c.wide], row[c.wide + WAIVED] = granted, waived
end

-- The report on a quota is its period. Mostly what is used says it all; otherwise
-- it is -1, start, end, used, overage, granted, waived and overage_from. Returns
-- how much of the period is included, and its overage.
local function report_period(c, row)
  local at, marks, report, granted, waived = c.at, c.marks, replied, 0, 0
  local used, overage, overage_from = row[at + USED], row[marks], row[marks + OVERAGE_FROM]
  if row[IS_WIDE] then granted, waived = wide_of(c, row) end
  if row[at] == c.start and row[at + END] == c.finish and overage + overage_from + granted + waived == 0 then
    reply[report + 1], replied = used, report + 1
  else
    reply[report + 1], reply[report + 2], reply[report + 3], reply[report + 4] = -1, row[at], row[at + END], used
    reply[report + 5], reply[report + 6], reply[report + 7], reply[report + 8] = overage, granted, waived, overage_from
    replied = report + 8
  end
  return used - overage - granted, overage
end
