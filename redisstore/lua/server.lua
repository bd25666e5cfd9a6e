-- The server's clock and permissions.

-- Returns an error that names a command which the ACL denies, of those that
-- counting needs and those given. Redis's own error does not say which it is.
local function missing_permission(...)
  local key = KEYS[1]
  for _, command in ipairs { { 'TIME' }, { 'HGET', key, '' }, { 'HMGET', key, '' }, { 'HSET', key, '', '' }, { 'HDEL', key, '' }, ... } do
    if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(command)) then
      return redis.error_reply('NOPERM this user may not run ' .. command[1])
    end
  end
end

local time = redis.pcall('TIME')
if time.err then return missing_permission() or time end
local server_second = tonumber(time[1])
local server_micro = server_second * 1e6 + time[2]
