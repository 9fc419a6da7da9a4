-- Runs one of config/examples for real, beside the stand-in for its services.
local t = require "spec.support"

---@param name string
---@return spec.Gateway gateway
---@return spec.Gateway upstream
return function(name)
  local upstream = t.gateway(nil, { file = "config/examples/upstream.lua" })
  local file = ("config/examples/%s/gateway.lua"):format(name)
  return t.gateway(nil, { file = file, env = { UPSTREAM = upstream.url } }), upstream
end
