-- What a loaded config declares, as plain data that holds no secret: for `moongate check`, the supervisor and /status.
local core = require "moongate.core"
local declared = require "moongate.config.declared"
local server = require "moongate.server"

---@param kind mg.Kind
---@param describe fun(record: table): table
---@return table[]
local function list(kind, describe)
  local described = core.json.array {}
  for index, record in ipairs(declared.list(kind)) do
    described[index] = describe(record)
  end
  return described
end

---@return table
return function()
  return {
    source = declared.source_digest,
    settings = server.settings(),
    routes = list("route", function(route)
      local guarded = route.auth ~= nil or (route.internal and route.internal.guarded) or false
      return { pattern = route.pattern, call = route.call and route.call.name, auth = guarded }
    end),
    callables = list("callable", function(callable)
      return { name = callable.name, kind = callable.kind, cache = callable.cache and callable.cache.name }
    end),
    caches = list("cache", function(cache)
      return { name = cache.name }
    end),
    toolbridges = list("toolbridge", function(bridge)
      return { name = bridge.name }
    end),
  }
end
