-- Returns the version, quotas and grants of the hash KEYS[1]: each field, and then
-- its value.

local all, wanted = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
  if string.find(all[i], '^[vqg]') then
    local n = #wanted
    wanted[n + 1], wanted[n + 2] = all[i], all[i + 1]
  end
end
return wanted
