-- Which file is the config, when none is named.
local location = {}

local USUAL = { "gateway.lua", "config/gateway.lua" }

-- Kept in the registry, since busted gives each spec file fresh modules.
local CHOSEN = "moongate.config"

---@param path string?
function location.choose(path)
  debug.getregistry()[CHOSEN] = path
end

--- The file that was chosen with -c, or else the first of the usual ones. Raises if there is none.
---@return string
function location.find()
  local chosen = debug.getregistry()[CHOSEN]
  if chosen then
    return chosen
  end
  for _, path in ipairs(USUAL) do
    local file = io.open(path)
    if file then
      file:close()
      return path
    end
  end
  error("found neither gateway.lua nor config/gateway.lua; name a config with -c FILE, or run `moongate init`", 0)
end

return location
