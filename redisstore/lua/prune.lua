-- Prunes one page of the hash KEYS[1], from the cursor ARGV[1]. Returns the next
-- cursor, or 'emptied' if nothing is left.

local key, now = KEYS[1], server_second

local function is_stale(field, value)
  if #value < WORD then return false end
  local log, chunk = string.match(field, '^(r.*)#(%d+)$')
  if not log then return read('<d', value) <= now end
  local head = call('HGET', key, log)
  if not head then return true end
  local expires, _, first, after = read(LOG, head)
  return expires <= now or tonumber(chunk) < first or tonumber(chunk) >= after
end

local function prune()
  local version = call('HGET', key, VERSION_FIELD)
  if not is_readable(version) then return '0' end
  local cursor, page = unpack(call('HSCAN', key, ARGV[1], 'COUNT', 128))
  for i = 1, #page, 2 do
    if is_stale(page[i], page[i + 1]) then call('HDEL', key, page[i]) end
  end
  if call('HLEN', key) > (version and 1 or 0) then return cursor end
  call('HDEL', key, VERSION_FIELD)
  return 'emptied'
end

local ok, cursor = pcall(prune) -- what cannot be read is left alone
return ok and cursor or missing_permission({ 'HSCAN', key, '0' }, { 'HLEN', key }) or '0'
