-- The `limit` option: a rate for each value of one source, counted across workers.
local binding = require "moongate.binding"
local cache = require "moongate.cache"
local core = require "moongate.core"
local identity = require "moongate.auth.identity"
local json = require "moongate.json"
local mistake = require "moongate.config.mistake"
local shape = require "moongate.config.shape"

---@class mg.LimitOptions
---@field rate integer How many requests are admitted in each period.
---@field per string The period, such as "1m".
---@field by? mg.Source What is counted apart, such as "auth.tenant". "ip" by default.
---@field store? string A Redis cache that holds the counters for every gateway that shares it.

---@alias mg.Check fun(req: mg.Request): true?, mg.Error?

local limit = {}

local options_shape = shape.record {
  rate = shape.integer(1, 2 ^ 32 - 1),
  per = shape.positive_duration,
  by = shape.optional(shape.any, "ip"),
  store = shape.optional(shape.name),
}

---@param value any
---@param steps mg.Steps?
---@return any
local function select_in(value, steps)
  for _, step in ipairs(steps or {}) do
    if type(value) ~= "table" then
      return nil
    end
    value = value[type(step) == "number" and step + 1 or step]
  end
  return value
end

---@type table<string, fun(req: mg.Request, source: mg.ParsedSource): any>
local READERS = {
  ip = function(req)
    return req.ip
  end,
  path = function(req, source)
    return req.params[source.name]
  end,
  query = function(req, source)
    return req:query(source.name)
  end,
  header = function(req, source)
    return req:header(source.name)
  end,
  body = function(req, source)
    return select_in(req:json(), source.steps)
  end,
  auth = function(req, source)
    return select_in(req.auth, source.steps)
  end,
  value = function(_, source)
    return source.value
  end,
}

---@param milliseconds integer
---@return nil
---@return mg.Error
local function refuse(milliseconds)
  local seconds = math.ceil(milliseconds / 1000)
  return nil,
    core.failure.new {
      kind = "limit",
      status = 429,
      retryable = true,
      message = ("too many requests; try again in %d s"):format(seconds),
      headers = { ["Retry-After"] = tostring(seconds) },
    }
end

---@param options any
---@param context mg.GuardContext
---@param identified boolean whether there is an `auth`
---@param path string
---@return mg.Check count counts one request
---@return boolean by_ip
function limit.compile(options, context, identified, path)
  local checked = options_shape(options, path)
  local by_path = mistake.join(path, "by")
  local source = binding.parse_source(checked.by, by_path)
  binding.check_source(source, { placeholders = context.placeholders, identified = identified }, by_path)
  local store = checked.store and cache.find(checked.store, mistake.join(path, "store")) or context.store
  local counter = core.counter.rate_limit {
    name = context.name,
    rate = checked.rate,
    per = checked.per,
    store = store and store.handle,
  }
  local read, admit = READERS[source.from], core.counter.admit_rate

  return function(req)
    local key = read(req, source)
    if key == nil or key == json.null then
      if source.from == "auth" then
        return identity.forbidden(("the caller's identity has no %s"):format(source.name))
      end
      -- Leaving the value out must not escape the limit, so all who do share one counter.
      key = ""
    end
    local wait, err = admit(counter, type(key) == "table" and core.json.encode_sorted(key) or tostring(key))
    if wait == 0 then
      return true
    elseif wait then
      return refuse(wait)
    end
    return nil, err
  end,
    source.from == "ip"
end

return limit
