-- What counts as an identity, and how a caller without one is refused.
local core = require "moongate.core"

---@alias mg.Identity table<string, any>
---@alias mg.Identify fun(req: mg.Request): mg.Identity?, mg.Error?

local identity = {}

local is_failure, is_reply = core.failure.is, core.route.is_reply
local LIST = getmetatable(core.json.array {})
-- Some issuers write false as text or as a number.
local INACTIVE = { [false] = true, ["false"] = true, [0] = true }

--- Whether `value` is a table and not a JSON list.
---@param value any
---@return boolean
function identity.is_object(value)
  return type(value) == "table" and getmetatable(value) ~= LIST
end

---@param value any
---@return boolean
function identity.is(value)
  return identity.is_object(value) and not is_failure(value) and not is_reply(value) and not INACTIVE[value.active]
end

--- A deep copy of decoded JSON.
---@generic T
---@param value T
---@return T
function identity.copy(value)
  if type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, member in pairs(value) do
    copy[key] = identity.copy(member)
  end
  return setmetatable(copy, getmetatable(value))
end

--- The token in an Authorization header of the Bearer scheme.
---@param header string?
---@return string?
function identity.bearer_token(header)
  return header and header:match "^[Bb][Ee][Aa][Rr][Ee][Rr] +([^ ]+)$"
end

--- A 401.
---@param message string shown to the caller
---@param challenge string? "Bearer" by default
---@return nil
---@return mg.Error
function identity.unknown(message, challenge)
  local headers = { ["WWW-Authenticate"] = challenge or "Bearer" }
  return nil, core.failure.new { kind = "auth", status = 401, message = message, headers = headers }
end

--- A 403.
---@param message string shown to the caller
---@return nil
---@return mg.Error
function identity.forbidden(message)
  return nil, core.failure.new { kind = "auth", status = 403, message = message }
end

return identity
