-- Reads the figures that the core reports.

--- By kind, then by name, then by figure. `process` has the gateway's own, under the name "".
---@alias mg.Report table<string, table<string, table<string, number>>>

---@class mg.Traffic
---@field calls integer
---@field seconds number the time that they took in all
---@field failures table<string, integer> by kind
---@field buckets { le: number, calls: integer }[] how many took at most `le` seconds, in rising order

local figures = {}

---@param reported table<string, number>? a meter's figures
---@return mg.Traffic
function figures.traffic(reported)
  local traffic = { calls = 0, seconds = 0, failures = {}, buckets = {} }
  for name, value in pairs(reported or {}) do
    local group, member = name:match "^(%a+)%.(.+)$"
    if group == "le" then
      table.insert(traffic.buckets, { le = tonumber(member), calls = value })
    elseif group then
      traffic[group][member] = value
    else
      traffic[name] = value
    end
  end
  table.sort(traffic.buckets, function(a, b)
    return a.le < b.le
  end)
  return traffic
end

return figures
