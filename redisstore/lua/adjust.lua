-- Applies an adjustment, and returns 1 or why not.
local function adjust(request, values)
  for i = 1, request.size do
    local c = request[i]
    if c.required then
      local _, _, held = read_holds(c, values[c.slot], request.clock)
      if held < -c.amount then
        reply[replied + 1], replied = i, replied + 1
        return NOT_HELD
      end
    elseif c.at and c.amount > 0 and c.start > server_second + MAX_SKEW and request.real then
      return SKEWED
    end
  end
  local c = request[1]
  while c do
    c:apply(request, values)
    c = c.later
  end
  return 1
end
