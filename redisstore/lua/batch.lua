-- Runs a batch, at most once.
--
-- KEYS[1] is the hash with the command's receipt. ARGV is flags, the receipt's
-- field, a header, the runs of calls, and the shapes of the requests. The accounts
-- are the other KEYS or, if there are none, the rest of ARGV. The first flag says
-- that a copy of the command may yet come, and each other that an account is to
-- be skipped.

local MAX_ARGS = 4000 -- of one command; unpack fails at 8,000
local GOOD_SETUP, CLUSTER_NODE = 1, 2

local byte, flags, receipt_field, runs = string.byte, ARGV[1], ARGV[2], ARGV[4]
local seq, ttl, shapes, checks, allows_eviction = read('<ddHBB', ARGV[3])

local findings, evicting = 0, false
if checks == 1 then
  local denied = missing_permission()
  if denied then return denied end
  local info = redis.pcall('INFO', 'memory', 'cluster')
  if type(info) ~= 'string' then info = '' end
  evicting = allows_eviction == 0 and not string.find(info, '\nmaxmemory:0\r', 1, true)
    and string.match(info, '\nmaxmemory_policy:(allkeys[%w-]*)')
  findings = (evicting and 0 or GOOD_SETUP) + (string.find(info, '\ncluster_enabled:1\r', 1, true) and CLUSTER_NODE or 0)
end

-- The receipt is the last reply under that field, so a command that comes twice
-- is applied once, and one that has been overtaken is never applied.
local receipt = redis.pcall('HGET', KEYS[1], receipt_field)
if type(receipt) == 'table' then return missing_permission() or receipt end
local kept_until, last_seq = 0, 0
if receipt and #receipt >= 2 * WORD then kept_until, last_seq = read('<dd', receipt) end
if last_seq == seq then return receipt end
if last_seq > seq then return pack('<dddd', 0, seq, 0, 0) end

-- An account that is no key of the command may be on another node, which makes
-- fetching it fail.
local accounts, before_accounts, fetch = KEYS, 1, call
if #KEYS == 1 then accounts, before_accounts, fetch = ARGV, 4 + shapes, redis.pcall end

local requests, wrote = {}, false
for i = 1, shapes do requests[i] = read_request(ARGV[4 + i]) end

local function save_account(version)
  if needs_format_2 and version ~= VERSION then put(VERSION_FIELD, VERSION) end
  for from = 1, written, MAX_ARGS do
    call('HSET', key, unpack(writes, from, written - from < MAX_ARGS and written or from + MAX_ARGS - 1))
  end
  wrote = true
  if deleted then
    for field in pairs(deleted) do redis.pcall('HDEL', key, field) end -- or else pruning will
  end
end

-- Makes calls of request to the account in hand, whose per-key fields end in
-- suffix. Returns how many are admitted, or nothing if the account is elsewhere.
local function run(request, calls, suffix)
  if request.clock < 0 then error('the clock is set before 1970', 0) end
  if evicting and request.spends_quota then
    error('maxmemory-policy is ' .. evicting .. ', so the server may evict quotas: '
      .. 'set it to noeviction or a volatile policy, or accept the risk with AllowEviction', 0)
  end
  local fields, keyed, first = request.fields, request.keyed, request[1]
  for i = 1, #keyed do
    local c = keyed[i]
    local field = c.stem .. suffix
    c.field, fields[c.slot] = field, field
  end
  local values = fetch('HMGET', key, unpack(fields, 1, request.slots))
  local version = values[1]
  if version == nil then return nil end
  if version and not is_readable(version) then
    error('the account is stored in format ' .. sub(version, 1, 16) .. ', and this release reads up to format ' .. VERSION, 0)
  end

  written, deleted, needs_format_2 = 0, nil, request.labelled
  local admitted = request.adjusts and adjust(request, values) or first and first:apply(request, values, calls, calls) or calls
  if written > 0 then save_account(version) end
  return admitted
end

local at, messages = 1, ''
while at < #runs do
  local head, account, shape, calls, changes, suffix = replied + 1, nil, nil, nil, nil, nil
  account, shape, calls, changes, suffix, at = read('<HHHHBc0', runs, at)
  local request, ok, result = requests[shape], true, nil
  if changes > 0 then at = change_request(request, changes, runs, at) end
  if byte(flags, 1 + account) == 0 then
    key, replied = accounts[before_accounts + account], head + 1
    ok, result = pcall(run, request, calls, suffix)
  end
  if not ok then
    local denied = not wrote and missing_permission()
    if denied then return denied end
    local message = type(result) == 'table' and result.err or tostring(result)
    if not string.find(messages, message, 1, true) then messages = messages .. message end
    reply[head + 2], reply[head + 3] = string.find(messages, message, 1, true)
    result, replied = FAILED, head + 3
  elseif not result then
    replied = head
  elseif result == SKEWED then
    replied = head + 1
  end
  reply[head], reply[head + 1] = replied - head, result or 0
end

reply[1], reply[2], reply[3], reply[4] = max(kept_until, server_second + ttl), seq, findings, replied - 4
local parts = {}
for from = 1, replied, MAX_ARGS do
  local to = min(from + MAX_ARGS - 1, replied)
  parts[#parts + 1] = pack('<' .. string.rep('d', to - from + 1), unpack(reply, from, to))
end
receipt = concat(parts) .. messages

-- A command that wrote nothing needs a receipt only if a copy of it may yet come.
if wrote or byte(flags, 1) == 1 then call('HSET', KEYS[1], receipt_field, receipt) end
return receipt
