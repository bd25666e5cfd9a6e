-- What the counters share: the account in hand, and the reply.
--
-- The counters are the rule of internal/count, as far as it decides or writes.
-- Each reports how it stood, and answer.go has the rule work out the counts. Redis
-- does not roll a failed script back, so writes are kept here until a request is
-- through. Strings are the dearest thing, by their number and by their length.
--
-- Each kind of counter has two functions, which take a charge, its request, and
-- the stored values of the request's fields:
--
-- CHARGE decides a number of identical calls at once, of which fit have passed
-- the charges before it. It checks on the way down to the last charge, writes on
-- the way back, and returns how many calls are admitted. It passes on how much its
-- limit has left and its own amount, for a hold that is attached.
--
-- ADJUST applies the charge whether or not it fits.

local QUOTA, WINDOW, HOLD, GRANT = 1, 2, 3, 4
local CHARGE, ADJUST = { false, false, false, false }, { false, false, false, false }

local min, max, floor, concat = math.min, math.max, math.floor, table.concat
local MAX_COUNT, MAX_SKEW = 2 ^ 53, 300

-- writes has fields and values in turn; of two writes to a field, the later holds.
local key, writes, written, deleted, needs_format_2 = nil, {}, 0, nil, false

local function get(field)
  for i = written - 1, 1, -2 do
    if writes[i] == field then return writes[i + 1] end
  end
  return call('HGET', key, field)
end

local function put(field, value)
  local n = written + 2
  writes[n - 1], writes[n], written = field, value, n
end

local function malformed(c) error('malformed ' .. c.name, 0) end

-- The reply is a list of numbers: its expiry as a receipt, the command's number,
-- what was found of the server's set-up, how many numbers follow, and a section
-- for each run of calls. After the list come the messages of failures.
--
-- A section is its length, the number of calls admitted, and a report on each
-- charge. That of a run which was skipped has only its length. In place of the
-- number of calls there may be one of these:
local SKEWED = -1 -- with nothing after it
local FAILED = -2 -- then where its message starts and ends
local NOT_HELD = -3 -- then the number of the charge that required a hold
local reply, replied = { 0, 0, 0, 0 }, 4
