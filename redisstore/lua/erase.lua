-- Deletes the hash KEYS[1] if its field ARGV[1] has the mark ARGV[2], and returns
-- '' once it is gone. Otherwise returns its mark, which it is given if need be.
--
-- A mark is never made twice, and goes with the hash. So a copy of a command that
-- comes late cannot delete what has been stored since.

local MARK_TTL = 60 -- seconds

local key, field = KEYS[1], ARGV[1]
local denied = missing_permission({ 'HLEN', key }, { 'UNLINK', key })
if denied then return denied end

local mark = redis.pcall('HGET', key, field)
local is_no_hash = type(mark) == 'table' and string.find(mark.err, 'WRONGTYPE', 1, true)
if mark == ARGV[2] or is_no_hash then
  call('UNLINK', key)
  return ''
end
if mark then return mark end
if call('HLEN', key) == 0 then return '' end

mark = pack('<dd', server_second + MARK_TTL, server_micro) -- as a receipt starts
call('HSET', key, field, mark)
return mark
